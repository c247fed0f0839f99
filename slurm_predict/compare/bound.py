"""Whether CPUs or storage, and not the GPU, set the pace of a training."""

from collections.abc import Sequence
from typing import Any

from slurm_predict.predict.question import Site
from slurm_predict.records.frozen import replace
from slurm_predict.stepmodel.measurement import Measurement, Point

WAITING_SHARE = 0.15  # input is the bottleneck once it takes this share of the training time
_WORTH_SAYING = 0.1  # a remedy is named only if it saves this share of the step time
_HOST_SETTINGS = {
    "cpus": "CPUs bound it: {} CPUs",
    "loader_workers": "CPUs bound it: {} loader workers",
    "storage": "storage bounds it: data on {}",
}


def waiting(share: float | None) -> str | None:
    if share is None or share < WAITING_SHARE:
        return None
    return f"CPUs or storage bound it: {share:.0%} of the time goes to waiting for input"


def remedies(point: Point, site: Site, measurements: Sequence[Measurement]) -> list[str]:
    """The host settings with which the site has measured this workload to run clearly faster."""
    model, catalog = site.step_model, site.catalog
    now = model.estimate(point) if model else None
    if model is None or now is None or not now.measured_here:
        return []
    key = catalog.workload_key(point.workload)
    measured = {row.point.workload for row in measurements}
    names = {name for name in measured if catalog.workload_key(name) == key}
    rows = [row.point for row in measurements if row.point.workload in names]
    gpus = catalog.matching_gpus(point.gpu, {row.gpu for row in rows})
    found = []
    for setting, words in _HOST_SETTINGS.items():
        values: list[Any] = sorted({getattr(row, setting) for row in rows if row.gpu in gpus} - {None})
        gains = {}
        for value in values:
            if changed := model.estimate(replace(point, **{setting: value})):
                gains[value] = 1 - changed.step_time_s.value / now.step_time_s.value
        most = max(gains.values(), default=0)
        if len(values) > 1 and most >= _WORTH_SAYING:
            least = next(value for value, gain in gains.items() if gain >= 0.9 * most)
            found.append(f"{words.format(least)} would save {gains[least]:.0%} of the time")
    return found
