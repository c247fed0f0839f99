"""The counters in a job's output: progress lines, Keras and tqdm bars, plain lines, or a hinted pattern."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from slurm_predict.measure.progress import is_unix_time, parse_progress
from slurm_predict.resources import shipped_table
from slurm_predict.watch.pace import Point

Style = Literal["stated", "pattern", "keras", "training bar", "steps", "epochs", "bar"]
_RANKS: dict[Style, int] = {
    "stated": 0, "pattern": 1, "keras": 2, "training bar": 3, "steps": 3, "epochs": 4, "bar": 5,
}  # fmt: skip
MOST_LINE_CHARACTERS, MOST_SERIES, MOST_POINTS = 1000, 32, 4000

_TABLE = shipped_table("progress.toml")
_COUNT = _TABLE["parts"]["count"].replace("<number>", _TABLE["parts"]["number"])
_LINES = {name: re.compile(text.replace("<count>", _COUNT)) for name, text in _TABLE["lines"].items()}
_UNITS_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
_DAY_S = 86400


class _Reading(NamedTuple):
    """What one line says of one counter."""

    style: Style
    value: int
    length: int | None  # of one pass
    time: float | None = None  # if the line states it
    pass_s: float | None = None  # the time since the pass began, if the line shows it
    restarts_each_epoch: bool = False


@dataclass(eq=False)
class Series:
    """One counter, over all its passes."""

    style: Style
    length: int | None  # of one pass
    count: int = 0  # in this pass
    before: int = 0  # the count of the earlier passes
    points: list[Point] = field(default_factory=list)  # with counts over all passes
    epochs: int | None = None  # its passes, from the first that was seen to the last, if the output says
    restarts_each_epoch: bool | None = None  # None until the output has shown it
    first_epoch: int | None = None  # the epoch's number when it first appeared
    epoch: int | None = None  # and when it last did
    seen: float = 0.0
    _label: str | None = None  # of the rank that last raised it
    _stride: int = 0  # the most that its count has risen at once
    _began_s: float = 0.0  # when this pass began, in a log that has only the bar's own clock

    def add(self, reading: _Reading, now: float | None, epoch: int | None, label: str | None) -> None:
        is_next_epoch = epoch != self.epoch and self.epoch is not None
        if label and label != self._label and 0 < reading.value <= self.count and not is_next_epoch:
            return  # another rank has reported this already
        self._label = label
        repeats = reading.restarts_each_epoch and is_next_epoch and reading.value <= self.count
        if reading.value < self.count or repeats:
            if not repeats and reading.value > self.count / 2 and self.count != self.length:
                return  # the line is that of a slower rank
            self._end_pass()
            self.restarts_each_epoch = self.restarts_each_epoch or is_next_epoch or None
        elif is_next_epoch and reading.value > self.count and self.restarts_each_epoch is None:
            self.restarts_each_epoch = False
        if reading.value != self.count or self.epoch is None or repeats:
            self.epoch = epoch
        self._stride = max(self._stride, reading.value - self.count)
        self.count = reading.value
        if self.length and self.count > self.length:
            self.length = reading.length  # this pass is not cut short as the one before was
        if now is None and reading.pass_s is not None:
            now = self._began_s + reading.pass_s
        if now is not None:
            self._add_point(now, self.before + self.count)

    def _end_pass(self) -> None:
        """A loop that was left long before its stated end, as by `break`, will be left there again."""
        if self.length and self.count and self.count + 2 * self._stride < self.length / 2:
            self.length = self.count
        self.before += self.length or self.count
        self._began_s = self.seen

    def _add_point(self, now: float, done: int) -> None:
        self.seen = now
        last_time, last_done = self.points[-1] if self.points else (now, 0)
        if done <= last_done or now < last_time:
            return
        if self.points and now == last_time:  # of lines that arrive together, only the last is on time
            self.points.pop()
        elif len(self.points) >= MOST_POINTS:
            del self.points[1:-1:2]
        self.points.append((now, done))


class Counters:
    def __init__(self, pattern: str | None = None) -> None:
        self._pattern = re.compile(pattern) if pattern else None
        self._series: dict[tuple[Style, int | None], Series] = {}
        self._epoch: int | None = None  # the latest that was announced
        self._last_epoch: int | None = None  # the number of the last, if that was announced
        self._clock_s = 0.0

    def read(self, line: str, now: float | None) -> None:
        """`now` is when the line arrived. Without it, only the times that the line shows count."""
        line = _LINES["escape"].sub("", line)[-MOST_LINE_CHARACTERS:].replace("(train)", "")
        readings = []
        label = rank[0] if (rank := _LINES["rank_label"].match(line)) else None
        if epoch := _present_count(_LINES["epoch"], line) or _present_count(_LINES["unnamed_epoch"], line):
            number, last = _whole(epoch[1]), _whole(epoch[2])
            if label and self._epoch and number == self._epoch - 1:
                return  # the line is that of a slower rank
            self._epoch, self._last_epoch = number, last or self._last_epoch
            readings.append(_Reading("epochs", self._epoch or 0, self._last_epoch))
        if finer := self._finer_reading(line):
            readings.append(finer)
        for reading in readings:
            self._series_of(reading).add(reading, self._time_of(reading, line, now), self._epoch, label)

    def _finer_reading(self, line: str) -> _Reading | None:
        if (stated := parse_progress(line)) and stated.step is not None:
            known = [length for style, length in self._series if style == "stated"]
            length = stated.total_steps or (known[-1] if known else None)
            return _Reading("stated", stated.step, length, stated.time)
        if self._pattern and (match := self._pattern.search(line)):
            return self._hinted_reading(match)
        if self._last_epoch and (match := _LINES["keras"].match(line)):
            each = _LINES["keras_step"].search(line)
            pass_s = int(match[1]) * int(each[1]) * _UNITS_S[each[2]] if each else None
            return _Reading("keras", int(match[1]), _whole(match[2]), None, pass_s, restarts_each_epoch=True)
        if match := _LINES["tqdm"].search(line):
            if _LINES["other_work"].search(line):
                return None
            is_training = self._epoch is not None or _LINES["training"].search(line)
            style: Style = "training bar" if is_training else "bar"
            return _Reading(style, int(match[1]), _whole(match[2]), None, _seconds(match[3]))
        if (match := _LINES["within_epoch"].search(line)) and not _is_other_work(line, match):
            self._epoch = int(match[1])
            return _Reading("steps", int(match[2]), int(match[3]), restarts_each_epoch=True)
        if (match := _present_count(_LINES["step"], line)) and not _is_other_work(line, match):
            return _Reading("steps", _whole(match[1]) or 0, _whole(match[2]))
        return None

    def _hinted_reading(self, match: re.Match[str]) -> _Reading | None:
        named = match.groupdict() or dict(zip(("step", "total"), match.groups(), strict=False))
        step, total = _whole(named.get("step")), _whole(named.get("total"))
        epoch, epochs = _whole(named.get("epoch")), _whole(named.get("epochs"))
        if step is None:
            return None if epoch is None else _Reading("pattern", epoch, epochs)
        if epochs:
            self._epoch, self._last_epoch = 1 if epoch is None else epoch, epochs
        return _Reading("pattern", step, total, restarts_each_epoch=bool(epochs))

    def _time_of(self, reading: _Reading, line: str, now: float | None) -> float | None:
        if now is not None:
            return reading.time if reading.time and is_unix_time(reading.time, now) else now
        if reading.time is not None or reading.pass_s is not None:
            return reading.time
        clock = _LINES["clock"].search(line)
        if clock is None or _LINES["duration"].search(line[: clock.start(1)]):
            return None
        # Loggers spell dates in many ways, so only the time of day is read. Midnight is assumed to pass.
        ahead_s = (_seconds(clock[1]) - self._clock_s) % _DAY_S
        if ahead_s < _DAY_S - 60 or not self._clock_s:
            self._clock_s += ahead_s
        return self._clock_s

    def _series_of(self, reading: _Reading) -> Series:
        style, length = reading.style, reading.length
        if style == "training bar" and ("bar", length) in self._series:  # its description came late
            self._series[style, length] = self._series.pop(("bar", length))
            self._series[style, length].style = style
        elif style == "bar" and ("training bar", length) in self._series:
            style = "training bar"
        if (style, length) not in self._series:
            if len(self._series) >= MOST_SERIES:
                del self._series[min(self._series, key=lambda key: self._series[key].seen)]
            restarts = reading.restarts_each_epoch or None
            new = Series(style, length, restarts_each_epoch=restarts, first_epoch=self._epoch)
            self._series[style, length] = new
        return self._series[style, length]

    def forget_bars(self, before: float) -> None:
        """Drop the bars that are full, or have not moved since that time."""
        self._series = {
            key: series
            for key, series in self._series.items()
            if not series.style.endswith("bar") or (series.count != series.length and series.seen >= before)
        }

    def best(self) -> Series | None:
        """The most telling counter. Of nested bars it is the inner one, and the outer gives its epochs."""
        moving = [series for series in self._series.values() if len(series.points) > 1]
        if not moving:
            return None
        current = [series for series in moving if not any(_follows(other, series) for other in moving)]
        current = [series for series in current if not self._is_left_behind(series)] or current
        current = [each for at, each in enumerate(current) if not _interrupts(each, current[:at])]
        best = min(current, key=_order_of_merit)
        inner = self._nested_in(best)
        best = inner or best
        if outer := self._around(best):
            best.epochs, best.restarts_each_epoch = outer.length, True
            best.style = min(best.style, outer.style, key=_RANKS.__getitem__)
        elif self._last_epoch and self._may_count_within_epochs(best):
            best.epochs = self._last_epoch - max(1, best.first_epoch or 1) + 1
        else:
            best.epochs = None
        return best

    def _is_left_behind(self, series: Series) -> bool:
        """Whether a bar has stood full for whole epochs, as that of a preparation does."""
        if not series.style.endswith("bar") or series.before or series.count != series.length:
            return False
        return (self._epoch or 0) > (series.epoch or 0) + 1

    def _may_count_within_epochs(self, series: Series) -> bool:
        if series.style in ("stated", "epochs") or series.restarts_each_epoch is False:
            return False
        return series.restarts_each_epoch or series.length != self._last_epoch

    def _nested_in(self, outer: Series) -> Series | None:
        """A bar that makes a pass for each of that bar's counts."""
        inside = [each for each in self._series.values() if self._around(each) is outer]
        inside = [each for each in inside if len(each.points) > 1 and each.before >= outer.count]
        return max(inside, key=lambda each: each.points[-1][1], default=None)

    def _around(self, inner: Series) -> Series | None:
        """The unfinished bar that began before this one and counts its passes."""
        if not inner.style.endswith("bar") or not inner.length:
            return None
        bars = [each for each in self._series.values() if each.style.endswith("bar")]
        passes = inner.before // inner.length
        for each in reversed(bars[: bars.index(inner)]):
            if each.length and each.count < each.length and abs(each.count - passes) <= 1:
                return each
        return None


def _present_count(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    """The first match that does not merely mention a count."""
    for match in pattern.finditer(line):
        if not _LINES["mention"].search(line[: match.start()][-60:]):
            return match
    return None


def _is_other_work(line: str, count: re.Match[str]) -> bool:
    return bool(_LINES["other_work"].search(line[: count.start()][-20:]))


def _order_of_merit(series: Series) -> tuple[bool, int, int]:
    """A counter with a total comes before one without, unless the user asked for that one."""
    is_guess = series.length is None and series.style not in ("stated", "pattern")
    return is_guess, _RANKS[series.style], -series.points[-1][1]


def _interrupts(bar: Series, earlier: list[Series]) -> bool:
    """Whether a bar runs in the pauses of one over the whole training, as that of an evaluation does."""
    for other in earlier:
        are_bars = bar.style.endswith("bar") and other.style.endswith("bar")
        is_under_way = not other.before and 1 < other.count < (other.length or 0)
        if are_bars and is_under_way and _RANKS[other.style] <= _RANKS[bar.style]:
            return True
    return False


def _follows(later: Series, earlier: Series) -> bool:
    """Whether one counter has taken the other's place, as in a second training or after a preparation."""
    if later is earlier or later.points[0][0] < earlier.seen:
        return False
    if _RANKS[later.style] > _RANKS[earlier.style]:
        return False
    # A validation's counter also follows the training's, but not for as long.
    lasted_s = min(earlier.seen - earlier.points[0][0], 600)
    return later.style == "stated" or later.seen - later.points[0][0] > lasted_s


def _whole(text: str | None) -> int | None:
    digits = (text or "").replace(",", "").strip()
    return int(digits) if digits.isdecimal() and len(digits) < 16 else None


def _seconds(clock: str) -> float:
    """Of `M:S` or `H:M:S`."""
    seconds = 0.0
    for part in clock.replace(",", ".").split(":"):
        seconds = 60 * seconds + float(part)
    return seconds
