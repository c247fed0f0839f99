"""How far an answer may be off: a variance that grows with each way in which a case is unlike the rows."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

Doubts = dict[str, float]

# The variance of the logarithm that one unit of each doubt adds, before calibration. A doubt about
# an axis or a GPU type is named `AXIS KIND` or `GPU KIND`, and falls back on its kind. A site keeps
# the figure given here for whatever its own hold-outs cannot test.
PRIOR = {
    "floor": 0.0002,
    "noise": 0.7,
    "away": 0.001,
    "between": 0.004,
    "borrowed": 0.01,
    "beyond": 0.01,
    "unswept": 0.04,
    "batch unswept": 0.06,
    "cap between": 0.01,
    "cap borrowed": 0.05,
    "cap beyond": 0.15,
    "cap unswept": 0.15,
    "grad_accum unswept": 0.004,
    "host_memory_mib unswept": 0.0005,
    "cpus unswept": 0.01,
    "loader_workers unswept": 0.015,
    "decisive": 0.2,  # like `unswept`, but for an axis that sets the speed of a run on CPUs
    "carried": 0.6,  # its amount is a variance already; this turns it into the square of a Student scale
    "other gpu": 0.02,
    "few links": 0.08,
    "other series": 0.01,
    "other precision": 0.08,
    "other cpu": 0.15,
    "other label": 0.01,
    "assumed precision": 0.06,
    "assumed seq_len": 0.1,
    "assumed input_size": 0.005,
    "unusual input_size": 1.0,
    "unstated label": 0.0005,
    "unmeasured": 0.04,
    "new": 0.02,
    "few workloads": 0.3,
    "unlike": 0.01,
}
TAIL = 4  # degrees of freedom of the Student distribution that errors are taken to follow
REACH = 2.13  # its 90% interval, in units of its scale
MOST_WIDTH = 3.0


def prior(doubt: str) -> float:
    return PRIOR.get(doubt) or PRIOR[doubt.rpartition(" ")[2]]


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
