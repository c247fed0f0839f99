"""A training step's time, power and memory from peak rates alone.

The constants are round figures near a fit to public measurements; benchmarks/datasheet.py checks them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from slurm_predict.config.catalog import GpuFacts, ModelFacts
from slurm_predict.records.interval import Interval
from slurm_predict.records.measurement import StepEstimate

_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4}  # of an activation; 2 in the other precisions
_PASSES = 3  # the backward pass costs twice the forward one
_ACTIVATIONS_M_PER_GFLOP = 1.0  # for a site's entry that gives none


class Constants(NamedTuple):
    peak_share: float = 0.6  # of the peak rate, in matrix products
    activation_trips: float = 30  # times that an activation crosses the memory bus in a pass
    transformer_trips: float = 8
    bytes_per_param: float = 40  # moved by the optimizer
    launch_s: float = 0.02  # the least that Python needs for one pass
    parallel_loss: float = 0.05  # for each doubling of the GPUs


FITTED = Constants()
_FASTER, _SLOWER = 1.6, 2.5
_POWER_SHARE = Interval(0.8, 0.35, 1.0)  # of the power limit
_CAP_EXPONENT = 0.4  # half the power takes 2 ** 0.4 times as long
_CONTEXT_MIB = 1024


class Load(NamedTuple):
    batch_per_gpu: int
    grad_accum: int = 1
    gpus: int = 1
    model_parallel: int = 1
    power_limit_w: float | None = None


def step(
    model: ModelFacts, card: GpuFacts, precision: str, load: Load, constants: Constants = FITTED
) -> StepEstimate | None:
    """None if the card has no rate for the precision."""
    tflops = card.tflops("tf32" if precision == "fp32" and model.convolutional else precision)
    if not tflops or not model.gflops_per_sample:
        return None
    samples = load.batch_per_gpu / load.model_parallel
    activations_m = model.activations_m or model.gflops_per_sample * _ACTIVATIONS_M_PER_GFLOP
    activation_bytes = samples * activations_m * 1e6 * _BYTES.get(precision, 2)
    params = model.params_m * 1e6 / load.model_parallel
    bytes_per_s = card.bandwidth_gb_s * 1e9

    arithmetic_s = _PASSES * samples * model.gflops_per_sample / (tflops * 1e3 * constants.peak_share)
    trips = constants.transformer_trips if model.seq_len else constants.activation_trips
    busy_s = arithmetic_s + activation_bytes * trips / bytes_per_s
    limit_w = card.power_w and min(load.power_limit_w or card.power_w, card.power_w)
    if limit_w and card.power_w:
        busy_s *= (card.power_w / limit_w) ** _CAP_EXPONENT
    step_s = load.grad_accum * math.hypot(busy_s, constants.launch_s)
    step_s += params * constants.bytes_per_param / bytes_per_s
    step_s *= 1 + constants.parallel_loss * math.log2(load.gpus)
    return StepEstimate(
        Interval(step_s, step_s / _FASTER, step_s * _SLOWER),
        power_w=_POWER_SHARE * (limit_w * load.gpus) if limit_w else None,
        measured_here=False,
    )


def spanning(answers: Sequence[StepEstimate | None]) -> StepEstimate | None:
    """One answer for cases that are equally likely."""
    known = [answer for answer in answers if answer]
    step_time_s = _spanning([answer.step_time_s for answer in known])
    return step_time_s and StepEstimate(
        step_time_s,
        power_w=_spanning([answer.power_w for answer in known]),
        gpu_memory_mib=_spanning([answer.gpu_memory_mib for answer in known]),
        measured_here=False,
    )


def _spanning(intervals: Sequence[Interval | None]) -> Interval | None:
    known = [interval for interval in intervals if interval]
    if not known:
        return None
    middle = math.exp(sum(math.log(interval.value) for interval in known) / len(known))
    return Interval(middle, min(i.low for i in known), max(i.high for i in known))
