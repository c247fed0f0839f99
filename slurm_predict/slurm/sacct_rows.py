"""The rows of `sacct -P` text, which escapes neither its delimiter nor line breaks.

A row with too many cells is repaired by finding which free-text columns must hold the extra
delimiters for every other cell to look right. A row with too few is joined with the lines after it.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from slurm_predict.errors import InputError
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.textfiles import NOT_TEXT

MOST_TITLE_LINES = 100
MOST_ROW_LINES = 1000
MOST_EXTRA_DELIMITERS = 200
HOW_TO_DUMP = "save it with `sacct -P -a -X -D -S DATE -o ALL`"

_MAY_BREAK_LINES = frozenset(shipped_words("slurm.toml", "sacct")["may_break_lines"])
_FREE_TEXT = frozenset(shipped_words("slurm.toml", "sacct")["free_text"])
_TRES = re.compile(r"(billing|cpu|energy|mem|node|pages|vmem|\w+/[^=\s]+)=\S*")
# What a cell must look like, for the columns whose values have a fixed form.
_SHAPES = {
    name: re.compile(shape, re.IGNORECASE)
    for names, shape in shipped_table("slurm.toml")["sacct_shapes"].items()
    for name in names.split()
}


@dataclass(frozen=True, eq=False)
class DumpHeader:
    """The delimiter and the column names of a dump, as its header gives them. Names are in lower case."""

    delimiter: str
    names: tuple[str, ...]
    used: frozenset[str]  # the columns that the caller reads

    def split(self, text: str) -> list[str]:
        """Split a line at its delimiters. Quotes count only where a spreadsheet would have put them."""
        if len(self.delimiter) == 1 and '"' in text and (text[0] == '"' or self.delimiter + '"' in text):
            try:
                cells = next(csv.reader([text], delimiter=self.delimiter, strict=True))
            except csv.Error:
                cells = []
            if len(cells) == len(self.names):
                return cells
        cells = text.split(self.delimiter)
        return _whole_tres(cells) if self.delimiter == "," and len(cells) > len(self.names) else cells

    @cached_property
    def id_column(self) -> int:
        return self.names.index("jobid" if "jobid" in self.names else "jobidraw")

    @cached_property
    def _telling(self) -> set[int]:
        """The columns that reveal shifted cells: the id, and the last ones that have a fixed form."""
        shaped = [at for at, name in enumerate(self.names) if name in _SHAPES]
        return {self.id_column, shaped[-1], max(at for at in shaped if not _fits(self.names[at], ""))}

    def is_plain(self, cells: list[str]) -> bool:
        """Tell quickly whether a row needs no repair. Its number of cells can be right by chance."""
        return len(cells) == len(self.names) and all(_fits(self.names[at], cells[at]) for at in self._telling)

    def repair(self, text: str) -> list[str] | None:
        """Split a row whose free text may hold delimiters. Returns None if no one reading fits best."""
        parts = self.split(text)
        extra = len(parts) - len(self.names)
        if not 0 <= extra <= MOST_EXTRA_DELIMITERS:
            return None
        # shifts[i] lists the possible numbers of extra delimiters before column i.
        shifts: list[Sequence[int]] = [[0]]
        for at, name in enumerate(self.names):
            if name in _FREE_TEXT:
                shifts.append(range(shifts[-1][0], extra + 1))
            else:
                shifts.append([shift for shift in shifts[-1] if _fits(name, parts[at + shift])])
            if not shifts[-1]:
                return None
        if extra not in shifts[-1]:
            return None
        early, late = (self._cells(parts, shifts, early) for early in (True, False))
        # An empty cell fits nearly any column, so the reading that needs fewer of them is the true one.
        if self._filled(early) != self._filled(late):
            return max(early, late, key=self._filled)
        differing = {name for name, one, other in zip(self.names, early, late, strict=True) if one != other}
        return None if differing & (self.used - _FREE_TEXT) else late

    def _filled(self, cells: list[str]) -> int:
        """Count the cells of fixed form that are not empty."""
        return len([cell for name, cell in zip(self.names, cells, strict=True) if cell and name in _SHAPES])

    def _cells(self, parts: list[str], shifts: list[Sequence[int]], early: bool) -> list[str]:
        """Join the parts into cells, giving the extra delimiters to the earliest or the latest free text."""
        cells, after = [], len(parts) - len(self.names)
        for at in reversed(range(len(self.names))):
            before = after
            if self.names[at] in _FREE_TEXT:
                before = max(shift for shift in shifts[at] if shift <= after) if early else shifts[at][0]
            cells.append(self.delimiter.join(parts[at + before : at + after + 1]))
            after = before
        return cells[::-1]

    def starts_a_row(self, text: str) -> bool:
        """Tell whether a line begins like a row, whatever follows."""
        checked = 0
        for name, cell in zip(self.names, text.split(self.delimiter), strict=False):
            if not _fits(name, cell):
                break
            if cell and name in _SHAPES:
                checked += 1
        return checked >= 3


def _whole_tres(parts: list[str]) -> list[str]:
    """Rejoin lists such as `cpu=4,mem=8G` that were split at commas. A repeated name starts a new list."""
    cells: list[str] = []
    names: set[str] = set()
    for part in parts:
        name = match[1] if (match := _TRES.fullmatch(part)) else None
        if name and names and name not in names:
            cells[-1] += f",{part}"
            names.add(name)
        else:
            cells.append(part)
            names = {name} if name else set()
    return cells


def _fits(name: str, cell: str) -> bool:
    if name in _SHAPES:
        return bool(_SHAPES[name].fullmatch(cell.strip()))
    return name in _FREE_TEXT or "\n" not in cell


def read_header(line: str, used: Collection[str]) -> DumpHeader | None:
    """Read a line as a header, with whichever delimiter beside `JobID` gives the most known names."""
    line = line.replace('"', "").strip("\ufeff")
    found = re.search(r"job[ _]?id(raw)?", line[:100_000], re.IGNORECASE)
    if not found:
        return None
    before, after = line[: found.start()], line[found.end() :]
    layouts = []
    for size in range(1, 33):
        for text in (after[:size], before[-size:]):
            if delimiter := text.strip(" ") or text:
                names = tuple(re.sub(r"[\s_]", "", name).lower() for name in line.split(delimiter))
                layouts.append(DumpHeader(delimiter, names, frozenset(used)))
    if not layouts:
        return None
    best = max(layouts, key=lambda layout: (len(layout.used.intersection(layout.names)), -len(layout.names)))
    named = best.used.intersection(best.names)
    return best if len(named) >= 3 and named & {"jobid", "jobidraw"} else None


# The line's number, the header in force, and the cells or what is wrong with them.
Row = tuple[int, DumpHeader, list[str] | str]


def read_rows(lines: Iterable[str], used: Collection[str], file: str) -> Iterator[Row]:
    """Yield the rows of one dump or of several in a row. `lines` must come without their line ends."""
    numbered = enumerate(lines, 1)
    layout = _find_header(numbered, used, file)
    loose: list[tuple[int, str]] = []  # the latest lines that were not rows by themselves
    for number, line in numbered:
        parts = layout.split(line)
        # The end of a broken row can have the right number of cells by chance.
        cells = parts if not loose and layout.is_plain(parts) else layout.repair(line)
        header = None if cells else read_header(line, used)
        if not cells and not header:
            loose.append((number, line))
        if loose and (cells or header or len(loose) >= MOST_ROW_LINES):
            yield from _joined(loose, layout)
            loose = []
        if cells:
            yield number, layout, cells
        layout = header or layout
    yield from _joined(loose, layout)


def _find_header(numbered: Iterator[tuple[int, str]], used: Collection[str], file: str) -> DumpHeader:
    for number, line in islice(numbered, MOST_TITLE_LINES):
        if "\0" in line:
            raise InputError(NOT_TEXT, file, number)
        if layout := read_header(line, used):
            if not layout.delimiter.strip(" ") and "  " in line:
                cause = "columns of fixed width, in which sacct cuts values"
                raise InputError(f"{cause}; {HOW_TO_DUMP}", file, number)
            return layout
    raise InputError(f"no header line that names sacct's columns, such as JobID; {HOW_TO_DUMP}", file, 1)


def _joined(loose: list[tuple[int, str]], layout: DumpHeader) -> Iterator[Row]:
    """Make rows of lines that are not rows by themselves, and report the lines that remain as damage."""
    resume = 0
    for at, (number, line) in enumerate(loose):
        if at < resume or not line.replace(layout.delimiter, "").strip(' \t"\x1a'):
            continue
        # Unless free text comes first, a row's first line holds a delimiter.
        may_start = layout.delimiter in line or layout.names[0] in _FREE_TEXT
        if may_start and (cells := _whole_row(loose[at:], layout)):
            resume = at + 1 + sum(cell.count("\n") for cell in cells)
            yield number, layout, cells
        elif len(cells := layout.split(line)) == len(layout.names):
            yield number, layout, cells
        elif layout.starts_a_row(line) or layout.names[-1] not in _MAY_BREAK_LINES:
            yield number, layout, f"{len(cells)} fields that do not fit the header's {len(layout.names)}"


def _whole_row(loose: list[tuple[int, str]], layout: DumpHeader) -> list[str] | None:
    """Find the row that starts on the first of the lines and ends on a later one."""
    text = loose[0][1]
    for _, line in loose[1:]:
        text += "\n" + line
        extra_delimiters = text.count(layout.delimiter) - len(layout.names)
        if layout.starts_a_row(line) or extra_delimiters > MOST_EXTRA_DELIMITERS:
            break
        if layout.delimiter in line and (cells := layout.repair(text)):
            return cells
    return None
