"""How alike two rows' deviations from the curve are: the covariance by which they are interpolated.

It is a sum of parts, and the fit learns for each workload how much of each there is. Like the
curves, the formulas serve floats and arrays.
"""

from collections.abc import Mapping
from typing import Any

from slurm_predict.stepmodel.cases import NUMBERS, Case, offset
from slurm_predict.stepmodel.curves import exp

# These name what `parts` and `noises` return, in order, and give the variance from which the fit starts.
_PARTS = {
    "the workload's trend in batch size": 1e-3,
    "its bumps": 3e-4,
    "its response to the other numbers": 1e-4,
    "the same on one GPU type": 1e-4,
    "a GPU type's response to a limit": 1e-2,
    "a series' trend in batch size": 1e-4,
    "a series' bumps": 1e-4,
    "a series' jumps": 1e-4,
    "a context's trend": 1e-4,
    "a context's jumps": 1e-4,
    "a context's trend at one limit": 3e-4,
    "the same where the limit binds": 3e-2,
    "jumps where the limit binds": 1e-3,
}
_NOISES = {"any step": 2e-5, "waiting for the host": 3e-4, "waiting for power": 1e-4}
START_VARIANCES = (*_PARTS.values(), *_NOISES.values())
PARTS = len(_PARTS)
JUMPS = list(_PARTS).index("a series' jumps")
# These three parts also measure how near a row is, from the loosest sense to the strictest.
NEARNESS = tuple(
    list(_PARTS).index(name)
    for name in (
        "the workload's trend in batch size",
        "a series' trend in batch size",
        "a context's trend at one limit",
    )
)


def place(context: Case, middle: Mapping[str, float]) -> list[float]:
    """Contexts of one series are as far apart as the distance between their places."""
    return [offset(context, name, middle) for name in NUMBERS]


def _smooth(distance: Any) -> Any:
    return (1 + distance) * exp(-distance)


def parts(batch: Any, cap: Any, slowed: Any, apart: Any, same_gpu: Any, same_series: Any) -> tuple[Any, ...]:
    """Each part's value for a pair of rows, in the order of `_PARTS`.

    `batch`, `cap` and `apart` are distances, and `slowed` is the product of the two rows' slowdowns.
    """
    broad, local, rough = _smooth(batch / 1.5), _smooth(batch / 0.4), exp(-batch / 2)
    near, limit = _smooth(apart / 0.5), _smooth(cap / 0.15)
    own, limited = same_series * near, slowed * limit
    return (
        *(broad, local, near, same_gpu * near, same_gpu * limited),
        *(same_series * broad, same_series * local, same_series * rough),
        *(own * broad, own * rough, own * limit * broad, own * limited * broad, own * limited * rough),
    )


def noises(busy: Any, slowed: Any) -> tuple[Any, ...]:
    """The size of each kind of noise. A step that waits for the host, or for power, repeats less well."""
    constant = 1 + 0 * busy  # this has the shape of `busy`, which may be an array
    return constant, (1 - busy) ** 2, slowed**2
