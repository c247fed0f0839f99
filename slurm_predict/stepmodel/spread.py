"""How far an answer may be off: a variance that grows with each way in which a case is unlike the rows."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from slurm_predict.resources import shipped_table

Doubts = dict[str, float]

TAIL = 4  # degrees of freedom of the Student distribution that errors are taken to follow
REACH = 2.13  # its 90% interval, in units of its scale
MOST_WIDTH = 3.0


def prior(doubt: str) -> float:
    """The variance of the logarithm that one unit of a doubt adds, before calibration."""
    variances: dict[str, float] = shipped_table("step_priors.toml")["doubts"]
    return variances.get(doubt) or variances[doubt.rpartition(" ")[2]]


def width(doubts: Mapping[str, float], calibration: Mapping[str, Any], rows: int) -> float:
    """Half the 90% interval of the logarithm. With few `rows`, the calibration itself is in doubt."""
    weights = calibration.get("weights", {})
    variance = 0.0
    for doubt, amount in doubts.items():
        # Models of version 1.0 have one floor for all GPU types, under the name of its kind.
        variance += amount * (weights.get(doubt) or weights.get(doubt.rpartition(" ")[2]) or prior(doubt))
    reach: float = calibration.get("reach", REACH)
    return min(reach * math.sqrt(variance + 0.2 / rows**2), MOST_WIDTH)


def axis_doubts(axis: str, at: float, own: Sequence[float], anywhere: Sequence[float]) -> dict[str, float]:
    """The doubts about position `at` on an axis, by how far it lies from the measured positions.

    `own` are the sorted positions measured in the case's series, and `anywhere` those in its workload.
    """
    if own[0] <= at <= own[-1]:
        above = bisect_left(own, at)
        if own[above] == at:
            return {}
        left, right = own[above - 1], own[above]
        return {f"{axis} between": (right - at) * (at - left) / (right - left)}
    outside = max(own[0] - at, at - own[-1])
    beyond = max(anywhere[0] - at, at - anywhere[-1], 0)
    kind = "beyond" if len(anywhere) > 1 else "unswept"
    return {f"{axis} borrowed": outside - beyond, f"{axis} {kind}": beyond * (1 + beyond) / 2}
