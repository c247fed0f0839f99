"""Deciding, for each layer curve, whether it predicts the full runs better than a smooth curve does."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.cases import case_of, context_of, workload_section
from slurm_predict.stepmodel.features import layer_key
from slurm_predict.stepmodel.fit.fit_swept import FitChoices, fit_swept
from slurm_predict.stepmodel.fit.holdouts import levels
from slurm_predict.stepmodel.fit.samples import Sample, grouped
from slurm_predict.stepmodel.log_estimates import SweptWorkload
from slurm_predict.stepmodel.measurement import LayerCurve

FEWEST_BATCH_SIZES = 3
MOST_FOLDS = 6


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
        if testable and _error(rows, {key: points}) < _error(rows, {}):
            chosen[section][key] = points
    return dict(chosen)


def _error(rows: Sequence[Sample], layers: dict[str, Any]) -> float:
    """The mean error of log step time on batch sizes that were left out, when fitted with these layers."""
    section, batches, errors = rows[0].section, levels(rows, "batch"), []
    timed = [
        Sample(s.rows, section, s.series, s.case, {}, {"step_time_s": s.logs["step_time_s"]}) for s in rows
    ]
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
