"""Choosing what to measure: a coarse grid first, then the points whose expected error is largest."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.frozen import frozen
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.cases import FACTS, NUMBERS, position
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.log_estimates import REACH
from slurm_predict.stepmodel.measurement import Measurement, Point

_OTHER_AXES = ("power_limit_w", *NUMBERS)
_FEWEST_IS_PLAIN = ("gpus", "nodes", "grad_accum")  # on every other axis the largest value is the plain one
_SCALES = {"power_limit_w": 0.35}  # how far along an axis a point tells about its neighbours; 1 otherwise
UNKNOWN_ERROR = 1.0
MOST_NOISE = 0.05  # an expected error above this comes from a lack of points, not from noise
MOST_CANDIDATES = 3000


@frozen
class Advice:
    points: tuple[Point, ...]
    error: float | None  # the mean relative error of step time that is expected over the candidates now


def _series(point: Point) -> str:
    """A key that is the same for points that differ only in numbers."""
    numbers = ("batch_per_gpu", *_OTHER_AXES, *FACTS)
    settings = vars(point) | {"options": sorted(point.options.items())}
    return repr([value for name, value in settings.items() if name not in numbers])


def _places(points: Sequence[Point]) -> np.ndarray:
    """The points' coordinates: a column for the batch size, then one for each other axis."""
    columns = []
    for axis in ("batch_per_gpu", *_OTHER_AXES):
        values = [getattr(point, axis) for point in points]
        # An unstated value is the plain one: one GPU, say, or a power limit above all the stated ones.
        unstated = 1 if axis in _FEWEST_IS_PLAIN else 1.2 * max(filter(None, values), default=1)
        positions = [position(axis, unstated if value is None else value) for value in values]
        columns.append(np.array(positions) / _SCALES.get(axis, 1))
    return np.array(columns).T


def coarse_grid(candidates: Sequence[Point]) -> list[Point]:
    """For each series: the middle, least and largest batch, and the far end of each other axis.

    Every series gets its first point before any gets its second, in case the budget ends early.
    """
    turns = []
    for points in grouped(candidates, _series).values():
        places = _places(points)
        low, high = places.min(axis=0), places.max(axis=0)
        fewest = np.array([False, *(axis in _FEWEST_IS_PLAIN for axis in _OTHER_AXES)])
        plain, far = np.where(fewest, low, high), np.where(fewest, high, low)
        plain[0] = low[0] + 0.6 * (high[0] - low[0])
        # Each wanted place is the plain one, moved along one axis. Axis 0 is the batch size.
        ends = [(0, plain[0]), (0, low[0]), *enumerate(far), (0, high[0])]
        wanted = [np.where(np.arange(len(plain)) == axis, end, plain) for axis, end in ends]
        nearest = dict.fromkeys(cdist(wanted, places).argmin(axis=1))
        turns += [(turn, points[at]) for turn, at in enumerate(nearest)]
    return [point for _, point in sorted(turns, key=lambda pair: pair[0])]


def next_points(
    measured: Sequence[Measurement], candidates: Sequence[Point], catalog: Catalog, count: int
) -> Advice:
    """The `count` most useful of the candidates, the best first."""
    if not measured or not candidates:
        return Advice(tuple(coarse_grid(candidates)[:count]), None)
    return advise(StepModel(fit_step_model(measured, catalog), catalog), candidates, count)


def expected_error(model: StepModel, point: Point) -> float:
    """The mean relative error of the point's step time, which is the scale of its interval's distribution."""
    estimate = model.estimate(point)
    if estimate is None:
        return UNKNOWN_ERROR
    return math.log(estimate.step_time_s.high / estimate.step_time_s.low) / 2 / REACH


def advise(model: StepModel, candidates: Sequence[Point], count: int) -> Advice:
    """Choose the least certain points. Each choice also settles its neighbours, so the choices spread out."""
    if len(candidates) > MOST_CANDIDATES:
        picks = np.random.default_rng(0).choice(len(candidates), MOST_CANDIDATES, replace=False)
        candidates = [candidates[at] for at in sorted(picks)]
    errors = np.array([expected_error(model, point) for point in candidates])
    removable, reach = errors.copy(), np.zeros((len(errors), len(errors)), dtype=np.float32)
    for rows in grouped(range(len(candidates)), lambda at: _series(candidates[at])).values():
        places = _places([candidates[at] for at in rows])
        reach[np.ix_(rows, rows)] = np.exp(-cdist(places, places, "cityblock"))
        # The best-known candidate of a series shows how much of its error is noise that no point removes.
        removable[rows] -= 0.8 * min(errors[rows].min(), MOST_NOISE)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        removable[chosen] = -1
        chosen.append(int(removable.argmax()))
        removable *= 1 - reach[chosen[-1]]
    return Advice(tuple(candidates[at] for at in chosen), float(errors.mean()))
