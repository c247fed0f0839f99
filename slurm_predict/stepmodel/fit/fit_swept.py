"""Fitting the workloads that were measured, on one kind of device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slurm_predict.records.frozen import frozen
from slurm_predict.stepmodel import covariance
from slurm_predict.stepmodel.cases import NUMBERS, Case, centre, context_of
from slurm_predict.stepmodel.curves import QUANTITIES, STEP_TIME, strain
from slurm_predict.stepmodel.features import Feature, features, inputs
from slurm_predict.stepmodel.fit.fit_curve import SITE, Array, Design, fit_curve
from slurm_predict.stepmodel.fit.fit_kernel import Block, interpolate, learn_variances
from slurm_predict.stepmodel.fit.samples import Sample, by_workload, grouped

MOST_IN_BLOCK = 500  # rows; the cost of a block grows with the cube


@dataclass
class FitChoices:
    """What the fit to all rows settled. Fits to parts of them, for calibration, do not settle it again."""

    layers: dict[str, dict[str, Any]] = field(default_factory=dict)  # by workload
    rounds: int | None = None  # the number of trees for unswept workloads
    # The kernel's log variances, by quantity, workload and data set.
    variances: dict[tuple[str, str, str], Array] = field(default_factory=dict)


def design_of(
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


def by_row(x: Mapping[str, Array]) -> list[dict[str, float]]:
    return [dict(zip(x, values, strict=True)) for values in np.column_stack(list(x.values())).tolist()]


def fit_swept(
    samples: Sequence[Sample], choices: FitChoices
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return the section that all workloads share, and each workload's own section."""
    owns = {name: _outline(rows, choices) for name, rows in by_workload(samples).items()}
    design = design_of(samples, [sample.case for sample in samples], owns)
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
    parts = [
        Block({name: values[known] for name, values in rows.columns.items()}, residuals[rows.numbers][known])
        for rows, known in found
    ]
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
