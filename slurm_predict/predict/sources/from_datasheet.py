"""The `datasheet` source: a rough figure from a model's FLOPs and a GPU's peak rates. Never a limit.

The constants are round figures near a fit to public measurements; benchmarks/datasheet.py checks them.
"""

import math
from collections.abc import Sequence
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

from slurm_predict.catalog.entries import GpuFacts, ModelFacts
from slurm_predict.catalog.lookup import Catalog
from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import work
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Training
from slurm_predict.stepmodel.measurement import NO_GPU, StepEstimate

USUAL_PRECISIONS = ("fp32", "fp16")  # both are tried where a script states none
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4}  # the size of an activation; the other precisions take 2
_PASSES = 3  # the backward pass costs twice the forward one
_OPTIMIZER_BYTES = 40  # Adam reads and writes this much for each parameter
_CAP_EXPONENT = 0.4  # half the power takes 2 ** 0.4 times as long
_PARALLEL_LOSS = 0.03  # a step grows by this share for each doubling of the GPUs
_FASTER, _SLOWER = 1.8, 2.5
_BUSY_POWER, _IDLE_POWER = 0.87, 0.25  # as shares of the card's power limit
_LEAST_POWER = 0.6  # the interval's low end, as a share of the estimated power
_CONTEXT_MIB = 1024
# A parameter takes 2 bytes if it is frozen in half precision, and 20 under Adam with a master copy.
_STATE_BYTES = Interval(16, 2, 20)
_KEPT_COPIES = Interval(2.3, 0.3, 4.5)  # copies kept of an activation; checkpointing keeps fewer


def estimate(question: Question, target: Target) -> Estimate:
    catalog = question.site.catalog
    if target.gpu in (None, NO_GPU) or work.lacking(question.job, catalog):
        return Estimate()  # the sweep source has said what is missing
    method = "estimated from the GPU's power limit"
    found = work.add_up(question, target, lambda each: _step_of(each, target, catalog), "datasheet", method)
    if found.runtime_s is None or found.lower_bound:
        return replace(found, gives_limit=False)
    return replace(found, trust="rough", why="it rests on the GPU's peak rates", gives_limit=False)


def _step_of(training: Training, target: Target, catalog: Catalog) -> StepEstimate | str:
    """Estimates one step, or says what is missing. The interval spans all that the script leaves open."""
    cards = catalog.gpu_variants(target.gpu or "")
    if not cards:
        return f"a datasheet for {target.gpu}: an admin adds it to `gpu_names` or to gpus.toml"
    name = training.workload_written or training.workload or ""
    dataset = catalog.dataset(training.dataset or "")
    # Small images are enlarged by some programs and not by others.
    sizes = [training.input_size]
    if dataset and dataset.image_size and not training.input_size:
        sizes.append(dataset.image_size)
    found = [catalog.model(name, seq_len=training.seq_len, input_size=n, cwd=training.cwd) for n in sizes]
    models = [model for model in found if model and model.gflops_per_sample]
    if found[0] is None or (not models and found[0].input_size):
        return f"the FLOPs of {name}: it is not in models.toml; `spredict probe` needs none"
    if not models:
        return "the sequence length: add `#SPREDICT seq_len=N`"

    precisions = (training.precision,) if training.precision else USUAL_PRECISIONS
    load = Load(
        training.batch_per_gpu or 1,
        training.grad_accum or 1,
        max(work.gpus_used(training, target), 1),
        training.model_parallel,
        training.power_limit_w,
    )
    cases = [step(*case, load) for case in product(models, cards, precisions)]
    answer = spanning(cases)
    if answer is None:
        return f"the {training.precision} rate of {target.gpu}: an admin adds it to gpus.toml"
    gflops = " or ".join(dict.fromkeys(f"{model.gflops_per_sample:.3g}" for model in models))
    basis = (
        f"{gflops} GFLOPs a sample ({models[0].origin}) in {' or '.join(precisions)}, "
        f"at the peak rates of {' or '.join(card.name for card in cards)}"
    )
    return replace(answer, basis=basis)


class Constants(NamedTuple):
    peak_share: float = 0.6  # matrix products reach this share of the peak rate
    image_trips: float = 38  # times that an activation crosses the memory bus in a training pass
    text_trips: float = 20
    launch_s: float = 0.04  # the least that Python needs for a pass


FITTED = Constants()


class Load(NamedTuple):
    batch_per_gpu: int
    grad_accum: int = 1
    gpus: int = 1
    model_parallel: int = 1
    power_limit_w: float | None = None


def step(
    model: ModelFacts, card: GpuFacts, precision: str, load: Load, constants: Constants = FITTED
) -> StepEstimate | None:
    """Estimates one optimizer step. The answer is None if the card has no rate for the precision."""
    tflops = card.tflops("tf32" if precision == "fp32" and model.convolutional else precision)
    if not tflops or not model.gflops_per_sample:
        return None
    samples = load.batch_per_gpu / load.model_parallel
    # Without a count of activations, use a rule of thumb that holds from ShuffleNet to ResNet-152.
    activations_m = model.activations_m or 4 * math.sqrt(model.gflops_per_sample)
    emulated = precision == "bf16" and card.bf16 is None
    bytes_per_m = samples * 1e6 * _BYTES.get("fp32" if emulated else precision, 2)
    fused_bytes, unfused_bytes = (activations_m - model.scores_m) * bytes_per_m, activations_m * bytes_per_m
    params = model.params_m * 1e6 / load.model_parallel
    # A model too large for one card is taken to be sharded, since nothing else could run.
    if params * _STATE_BYTES.value > card.memory_mib * 2**20 / 2:
        params = model.params_m * 1e6 / load.gpus

    limit_w = min(load.power_limit_w or card.power_w, card.power_w) if card.power_w else None
    slowdown = (card.power_w / limit_w) ** _CAP_EXPONENT if card.power_w and limit_w else 1
    bytes_per_s = card.bandwidth_gb_s * 1e9
    arithmetic_s = _PASSES * samples * model.gflops_per_sample / (tflops * 1e3 * constants.peak_share)
    trips = constants.text_trips if model.seq_len else constants.image_trips

    def busy_s(activation_bytes: float) -> float:
        return (arithmetic_s + activation_bytes * trips / bytes_per_s) * slowdown

    def step_s(activation_bytes: float) -> float:
        passes_s = load.grad_accum * math.hypot(busy_s(activation_bytes), constants.launch_s)
        loss = _PARALLEL_LOSS * math.log2(load.gpus)
        return (passes_s + params * _OPTIMIZER_BYTES / bytes_per_s) * (1 + loss)

    usual_s = step_s(fused_bytes)
    busy_share = busy_s(fused_bytes) / math.hypot(busy_s(fused_bytes), constants.launch_s)
    share = _IDLE_POWER + (_BUSY_POWER - _IDLE_POWER) * busy_share
    kept_bytes = replace(_KEPT_COPIES * fused_bytes, high=_KEPT_COPIES.high * unfused_bytes)
    return StepEstimate(
        Interval(usual_s, usual_s / _FASTER, step_s(unfused_bytes) * _SLOWER),
        power_w=Interval(share, share * _LEAST_POWER, 1) * (limit_w * load.gpus) if limit_w else None,
        gpu_memory_mib=(_STATE_BYTES * params + kept_bytes) * 2**-20 + Interval.around(_CONTEXT_MIB, 2),
        measured_here=False,
    )


def spanning(answers: Sequence[StepEstimate | None]) -> StepEstimate | None:
    """Merges the estimates of equally likely cases into one whose intervals span them all."""
    known = [answer for answer in answers if answer]
    if not known:
        return None
    powers_w = [answer.power_w for answer in known if answer.power_w]
    memories_mib = [answer.gpu_memory_mib for answer in known if answer.gpu_memory_mib]
    return StepEstimate(
        Interval.spanning([answer.step_time_s for answer in known], geometric_mean),
        power_w=Interval.spanning(powers_w, geometric_mean) if powers_w else None,
        gpu_memory_mib=Interval.spanning(memories_mib, geometric_mean),
        measured_here=False,
    )
