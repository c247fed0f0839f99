"""Fitting the workloads on one kind of device: each measured one by itself, and all by their facts."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

import numpy as np

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.stepmodel import covariance
from slurm_predict.stepmodel.cases import (
    AMOUNTS,
    COUNTS,
    NUMBERS,
    Case,
    case_of,
    centre,
    context_of,
    labels,
    position,
    workload_section,
)
from slurm_predict.stepmodel.curves import QUANTITIES, STEP_TIME, TIME_FROM_FACTS, strain
from slurm_predict.stepmodel.features import Feature, features, inputs, layer_key, tree_inputs
from slurm_predict.stepmodel.fit.fit_curve import SITE, Array, Design, fit_curve
from slurm_predict.stepmodel.fit.fit_kernel import interpolate, learn_variances
from slurm_predict.stepmodel.fit.fit_trees import fit_forest, useful_rounds
from slurm_predict.stepmodel.fit.holdouts import families, levels
from slurm_predict.stepmodel.fit.samples import Sample, by_workload, grouped
from slurm_predict.stepmodel.log_estimates import FEWEST_WORKLOADS, SweptWorkload, traits
from slurm_predict.stepmodel.measurement import LayerCurve

MOST_IN_BLOCK = 500  # rows; the cost of a block grows with the cube
MOST_TRAITS = 400
FEWEST_BATCH_SIZES, MOST_FOLDS = 3, 6  # for testing a layer curve


@dataclass
class FitChoices:
    """What the fit to all rows settled. Fits to parts of them, for calibration, do not settle it again."""

    layers: dict[str, dict[str, Any]] = field(default_factory=dict)  # by workload
    rounds: int | None = None  # the number of trees for unswept workloads
    # The kernel's log variances, by quantity, workload and data set.
    variances: dict[tuple[str, str, str], Array] = field(default_factory=dict)


def _design_of(
    samples: Sequence[Sample], cases: Sequence[Case], owns: Mapping[str, Mapping[str, Any]]
) -> Design:
    """Lay the cases out for `fit_curve`. `owns` has each workload's `middle` and `layers`."""
    numbers: dict[object, int] = {}
    groups: list[tuple[str, list[Feature], list[Feature]]] = []
    group_of_row, rows = [], []
    for sample, case in zip(samples, cases, strict=True):
        own = owns[sample.section]
        key = (sample.section, *context_of(case).items())
        if key not in numbers:
            numbers[key] = len(groups)
            groups.append((sample.section, *features(case, own["middle"])))
        group_of_row.append(numbers[key])
        rows.append(inputs(case, own["middle"], own["layers"]))
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Design(groups, np.array(group_of_row), columns)


def fit_swept(
    samples: Sequence[Sample], choices: FitChoices
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the section that all workloads share, and each workload's own section."""
    owns = {name: _outline(rows, choices) for name, rows in by_workload(samples).items()}
    design = _design_of(samples, [sample.case for sample in samples], owns)
    x, site, blocks = dict(design.inputs), {}, []
    for quantity, curve in QUANTITIES.items():
        measured = np.array([quantity in sample.logs for sample in samples])
        if not measured.any():
            continue
        target = np.array([sample.logs.get(quantity, 0.0) for sample in samples])
        weights = measured.astype(float)
        fitted = fit_curve(curve, Design(design.groups, design.group_of_row, x), target, weights)
        if curve is STEP_TIME:
            x |= {name: np.round(value, 4) for name, value in strain(curve, fitted.parameters, x).items()}
            blocks = _blocks(samples, owns, x)
        site[quantity] = {
            "effects": fitted.effects.pop(SITE),
            "gpus": sorted({sample.case["gpu"] for sample in samples if quantity in sample.logs}),
        }
        for name, effects in fitted.effects.items():
            owns[name]["effects"][quantity] = effects
        residuals = target - np.log(curve.formula(fitted.parameters, x))
        _interpolate(quantity, blocks, np.where(measured, residuals, np.nan), choices)
    return {"quantities": site}, owns


def _outline(rows: Sequence[Sample], choices: FitChoices) -> dict[str, Any]:
    contexts = {tuple(context_of(sample.case).items()): None for sample in rows}
    texts = (s.point for s in rows if s.point.seq_len and s.point.gflops_per_sample)
    return {
        "counted": next(([point.seq_len, point.gflops_per_sample] for point in texts), None),
        "name": rows[0].point.workload,
        "datasets": sorted({sample.point.dataset for sample in rows if sample.point.dataset}),
        "middle": centre((sample.case for sample in rows), ("batch", *NUMBERS)),
        "layers": choices.layers.get(rows[0].section, {}),
        "contexts": [dict(context) for context in contexts],
        "effects": {},
        "blocks": [],
    }


@frozen
class _Rows:
    key: tuple[str, str]  # the workload and the data set
    numbers: Any  # the indices of its samples
    columns: dict[str, Any]
    stored: dict[str, Any]


def _blocks(
    samples: Sequence[Sample], owns: Mapping[str, dict[str, Any]], x: Mapping[str, Array]
) -> list[_Rows]:
    """Divide the samples into blocks to interpolate, and enter each block in its workload's section."""
    blocks = []
    keys = [(sample.section, sample.case.get("dataset", "")) for sample in samples]
    for key, rows in grouped(range(len(samples)), lambda at: keys[at]).items():
        own = owns[key[0]]
        number = {tuple(context.items()): at for at, context in enumerate(own["contexts"])}
        for numbers in np.array_split(rows, math.ceil(len(rows) / MOST_IN_BLOCK)):
            cases = [samples[at].case for at in numbers]
            stored: dict[str, Any] = {
                "context": [number[tuple(context_of(case).items())] for case in cases],
                **{name: [case[name] for case in cases] for name in ("batch", "cap")},
                "slowed": x["slowed"][numbers].tolist(),
            }
            columns = {
                **stored,
                "busy": x["busy"][numbers],
                "gpu": [case["gpu"] for case in cases],
                "series": [samples[at].series for at in numbers],
                "place": [covariance.place(case, own["middle"]) for case in cases],
            }
            arrays = {name: np.array(values) for name, values in columns.items()}
            stored["deviations"] = {}
            own["blocks"].append(stored)
            blocks.append(_Rows(key, numbers, arrays, stored))
    return blocks


def _interpolate(quantity: str, blocks: Sequence[_Rows], residuals: Array, choices: FitChoices) -> None:
    """Store in each block the weights that interpolate the residuals. NaN marks a row that has none."""
    found = [(rows, known) for rows in blocks if (known := ~np.isnan(residuals[rows.numbers])).any()]
    parts = []
    for rows, known in found:
        columns = rows.columns | {"residual": residuals[rows.numbers]}
        parts.append({name: values[known] for name, values in columns.items()})
    keys = [(quantity, *rows.key) for rows, _ in found]
    if not all(key in choices.variances for key in keys):
        choices.variances |= dict(zip(keys, learn_variances(parts), strict=True))
    for (rows, known), block, key in zip(found, parts, keys, strict=True):
        stored: dict[str, Any] = {"variances": np.exp(choices.variances[key][: covariance.PARTS]).tolist()}
        for name, values in interpolate(block, choices.variances[key]).items():
            digits, if_unmeasured = (2, None) if name == "errors" else (7, 0)
            rounded = (float(f"{value:.{digits}g}") for value in values)
            stored[name] = [next(rounded) if is_measured else if_unmeasured for is_measured in known]
        rows.stored["deviations"][quantity] = stored


def fit_unswept(samples: Sequence[Sample], choices: FitChoices) -> dict[str, Any] | None:
    """The model's general section, or None unless some GPU type has enough workloads with known facts."""
    samples = [sample for sample in samples if sample.facts]
    on_gpu = grouped(range(len(samples)), lambda at: str(samples[at].case["gpu"]))
    workloads = {gpu: len({samples[at].section for at in rows}) for gpu, rows in on_gpu.items()}
    if max(workloads.values(), default=0) < FEWEST_WORKLOADS:
        return None
    cases = [sample.case | sample.facts for sample in samples]
    middle = centre(cases, (*AMOUNTS, "params_m"))
    design = _design_of(samples, cases, {s.section: {"middle": middle, "layers": {}} for s in samples})
    sizes = Counter(sample.section for sample in samples)
    weights = np.array([sizes[sample.section] ** -0.5 for sample in samples])
    weights /= weights.mean()
    target = np.array([sample.logs["step_time_s"] for sample in samples])
    fitted = fit_curve(TIME_FROM_FACTS, design, target, weights * 0.2)
    columns = {**design.inputs, **strain(TIME_FROM_FACTS, fitted.shared_parameters, design.inputs)}
    x = [dict(zip(columns, row, strict=True)) for row in np.column_stack(list(columns.values())).tolist()]
    contexts = {(("gpu", case["gpu"]), *labels(case).items()): None for case in cases}
    general: dict[str, Any] = {
        "middle": middle,
        "effects": fitted.effects[SITE],
        "contexts": [dict(context) for context in contexts],
        "gpus": {},
    }
    for gpu, rows in on_gpu.items():
        if workloads[gpu] >= FEWEST_WORKLOADS:
            found = sorted({tuple(traits(x[at], cases[at]["batch"])) for at in rows})
            general["gpus"][gpu] = {
                "workloads": workloads[gpu],
                "traits": found[:: len(found) // MOST_TRAITS + 1],
                "levels": {a: sorted({position(a, cases[at][a]) for at in rows}) for a in ("cap", *COUNTS)},
            }
    residuals = target - np.log(TIME_FROM_FACTS.formula(fitted.shared_parameters, design.inputs))
    table = [tree_inputs(case, inputs) for case, inputs in zip(cases, x, strict=True)]
    if choices.rounds is None:
        choices.rounds, general["tree_gain"] = useful_rounds(table, residuals, weights, families(samples))
    if choices.rounds:
        general["forest"], _ = fit_forest(table, residuals, weights, choices.rounds)
    return general


def useful_layers(
    samples: Sequence[Sample], curves: Sequence[LayerCurve], catalog: Catalog
) -> dict[str, Any]:
    """The layer curves that improve held-out predictions, as log-log points by workload and `layer_key`."""
    spellings = {sample.case["gpu"].casefold(): sample.case["gpu"] for sample in samples}
    times: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for curve in curves:
        case = case_of(curve.point, spellings.get(curve.point.gpu.casefold(), ""), None, catalog)
        for batch, time_s in zip(curve.batches, curve.times_s, strict=False):
            if batch > 0 and time_s > 0:
                times[workload_section(curve.point, catalog), layer_key(case)][batch].append(time_s)
    chosen: dict[str, Any] = defaultdict(dict)
    for (section, key), rows in grouped(samples, lambda s: (s.section, layer_key(s.case))).items():
        found = sorted(times.get((section, key), {}).items())
        points = [[round(math.log(batch), 6), round(math.log(median(values)), 4)] for batch, values in found]
        testable = min(len(points), len(levels(rows, "batch"))) >= FEWEST_BATCH_SIZES
        if testable and _error_with_layers(rows, {key: points}) < _error_with_layers(rows, {}):
            chosen[section][key] = points
    return dict(chosen)


def _error_with_layers(rows: Sequence[Sample], layers: dict[str, Any]) -> float:
    """The mean error of log step time on batch sizes that were left out, when fitted with these layers."""
    section, batches, errors = rows[0].section, levels(rows, "batch"), []
    timed = [replace(sample, logs={"step_time_s": sample.logs["step_time_s"]}) for sample in rows]
    for fold in range(min(len(batches), MOST_FOLDS)):
        out = batches[fold::MOST_FOLDS]
        kept = [sample for sample in timed if sample.case["batch"] not in out]
        site, owns = fit_swept(kept, FitChoices(layers={section: layers}))
        workload = SweptWorkload(site, owns[section])
        for sample in timed:
            if sample.case["batch"] in out and (context := context_of(sample.case)) in workload.contexts:
                answer = workload.answers(sample.case, workload.contexts.index(context))["step_time_s"]
                errors.append(abs(answer.log_value - sample.logs["step_time_s"]))
    return fmean(errors) if errors else math.inf
