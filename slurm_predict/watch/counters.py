"""Following a training by what it prints: Keras and tqdm bars, progress lines, or the user's own pattern."""

import re
from dataclasses import dataclass, field
from typing import Literal

from slurm_predict.measure.progress import parse_progress

Style = Literal["stated", "pattern", "keras", "training bar", "bar"]  # the most telling first
STYLES: tuple[Style, ...] = ("stated", "pattern", "keras", "training bar", "bar")
MOST_LINE_CHARACTERS, MOST_SERIES, MOST_POINTS = 1000, 32, 4000
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08")
_EPOCH = re.compile(r"(?i)\bepoch\W{0,3}(\d{1,9}) ?(?:/|of) ?(\d{1,9})")
_KERAS = re.compile(r"\s*(?:\d+: +)?(\d{1,12})/(\d{1,12}|Unknown) +(?:\[[=>.]+\]|\u2501+|- )")
_TQDM = re.compile(r"(?<![\d.])(\d{1,12})(?:/(\d{1,12})|it|batch|step) \[\d[\d:]+[<,]")
_TRAINING = re.compile(r"(?i)loss|epoch|train|step|iter")
_OTHER_WORK = re.compile(
    r"(?i)^[^|]*(load|\bmap\b|generat|tokeni|extract|preprocess|prepar|cach|fetch|scan|resolv|filter|"
    r"(?<![a-z])(val|eval|test|predict|sanity))|B/s|examples/s|files?/s"
)


@dataclass
class Series:
    """One counter, over all its passes."""

    style: Style
    length: int | None  # of one pass
    count: int = 0  # in this pass
    points: list[tuple[float, int]] = field(default_factory=list)  # times, and counts over all passes
    epochs: int | None = None  # from the first that was seen to the last
    seen: float = 0.0
    _before: int = 0

    def add(self, now: float, count: int) -> None:
        if count < self.count:
            if count > self.count / 2 and self.count != self.length:
                return  # a slower rank
            self._before += self.length or self.count
        self.count, self.seen, done = count, now, self._before + count
        if done > (self.points[-1][1] if self.points else 0):
            if len(self.points) >= MOST_POINTS:
                del self.points[1:-1:2]
            self.points.append((now, done))


class Bars:
    def __init__(self, pattern: str | None = None) -> None:
        self._pattern = re.compile(pattern) if pattern else None
        self._series: dict[tuple[Style, int | None], Series] = {}
        self._epochs: tuple[int, int] | None = None  # the first that was announced, and the last

    def read(self, line: str, now: float) -> None:
        line = _ESCAPE.sub("", line)[-MOST_LINE_CHARACTERS:]
        if epoch := _EPOCH.search(line):
            self._epochs = self._epochs or (int(epoch[1]), int(epoch[2]))
            for series in self._series.values():
                if series.style == "keras" and series.count == series.length:
                    series.add(now, 0)  # with verbose=2 it shows only each epoch's last step
        if (stated := parse_progress(line)) and stated.step is not None:
            known = (length for style, length in self._series if style == "stated")
            self._add("stated", stated.step, next(known, stated.total_steps), stated.time or now)
        elif self._pattern and (match := self._pattern.search(line)):
            self._add_match(match, now)
        elif self._epochs and (match := _KERAS.match(line)):
            self._add("keras", int(match[1]), _whole(match[2]), now)
        elif (match := _TQDM.search(line)) and not _OTHER_WORK.search(line):
            self._add(
                "training bar" if _TRAINING.search(line) else "bar", int(match[1]), _whole(match[2]), now
            )

    def _add_match(self, match: re.Match[str], now: float) -> None:
        named = match.groupdict() or dict(zip(("step", "total"), match.groups(), strict=False))
        step, total, epoch, epochs = (
            _whole(named.get(name)) for name in ("step", "total", "epoch", "epochs")
        )
        if step is None:
            step, total = epoch, epochs
        elif epochs:
            self._epochs = self._epochs or (1 if epoch is None else epoch, epochs)
        if step is not None:
            self._add("pattern", step, total, now)

    def _add(self, style: Style, count: int, length: int | None, now: float) -> None:
        if style == "training bar" and ("bar", length) in self._series:  # its description came late
            self._series[style, length] = self._series.pop(("bar", length))
            self._series[style, length].style = style
        elif style == "bar" and ("training bar", length) in self._series:
            style = "training bar"
        if (style, length) not in self._series and len(self._series) >= MOST_SERIES:
            del self._series[next(iter(self._series))]
        self._series.setdefault((style, length), Series(style, length)).add(now, count)

    def forget_bars(self, before: float) -> None:
        """Those that are full, or have not moved since."""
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
        best = min(moving, key=lambda series: (min(STYLES.index(series.style), 3), -series.points[-1][1]))
        order = list(self._series.values())
        outer = [each for each in order[: order.index(best)] if each.length and each.count < each.length]
        if best.style.endswith("bar") and outer:
            best.epochs = outer[-1].length
            best.style = min(best.style, outer[-1].style, key=STYLES.index)
        elif (
            self._epochs
            and best.style != "stated"
            and (best.length != self._epochs[1] or best.style == "keras")
        ):
            best.epochs = self._epochs[1] - max(1, self._epochs[0]) + 1
        return best


def _whole(text: str | None) -> int | None:
    digits = (text or "").replace(",", "").strip()
    return int(digits) if digits.isdecimal() and len(digits) < 16 else None
