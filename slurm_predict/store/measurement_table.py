"""The measurement table: its columns, what they may hold, and how a row becomes a record."""

import difflib
import re
import unicodedata
from dataclasses import fields
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError
from slurm_predict.records.measurement import NO_GPU, Measurement, Point, StepEstimate
from slurm_predict.store.tables import Row, Table, read_table

OPTION = "opt_"
MOST_CHARACTERS = 200
MOST_OVER_LIMIT = 1.5  # mean power passes a low limit by up to a fifth on real cards
MOST_GPU_POWER_W = 5000

_SETTINGS = tuple(field.name for field in fields(Point) if field.name != "options")
_RESULTS = tuple(field.name for field in fields(Measurement) if field.name != "point")
_REQUIRED = ("workload", "gpu", "batch_per_gpu")
_SMALL = ("step_time_s", "data_wait_s")
_CASELESS = ("precision", "optimizer")
# The least and the most that can be true. Whole numbers have whole bounds.
_RANGES: dict[str, tuple[float, float]] = {
    "batch_per_gpu": (1, 10**9),
    "gpus": (0, 10**6),
    "nodes": (1, 10**6),
    "grad_accum": (1, 10**6),
    "input_size": (1, 10**6),
    "seq_len": (1, 10**9),
    "loader_workers": (0, 10**4),
    "cpus": (1, 10**7),
    "power_limit_w": (1.0, MOST_GPU_POWER_W),
    "cpu_freq_mhz": (100.0, 1e4),
    "host_memory_mib": (1.0, 1e10),
    "params_m": (1e-6, 1e8),
    "gflops_per_sample": (1e-9, 1e12),
    "activations_m": (1e-6, 1e10),
    "step_time_s": (1e-6, 1e6),
    "startup_s": (0.0, 1e6),
    "power_w": (0.1, 1e9),
    "cpu_power_w": (0.1, 1e9),
    "gpu_memory_mib": (1.0, 1e7),
    "data_wait_s": (0.0, 1e6),
}
_PRECISIONS = {
    **{name: name for name in ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")},
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8": "fp8",
}
ANSWER_COLUMNS = (
    "step_time_s",
    "step_time_low_s",
    "step_time_high_s",
    "startup_s",
    "power_w",
    "cpu_power_w",
    "gpu_memory_mib",
    "data_wait_s",
)


def read_measurements(path: Path) -> tuple[list[Measurement], list[str]]:
    """The rows, and the names of the columns that mean nothing to us. One bad row refuses the file."""
    table = _read(path, (*_REQUIRED, "step_time_s"))
    if "step_time_low_s" in table.columns:
        raise InputError(
            "this is the output of `query`: predictions, not measurements", path, table.header_line
        )
    if not table.rows:
        raise InputError("no rows under the header", path, table.header_line)
    return [_measurement(table, row) for row in table.rows], _foreign(table)


def read_questions(path: Path) -> tuple[list[str], list[tuple[Point, list[object]]]]:
    """The columns that are not results, and for each row its point and its values in those columns."""
    table = _read(path, _REQUIRED)
    columns = [column for column in table.columns if column not in ANSWER_COLUMNS]
    questions = []
    for row in table.rows:
        point = _point(table, row)
        values = row.cells | table_row(point)
        questions.append((point, [values.get(column) for column in columns]))
    return columns, questions


def table_row(point: Point) -> dict[str, Any]:
    """The known settings and facts, by column."""
    known = {name: value for name in _SETTINGS if (value := getattr(point, name)) is not None}
    return known | {OPTION + name: value for name, value in sorted(point.options.items())}


def answer_cells(estimate: StepEstimate | None) -> list[float | None]:
    """In the order of ANSWER_COLUMNS."""
    if estimate is None:
        return [None] * len(ANSWER_COLUMNS)
    time, power, memory = estimate.step_time_s, estimate.power_w, estimate.gpu_memory_mib
    cells = (
        *(time.value, time.low, time.high, estimate.startup_s),
        *(power.value if power else None, estimate.cpu_power_w),
        *(memory.value if memory else None, estimate.data_wait_s),
    )
    return [None if cell is None else float(f"{cell:.6g}") for cell in cells]


def _read(path: Path, required: tuple[str, ...]) -> Table:
    table = read_table(path, required, _RANGES)
    absent = {*_SETTINGS, *_RESULTS} - set(table.columns)
    for column in _foreign(table):
        # Dropping a misspelt setting would silently merge rows that differ in it.
        numeric = all(row.cells.get(column, "0")[0].isdecimal() for row in table.rows)
        alike = sorted(name for name in absent if (name in _RANGES) == numeric)
        close = difflib.get_close_matches(column, alike, n=1, cutoff=0.8)
        if close := close or [name for name in alike if name.rpartition("_")[0] == column]:
            cause = f"unknown column {column!r}; did you mean {close[0]!r}?"
            raise InputError(cause, path, table.header_line)
    return table


def _foreign(table: Table) -> list[str]:
    known = {*_SETTINGS, *ANSWER_COLUMNS}
    return [column for column in table.columns if column not in known and not column.startswith(OPTION)]


def _value(table: Table, row: Row, column: str) -> Any:
    cell = unicodedata.normalize("NFC", row.cells[column])
    if column in _RANGES:
        number, (least, most) = table.number(row, column, is_small=column in _SMALL), _RANGES[column]
        if not least <= number <= most:
            cause = f"{column} is {cell}, but must be from {least:g} to {most:g}; leave it empty if unknown"
            raise InputError(cause.partition(";")[0] if column in _REQUIRED else cause, table.path, row.line)
        if isinstance(least, int) and not number.is_integer():
            raise InputError(f"{column} is {cell}, but must be a whole number", table.path, row.line)
        return type(least)(number)
    if len(cell) > MOST_CHARACTERS:
        raise InputError(f"{column} is longer than {MOST_CHARACTERS} characters", table.path, row.line)
    if column == "precision" and cell.lower() not in _PRECISIONS:
        cause = f"precision is {cell!r}, but must be one of {', '.join(dict.fromkeys(_PRECISIONS.values()))}"
        raise InputError(cause, table.path, row.line)
    if column == "precision":
        return _PRECISIONS[cell.lower()]
    if column.startswith(OPTION) and table.decimal_mark == "," and re.fullmatch(r"\d+,\d+", cell):
        return cell.replace(",", ".")
    return cell.lower() if column in _CASELESS or cell.lower() == NO_GPU else " ".join(cell.split())


def _values(table: Table, row: Row, columns: tuple[str, ...], required: tuple[str, ...]) -> dict[str, Any]:
    for column in required:
        if column not in row.cells:
            raise InputError(f"{column} is empty", table.path, row.line)
    return {column: _value(table, row, column) for column in columns if column in row.cells}


def _point(table: Table, row: Row) -> Point:
    options = {
        name.removeprefix(OPTION): _value(table, row, name) for name in row.cells if name.startswith(OPTION)
    }
    point = Point(**_values(table, row, _SETTINGS, _REQUIRED), options=options)
    if point.gpu != NO_GPU and point.gpus is not None and point.gpus < (point.nodes or 1):
        cause = f"gpus is {point.gpus} on {point.nodes or 1} node(s); it counts all nodes' GPUs"
        raise InputError(f"{cause}, and a CPU run has gpu {NO_GPU}", table.path, row.line)
    return point


def _measurement(table: Table, row: Row) -> Measurement:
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
