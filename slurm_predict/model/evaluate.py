"""The model's error on a site's own measurements, by kind of hold-out, and where it is least sure."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from slurm_predict.config.catalog import Catalog
from slurm_predict.model import holdouts
from slurm_predict.model.acquire import advise, expected_error
from slurm_predict.model.cases import AXES, context_of, device_kind, labels
from slurm_predict.model.fit import Show, fit_step_model
from slurm_predict.model.fit_trees import plain_xgboost
from slurm_predict.model.samples import Sample, grouped, prepare
from slurm_predict.model.steps import StepModel
from slurm_predict.records.frozen import frozen
from slurm_predict.records.measurement import LayerCurve, Measurement, Point, StepEstimate

MOST_ROWS = 3000  # of a larger site, whole workloads are sampled
_COLUMNS = {"batch": "batch_per_gpu", "cap": "power_limit_w"}


@frozen
class HoldoutScore:
    """Errors are mean absolute percentages. None: nothing of the kind was measured or answered."""

    held_out: str
    rows: int
    unanswered: int
    time_error: float | None
    energy_error: float | None
    memory_error: float | None
    coverage: float | None  # the percentage of step times inside the 90% interval
    xgboost_time_error: float | None
    xgboost_energy_error: float | None


@frozen
class Suggestion:
    point: Point
    expected_error: float  # in percent


@frozen
class Evaluation:
    scores: tuple[HoldoutScore, ...]
    measure_next: tuple[Suggestion, ...]


Trial = tuple[Measurement, StepEstimate | None, float, float | None]  # with plain XGBoost's time and power


def evaluate(
    rows: Sequence[Measurement], catalog: Catalog, curves: Sequence[LayerCurve], suggestions: int, show: Show
) -> Evaluation:
    """Each fold's model is fitted afresh, but takes the whole site's calibration, which costs the most."""
    everything, _ = prepare(rows, catalog)
    samples = holdouts.some_workloads(everything, MOST_ROWS)
    folds = [(kind, fold) for kind, fold in _folds(samples) if 0 < len(fold) < len(samples)]
    show(0, len(folds) + 1)
    whole = fit_step_model(rows, catalog, curves)
    trials: dict[str, list[Trial]] = {}
    for done, (kind, fold) in enumerate(folds, 1):
        show(done, len(folds) + 1)
        kept, left_out = [s for s in samples if s not in fold], [s for s in samples if s in fold]
        document = fit_step_model([row for s in kept for row in s.rows], catalog, curves, calibrated=False)
        document["summary"]["calibration"] = whole["summary"]["calibration"]
        model = StepModel(document, catalog)
        plain = zip(*(_plain(kept, left_out, name) for name in ("step_time_s", "power_w")), strict=True)
        for sample, (time_s, power_w) in zip(left_out, plain, strict=True):
            estimate = model.estimate(sample.point)
            trials.setdefault(kind, []).extend((row, estimate, time_s or 0, power_w) for row in sample.rows)
    model = StepModel(whole, catalog)
    points = advise(model, gaps, suggestions).points if (gaps := list(_gaps(everything))) else ()
    return Evaluation(
        tuple(_score(kind, found) for kind, found in trials.items()),
        tuple(Suggestion(point, 100 * expected_error(model, point)) for point in points),
    )


def _folds(samples: Sequence[Sample]) -> Iterator[tuple[str, holdouts.Fold]]:
    for axis in AXES:
        for fold in range(3):
            yield f"inner values of {_COLUMNS.get(axis, axis)}", holdouts.between(samples, axis, fold)
    yield "the largest batch", holdouts.beyond(samples, "batch", -1)
    yield "the most GPUs", holdouts.beyond(samples, "gpus", -1)
    for kind, keep_one in (("a GPU type seen in one run", True), ("a GPU type not run on", False)):
        for fold in range(4):
            yield kind, holdouts.other_gpu(samples, fold, 4, keep_one=keep_one)
    for fold in range(5):
        yield "a whole workload", holdouts.other_workloads(samples, fold, 5)


def _plain(kept: Sequence[Sample], left_out: Sequence[Sample], quantity: str) -> list[float | None]:
    def inputs(sample: Sample) -> dict[str, float]:
        names = {"workload": sample.section, "gpu": sample.case["gpu"], **labels(sample.case)}
        numbers = {axis: float(sample.case[axis]) for axis in AXES if axis in sample.case}
        return numbers | sample.facts | {f"{name}={value}": 1.0 for name, value in names.items()}

    known = [(inputs(s), value) for s in kept for row in s.rows if (value := getattr(row, quantity))]
    if not known:
        return [None] * len(left_out)
    table, values = zip(*known, strict=True)
    return list(plain_xgboost(table, np.array(values), [inputs(sample) for sample in left_out]).tolist())


def _score(kind: str, trials: Sequence[Trial]) -> HoldoutScore:
    """Both methods are scored on the rows that the model answers."""
    errors: dict[str, list[float]] = {}

    def note(name: str, predicted: float | None, measured: float | None) -> None:
        if predicted and measured:
            errors.setdefault(name, []).append(abs(predicted / measured - 1))

    answered = [(row, found, time_s, power_w) for row, found, time_s, power_w in trials if found]
    for row, found, time_s, power_w in answered:
        time, energy_j = found.step_time_s, row.power_w and row.power_w * row.step_time_s
        note("time", time.value, row.step_time_s)
        note("energy", found.power_w.value * time.value if found.power_w else None, energy_j)
        note("memory", found.gpu_memory_mib.value if found.gpu_memory_mib else None, row.gpu_memory_mib)
        errors.setdefault("coverage", []).append(time.low <= row.step_time_s <= time.high)
        note("xgboost time", time_s, row.step_time_s)
        note("xgboost energy", power_w * time_s if found.power_w and power_w else None, energy_j)
    names = ("time", "energy", "memory", "coverage", "xgboost time", "xgboost energy")
    means = (100 * fmean(errors[name]) if name in errors else None for name in names)
    return HoldoutScore(kind, len(trials), len(trials) - len(answered), *means)


def _gaps(samples: Sequence[Sample]) -> Iterator[Point]:
    """Unmeasured points that are likely to fit in memory, since none has a larger batch than a row does."""
    together = {
        frozenset(s.case["gpu"] for s in rows) for rows in grouped(samples, lambda s: s.section).values()
    }
    for rows in grouped(samples, lambda sample: sample.section).values():
        own, usual = {sample.case["gpu"] for sample in rows}, holdouts.ordinary(rows).point
        for gpu in sorted({gpu for group in together if group & own for gpu in group} - own):
            if device_kind(gpu) == "gpu":
                yield replace(usual, gpu=gpu, power_limit_w=None, node_type=None)
        for same in grouped(rows, lambda sample: str(context_of(sample.case))).values():
            point, batches = holdouts.ordinary(same).point, holdouts.levels(same, "batch")
            halves = {round(math.sqrt(a * b)) for a, b in pairwise(batches)} or {math.ceil(batches[0] / 2)}
            yield from (replace(point, batch_per_gpu=batch) for batch in sorted(halves - {*batches}))
            limits = sorted({s.point.power_limit_w for s in same if s.point.power_limit_w})
            yield from (
                replace(point, power_limit_w=(a + b) // 2) for a, b in pairwise(limits) if b - a >= 10
            )
