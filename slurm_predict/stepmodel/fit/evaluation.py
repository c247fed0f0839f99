"""The model's error on a site's own measurements, by kind of hold-out, and where it is least sure."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.cases import AXES, context_of, device_kind, labels
from slurm_predict.stepmodel.fit import holdouts
from slurm_predict.stepmodel.fit.acquire import advise, expected_error
from slurm_predict.stepmodel.fit.document import Document, Show, fit_step_model
from slurm_predict.stepmodel.fit.fit_trees import plain_xgboost
from slurm_predict.stepmodel.fit.samples import Sample, by_workload, grouped, prepare
from slurm_predict.stepmodel.measurement import LayerCurve, Measurement, Point

MOST_ROWS = 3000  # a site with more rows is scored on a sample of its workloads
_COLUMNS = {"batch": "batch_per_gpu", "cap": "power_limit_w"}
_TRIAL_COLUMNS = [
    *("true_s", "true_w", "true_mib"),  # measured
    *("model_s", "model_w", "model_mib", "low_s", "high_s"),  # predicted by the model
    *("plain_s", "plain_w"),  # predicted by XGBoost alone
]


@frozen
class HoldoutScore:
    """The mean absolute errors, in percent, on one kind of hold-out. None means that no row counts."""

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
    carrying: dict[str, dict[str, Any]]  # by quantity: the error at each stage, and the stage that is used
    # For each job that the trees have, the percentage of the error that they remove; 0 where they are unused.
    tree_gains: dict[str, float]


def evaluate(
    rows: Sequence[Measurement], catalog: Catalog, curves: Sequence[LayerCurve], suggestions: int, show: Show
) -> Evaluation:
    """Leave rows out in several ways, fit the model to the rest, and score it on those rows."""
    everything, _ = prepare(rows, catalog)
    samples = holdouts.some_workloads(everything, MOST_ROWS)
    folds = [(kind, fold) for kind, fold in _folds(samples) if 0 < len(fold) < len(samples)]
    show(0, len(folds) + 1)
    whole = fit_step_model(rows, catalog, curves)
    trials = []
    for done, (kind, fold) in enumerate(folds, 1):
        show(done, len(folds) + 1)
        kept, left_out = holdouts.split(samples, fold)
        document = fit_step_model([row for s in kept for row in s.rows], catalog, curves, calibrated=False)
        # Calibration takes most of a fit's time, so every fold borrows that of the whole site.
        document["summary"]["calibration"] = whole["summary"]["calibration"]
        trials.append(_trials(StepModel(document, catalog), kept, left_out).assign(held_out=kind))
    by_kind = pd.concat(trials).groupby("held_out", sort=False) if trials else ()
    model, gaps = StepModel(whole, catalog), list(_gaps(everything))
    points = advise(model, gaps, suggestions).points if gaps else ()
    return Evaluation(
        tuple(_score(str(kind), found) for kind, found in by_kind),
        tuple(Suggestion(point, 100 * expected_error(model, point)) for point in points),
        {quantity: own["errors"] | {"used": own["used"]} for quantity, own in model.carrying.items()},
        dict(_tree_gains(whole)),
    )


def _tree_gains(document: Document) -> Iterator[tuple[str, float]]:
    for quantity, own in document["carrying"].items():
        errors = own["errors"]
        gain = 1 - errors["trees"] / errors["sweep"] if own["used"] == "trees" and errors["sweep"] else 0
        yield f"{quantity} between GPU types", round(100 * gain, 1)
    for kind in ("gpu", "cpu"):
        if general := document.get(f"{kind} general"):
            task = f"step_time_s of unmeasured workloads on {kind.upper()}s"
            yield task, round(100 * general["tree_gain"], 1)


def _folds(samples: Sequence[Sample]) -> Iterator[tuple[str, holdouts.Fold]]:
    for axis in AXES:
        for fold in range(3):
            yield f"inner values of {_COLUMNS.get(axis, axis)}", holdouts.between(samples, axis, fold)
    yield "the largest batch", holdouts.beyond(samples, "batch")
    yield "the most GPUs", holdouts.beyond(samples, "gpus")
    for kind, keep_one in (("a GPU type seen in one run", True), ("a GPU type not run on", False)):
        for fold in range(4):
            yield kind, holdouts.other_gpu(samples, fold, 4, keep_one=keep_one)
    for fold in range(5):
        yield "a whole workload", holdouts.other_workloads(samples, fold, 5)


def _trials(model: StepModel, kept: Sequence[Sample], left_out: Sequence[Sample]) -> pd.DataFrame:
    """For each row that was left out: what was measured, what the model said, and what XGBoost said."""
    times_s, powers_w = _plain(kept, left_out, "step_time_s"), _plain(kept, left_out, "power_w")
    trials = []
    for sample, time_s, power_w in zip(left_out, times_s, powers_w, strict=True):
        said: dict[str, float | None] = {"plain_s": time_s, "plain_w": power_w}
        if found := model.estimate(sample.point):
            time, power, memory = found.step_time_s, found.power_w, found.gpu_memory_mib
            said |= {"model_s": time.value, "low_s": time.low, "high_s": time.high}
            said["model_w"] = power.value if power else None
            said["model_mib"] = memory.value if memory else None
        for row in sample.rows:
            measured = {"true_s": row.step_time_s, "true_w": row.power_w, "true_mib": row.gpu_memory_mib}
            trials.append(said | measured)
    table = pd.DataFrame(trials, columns=_TRIAL_COLUMNS, dtype=float)
    return table.where(table > 0)  # a zero was not really measured


def _plain(kept: Sequence[Sample], left_out: Sequence[Sample], quantity: str) -> list[float]:
    """What XGBoost alone predicts for each sample that was left out, or NaN if it has nothing to learn."""

    def inputs(sample: Sample) -> dict[str, float]:
        names = {"workload": sample.section, "gpu": sample.case["gpu"], **labels(sample.case)}
        numbers = {axis: float(sample.case[axis]) for axis in AXES if axis in sample.case}
        return numbers | sample.facts | {f"{name}={value}": 1.0 for name, value in names.items()}

    known = [(inputs(s), value) for s in kept for row in s.rows if (value := getattr(row, quantity))]
    if not known:
        return [math.nan] * len(left_out)
    table, values = zip(*known, strict=True)
    return list(plain_xgboost(table, np.array(values), [inputs(sample) for sample in left_out]).tolist())


def _score(kind: str, trials: pd.DataFrame) -> HoldoutScore:
    """Both methods are scored on the rows that the model answers."""

    def percent(shares: "pd.Series[float] | pd.Series[bool]") -> float | None:
        return 100 * float(shares.mean()) if shares.count() else None

    rows = trials.dropna(subset="model_s")
    true_j = (rows.true_w * rows.true_s).where(rows.model_w.notna())
    return HoldoutScore(
        kind,
        rows=len(trials),
        unanswered=len(trials) - len(rows),
        time_error=percent(abs(rows.model_s / rows.true_s - 1)),
        energy_error=percent(abs(rows.model_w * rows.model_s / true_j - 1)),
        memory_error=percent(abs(rows.model_mib / rows.true_mib - 1)),
        coverage=percent(rows.true_s.between(rows.low_s, rows.high_s)),
        xgboost_time_error=percent(abs(rows.plain_s / rows.true_s - 1)),
        xgboost_energy_error=percent(abs(rows.plain_w * rows.plain_s / true_j - 1)),
    )


def _gaps(samples: Sequence[Sample]) -> Iterator[Point]:
    """Unmeasured points that are likely to fit in memory, since none has a larger batch than a row does."""
    workloads = by_workload(samples).values()
    gpu_sets = [{sample.case["gpu"] for sample in rows} for rows in workloads]
    for rows, own in zip(workloads, gpu_sets, strict=True):
        # Try the GPU types that some other workload ran on beside one of this workload's own.
        related = {gpu for gpus in gpu_sets if gpus & own for gpu in gpus}
        for gpu in sorted(related - own):
            if device_kind(gpu) == "gpu":
                yield replace(holdouts.ordinary(rows).point, gpu=gpu, power_limit_w=None, node_type=None)
        for same in grouped(rows, lambda sample: str(context_of(sample.case))).values():
            point, batches = holdouts.ordinary(same).point, holdouts.levels(same, "batch")
            between = {round(math.sqrt(a * b)) for a, b in pairwise(batches)} or {math.ceil(batches[0] / 2)}
            for batch in sorted(between.difference(batches)):
                yield replace(point, batch_per_gpu=batch)
            limits_w = sorted({s.point.power_limit_w for s in same if s.point.power_limit_w})
            for low_w, high_w in pairwise(limits_w):
                if high_w - low_w >= 10:
                    yield replace(point, power_limit_w=(low_w + high_w) // 2)
