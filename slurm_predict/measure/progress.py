"""The progress line: how a program of any framework tells spredict what it has done so far.

    SPREDICT_PROGRESS step=120 samples=3840 time=1767225600.25

Every field is optional, and every count runs from the program's start.
"""

import re
from dataclasses import fields

from slurm_predict.records.metering import Progress

__all__ = ["Progress", "ProgressScanner", "parse_progress"]

MARKER = "SPREDICT_PROGRESS"
MOST_LINE_BYTES = 4096
_MOST_VALUE = 1e18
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
