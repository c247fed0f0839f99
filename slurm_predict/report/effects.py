"""How much each setting matters, from measurements that differ in nothing else."""

from collections import Counter
from collections.abc import Sequence
from statistics import median, quantiles

from slurm_predict.model.samples import grouped
from slurm_predict.records.measurement import Measurement
from slurm_predict.report.page import Bar, BarChart, PageTable, Section
from slurm_predict.report.slices import SETTINGS, along, task, time_s, written

_ALWAYS_NAMED = ("gpus", "cpus", "cpu_freq_mhz", "host_memory_mib", "storage")


def effects(rows: Sequence[Measurement]) -> Section:
    bars, table, unswept = [], [], []
    for name, (title, _) in SETTINGS.items():
        found = [(*_spread(one, name), one[0].point) for one in along(rows, name)]
        if not found:
            unswept += [title] * (name in _ALWAYS_NAMED)
            continue
        ratios = [ratio for ratio, _, _ in found]
        most, _, where = max(found, key=lambda entry: entry[0])
        low, high = quantiles(ratios, method="inclusive")[::2] if len(ratios) > 1 else (None, None)
        bars.append(Bar(title, median(ratios), f"{median(ratios):.2f} times", low, high))
        best, wins = Counter(fastest for _, fastest, _ in found).most_common(1)[0]
        table.append((title, f"{best} ({wins} of {len(found)})", f"{most:.2f} times", ", ".join(task(where))))
    notes = ["The slowest value of a setting against its fastest, with all else equal."] * bool(bars)
    notes += [f"Not varied on its own, so its effect is unknown: {', '.join(unswept)}."] * bool(unswept)
    if not bars:
        return Section("What matters", tuple(notes))
    bars.sort(key=lambda bar: -bar.value)
    chart = BarChart("Effect on time: median and quartiles", "slowest / fastest", tuple(bars), 1, "no effect")
    header = ("Setting", "Fastest most often", "Largest effect", "Where")
    return Section("What matters", tuple(notes), (chart,), (PageTable("By setting", header, tuple(table)),))


def _spread(rows: Sequence[Measurement], name: str) -> tuple[float, str]:
    """The ratio of the slowest value's time to the fastest's, and the fastest value."""
    by_value = grouped(rows, lambda row: written(name, getattr(row.point, name)))
    times = {value: median(map(time_s, repeats)) for value, repeats in by_value.items()}
    return max(times.values()) / min(times.values()), min(times, key=times.__getitem__)
