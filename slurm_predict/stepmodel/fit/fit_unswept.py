"""Fitting step time to the workloads' facts, for workloads that were not measured."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from slurm_predict.stepmodel.cases import AMOUNTS, COUNTS, centre, labels, position
from slurm_predict.stepmodel.curves import TIME_FROM_FACTS, strain
from slurm_predict.stepmodel.features import tree_inputs
from slurm_predict.stepmodel.fit.fit_curve import SITE, fit_curve
from slurm_predict.stepmodel.fit.fit_swept import FitChoices, by_row, design_of
from slurm_predict.stepmodel.fit.fit_trees import fit_forest, useful_rounds
from slurm_predict.stepmodel.fit.holdouts import families
from slurm_predict.stepmodel.fit.samples import Sample, grouped
from slurm_predict.stepmodel.log_estimates import FEWEST_WORKLOADS, traits

MOST_TRAITS = 400


def fit_unswept(samples: Sequence[Sample], choices: FitChoices) -> dict[str, Any] | None:
    """The model's general section, or None unless some GPU type has enough workloads with known facts."""
    samples = [sample for sample in samples if sample.facts]
    on_gpu = grouped(range(len(samples)), lambda at: str(samples[at].case["gpu"]))
    workloads = {gpu: len({samples[at].section for at in rows}) for gpu, rows in on_gpu.items()}
    if max(workloads.values(), default=0) < FEWEST_WORKLOADS:
        return None
    cases = [sample.case | sample.facts for sample in samples]
    middle = centre(cases, (*AMOUNTS, "params_m"))
    design = design_of(samples, cases, {s.section: {"middle": middle, "layers": {}} for s in samples})
    sizes = Counter(sample.section for sample in samples)
    weights = np.array([sizes[sample.section] ** -0.5 for sample in samples])
    weights /= weights.mean()
    target = np.array([sample.logs["step_time_s"] for sample in samples])
    fitted = fit_curve(TIME_FROM_FACTS, design, target, weights * 0.2)
    x = by_row({**design.inputs, **strain(TIME_FROM_FACTS, fitted.shared_parameters, design.inputs)})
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
