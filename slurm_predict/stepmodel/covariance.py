"""How alike two rows' deviations from the curve are: the covariance by which they are interpolated.

It is a sum of parts, and the fit learns for each workload how much of each there is. Like the
curves, the formulas serve floats and arrays.
"""

from collections.abc import Mapping
from typing import Any

from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.cases import NUMBERS, Case, offset
from slurm_predict.stepmodel.curves import exp

_KERNEL = shipped_table("step_priors.toml")["kernel"]
_PART_NAMES = list(_KERNEL["parts"])
START_VARIANCES = (*_KERNEL["parts"].values(), *_KERNEL["noises"].values())
PARTS, JUMPS = len(_PART_NAMES), _PART_NAMES.index("a series' jumps")
NEARNESS = tuple(map(_PART_NAMES.index, _KERNEL["nearness"]))


def place(context: Case, middle: Mapping[str, float]) -> list[float]:
    """Contexts of one series are as far apart as the distance between their places."""
    return [offset(context, name, middle) for name in NUMBERS]


def _smooth(distance: Any) -> Any:
    return (1 + distance) * exp(-distance)


def parts(batch: Any, cap: Any, slowed: Any, apart: Any, same_gpu: Any, same_series: Any) -> tuple[Any, ...]:
    """Each part's value for a pair of rows, in the order of `kernel.parts` in step_priors.toml.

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
