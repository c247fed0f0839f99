"""Turns a sweep's results into rows of the site's measurement table."""

import re
from collections.abc import Iterable

from slurm_predict.measure.usage import Usage
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.resources import shipped_words
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.measurement import NO_GPU, LayerCurve, Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_layer_curves, add_measurements
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.point_states import results
from slurm_predict.sweep.points import Result, SweepTrial
from slurm_predict.sweep.workload_output import positive

LEAST_UTILISATION = 0.01  # a GPU that was less busy than this did not do the work
# The meter's reasons for listing no GPU where there is one: a slice, a share, or a driver that fails.
_HIDDEN_GPU = re.compile("MIG|shares its GPU|does not answer|crashed|failed|cannot open|cannot be true")
_NAMES = shipped_words("axes.toml", "names")


@frozen
class Collected:
    measurements: int
    new_measurements: int
    layer_curves: int
    new_layer_curves: int


def collect(places: Places, folders: Iterable[SweepFolder], on_damage: OnDamage = None) -> Collected:
    """Add the sweeps' results to the site's measurements. Collecting the same results again adds nothing."""
    found = [r for folder in folders for r in results(folder, on_damage) if r.ending == "measured"]
    rows = [row for result in found if (row := measurement(result))]
    curves = [curve for result in found if (curve := layer_curve(result))]
    return Collected(len(rows), add_measurements(places, rows), len(curves), add_layer_curves(places, curves))


def device(result: Result) -> str:
    """Name the device that really did the work, preferring NVML's name, which users' runs also have."""
    said, usage = result.about.get("gpu"), result.usage or Usage(0)
    if said and said.lower() == NO_GPU:
        return NO_GPU
    as_planned = result.trial.gpu or result.trial.node_type
    idle = usage.gpu_utilisation is not None and usage.gpu_utilisation < LEAST_UTILISATION
    if usage.gpus and (said or not idle):
        return usage.gpus[0].name or said or as_planned
    if said:
        return said
    if not usage.gpus and _HIDDEN_GPU.search(usage.not_measured.get("gpu", "")):
        return as_planned
    return NO_GPU


def versions(result: Result) -> dict[str, str]:
    cards = result.usage.gpus if result.usage else ()
    driver = {"driver": cards[0].driver} if cards and cards[0].driver else {}
    said = {name: value for name, value in result.about.items() if name not in _NAMES["facts"]}
    return {**said, **driver, **result.versions}


def settings(trial: SweepTrial, gpu: str) -> Point:
    """Return the part of a row that is known before the trial runs."""
    # On CPUs, several processes may stand in for GPUs. They are counted, to keep those rows apart.
    gpus = None if gpu == NO_GPU and trial.gpus_per_node < 2 else trial.processes_per_node * trial.nodes
    shared = {name: getattr(trial, name) for name in _NAMES["columns"]}
    return Point(trial.workload, gpu, trial.batch_per_gpu, gpus=gpus, **shared)


def point(result: Result) -> Point:
    trial, about, gpu = result.trial, result.about, device(result)
    cards = result.usage.gpus if result.usage and gpu != NO_GPU else ()

    def whole(name: str) -> int | None:
        return round(positive(about.get(name)) or 0) or None

    return replace(
        settings(trial, gpu),
        dataset=about.get("dataset"),
        grad_accum=whole("grad_accum") or 1,
        optimizer=about.get("optimizer", "").lower() or None,
        power_limit_w=min((card.power_limit_w for card in cards if card.power_limit_w), default=None),
        input_size=whole("input_size") or trial.input_size,
        seq_len=whole("seq_len") or trial.seq_len,
        params_m=positive(about.get("params_m")),
        gflops_per_sample=positive(about.get("gflops_per_sample")),
        activations_m=positive(about.get("activations_m")),
    )


def measurement(result: Result) -> Measurement | None:
    if (steady := result.steady) is None:
        return None
    usage = result.usage or Usage(0)
    # If the driver was silent as the point began, the meter was not told which of the node's GPUs to read.
    has_others = len(usage.gpus) > result.trial.processes_per_node * result.trial.nodes
    of_gpus = Usage(0) if device(result) == NO_GPU or has_others else usage
    return Measurement(
        point(result),
        steady.step_time_s,
        startup_s=steady.startup_s,
        power_w=of_gpus.gpu_power_w or None,
        # RAPL counts whole processors, so on a shared node it would count other people's work.
        cpu_power_w=(usage.cpu_power_w or None) if result.trial.exclusive else None,
        gpu_memory_mib=of_gpus.gpu_memory_mib or None,
        data_wait_s=steady.data_wait_s,
    )


def layer_curve(result: Result) -> LayerCurve | None:
    """Return the layers' times by batch size. The largest sizes are missing if memory or time ran out."""
    times_s = result.layer_times_s[: len(result.trial.layer_batches)]
    if len(times_s) < 2:
        return None
    return LayerCurve(point(result), result.trial.layer_batches[: len(times_s)], times_s)
