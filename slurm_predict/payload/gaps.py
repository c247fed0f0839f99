"""Telling pauses, such as validation and checkpoints, from steps by the time between two steps."""

from __future__ import annotations

from collections import deque

_RECENT = 15  # gaps, whose median is the usual step
_WARM_UP = 3  # gaps that are long for other reasons, such as compiling
_LEAST_RATIO = 4  # of a pause to the usual step
_LEAST_PAUSE_S = 0.05  # anything shorter may be the operating system's doing
_MOST_IN_A_ROW = 2  # more long gaps than this are a new pace


class Pauses:
    def __init__(self) -> None:
        self.count, self.total_s = 0, 0.0
        self._recent_s: deque[float] = deque(maxlen=_RECENT)
        self._in_a_row: list[float] = []  # the excess of each of the latest gaps, if all were long

    def note(self, gap_s: float, steps: int = 1, waited_s: float = 0.0) -> None:
        """`steps` steps were taken in `gap_s`. A wait for the last batch, `waited_s`, is part of a step."""
        excess_s = self._excess_s(gap_s - waited_s, steps)
        self._recent_s.append(gap_s / steps)
        if not excess_s:
            self._in_a_row.clear()
        elif len(self._in_a_row) < _MOST_IN_A_ROW:
            self._in_a_row.append(excess_s)
            self.count += 1
            self.total_s += excess_s
        else:
            self.count -= len(self._in_a_row)
            self.total_s = max(0.0, self.total_s - sum(self._in_a_row))
            self._in_a_row.clear()
            self._recent_s.clear()

    def _excess_s(self, gap_s: float, steps: int) -> float:
        """How much of the gap was a pause."""
        if gap_s < _LEAST_PAUSE_S or len(self._recent_s) < _WARM_UP:
            return 0.0
        usual_s = sorted(self._recent_s)[len(self._recent_s) // 2]
        excess_s = gap_s - steps * usual_s
        if excess_s < _LEAST_PAUSE_S or gap_s < _LEAST_RATIO * steps * usual_s:
            return 0.0
        return excess_s
