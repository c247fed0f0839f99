"""How much each setting matters, from measurements that differ in nothing else."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from slurm_predict.report.page import Bar, BarChart, PageTable, Section
from slurm_predict.report.sweep_slices import SETTINGS, along, task, time_s, written
from slurm_predict.stepmodel.measurement import Measurement

_ALWAYS_NAMED = ("gpus", "cpus", "cpu_freq_mhz", "host_memory_mib", "storage")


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
