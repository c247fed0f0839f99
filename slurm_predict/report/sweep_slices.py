"""Measurements that differ in one setting only, and what they show of how much each setting matters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from slurm_predict.report.page import Bar, BarChart, PageTable, Section
from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement import NO_GPU, Measurement, Point

SAMPLES = 1000  # time and energy are given for so many, so that batch sizes and GPU counts compare

SETTINGS: dict[str, list[str]] = shipped_table("axes.toml")["in_a_report"]  # a title and a format for each
_ALWAYS_NAMED = ("gpus", "cpus", "cpu_freq_mhz", "host_memory_mib", "storage")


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


def effects(rows: Sequence[Measurement]) -> Section:
    bars, table, unswept = [], [], []
    for name, (title, _) in SETTINGS.items():
        slices = along(rows, name)
        if not slices:
            if name in _ALWAYS_NAMED:
                unswept.append(title)
            continue
        times = _times(slices, name)
        ratios = times.max(axis=1) / times.min(axis=1)
        low, typical, high = ratios.quantile([0.25, 0.5, 0.75])
        quartiles = (low, high) if len(slices) > 1 else (None, None)
        bars.append(Bar(title, typical, f"{typical:.2f} times", *quartiles))
        fastest, wins = Counter(times.idxmin(axis=1)).most_common(1)[0]
        where = ", ".join(task(slices[ratios.argmax()][0].point))
        table.append((title, f"{fastest} ({wins} of {len(slices)})", f"{ratios.max():.2f} times", where))
    notes = []
    if bars:
        notes.append("The slowest value of a setting against its fastest, with all else equal.")
    if unswept:
        notes.append(f"Not varied on its own, so its effect is unknown: {', '.join(unswept)}.")
    if not bars:
        return Section("What matters", tuple(notes))
    bars.sort(key=lambda bar: -bar.value)
    chart = BarChart("Effect on time: median and quartiles", "slowest / fastest", tuple(bars), 1, "no effect")
    header = ("Setting", "Fastest most often", "Largest effect", "Where")
    return Section("What matters", tuple(notes), (chart,), (PageTable("By setting", header, tuple(table)),))


def _times(slices: Sequence[Sequence[Measurement]], name: str) -> pd.DataFrame:
    """The median times, with a row for each slice and a column for each value of the setting."""
    rows = [(at, getattr(row.point, name), time_s(row)) for at, one in enumerate(slices) for row in one]
    table = pd.DataFrame(rows, columns=["slice", "value", "time_s"])
    times = table.pivot_table("time_s", index="slice", columns="value", aggfunc="median")
    return times.rename(columns=lambda value: written(name, value))
