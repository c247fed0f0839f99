"""Setting the intervals' widths from the errors made on rows that were left out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from slurm_predict.stepmodel.fit.fit_curve import Array
from slurm_predict.stepmodel.log_estimates import REACH, TAIL, prior

FIRMNESS = 1.0  # how strongly the logarithm of each weight is pulled towards its prior
INDEPENDENCE = 0.4  # errors of neighbouring rows are alike, so each counts for less than one
PRIOR_ERRORS = 30  # as many errors as it takes to outweigh the assumed shape of their distribution


def calibrate(trials: Sequence[tuple[float, dict[str, float]]]) -> dict[str, Any]:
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
