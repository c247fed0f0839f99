"""Skipping the regular stretches of a loop, so that a million steps are counted in a few dozen.

If three rounds in a row make the same decisions and add the same amounts to every number, later rounds
do too, until one of the numbers that were compared changes sign.
"""

from __future__ import annotations

import math

from .shadow import ShadowState, Store
from .values import UNKNOWN, is_number, same

MOST_PERIOD = 256  # `step % 4` is taken as a rhythm, and `step % 2000` as an event to stop at
_ROUNDS_TO_SKIP = 6  # four to see the rhythm, one to skip, and the last
Decisions = list[tuple["int | None", float]]


class Skipper:
    """Call `skip` between the iterations of one run of a loop."""

    def __init__(self, state: ShadowState) -> None:
        self._state, self._period = state, 1
        self._restart()

    def _restart(self) -> None:
        self._marks: list[tuple[Store, int]] = []
        self._since = 0

    def skip(self, left: float) -> float:
        """Jump over some of the iterations `left`. Returns how many; infinity for an endless loop."""
        state = self._state
        self._since += 1
        if self._since % self._period:
            return 0
        self._marks = [*self._marks[-3:], (dict(state.store), len(state.decisions))]
        if len(self._marks) < 4 or left <= 2 * self._period:
            return 0
        stores, ends = zip(*self._marks)
        rounds = [state.decisions[start:end] for start, end in zip(ends, ends[1:])]
        period = self._rhythm(rounds, left)
        if period != self._period:
            self._period = period
            self._restart()
            return 0
        growth = _growth(stores)
        times = min(_reach(rounds), left / period) if growth is not None else 0
        if times == math.inf:
            return times
        times = math.floor(times) - 1  # the last round before a change is always run
        if times <= 0 or growth is None:
            return 0
        for key, amount in growth.items():
            state.store[key] = UNKNOWN if amount is UNKNOWN else state.store[key] + amount * times
        state.decisions.append((None, times))
        self._restart()
        return times * period

    def _rhythm(self, rounds: list[Decisions], left: float) -> int:
        """The period after which every short remainder comes round again."""
        # Between events that are only a few rounds apart, nothing would be left to skip.
        longest = max(MOST_PERIOD, 8 * min(self._period, MOST_PERIOD))
        period = self._period
        earlier, later = ([each for each in decisions if each[0]] for decisions in rounds[1:])
        for (modulus, before), (other, after) in zip(earlier, later):
            if modulus and modulus == other and len(earlier) == len(later):
                needed = self._period * modulus // math.gcd(int(after - before), modulus)
                common = math.lcm(period, needed)
                if common <= longest and common * _ROUNDS_TO_SKIP <= left:
                    period = common
        return period


def _even(first: float, second: float, third: float) -> bool:
    one, two = second - first, third - second
    return one == two or (type(two) is float and math.isclose(one, two, rel_tol=1e-7))


def _growth(stores: tuple[Store, ...]) -> Store | None:
    """What each number gains in a round; None unless that is all that happens."""
    _, first, second, third = stores
    if not first.keys() <= second.keys() <= third.keys():
        return None
    # A round may fill in objects that it has just made, such as a checkpoint. They are no change.
    if len(second) - len(first) != len(third) - len(second):
        return None
    if any(type(third[key]) in (int, float) for key in third.keys() - first.keys()):
        return None
    growth = {}
    for key in first:
        value = third[key]
        if same(first[key], value) and same(second[key], value):
            continue
        values = (first[key], second[key], value)
        if not all(is_number(each) for each in values) or not (_even(*values) or type(value) is float):
            return None
        growth[key] = value - second[key] if _even(*values) else UNKNOWN  # such as a learning rate
    return growth


def _reach(rounds: list[Decisions]) -> float:
    """How many more rounds will decide alike."""
    if len({tuple(modulus for modulus, _ in decisions) for decisions in rounds}) > 1:
        return 0
    reach = math.inf
    for (modulus, first), (_, second), (_, last) in zip(*rounds):
        if first == second == last:
            continue
        slope = last - second
        if modulus is None or not _even(first, second, last):
            return 0
        if modulus and slope % modulus:
            if first // modulus != last // modulus:
                return 0
            reach = min(reach, (modulus - 1 - last % modulus if slope > 0 else last % modulus) // abs(slope))
        elif not modulus:
            if first * last <= 0:
                return 0
            if slope * last < 0:
                reach = min(reach, math.ceil(-last / slope) - 1)
    return reach
