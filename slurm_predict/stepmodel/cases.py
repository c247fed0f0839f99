"""A point as the model sees it: a case, which is a flat dict of its known settings, each in one spelling.

A case's `cap` is its power limit as a share of the default. Its labels are the settings that are words.
Cases with the same GPU and labels form a series, and those that differ only in `batch` and `cap`, a context.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.measurement import NO_GPU, Point

Case = dict[str, Any]

COUNTS = ("gpus", "nodes", "grad_accum")  # each is 1 unless stated
AMOUNTS = ("seq_len", "input_size", "loader_workers", "cpus", "cpu_freq_mhz", "host_memory_mib")
NUMBERS = (*COUNTS, *AMOUNTS)
FACTS = ("params_m", "gflops_per_sample", "activations_m")
AXES = ("batch", "cap", *NUMBERS)
_LABELS = ("precision", "optimizer", "node_type", "storage")
_NOT_LABELS = frozenset(("gpu", *AXES, *FACTS))
GPUS_PER_NODE = 8  # assumed where the number of nodes is not stated


def device_kind(gpu: str) -> str:
    """Either `cpu` or `gpu`. Nothing learnt on one kind is applied to the other."""
    return "cpu" if gpu.casefold() == NO_GPU else "gpu"


def workload_section(point: Point, catalog: Catalog) -> str:
    return f"{device_kind(point.gpu)} workload {catalog.workload_key(point.workload)}"


def case_of(point: Point, gpu: str, default_limit_w: float | None, catalog: Catalog) -> Case:
    gpus = (point.gpus if gpu != NO_GPU else None) or point.nodes or 1
    case: Case = {
        "gpu": gpu,
        "batch": point.batch_per_gpu,
        "cap": point.power_limit_w / default_limit_w if point.power_limit_w and default_limit_w else 1.0,
        "gpus": gpus,
        "nodes": point.nodes or math.ceil(gpus / GPUS_PER_NODE),
        "grad_accum": point.grad_accum or 1,
    }
    case |= {name: value for name in AMOUNTS if (value := getattr(point, name)) is not None}
    case |= {name: value.casefold() for name in _LABELS if (value := getattr(point, name))}
    case |= {f"opt_{name.casefold()}": _option(value) for name, value in point.options.items()}
    if point.dataset:
        case["dataset"] = catalog.dataset_key(point.dataset)
    return case


def _option(value: str) -> str:
    """Data frames write the 1 of a column with gaps as 1.0."""
    return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value.casefold()


def facts_of(point: Point, catalog: Catalog) -> dict[str, float]:
    """The workload's size and FLOPs from the point, or else from the catalog, which may count differently."""
    source: object = point
    if not point.gflops_per_sample:
        source = catalog.model(point.workload, seq_len=point.seq_len, input_size=point.input_size)
    facts = {name: value for name in FACTS if (value := getattr(source, name, None))}
    return facts if "params_m" in facts and "gflops_per_sample" in facts else {}


def labels(case: Case) -> dict[str, str]:
    return {name: case[name] for name in sorted(case) if name not in _NOT_LABELS}


def series_of(case: Case) -> str:
    """A name that is the same for cases that differ only in numbers."""
    return " ".join([case["gpu"], *(f"{name}={value}" for name, value in labels(case).items())])


def context_of(case: Case) -> Case:
    return {name: case[name] for name in sorted(case) if name not in ("batch", "cap")}


def position(axis: str, value: float) -> float:
    """Put a value on a scale along which equal distances make roughly equal differences."""
    if axis == "gpus":  # most of the cost of communication comes with the second GPU
        return 0.5 * math.log(value) + 1 - 1 / value
    return math.log(value + 1 if axis == "loader_workers" else value)


def centre(cases: Iterable[Case], axes: Iterable[str]) -> dict[str, float]:
    """The cases' mean position on each axis that any of them states."""
    cases = list(cases)
    known = {axis: [position(axis, case[axis]) for case in cases if axis in case] for axis in axes}
    return {axis: round(sum(values) / len(values), 4) for axis, values in known.items() if values}


def offset(case: Case, axis: str, middle: Mapping[str, float]) -> float:
    return position(axis, case[axis]) - middle[axis] if axis in case and axis in middle else 0.0
