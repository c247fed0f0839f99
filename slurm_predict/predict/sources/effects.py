"""Pooling sightings whose settings differ from the job's, while learning what those settings do.

Each sighting gives the logarithm of a runtime or a memory. It lies off the job's by the effects of the
settings in which it differs. Those effects are unknown, and are given a Gaussian prior: a power of a
number, or a free factor for any other value. The answer is the generalised least-squares mean. So one
sighting widens the interval by the prior, and several fit the effects, the nearest counting most.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from operator import mul
from statistics import fmean
from typing import NamedTuple

# Standard deviations of logarithms. They are judgement; benchmarks/nupack.py tries them on public runs.
_EXPONENT, _BEND = 0.6, 0.1  # of a number's power, and of its departure from any one power
_CURVATURE = 0.15  # a fixed part beside a growing one makes the power itself change with the number
_TRIED_EXPONENT, _TRIED_VALUES = 2.0, 3  # a number that was tried at so many values speaks for itself
_FRACTION_EXPONENT = 0.25  # a number that is not whole is more often a rate than a size
OTHER_VALUE, EDITED_CODE, HIDDEN_WORK = 0.35, 0.3, 0.6
_DRIFT = 0.15  # from one sighting to the next, in units of the noise
# The noise from run to run is chosen among these by the sightings. Each has the logarithm of its prior.
_NOISES = {
    0.015: -3.5,
    0.03: -3.0,
    0.055: -0.7,
    0.08: 0.0,
    0.13: -0.7,
    0.22: -1.4,
    0.4: -2.0,
    0.8: -2.7,
    1.6: -3.5,
}
_STRENGTHS = {1: 0.0, 3: -1.5}  # likewise, how many times stronger than the above the effects are
_SAME_TIME = 0.12  # two sightings this close show that what differs between them did not matter
_TELLING_RATIO = math.log(1.5)  # a number that moved less than this shows nothing by that
Z_95 = 1.645


class Difference(NamedTuple):
    """How one setting of a sighting differs from the job's."""

    value: str  # the sighting's
    log_ratio: float | None = None  # of its number to the job's, if both are positive numbers
    spread: float = OTHER_VALUE

    @classmethod
    def of_numbers(cls, old: float, new: float) -> "Difference":
        is_whole = old % 1 == new % 1 == 0
        return cls(str(old), math.log(old / new), _EXPONENT if is_whole else _FRACTION_EXPONENT)


class Evidence(NamedTuple):
    log_value: float
    variance: float  # of its own, beyond the noise
    differences: Mapping[str, Difference]


class Pooled(NamedTuple):
    value: float
    factor: float  # the 90% interval reaches this far either way
    nearest: int  # the index of the sighting that differs least
    matters: tuple[str, ...]  # the settings in which that one differs, but for those that never mattered


def pool(evidence: Sequence[Evidence]) -> Pooled:
    """`evidence` is oldest first."""
    harmless = _never_mattered(evidence)
    differences = [{k: d for k, d in each.differences.items() if k not in harmless} for each in evidence]
    _widen_tried_numbers(differences)
    # Of many differences at once, most do nothing.
    scales = [max(len(each) / 2, 1) ** -0.25 for each in differences]
    count = len(evidence)
    shared = [
        [_covariance(differences[i], differences[j]) * scales[i] * scales[j] for j in range(i + 1)]
        for i in range(count)
    ]
    least = min(each.variance for each in evidence)
    fits = []
    strengths = _STRENGTHS if any(differences) and count > 1 else {1: 0.0}
    for noise, strength in product(_NOISES, strengths):
        drift = (_DRIFT * noise) ** 2
        matrix = [
            [cell * strength**2 + drift * (count - 1 - i) for cell in row] for i, row in enumerate(shared)
        ]
        for i, each in enumerate(evidence):
            matrix[i][i] += noise**2 + each.variance - least
        log_likelihood, mean, variance = _least_squares(matrix, [each.log_value for each in evidence])
        fits.append((log_likelihood + _NOISES[noise] + strengths[strength], mean, variance + noise**2))
    best = max(fit[0] for fit in fits)
    weights = [math.exp(fit[0] - best) for fit in fits]
    mean = fmean([fit[1] for fit in fits], weights)
    # Where one sighting cannot tell the noises apart, the rare large ones must not set the width.
    variance = math.exp(fmean([math.log(fit[2] + (fit[1] - mean) ** 2) for fit in fits], weights))
    nearest = min(range(count), key=lambda i: (round(shared[i][i] + evidence[i].variance, 3), -i))
    factor = math.exp(Z_95 * math.sqrt(variance))
    return Pooled(math.exp(mean), factor, nearest, tuple(differences[nearest]))


def _widen_tried_numbers(differences: list[dict[str, Difference]]) -> None:
    for name in {name for each in differences for name in each}:
        tried = {each[name].log_ratio if name in each else 0.0 for each in differences} - {None}
        for each in differences if len(tried) >= _TRIED_VALUES else ():
            if name in each and each[name].log_ratio and each[name].spread == _EXPONENT:
                each[name] = each[name]._replace(spread=_TRIED_EXPONENT)


def _covariance(one: Mapping[str, Difference], other: Mapping[str, Difference]) -> float:
    total = 0.0
    for name in one.keys() & other.keys():
        first, second = one[name], other[name]
        if first.log_ratio is not None and second.log_ratio is not None:
            total += first.spread * second.spread * first.log_ratio * second.log_ratio
            total += (_CURVATURE * first.log_ratio * second.log_ratio) ** 2
            if first.log_ratio * second.log_ratio > 0:
                total += _BEND**2 * min(abs(first.log_ratio), abs(second.log_ratio))
        elif first.log_ratio is None and second.log_ratio is None:
            # Half of the doubt is about the job's own value, which all such sightings share.
            total += first.spread * second.spread * (1 if first.value == second.value else 0.5)
    return total


def _never_mattered(evidence: Sequence[Evidence]) -> set[str]:
    """The settings that differed between sightings of equal time, and never alone between unequal ones."""
    idle: set[str] = set()
    telling: set[str] = set()
    for one, other in combinations(evidence, 2):
        names = one.differences.keys() | other.differences.keys()
        differing = [name for name in names if one.differences.get(name) != other.differences.get(name)]
        if abs(one.log_value - other.log_value) <= _SAME_TIME:
            idle.update(
                name
                for name in differing
                if _shows_it_idle(one.differences.get(name), other.differences.get(name))
            )
        elif len(differing) == 1:
            telling.update(differing)
    # Where most sightings that differ in it also differ in time, a few that agree are chance.
    values = [each.log_value for each in evidence]
    is_steady = max(values) - min(values) <= 2 * _SAME_TIME
    return {name for name in idle - telling if is_steady or not _is_number(evidence, name)}


def _shows_it_idle(one: Difference | None, other: Difference | None) -> bool:
    """An edit, or hidden work, is new each time. A number is known only near the values that were tried."""
    present = [each for each in (one, other) if each]
    if any(each.spread in (EDITED_CODE, HIDDEN_WORK) and each.log_ratio is None for each in present):
        return False
    ratios = [each.log_ratio if each else 0.0 for each in (one, other)]
    if ratios[0] is None or ratios[1] is None:
        return True
    tried = abs(ratios[0] - ratios[1])
    is_rate = all(each.spread == _FRACTION_EXPONENT for each in present)
    return (tried >= _TELLING_RATIO or is_rate) and min(map(abs, (ratios[0], ratios[1]))) <= 2 * tried


def _is_number(evidence: Sequence[Evidence], name: str) -> bool:
    return any(each.differences[name].log_ratio for each in evidence if name in each.differences)


def _least_squares(matrix: list[list[float]], values: Sequence[float]) -> tuple[float, float, float]:
    """The restricted log-likelihood, the mean and its variance. `matrix` is a covariance's lower half."""
    factor: list[list[float]] = []  # Cholesky's
    ones: list[float] = []
    whitened: list[float] = []
    for row, value in zip(matrix, values, strict=True):
        own: list[float] = []
        for earlier, cell in zip(factor, row, strict=False):
            own.append((cell - sum(map(mul, own, earlier))) / earlier[-1])
        pivot = math.sqrt(max(row[-1] - sum(map(mul, own, own)), 1e-9))
        ones.append((1 - sum(map(mul, own, ones))) / pivot)
        whitened.append((value - sum(map(mul, own, whitened))) / pivot)
        factor.append([*own, pivot])
    precision = sum(map(mul, ones, ones))
    mean = sum(map(mul, ones, whitened)) / precision
    misfit = sum((value - mean * one) ** 2 for value, one in zip(whitened, ones, strict=True))
    log_size = 2 * sum(math.log(row[-1]) for row in factor) + math.log(precision)
    return -(misfit + log_size) / 2, mean, 1 / precision
