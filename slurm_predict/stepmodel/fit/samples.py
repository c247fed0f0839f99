"""Measurements made ready for fitting: names unified, repeats merged, results as logarithms."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.answering import LEAST_STARTUP_S, LEAST_WAIT, scale_of
from slurm_predict.stepmodel.cases import Case, case_of, facts_of, series_of, workload_section
from slurm_predict.stepmodel.curves import QUANTITIES
from slurm_predict.stepmodel.measurement import NO_GPU, Measurement, Point

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
NEAR_DEFAULT = 0.8  # a top limit this close to the datasheet's is the default of the site's own cards


@dataclass(frozen=True, eq=False)
class Sample:
    rows: tuple[Measurement, ...]  # repeats of one point
    section: str  # the name of its workload's section in the model
    series: str
    case: Case
    facts: dict[str, float]
    logs: dict[str, float]  # the logarithm of each measured quantity

    @property
    def point(self) -> Point:
        return self.rows[0].point


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_workload(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    return grouped(samples, lambda sample: sample.section)


def prepare(rows: Sequence[Measurement], catalog: Catalog) -> tuple[list[Sample], dict[str, dict[str, Any]]]:
    """The samples, and for each GPU type its default power limit and the scale of its power."""
    samples, gpus = [], {}
    for _, on_gpu in sorted(grouped(rows, lambda row: row.point.gpu.casefold()).items()):
        name = NO_GPU if on_gpu[0].point.gpu.casefold() == NO_GPU else min(row.point.gpu for row in on_gpu)
        gpus[name] = gpu = _power_facts(name, on_gpu, catalog)
        for same in _repeats(on_gpu, name, gpu["limit_w"], catalog):
            point, logs = same[0].point, {}
            case = case_of(point, name, gpu["limit_w"], catalog)
            for quantity in QUANTITIES:
                if values := [value for row in same if (value := _fitted_value(row, quantity))]:
                    logs[quantity] = math.log(median(values) / scale_of(quantity, case, gpu))
            section, facts = workload_section(point, catalog), facts_of(point, catalog)
            samples.append(Sample(tuple(same), section, series_of(case), case, facts, logs))
    return sorted(samples, key=_order), gpus


def _repeats(
    rows: list[Measurement], gpu: str, limit_w: float | None, catalog: Catalog
) -> list[list[Measurement]]:
    def key(row: Measurement) -> tuple[object, ...]:
        case = case_of(row.point, gpu, limit_w, catalog)
        return workload_section(row.point, catalog), *sorted(case.items())

    return list(grouped(rows, key).values())


def _order(sample: Sample) -> tuple[object, ...]:
    case = sample.case
    return sample.section, case.get("dataset", ""), sample.series, case["batch"], str(sorted(case.items()))


def _fitted_value(row: Measurement, quantity: str) -> float | None:
    value: float | None = getattr(row, quantity)
    if value is not None and quantity == "data_wait_s":
        return value / row.step_time_s + LEAST_WAIT
    if value is not None and quantity == "startup_s":
        return value + LEAST_STARTUP_S
    return value


def _power_facts(name: str, rows: Sequence[Measurement], catalog: Catalog) -> dict[str, Any]:
    """Work out a GPU type's default power limit, and the watts by which its draw is divided for fitting."""
    top = max(row.point.power_limit_w or 0 for row in rows)
    cards = () if name == NO_GPU else catalog.gpu_variants(name)
    listed = sorted(card.power_w for card in cards if card.power_w)
    if listed and any(row.point.power_limit_w is None for row in rows):  # those rows ran at the default
        limit = next((watts for watts in listed if watts >= top), top)
    elif listed and top < NEAR_DEFAULT * listed[0]:  # every row ran well below the default
        limit = listed[0]
    else:
        limit = top
    drawn = max((row.power_w or 0) / (row.point.gpus or row.point.nodes or 1) for row in rows)
    if not top and drawn > 1.1 * limit:  # it drew more than that, so it is a larger card of the same name
        limit = max(listed, default=0)
    return {"limit_w": limit or None, "scale_w": limit or 1.1 * drawn or 1.0}
