"""Learning the ratios between GPU types from the workloads that ran on several."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.answering import StepModel, scale_of
from slurm_predict.stepmodel.carrying import describe
from slurm_predict.stepmodel.curves import RATIOS, Curve
from slurm_predict.stepmodel.fit import fit_trees, holdouts
from slurm_predict.stepmodel.fit.fit_curve import SITE, Array, Design, fit_curve
from slurm_predict.stepmodel.fit.samples import Sample, grouped

MOST_PAIRS = 1500
WORKLOAD_WORTH = 4  # a workload's pairs err together, so all of them count as this many
ROUNDS = 50
BOLD_MARGIN = 1.5  # bold trees are chosen only if the usual ones err this many times as much
STAGES = ("datasheets", "sweep", "trees")
Pair = tuple[Sample, Sample]  # on the GPU type that was seen, and on the one that is asked about


def fit_carrying(
    samples: Sequence[Sample], model: StepModel, gpus: Mapping[str, Any], catalog: Catalog
) -> dict[str, Any]:
    """Fit each quantity's ratio. `model` interpolates, since GPU types may have run other batch sizes."""
    pairs = list(_pairs(samples))
    rows: dict[str, list[Any]] = {quantity: [] for quantity in RATIOS}
    for near, asked in pairs[:: len(pairs) // MOST_PAIRS + 1]:
        seen = near.case | {"batch": asked.case["batch"]}
        found, growth = model.fingerprint(near.point, seen)
        described = describe(seen, asked.case["gpu"], found, growth, catalog)
        for quantity, before in (("step_time_s", found.step_s), ("power_w", found.power_w)):
            if before and quantity in asked.logs:
                scale = scale_of(quantity, asked.case | {"gpus": 1}, gpus[asked.case["gpu"]])
                rows[quantity].append((asked, asked.logs[quantity] + math.log(scale / before), *described))
    return {quantity: _fit(RATIOS[quantity], found) for quantity, found in rows.items() if found}


def _pairs(samples: Sequence[Sample]) -> Iterator[Pair]:
    """Match each sample without a power limit with the nearest batch size on each other GPU type."""

    def settings(sample: Sample) -> str:
        free = ("gpu", "batch", "node_type", "cpus", "host_memory_mib", "loader_workers")
        return str([sample.section, *sorted(item for item in sample.case.items() if item[0] not in free)])

    for alike in grouped((sample for sample in samples if sample.case["cap"] == 1), settings).values():
        for gpu, seen in grouped(alike, lambda sample: str(sample.case["gpu"])).items():
            batches = np.array([sample.case["batch"] for sample in seen])
            for asked in alike:
                if asked.case["gpu"] != gpu:
                    gaps = abs(np.log(batches / asked.case["batch"]))
                    if gaps.min() < math.log(1.6):
                        yield seen[int(gaps.argmin())], asked


def _fit(curve: Curve, rows: Sequence[Any]) -> dict[str, Any]:
    """Fit the curve and the trees, and keep as much as helps on families of workloads that are left out."""
    samples, ratios, features, inputs, table = zip(*rows, strict=True)
    target, sizes = np.array(ratios), Counter(sample.section for sample in samples)
    weights = np.array([min(WORKLOAD_WORTH / sizes[sample.section], 1) for sample in samples])
    x = {name: np.array([one[name] for one in inputs]) for name in inputs[0]}
    groups = [(sample.section, found, list[Any]()) for sample, found in zip(samples, features, strict=True)]
    design = Design(groups, np.arange(len(rows)), x)

    def fit(weights: Array) -> tuple[Any, list[Any], Array]:
        """Return the effects, the usual and the bold forest, and what the curve and each forest miss by."""
        fitted = fit_curve(curve, design, target, weights)
        left = target - np.log(curve.formula(fitted.parameters, x))
        grown = [fit_trees.fit_forest(table, left, weights, ROUNDS, bold) for bold in (False, True)]
        missed = np.array([left, *(left - explained for _, explained in grown)])
        return fitted.effects.get(SITE, {}), [forest for forest, _ in grown], missed

    families, family = np.unique(holdouts.families(samples), return_inverse=True)
    # The datasheets alone, the sweep's effects and the trees are three stages. The best one is stored.
    misses = np.tile(target - np.log(curve.formula(curve.start, x)), (4, 1))
    for fold in range(min(len(families), fit_trees.FOLDS) if len(families) > 1 else 0):
        out = family % fit_trees.FOLDS == fold
        misses[1:, out] = fit(weights * ~out)[2][:, out]
    errors = np.average(abs(np.exp(-misses) - 1), axis=1, weights=weights)
    best = int(np.argmin(errors[2:] * [1, BOLD_MARGIN]))
    errors, misses = errors[[0, 1, 2 + best]], misses[[0, 1, 2 + best]]
    stage = 1
    if len(families) >= fit_trees.FOLDS:
        stage = int(np.argmin(errors * [1, 1, 1 + fit_trees.LEAST_GAIN]))
    effects, forests, _ = fit(weights)
    percent = dict(zip(STAGES, (100 * errors).round(1).tolist(), strict=True))
    return {
        "effects": effects if stage > 0 else {},
        "forest": forests[best] if stage > 1 else None,
        "needs": sorted(set(table[0]).intersection(*table)),
        "errors": percent if len(families) > 1 else {},
        "used": STAGES[stage],
        "variance": float(np.average(misses[stage] ** 2, weights=weights)),
        "workloads": Counter(gpu for gpu, _ in {(sample.case["gpu"], sample.section) for sample in samples}),
    }
