"""The one forecast from progress: how fast a training goes now, and how long its remaining steps take.

Progress is a series of points, each a time and a count. The count may be of steps, batches or epochs.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev
from typing import NamedTuple

from slurm_predict.records.interval import Interval

Point = tuple[float, int]

_BLOCKS = 40  # the time that was seen is cut into about this many
_WARM_UP = 0.1  # of the steps that were seen
_RACE = 8  # a start that is this many times faster than all that follows did no training
_LEAST_STRETCH = 4  # blocks; a shorter change of pace is taken for a pause
_LEAST_CHANGE = 1.05
_GROUPS, _T_95 = 5, 2.13  # Student's t for the means of five groups of blocks
_NOISE_OF_ONE_BLOCK = 0.4  # of the logarithm, where there are too few blocks to measure it
# How the pace may drift over the steps ahead. Caches fill and a run speeds up in its first minutes.
# Many runs grow their batch or context as they go, which no early look can show.
_FASTER_ALWAYS, _FASTER_AT_FIRST, _SETTLES_IN_S = 0.05, 0.5, 10
_SLOWER_ALWAYS, _SLOWER_AT_FIRST = 0.1, 0.9


class Pace(NamedTuple):
    """The time of one step at present, including its share of the pauses that recur."""

    step_s: float
    noise: float  # half the 90% interval of the logarithm of `step_s`
    least_step_s: float  # the fastest pace that the run has kept up, with only those pauses that came twice
    seen_s: float  # for how long it was seen training
    seen_steps: int
    paused_s: float  # of that time, what went beyond the usual pace


class _Block(NamedTuple):
    seconds: float
    steps: int

    @property
    def step_s(self) -> float:
        return self.seconds / self.steps


def pace_of(points: Sequence[Point], *, is_warm: bool = False) -> Pace | None:
    """None until the count has moved. `is_warm`: the caller has left out the first steps already."""
    trained = _after_race(_blocks(points))
    if not trained:
        return None
    warm = trained if is_warm else _after_warm_up(trained)
    start = _last_change(warm)
    earlier, stretch = warm[:start], warm[start:]
    step_s = _mean_step_s(stretch)
    if earlier:  # the present stretch may not have reached its first pause yet
        step_s = max(step_s, _usual_step_s(stretch) + sum(_delays_s(earlier)) / _steps(earlier))

    delays_s = sorted(_delays_s(warm))
    recurring_s = sum(delays_s[:-1]) / _steps(warm)
    fastest_s = min(_usual_step_s(stretch), _usual_step_s(warm), warm[-1].step_s)
    return Pace(
        step_s=step_s,
        noise=_noise(stretch),
        least_step_s=min(fastest_s + recurring_s, step_s),
        seen_s=sum(block.seconds for block in trained),
        seen_steps=_steps(trained),
        paused_s=sum(delays_s),
    )


def time_left(pace: Pace, steps_left: int) -> Interval:
    """The low end must seldom pass the truth, since a job may be restarted on its word."""
    unseen_share = steps_left / (steps_left + pace.seen_steps)
    faster = _FASTER_ALWAYS + _FASTER_AT_FIRST / math.sqrt(1 + pace.seen_s / _SETTLES_IN_S)
    slower = math.log(1 + _SLOWER_ALWAYS + _SLOWER_AT_FIRST * unseen_share**2)
    low_s = pace.least_step_s / math.exp(math.hypot(faster, pace.noise))
    high_s = pace.step_s * math.exp(math.hypot(slower, pace.noise))
    return Interval(pace.step_s, low_s, high_s) * steps_left


def _blocks(points: Sequence[Point]) -> list[_Block]:
    """Stretches of about equal time. A pause lies between two points, so it is never split."""
    if len(points) < 2:
        return []
    (start, done), (end, last) = points[0], points[-1]
    least_s = (end - start) / _BLOCKS
    blocks = []
    for time, count in points[1:]:
        if time - start >= least_s and time > start and count > done:
            blocks.append(_Block(time - start, count - done))
            start, done = time, count
    if blocks and last > done:
        blocks[-1] = _Block(blocks[-1].seconds + end - start, blocks[-1].steps + last - done)
    return blocks


def _after_race(blocks: list[_Block]) -> list[_Block]:
    """A resumed program may run its counter through the finished steps before it trains."""
    for at in range(len(blocks) - _LEAST_STRETCH, 0, -1):
        if min(block.step_s for block in blocks[at:]) > _RACE * _mean_step_s(blocks[:at]):
            # The same holds of any later cut, so go back to the last block that was fast.
            slow_s = _usual_step_s(blocks[at:]) / _RACE
            fast = max(index for index in range(at) if blocks[index].step_s < slow_s)
            return blocks[fast + 1 :]
    return blocks


def _after_warm_up(blocks: list[_Block]) -> list[_Block]:
    """The first steps compile kernels and fill caches."""
    steps_left, at = _WARM_UP * _steps(blocks), 0
    while steps_left > 0 and at < len(blocks) - 1:
        steps_left -= blocks[at].steps
        at += 1
    return blocks[at:]


def _last_change(blocks: list[_Block]) -> int:
    """The index of the block from which the pace has stayed as it is; zero if it never changed."""
    logarithms = [math.log(block.step_s) for block in blocks]
    cuts = range(_LEAST_STRETCH, len(blocks) - _LEAST_STRETCH + 1)
    if not cuts:
        return 0
    cut = min(cuts, key=lambda at: _scatter(logarithms[:at]) + _scatter(logarithms[at:]))
    before, after = sorted(logarithms[:cut]), sorted(logarithms[cut:])
    # Pauses only ever slow a block, so the two sides are compared by their faster halves.
    is_slower = after[len(after) // 4] > median(before) + math.log(_LEAST_CHANGE)
    is_faster = median(after) < before[len(before) // 8] - math.log(_LEAST_CHANGE)
    if is_slower or is_faster:
        return cut + _last_change(blocks[cut:])
    return 0


def _scatter(values: list[float]) -> float:
    middle = median(values)
    return sum(abs(value - middle) for value in values)


def _delays_s(blocks: list[_Block]) -> list[float]:
    """For each block, the time that it took beyond the pace of its neighbours."""
    delays_s = []
    for at, block in enumerate(blocks):
        first = max(min(at - 2, len(blocks) - 5), 0)
        usual_s = _usual_step_s(blocks[first : first + 5])
        is_delayed = block.step_s > usual_s * 1.2
        delays_s.append(block.seconds - usual_s * block.steps if is_delayed else 0.0)
    return delays_s


def _noise(blocks: list[_Block]) -> float:
    """Neighbouring blocks are alike, so groups of them are compared."""
    size = len(blocks) // _GROUPS
    if not size:
        return _NOISE_OF_ONE_BLOCK / len(blocks)
    # The slowest group may hold the only pause so far, which says nothing about the noise.
    means_s = sorted(_mean_step_s(blocks[at * size : (at + 1) * size]) for at in range(_GROUPS))
    means_s[-1] = fmean(means_s[-2:])
    return _T_95 * stdev(map(math.log, means_s)) / math.sqrt(_GROUPS)


def _steps(blocks: Sequence[_Block]) -> int:
    return sum(block.steps for block in blocks)


def _mean_step_s(blocks: Sequence[_Block]) -> float:
    return sum(block.seconds for block in blocks) / _steps(blocks)


def _usual_step_s(blocks: Sequence[_Block]) -> float:
    return median(block.step_s for block in blocks)
