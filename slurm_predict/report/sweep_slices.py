"""Measurements that differ in one setting only, which is what shows that setting's effect."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement import NO_GPU, Measurement, Point

SAMPLES = 1000  # time and energy are given for so many, so that batch sizes and GPU counts compare

SETTINGS: dict[str, list[str]] = shipped_table("axes.toml")["in_a_report"]  # a title and a format for each


def hardware(point: Point) -> str:
    """The label of a point's hardware. A node type gets a second label for runs that left its GPUs idle."""
    if point.node_type:
        return f"{point.node_type} (CPUs)" if point.gpu == NO_GPU else point.node_type
    return "CPUs" if point.gpu == NO_GPU else point.gpu


def task(point: Point) -> tuple[str, ...]:
    """The words that name a point's task. Within one task, every sample costs the same work."""
    words = [point.workload]
    if point.dataset:
        words.append(point.dataset)
    if point.input_size:
        words.append(f"{point.input_size} px")
    if point.seq_len:
        words.append(f"{point.seq_len} tokens")
    return tuple(words)


def settings(point: Point, *, but: str = "") -> dict[str, Any]:
    """A point's settings except `but`. More GPUs may need more nodes, so `gpus` excepts the nodes too."""
    free = (but, "nodes") if but == "gpus" else (but,)
    stated = {name: getattr(point, name) for name in SETTINGS if name not in free}
    return stated | {f"opt_{name}": value for name, value in sorted(point.options.items())}


def varying(rows: Sequence[Measurement]) -> set[str]:
    values = grouped({item for row in rows for item in settings(row.point).items()}, lambda item: item[0])
    return {name for name, found in values.items() if len(found) > 1}


def written(name: str, value: Any) -> str:
    text = SETTINGS[name][1].format(value) if name in SETTINGS else f"{name.removeprefix('opt_')}={value}"
    return text.removesuffix("s") if value == 1 else text


def described(point: Point, names: set[str], *, but: str = "") -> str:
    stated = settings(point, but=but).items()
    return ", ".join(written(name, value) for name, value in stated if name in names and value is not None)


def along(rows: Iterable[Measurement], name: str) -> list[list[Measurement]]:
    """Group the rows into slices that differ only in this setting. Each has two or more values, in order."""
    value = attrgetter(f"point.{name}")
    stated = sorted((row for row in rows if value(row) is not None), key=value)
    slices = grouped(
        stated, lambda r: (task(r.point), hardware(r.point), *settings(r.point, but=name).items())
    )
    return [found for found in slices.values() if value(found[0]) != value(found[-1])]


def steps(point: Point) -> float:
    """The number of steps that it takes to train on `SAMPLES` samples."""
    return SAMPLES / (point.batch_per_gpu * (point.grad_accum or 1) * (point.gpus or point.nodes or 1))


def time_s(row: Measurement) -> float:
    return row.step_time_s * steps(row.point)
