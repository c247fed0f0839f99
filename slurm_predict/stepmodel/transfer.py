"""Carrying a finished run over to other hardware or settings."""

import math
from itertools import product
from statistics import median

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.carrying import carry
from slurm_predict.stepmodel.cases import case_of, device_kind
from slurm_predict.stepmodel.measurement import Point

Ratios = tuple[Interval, Interval | None]  # of step time, and of power where that is known
SAME = Interval(1.0, 1.0, 1.0), Interval(1.0, 1.0, 1.0)
UNLIKE_TIME = 1.5  # how far a workload's ratio may lie from those of the few that stand in for it
UNLIKE_POWER = 1.3
NORMAL_REACH = 1.645  # a normal distribution's 90% interval, in standard deviations
_SETTINGS = ("gpu", "gpus", "nodes", "grad_accum", "precision", "power_limit_w", "node_type")


def transfer(
    model: StepModel | None,
    seen: Point,
    asked: Point,
    fingerprint: Fingerprint | None = None,
    catalog: Catalog | None = None,
) -> Ratios | None:
    """The ratios of step time and of power by which a run at `seen` carries over to `asked`.

    Without a model only the GPU type may differ, and the answer rests on the datasheets in `catalog`.
    """
    if model and seen != asked and model.gpus(seen.workload) and (own := _ratios(model, seen, asked)):
        return own
    if device_kind(seen.gpu) != device_kind(asked.gpu):
        return None
    catalog = model.catalog if model else catalog or Catalog()
    swept = model.gpus() if model else ()
    old, new = (catalog.matching_gpus(point.gpu, swept) or (point.gpu,) for point in (seen, asked))
    if old == new or (not swept and catalog.matching_gpus(asked.gpu, [seen.gpu])):
        return _by_examples(model, seen, replace(asked, gpu=seen.gpu))
    if not all(gpu in swept or catalog.gpu(gpu) for gpu in (*old, *new)):
        return None
    fitted, moves = model.carrying if model else {}, []
    for one, other in product(old, new):
        case = case_of(seen, one, None, catalog)
        found = carry(fitted, case, other, fingerprint or Fingerprint(), None, catalog)
        time, power = (
            Interval.around(math.exp(value), math.exp(NORMAL_REACH * doubts["carried"] ** 0.5))
            for value, doubts in found.values()
        )
        moves.append((time, power))
    # The old card's power limit is lifted, the card is exchanged, and then the other settings change.
    free = replace(seen, power_limit_w=None)
    lifted = _by_examples(model, seen, free)
    changed = _by_examples(model, replace(free, gpu=asked.gpu, node_type=asked.node_type), asked)
    changed = changed or _by_examples(model, free, replace(asked, gpu=seen.gpu, node_type=seen.node_type))
    if not lifted or not changed:
        return None
    time = _pooled([time for time, _ in moves], 1) * lifted[0] * changed[0]
    if not lifted[1] or not changed[1]:
        return time, None
    return time, _pooled([power for _, power in moves], 1) * lifted[1] * changed[1]


def _by_examples(model: StepModel | None, seen: Point, asked: Point) -> Ratios | None:
    """Make the same change of settings to the best-measured workloads on that GPU type."""
    if all(getattr(seen, name) == getattr(asked, name) for name in (*_SETTINGS, "batch_per_gpu")):
        return SAME
    if model is None:
        return None
    found = []
    for example in model.examples(seen.gpu):
        batch_scale = example.batch_per_gpu / math.sqrt(seen.batch_per_gpu * asked.batch_per_gpu)
        before, after = _run_like(example, seen, batch_scale), _run_like(example, asked, batch_scale)
        if ratios := _ratios(model, before, after):
            found.append(ratios)
    if not found:
        return None
    time_ratio = _pooled([time for time, _ in found], UNLIKE_TIME)
    powers = [power for _, power in found if power]
    return time_ratio, _pooled(powers, UNLIKE_POWER) if powers else None


def _run_like(example: Point, point: Point, batch_scale: float) -> Point:
    """The example's workload with the point's hardware and settings, near its own usual batch size."""
    batch = max(1, round(point.batch_per_gpu * batch_scale))
    return replace(example, batch_per_gpu=batch, **{name: getattr(point, name) for name in _SETTINGS})


def _ratios(model: StepModel, seen: Point, asked: Point) -> Ratios | None:
    before, after = model.estimate(seen), model.estimate(asked)
    if not before or not after:
        return None
    power = after.power_w * _inverse(before.power_w) if after.power_w and before.power_w else None
    return after.step_time_s * _inverse(before.step_time_s), power


def _inverse(interval: Interval) -> Interval:
    return Interval(1 / interval.value, 1 / interval.high, 1 / interval.low)


def _pooled(ratios: list[Interval], unlike: float) -> Interval:
    value = median(ratio.value for ratio in ratios)
    margin = unlike ** (1 / math.sqrt(len(ratios)))
    low = min(*(ratio.value for ratio in ratios), median(ratio.low for ratio in ratios))
    high = max(*(ratio.value for ratio in ratios), median(ratio.high for ratio in ratios))
    return Interval(value, low / margin, high * margin)
