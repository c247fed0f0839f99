"""The measurement table: its columns, what they may hold, and how a row becomes a record."""

import difflib
import re
import unicodedata
from dataclasses import fields
from pathlib import Path
from typing import Any

from slurm_predict.csvfiles import CsvRow, CsvTable, read_table
from slurm_predict.errors import InputError
from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.measurement import NO_GPU, Measurement, Point, StepEstimate
from slurm_predict.textfiles import require_decoded

OPTION = "opt_"
MOST_CHARACTERS, MOST_OPTION_CELLS = 200, 100_000
MOST_OVER_LIMIT = 1.5  # real cards exceed a low power limit by up to a fifth on average
MOST_GPU_POWER_W = 5000

_SETTINGS = tuple(field.name for field in fields(Point) if field.name != "options")
_RESULTS = tuple(field.name for field in fields(Measurement) if field.name != "point")
_REQUIRED = ("workload", "gpu", "batch_per_gpu")
_SMALL = ("step_time_s", "data_wait_s")
_CASELESS = ("precision", "optimizer")
_AXES = shipped_table("axes.toml")
_RANGES: dict[str, list[float]] = _AXES["columns"]
_PRECISIONS: dict[str, str] = _AXES["precisions"]
_STEP_TIMES = ("step_time_s", "step_time_low_s", "step_time_high_s")
ANSWER_COLUMNS = (*_STEP_TIMES, "startup_s", "power_w", "cpu_power_w", "gpu_memory_mib", "data_wait_s")


def read_measurements(path: Path) -> tuple[list[Measurement], list[str]]:
    """Return the rows, and the names of the columns that we do not know. One bad row refuses the file."""
    table = _read(path, (*_REQUIRED, "step_time_s"))
    if "step_time_low_s" in table.columns:
        cause = "this is the output of `query`: predictions, not measurements"
        raise InputError(cause, path, table.header_line)
    if not table.rows:
        raise InputError("no rows under the header", path, table.header_line)
    if sum(column.startswith(OPTION) for column in table.columns) * len(table.rows) > MOST_OPTION_CELLS:
        raise InputError(f"more than the limit of {MOST_OPTION_CELLS:,} cells in columns {OPTION}NAME", path)
    for what, (pattern, most) in _AXES["most_names"].items():
        named = [column for column in table.columns if re.fullmatch(pattern, column)]
        if len({(column, row.cells.get(column)) for row in table.rows for column in named}) > most:
            raise InputError(f"more than the limit of {most:,} {what}", path)
    return [_measurement(table, row) for row in table.rows], _foreign(table)


def read_questions(path: Path) -> tuple[list[str], list[tuple[Point, list[object]]]]:
    """Return the columns that `query` prints again, and each row's point and values in those columns."""
    table = _read(path, _REQUIRED)
    columns = [column for column in table.columns if column not in ANSWER_COLUMNS]
    questions = []
    for row in table.rows:
        point = _point(table, row)
        for cell in row.cells.values():  # all of them are printed again beside the answer
            require_decoded(cell, table.path, row.line)
        values = row.cells | table_row(point)
        questions.append((point, [values.get(column) for column in columns]))
    return columns, questions


def table_row(point: Point) -> dict[str, Any]:
    """Return the point's known values by column name."""
    known = {name: value for name in _SETTINGS if (value := getattr(point, name)) is not None}
    return known | {OPTION + name: value for name, value in sorted(point.options.items())}


def answer_cells(estimate: StepEstimate | None) -> list[float | None]:
    """Return an estimate's figures in the order of ANSWER_COLUMNS, rounded to six digits."""
    if estimate is None:
        return [None] * len(ANSWER_COLUMNS)
    cells = (
        estimate.step_time_s.value,
        estimate.step_time_s.low,
        estimate.step_time_s.high,
        estimate.startup_s,
        estimate.power_w.value if estimate.power_w else None,
        estimate.cpu_power_w,
        estimate.gpu_memory_mib.value if estimate.gpu_memory_mib else None,
        estimate.data_wait_s,
    )
    return [None if cell is None else float(f"{cell:.6g}") for cell in cells]


def _read(path: Path, required: tuple[str, ...]) -> CsvTable:
    table = read_table(path, required, _RANGES)
    for column in _foreign(table):
        # Dropping a misspelt setting would silently merge rows that differ in it.
        if meant := _column_meant(column, table):
            raise InputError(f"unknown column {column!r}; did you mean {meant!r}?", path, table.header_line)
    return table


def _column_meant(column: str, table: CsvTable) -> str | None:
    """Find a column that the table lacks and that `column` is a misspelling of, or is without its unit."""
    absent = {*_SETTINGS, *_RESULTS} - set(table.columns)
    is_numeric = all(row.cells.get(column, "0")[0].isdecimal() for row in table.rows)
    candidates = sorted(name for name in absent if (name in _RANGES) == is_numeric)
    if close := difflib.get_close_matches(column, candidates, n=1, cutoff=0.8):
        return close[0]
    return next((name for name in candidates if name.rpartition("_")[0] == column), None)


def _foreign(table: CsvTable) -> list[str]:
    """List the table's columns that are neither settings, results nor options."""
    known = {*_SETTINGS, *ANSWER_COLUMNS}
    return [column for column in table.columns if column not in known and not column.startswith(OPTION)]


def _value(table: CsvTable, row: CsvRow, column: str) -> Any:
    require_decoded(column, table.path, table.header_line)
    require_decoded(row.cells[column], table.path, row.line)
    cell = unicodedata.normalize("NFC", row.cells[column])
    if column in _RANGES:
        return _number(table, row, column)
    if len(cell) > MOST_CHARACTERS:
        raise InputError(f"{column} is longer than {MOST_CHARACTERS} characters", table.path, row.line)
    if column == "precision":
        if cell.lower() not in _PRECISIONS:
            choices = ", ".join(dict.fromkeys(_PRECISIONS.values()))
            raise InputError(f"precision is {cell!r}, but must be one of {choices}", table.path, row.line)
        return _PRECISIONS[cell.lower()]
    if column.startswith(OPTION) and table.decimal_mark == "," and re.fullmatch(r"\d+,\d+", cell):
        return cell.replace(",", ".")
    if column in _CASELESS or cell.lower() == NO_GPU:
        return cell.lower()
    return " ".join(cell.split())


def _number(table: CsvTable, row: CsvRow, column: str) -> float:
    number = table.number(row, column, is_small=column in _SMALL)
    least, most = _RANGES[column]
    stated = f"{column} is {row.cells[column]}"
    if not least <= number <= most:
        cause = f"{stated}, but must be from {least:g} to {most:g}"
        if column not in _REQUIRED:
            cause += "; leave it empty if unknown"
        raise InputError(cause, table.path, row.line)
    if isinstance(least, float):
        return number
    if not number.is_integer():
        raise InputError(f"{stated}, but must be a whole number", table.path, row.line)
    return int(number)


def _values(
    table: CsvTable, row: CsvRow, columns: tuple[str, ...], required: tuple[str, ...]
) -> dict[str, Any]:
    for column in required:
        if column not in row.cells:
            raise InputError(f"{column} has no value", table.path, row.line)
    return {column: _value(table, row, column) for column in columns if column in row.cells}


def _point(table: CsvTable, row: CsvRow) -> Point:
    option_columns = [name for name in row.cells if name.startswith(OPTION)]
    options = {name.removeprefix(OPTION): _value(table, row, name) for name in option_columns}
    point = Point(**_values(table, row, _SETTINGS, _REQUIRED), options=options)
    if point.gpu != NO_GPU and point.gpus is not None and point.gpus < (point.nodes or 1):
        cause = f"gpus is {point.gpus} on {point.nodes or 1} node(s); it counts all nodes' GPUs"
        raise InputError(f"{cause}, and a CPU run has gpu {NO_GPU}", table.path, row.line)
    return point


def _measurement(table: CsvTable, row: CsvRow) -> Measurement:
    point = _point(table, row)
    result = Measurement(point, **_values(table, row, _RESULTS, ("step_time_s",)))
    most_w = point.power_limit_w * MOST_OVER_LIMIT if point.power_limit_w else MOST_GPU_POWER_W
    gpus = point.gpus or point.nodes or 1
    if (result.power_w or 0) > most_w * gpus:
        limit = f" limited to {point.power_limit_w:g} W each" if point.power_limit_w else ""
        cause = f"power_w is {result.power_w:g}, more than {gpus} GPU(s){limit} can draw"
        raise InputError(cause, table.path, row.line)
    if (result.data_wait_s or 0) > result.step_time_s * 1.001:
        raise InputError("data_wait_s is longer than the step that it is part of", table.path, row.line)
    return result
