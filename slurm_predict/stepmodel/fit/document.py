"""From measurements to the sections of a step model, with intervals set by its errors on rows left out."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from statistics import median, median_low
from typing import Any

import numpy as np
from scipy.optimize import minimize

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.answering import StepModel, calibration_key
from slurm_predict.stepmodel.cases import device_kind, labels
from slurm_predict.stepmodel.fit import holdouts
from slurm_predict.stepmodel.fit.fit_carrying import fit_carrying
from slurm_predict.stepmodel.fit.fit_curve import Array
from slurm_predict.stepmodel.fit.fit_workloads import FitChoices, fit_swept, fit_unswept, useful_layers
from slurm_predict.stepmodel.fit.samples import Sample, by_workload, grouped, prepare
from slurm_predict.stepmodel.log_estimates import REACH, TAIL, prior
from slurm_predict.stepmodel.measurement import LayerCurve, Measurement

Document = dict[str, Any]
Show = Callable[[float, float | None], None]
MOST_CALIBRATION_ROWS = 2000
MOST_TRIALS = 250  # in one fold
MOST_EXAMPLES = 8
UNSWEPT_FOLDS = 5
CALIBRATED = ("step_time_s", "power_w", "gpu_memory_mib")
FIRMNESS = 1.0  # how strongly the logarithm of each weight is pulled towards its prior
INDEPENDENCE = 0.4  # errors of neighbouring rows are alike, so each counts for less than one
PRIOR_ERRORS = 30  # as many errors as it takes to outweigh the assumed shape of their distribution


def fit_step_model(
    rows: Sequence[Measurement],
    catalog: Catalog,
    layer_curves: Sequence[LayerCurve] = (),
    *,
    calibrated: bool = True,
    show: Show = lambda done, total: None,
) -> Document:
    """Fit a model. Skipping its calibration saves most of the time, and changes only the intervals."""
    samples, gpus = prepare(rows, catalog)
    kinds = _by_kind(samples)
    choices = {kind: FitChoices(useful_layers(found, layer_curves, catalog)) for kind, found in kinds.items()}
    document: Document = {}
    for kind, found in kinds.items():
        document |= _swept_sections(kind, found, choices[kind]) | _unswept_section(kind, found, choices[kind])
    document["summary"] = summary = _summary(samples, gpus, document)
    document["carrying"] = fit_carrying(kinds.get("gpu", ()), StepModel(document, catalog), gpus, catalog)
    if calibrated:
        folds = [(kind, *fold) for kind, found in kinds.items() for fold in _folds(found)]
        trials = defaultdict(list)
        for done, (kind, swept, kept, left_out) in enumerate(folds, 1):
            show(done, len(folds) + 1)
            fit = _swept_sections if swept else _unswept_section
            # An unswept fold keeps the whole fit's site section; a swept one replaces it with its own.
            part = {f"{kind} site": document[f"{kind} site"]} | fit(kind, kept, choices[kind])
            model = StepModel(part | {"summary": _summary(kept, gpus, part)}, catalog)
            for quantity, trial in _trials(model, left_out, swept):
                trials[calibration_key(kind, quantity, swept)].append(trial)
        summary["calibration"] = {key: _calibrate(found) for key, found in trials.items()}
    summary["checks"] = _checks(samples, StepModel(document, catalog))
    return document


def _by_kind(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    return grouped(samples, lambda sample: device_kind(sample.case["gpu"]))


def _swept_sections(kind: str, samples: Sequence[Sample], choices: FitChoices) -> Document:
    site, workloads = fit_swept(samples, choices)
    return {f"{kind} site": site, **workloads}


def _unswept_section(kind: str, samples: Sequence[Sample], choices: FitChoices) -> Document:
    general = fit_unswept(samples, choices)
    return {f"{kind} general": general} if general else {}


def _summary(samples: Sequence[Sample], power: Mapping[str, Document], sections: Document) -> Document:
    links = _links(samples)
    gpus = {}
    for gpu, rows in grouped(samples, lambda sample: str(sample.case["gpu"])).items():
        richest = sorted(by_workload(rows).values(), key=len, reverse=True)
        gpus[gpu] = {
            **power[gpu],
            "node_types": sorted({s.case["node_type"] for s in rows if "node_type" in s.case}),
            "links": {other: len(found) for (one, other), found in sorted(links.items()) if one == gpu},
            "general": gpu in sections.get(f"{device_kind(gpu)} general", {}).get("gpus", ()),
            "examples": [
                [found[0].point.workload, median_low(sample.case["batch"] for sample in found)]
                for found in richest[:MOST_EXAMPLES]
            ],
        }
    rows_by_kind = {kind: len(rows) for kind, rows in _by_kind(samples).items()}
    return {"trained_at": time.time(), "rows": rows_by_kind, "gpus": gpus, "calibration": {}, "checks": []}


def _links(samples: Sequence[Sample]) -> dict[tuple[str, str], set[str]]:
    """For two GPU types, the workloads that ran on both with the same settings, and so compare them."""
    links = defaultdict(set)
    alike = grouped(samples, lambda s: (s.section, *sorted((labels(s.case) | {"node_type": ""}).items())))
    for rows in alike.values():
        for one, other in permutations({sample.case["gpu"] for sample in rows}, 2):
            links[one, other].add(rows[0].section)
    return links


def _folds(samples: Sequence[Sample]) -> Iterator[tuple[bool, list[Sample], list[Sample]]]:
    """Yield for each fold whether it tests swept workloads, the samples kept, and those left out."""
    some = holdouts.some_workloads(samples, MOST_CALIBRATION_ROWS)
    swept = [
        *(holdouts.mixed(some, fold, outer=outer) for outer in (False, True) for fold in range(2)),
        *(holdouts.other_gpu(some, fold, 3, keep_one=True) for fold in range(2)),
    ]
    unswept = [holdouts.other_workloads(samples, fold, UNSWEPT_FOLDS) for fold in range(UNSWEPT_FOLDS)]
    for is_swept, rows, folds in ((True, some, swept), (False, samples, unswept)):
        for at, fold in enumerate(folds):
            if 0 < len(fold) < len(rows) and fold not in folds[:at]:
                yield is_swept, *holdouts.split(rows, fold)


def _trials(model: StepModel, left_out: Sequence[Sample], swept: bool) -> Iterator[tuple[str, Any]]:
    """Yield each quantity with the model's error and doubts, for evenly spaced samples of those left out."""
    count, quantities = min(len(left_out), MOST_TRIALS), CALIBRATED if swept else ("step_time_s",)
    for sample in (left_out[at * len(left_out) // count] for at in range(count)):
        if interpretations := model.interpretations(sample.point):
            answers = model.principal(interpretations).answers
            for quantity in quantities:
                if quantity in answers and quantity in sample.logs:
                    value, doubts = answers[quantity]
                    # An interval is for one run, so it must cover each repeat, and not only their median.
                    runs = [run for row in sample.rows if (run := getattr(row, quantity))]
                    for run in runs:
                        yield quantity, (value - sample.logs[quantity] - math.log(run / median(runs)), doubts)


def _checks(samples: Sequence[Sample], model: StepModel) -> list[Document]:
    """A prediction to repeat on loading. It lies away from every row, so all the arithmetic is tested."""
    sample = min(by_workload(samples).values(), key=len)[0]
    check = {"section": sample.section, "case": sample.case | {"batch": sample.case["batch"] + 3, "cap": 0.6}}
    return [check | {"expected": model.reproduce(check)}]


def _calibrate(trials: Sequence[tuple[float, dict[str, float]]]) -> dict[str, Any]:
    """Learn how much variance each kind of doubt adds, and how far the 90% interval reaches.

    A trial is the error in the logarithm of one prediction, and the doubts that came with it.
    """
    names = sorted({name for _, doubts in trials for name, amount in doubts.items() if amount > 0})
    amounts = np.array([[doubts.get(name, 0.0) for name in names] for _, doubts in trials])
    squares = np.array([error**2 for error, _ in trials])
    start = np.log([prior(name) for name in names])

    def loss(logs: Array) -> tuple[float, Array]:
        variances = amounts @ np.exp(logs)
        ratios = squares / (TAIL * variances)
        value = INDEPENDENCE * np.sum(np.log(variances) + (TAIL + 1) * np.log1p(ratios))
        by_variance = (1 - (TAIL + 1) * ratios / (1 + ratios)) / variances
        slopes = INDEPENDENCE * by_variance @ amounts * np.exp(logs)
        return value + FIRMNESS * np.sum((logs - start) ** 2), slopes + 2 * FIRMNESS * (logs - start)

    # Few series can test an unswept axis, so the weight of that doubt may rise but never fall.
    lowest = np.where([name.endswith("unswept") for name in names], start, start - 8)
    bounds = list(zip(lowest, start + 8, strict=True))
    weights = np.exp(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x)
    seen = float(np.quantile(np.sqrt(squares / (amounts @ weights)), 0.9))
    reach = (len(trials) * seen + PRIOR_ERRORS * REACH) / (len(trials) + PRIOR_ERRORS)
    return {
        "weights": {n: float(f"{w:.4g}") for n, w in zip(names, weights, strict=True)},
        "reach": round(reach, 3),
    }
