"""Carrying a finished run over to other hardware or settings."""

import math
from statistics import median

from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement import Point

Ratios = tuple[Interval, Interval | None]  # of step time, and of power where that was measured
UNLIKE_TIME = 1.5  # how far a workload's ratio may lie from those of the few that stand in for it
UNLIKE_POWER = 1.3


def transfer(
    model: StepModel | None, seen: Point, asked: Point, fingerprint: Fingerprint | None = None
) -> Ratios | None:
    """The ratios of step time and of power by which a run at `seen` carries over to `asked`."""
    if seen == asked:
        return Interval(1.0, 1.0, 1.0), Interval(1.0, 1.0, 1.0)
    if model is None:
        return None
    own = _ratios(model, seen, asked)
    if own and model.gpus(seen.workload):
        return own
    # The workload was not measured, so the same change is made to the best-measured workloads.
    found = [own] if own else []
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
    same = ("gpu", "gpus", "nodes", "grad_accum", "precision", "power_limit_w", "node_type")
    batch = max(1, round(point.batch_per_gpu * batch_scale))
    return replace(example, batch_per_gpu=batch, **{name: getattr(point, name) for name in same})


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
