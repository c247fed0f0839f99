"""Carrying a finished run over to other hardware or settings."""

import math
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from slurm_predict.records.interval import Interval
from slurm_predict.records.measurement import Point

if TYPE_CHECKING:
    from slurm_predict.model.steps import StepModel

Ratios = tuple[Interval, Interval | None]  # of step time, and of power where that was measured
UNLIKE_TIME = 1.5  # how far a workload's ratio may lie from those of the few that stand in for it
UNLIKE_POWER = 1.3


def transfer(model: "StepModel", seen: Point, asked: Point) -> Ratios | None:
    if seen == asked:
        return Interval(1.0, 1.0, 1.0), Interval(1.0, 1.0, 1.0)
    if model.gpus(seen.workload) and (own := _ratios(model, seen, asked)):
        return own
    # The same change is made to the best-measured workloads, each around a batch size of its own.
    found = [own] if (own := _ratios(model, seen, asked)) else []
    for example in model.examples(seen.gpu):
        scale = example.batch_per_gpu / math.sqrt(seen.batch_per_gpu * asked.batch_per_gpu)
        pair = (_as(example, point, scale, seen) for point in (seen, asked))
        found += [ratios] if (ratios := _ratios(model, *pair)) else []
    if not found:
        return None
    powers = [power for _, power in found if power]
    return _pooled([time for time, _ in found], UNLIKE_TIME), _pooled(
        powers, UNLIKE_POWER
    ) if powers else None


def _as(example: Point, point: Point, scale: float, seen: Point) -> Point:
    same = ("gpu", "gpus", "nodes", "grad_accum", "precision", "power_limit_w", "node_type")
    batch = max(1, round(point.batch_per_gpu * scale))
    return replace(example, batch_per_gpu=batch, **{name: getattr(point, name) for name in same})


def _ratios(model: "StepModel", seen: Point, asked: Point) -> Ratios | None:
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
