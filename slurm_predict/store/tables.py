"""CSV as people save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from slurm_predict.errors import InputError, nearest
from slurm_predict.records.frozen import frozen
from slurm_predict.textfiles import printable, read_text

MOST_TABLE_BYTES = 64 << 20
MOST_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_SHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_DIGIT_GROUPS = re.compile(r"(?<=\d)[ '’\u00a0\u202f\u2009](?=\d{3}(?!\d))")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


@frozen
class Row:
    line: int
    cells: dict[str, str]  # by column; an unknown value is absent


@frozen
class Table:
    path: Path
    header_line: int
    columns: tuple[str, ...]  # in lower case, with underscores
    rows: tuple[Row, ...]
    decimal_mark: str | None  # None where the numbers do not show it, or use both

    def number(self, row: Row, column: str, *, is_small: bool = False) -> float:
        """What `is_small` is never taken for thousands on the strength of other cells."""
        cell = row.cells[column]
        text = _DIGIT_GROUPS.sub("", cell).replace("\u2212", "-")
        if _EITHER.fullmatch(text) and (
            not self.decimal_mark or (is_small and self.decimal_mark not in text)
        ):
            cause = (
                f"{column} {cell!r} could be a fraction or thousands; use one decimal mark and no grouping"
            )
            raise InputError(cause, self.path, row.line)
        mark = _decimal_mark(text) or self.decimal_mark or "."
        if _GROUPED[mark].fullmatch(text):
            text = text.replace("," if mark == "." else ".", "")
        if not _NUMBER.fullmatch(text := text.replace(mark, ".")):
            raise InputError(f"{column} {cell[:60]!r} is not a number", self.path, row.line)
        return float(text)


def read_table(path: Path, required: Collection[str], numeric: Collection[str]) -> Table:
    """The header is the first line that names the `required` columns; a title may come before it."""
    text = read_text(path, MOST_TABLE_BYTES)
    lines = text.split("\n")
    start, delimiter, columns = _header(lines, required, path)
    if twice := [name for at, name in enumerate(columns) if name and name in columns[:at]]:
        raise InputError(f"the column {twice[0]} is there twice", path, start + 1)
    rows, short, keeps_empty_ends = [], [], False
    for line, cells in _records(lines, start + 1, delimiter, len(columns), path):
        if not any(cells) or _names(cells) == columns:
            continue
        if len(cells) == len(columns) and re.fullmatch(r"#\d+", cells[0]):
            raise InputError(
                f"{cells[0]} may be a value or start a comment; remove the # or the row", path, line
            )
        if cells[0].startswith("#") and not _SHEET_ERROR.fullmatch(cells[0]):
            continue
        if any(cells[len(columns) :]):
            cause = f"{len(cells)} cells under {len(columns)} columns; quote a value that holds {delimiter!r}"
            raise InputError(cause, path, line)
        # Some programs leave out empty cells at the end, but an unfinished last line was cut off.
        if len(cells) < len(columns) and line == len(lines):
            raise InputError(f"the file ends after {len(cells)} of {len(columns)} cells", path, line)
        if len(cells) < len(columns):
            short.append((line, len(cells)))
        keeps_empty_ends |= len(cells) == len(columns) and not cells[-1] and bool(columns[-1])
        pairs = zip(columns, cells, strict=False)
        rows.append(Row(line, {name: cell for name, cell in pairs if name and cell.lower() not in _UNKNOWN}))
    if short and keeps_empty_ends:
        raise InputError(
            f"{short[0][1]} cells under {len(columns)} columns; one is missing", path, short[0][0]
        )
    numbers = [cell for row in rows for name, cell in row.cells.items() if name in numeric]
    marks = {_decimal_mark(_DIGIT_GROUPS.sub("", cell)) for cell in numbers} - {None}
    if not marks and delimiter != ";" and not any("," in cell for cell in numbers):
        marks = {"."}
    mark = marks.pop() if len(marks) == 1 else None
    return Table(path, start + 1, tuple(filter(None, columns)), tuple(rows), mark)


def _decimal_mark(text: str) -> str | None:
    """The one that this number must be using."""
    marks = re.findall("[.,]", text)
    if not marks or _EITHER.fullmatch(text):
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else "." if last == "," else ","


def _names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip(" \t\u00a0\u200b\ufeff#").lower()) for cell in cells]


def _header(lines: Sequence[str], required: Collection[str], path: Path) -> tuple[int, str, list[str]]:
    readings = [
        (
            at,
            delimiter,
            _names(next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))),
        )
        for at, line in enumerate(lines[: MOST_TITLE_LINES + 1])
        for delimiter in _DELIMITERS
    ]
    at, delimiter, names = max(readings, key=lambda reading: len(set(required) & set(reading[2])))
    missing = [name for name in required if name not in names]
    if len(missing) == len(required):
        raise InputError(f"no header line with the columns {', '.join(required)}", path, 1)
    if missing:
        hint = nearest(missing[0], set(names) - set(required))
        found = hint.replace("did you mean", "; is it") if hint.startswith("did") else ""
        raise InputError(f"the header has no column {missing[0]}{found}", path, at + 1)
    return at, delimiter, names


def _records(
    lines: Sequence[str], start: int, delimiter: str, width: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it starts."""
    reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if start + reader.line_num == len(lines) and cells and cells[-1].endswith("\n"):
                raise InputError("a quotation mark is never closed", path, line)
            further = (part for cell in cells if "\n" in cell for part in cell.split("\n")[1:])
            if any(part.count(delimiter) >= width - 1 for part in further):
                raise InputError(
                    "a quotation mark here takes in the next row; remove or close it", path, line
                )
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"not valid CSV: {error}", path, line) from error


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """`None` is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([_cell(value) for value in row] for row in (header, *rows))
    return out.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = "" if value is None else printable(str(value))
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if formula else text
