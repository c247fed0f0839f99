"""The progress line: how a program of any framework tells spredict what it has done so far.

    SPREDICT_PROGRESS step=120 samples=3840 time=1767225600.25

Every field is optional, and every count runs from the program's start.
"""

import re
import threading
from dataclasses import fields
from typing import Any

from slurm_predict.measure.usage import Progress

MARKER = "SPREDICT_PROGRESS"
MOST_LINE_BYTES = 4096
MOST_KEPT = 400
_MOST_VALUE = 1e18
_MOST_DELAY_S = 90 * 86400
_COUNTS = ("step", "samples", "tokens")
_GROWING = (*_COUNTS, "data_wait_s")
_PAIR = re.compile(r"(?<!\S)(\w+)=(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)(?!\S)", re.ASCII)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_IS_COUNT = {field.name: field.type == int | None for field in fields(Progress)}


def parse_progress(line: str) -> Progress | None:
    """None for any other line. Text before the marker, such as a logger's prefix, is ignored."""
    _, marker, rest = line.rpartition(f"{MARKER} ")
    if not marker:
        return None
    values = {
        name: int(number) if _IS_COUNT[name] else number
        for name, text in _PAIR.findall(_COLOUR.sub("", rest[:MOST_LINE_BYTES]))
        if name in _IS_COUNT and (number := float(text)) <= _MOST_VALUE
    }
    return Progress(**values) if values else None  # type: ignore[arg-type]


def is_unix_time(stated: float, now: float) -> bool:
    """A line may state some other time, such as the seconds since the start."""
    return -_MOST_DELAY_S < stated - now < 60


class ProgressScanner:
    """Finds progress lines in a stream that arrives in arbitrary pieces."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Progress]:
        data = self._unfinished + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._unfinished = data[max(end, len(data) - MOST_LINE_BYTES) :]
        marker = MARKER.encode()
        if data.find(marker, 0, end) < 0:
            return []
        lines = (line.decode(errors="replace") for line in data[:end].splitlines() if marker in line)
        return [found for line in lines if (found := parse_progress(line))]


class ProgressLog:
    """A bounded history in which counts only grow: those of a later training follow the earlier one's."""

    def __init__(self) -> None:
        self._kept: list[Progress] = []
        self._latest: Progress | None = None
        self._gap_s = 0.0
        self._stated: dict[str, Any] = {}
        self._earlier: dict[str, Any] = dict.fromkeys(_GROWING, 0)
        self._lock = threading.Lock()

    def add(self, progress: Progress, now: float) -> None:
        given = {name: value for name in _IS_COUNT if (value := getattr(progress, name)) is not None}
        stamp = progress.time if progress.time and is_unix_time(progress.time, now) else now
        with self._lock:
            before = self._stated
            # A small step back is another rank's line, which came late.
            if any(given[name] < before[name] / 2 for name in _COUNTS if name in given and name in before):
                self._earlier = {name: self._earlier[name] + before.get(name, 0) for name in _GROWING}
                before = {name: 0 for name in _GROWING if name in before}
            grown = {name: max(given[name], before.get(name, 0)) for name in _GROWING if name in given}
            self._stated = before | given | grown
            offsets = self._earlier | {"total_steps": self._earlier["step"]}
            sums = {name: self._stated[name] + offsets[name] for name in offsets if name in self._stated}
            self._latest = Progress(**sums, time=stamp)
            if not self._kept or stamp - (self._kept[-1].time or 0) >= self._gap_s:
                self._kept.append(self._latest)
            if len(self._kept) >= MOST_KEPT:
                self._gap_s = 2 * (stamp - (self._kept[0].time or 0)) / MOST_KEPT
                self._kept = self._kept[::2]

    def history(self) -> tuple[Progress, ...]:
        """It always has the first line and the latest."""
        with self._lock:
            unkept = self._latest is not None and self._kept[-1] is not self._latest
            return (*self._kept, self._latest) if unkept and self._latest else tuple(self._kept)
