"""Reads CSV in the ways that people save it, and writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import InputError, closest
from slurm_predict.records.frozen import frozen
from slurm_predict.textfiles import printable, read_text

MOST_TABLE_BYTES, MOST_ROWS, MOST_COLUMNS = 8 << 20, 20_000, 200
MOST_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_SHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_DIGIT_GROUPS = re.compile(r"(?<=\d)[ '’\u00a0\u202f\u2009](?=\d{3}(?!\d))")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a fraction or over a thousand
_THOUSANDS_MARK = {".": ",", ",": "."}  # for each decimal mark
# For each decimal mark, a number whose thousands are set apart by the other mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


@frozen
class CsvRow:
    line: int
    cells: dict[str, str]  # by column name; a cell that is empty or says "n/a" is left out


@frozen
class CsvTable:
    path: Path
    header_line: int
    columns: tuple[str, ...]  # in lower case, with underscores
    rows: tuple[CsvRow, ...]
    decimal_mark: str | None  # None if the file's numbers use both marks, or do not show which

    def number(self, row: CsvRow, column: str, *, is_small: bool = False) -> float:
        """Read a cell as a number, with the decimal mark that the rest of the file uses.

        Pass `is_small` for a column that seldom reaches a thousand. There `1,234` is refused even
        if the other cells have decimal points, since it was probably meant as a fraction.
        """
        cell = row.cells[column]
        text = _DIGIT_GROUPS.sub("", cell).replace("\u2212", "-")
        is_doubtful = self.decimal_mark is None or (is_small and self.decimal_mark not in text)
        if is_doubtful and _AMBIGUOUS.fullmatch(text):
            cause = f"{column} {cell!r} could be a fraction or thousands"
            raise InputError(f"{cause}; use one decimal mark and no grouping", self.path, row.line)
        mark = _decimal_mark(text) or self.decimal_mark or "."
        if _GROUPED[mark].fullmatch(text):
            text = text.replace(_THOUSANDS_MARK[mark], "")
        text = text.replace(mark, ".")
        if not _NUMBER.fullmatch(text):
            raise InputError(f"{column} {cell[:60]!r} is not a number", self.path, row.line)
        return float(text)


class _Header(NamedTuple):
    line: int  # counted from 1
    delimiter: str
    columns: list[str]  # a column without a name has an empty one


def read_table(path: Path, required: Collection[str], numeric: Collection[str]) -> CsvTable:
    """Read a CSV file with the `required` columns. Its `numeric` ones show the file's decimal mark."""
    lines = read_text(path, MOST_TABLE_BYTES).split("\n")
    header = _find_header(lines, required, path)
    rows = _read_rows(lines, header, path)
    numbers = [cell for row in rows for name, cell in row.cells.items() if name in numeric]
    named_columns = tuple(name for name in header.columns if name)
    decimal_mark = _common_decimal_mark(numbers, header.delimiter)
    return CsvTable(path, header.line, named_columns, tuple(rows), decimal_mark)


def _read_rows(lines: Sequence[str], header: _Header, path: Path) -> list[CsvRow]:
    width = len(header.columns)
    rows: list[CsvRow] = []
    short_rows: list[tuple[int, int]] = []  # the line of each, and its number of cells
    writes_empty_last_cells = False
    for line, cells in _records(lines, header, path):
        if not _holds_data(cells, header, path, line):
            continue
        if len(rows) == MOST_ROWS:
            raise InputError(f"more than the limit of {MOST_ROWS:,} rows", path, line)
        if any(cells[width:]):
            cause = f"{len(cells)} cells under {width} columns"
            raise InputError(f"{cause}; quote a value that holds {header.delimiter!r}", path, line)
        if len(cells) < width:
            if line == len(lines):  # no line end follows, so the file was probably cut off
                raise InputError(f"the file ends after {len(cells)} of {width} cells", path, line)
            short_rows.append((line, len(cells)))
        elif len(cells) == width and header.columns[-1] and not cells[-1]:
            writes_empty_last_cells = True
        pairs = zip(header.columns, cells, strict=False)
        filled = {name: cell for name, cell in pairs if name and cell.lower() not in _UNKNOWN}
        rows.append(CsvRow(line, filled))
    # Some programs leave out the empty cells at the end of a row. If this file's program writes
    # them, a short row has lost a cell, and the values after the gap are in the wrong columns.
    if short_rows and writes_empty_last_cells:
        line, count = short_rows[0]
        raise InputError(f"{count} cells under {width} columns; one is missing", path, line)
    return rows


def _holds_data(cells: list[str], header: _Header, path: Path, line: int) -> bool:
    """Tell a row of data from an empty row, a comment, or the header of a file that was appended."""
    if not any(cells) or _column_names(cells) == header.columns:
        return False
    first = cells[0]
    if len(cells) == len(header.columns) and re.fullmatch(r"#\d+", first):
        raise InputError(f"{first} may be a value or start a comment; remove the # or the row", path, line)
    is_comment = first.startswith("#") and not _SHEET_ERROR.fullmatch(first)
    return not is_comment


def _common_decimal_mark(numbers: Sequence[str], delimiter: str) -> str | None:
    """Find the decimal mark of a file's numbers. It is None if they use both or leave it in doubt."""
    marks = {_decimal_mark(_DIGIT_GROUPS.sub("", number)) for number in numbers} - {None}
    if len(marks) == 1:
        return marks.pop()
    # Spreadsheets put semicolons between cells in the countries that write decimal commas.
    may_use_commas = delimiter == ";" or any("," in number for number in numbers)
    return None if marks or may_use_commas else "."


def _decimal_mark(text: str) -> str | None:
    """Find the decimal mark that one number must be using, or None if it could be either."""
    marks = re.findall("[.,]", text)
    if not marks or _AMBIGUOUS.fullmatch(text):
        return None
    last: str = marks[-1]
    if marks.count(last) == 1:
        return last
    return "." if last == "," else ","  # a mark that repeats, as in 1,234,567, sets thousands apart


def _column_names(cells: Iterable[str]) -> list[str]:
    """Spell the cells of a header as we do: `Batch per GPU` becomes `batch_per_gpu`."""
    return [re.sub(r"[\s-]+", "_", cell.strip(" \t\u00a0\u200b\ufeff#").lower()) for cell in cells]


def _find_header(lines: Sequence[str], required: Collection[str], path: Path) -> _Header:
    """Try each early line with each delimiter, and take the first that has the most `required` columns."""
    candidates = []
    for number, line in enumerate(lines[: MOST_TITLE_LINES + 1], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            candidates.append(_Header(number, delimiter, _column_names(cells)))
    header = max(candidates, key=lambda candidate: len(set(required) & set(candidate.columns)))

    missing = [name for name in required if name not in header.columns]
    if len(missing) == len(required):
        raise InputError(f"no header line with the columns {', '.join(required)}", path, 1)
    if missing:
        cause = f"the header has no column {missing[0]}"
        if similar := closest(missing[0], set(header.columns) - set(required)):
            cause += f"; is it {similar!r}?"
        raise InputError(cause, path, header.line)
    if sum(map(bool, header.columns)) > MOST_COLUMNS:
        raise InputError(f"more than the limit of {MOST_COLUMNS} columns", path, header.line)
    for at, name in enumerate(header.columns):
        if name and name in header.columns[:at]:
            raise InputError(f"the column {name} is there twice", path, header.line)
    return header


def _records(lines: Sequence[str], header: _Header, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each record below the header, with the number of the line where it starts."""
    body = (f"{line}\n" for line in lines[header.line :])
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    first_line = header.line + 1
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            if last_line == len(lines) and cells and cells[-1].endswith("\n"):
                raise InputError("a quotation mark is never closed", path, first_line)
            if any(_swallows_a_row(cell, header) for cell in cells if "\n" in cell):
                cause = "a quotation mark here takes in the next row; remove or close it"
                raise InputError(cause, path, first_line)
            yield first_line, [cell.strip() for cell in cells]
            first_line = last_line + 1
    except csv.Error as error:
        raise InputError(f"not valid CSV: {error}", path, first_line) from error


def _swallows_a_row(cell: str, header: _Header) -> bool:
    """Tell whether a later line of a quoted cell has enough delimiters to be a row of its own."""
    later_lines = cell.split("\n")[1:]
    return any(line.count(header.delimiter) >= len(header.columns) - 1 for line in later_lines)


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text. `None` is an empty cell, and text that looks like a formula gets an apostrophe."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow([_cell(value) for value in row])
    return out.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    text = "" if value is None else printable(str(value))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
