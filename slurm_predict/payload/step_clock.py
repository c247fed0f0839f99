"""When steps were really finished, and which gaps between them were pauses.

A host only queues a step's work for its GPU, and may be many steps ahead of it. Events in the GPU's
stream tell the true times, and asking whether one has passed does not wait for it.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from typing import Any

_MOST_UNJUDGED = 200
_RECENT = 15  # gaps, whose median is the usual step
_WARM_UP = 3  # gaps that are long for other reasons, such as compiling
_LEAST_RATIO = 4  # of a pause to the usual step
_LEAST_PAUSE_S = 0.05  # anything shorter may be the operating system's doing
_MOST_IN_A_ROW = 2  # more long gaps than this are a new pace


class Pauses:
    """Tells pauses, such as validation and checkpoints, from steps by the time between two steps."""

    def __init__(self) -> None:
        self.count, self.total_s = 0, 0.0
        self._recent_s: deque[float] = deque(maxlen=_RECENT)
        self._in_a_row: list[float] = []  # the excess of each of the latest gaps, if all were long

    def note(self, gap_s: float, steps: int = 1, waited_s: float = 0.0) -> None:
        """`steps` steps were taken in `gap_s`. A wait for the last batch, `waited_s`, is part of a step."""
        excess_s = self._excess_s(gap_s - waited_s, steps) if gap_s >= _LEAST_PAUSE_S else 0.0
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
        if len(self._recent_s) < _WARM_UP:
            return 0.0
        usual_s = sorted(self._recent_s)[len(self._recent_s) // 2]
        excess_s = gap_s - steps * usual_s
        if excess_s < _LEAST_PAUSE_S or gap_s < _LEAST_RATIO * steps * usual_s:
            return 0.0
        return excess_s


class StepClock:
    """`device` is the `torch.device` that trains, if known. A GPU gets an event at most every `every_s`."""

    def __init__(self, device: Any, every_s: float, keeps_gaps: bool) -> None:
        self.steps = 0  # that are known to be finished
        self.first_counted = 0  # the number of the step at `first_step`
        self.first_step = self.last_step = self.trained_s = 0.0
        self.host_step = 0.0  # when the host took its last
        self._pauses = Pauses()
        self._unjudged: list[tuple[float, int, float]] = []  # gaps, which cost far less to judge in bulk
        self.gaps_s: list[float] = []
        self._every_s, self._keeps_gaps = every_s, keeps_gaps
        self._gpu = device if getattr(device, "type", None) == "cuda" else None
        self._queued: deque[tuple[Any, int, float, float]] = deque()  # an event, and `step`'s arguments
        self._passed: Any = None  # the latest event that the GPU has passed
        self._marked = self._resumed = 0.0

    def step(self, steps: int, now: float, waited_s: float = 0.0) -> None:
        """The host has taken `steps` steps by `now`. It waited `waited_s` for the last batch."""
        if not self.steps:
            self.steps = self.first_counted = steps
            self.first_step = self.last_step = now
        if self._gpu is None:
            self._finish(steps, now, now - self._resumed, waited_s)
        elif now - self._marked >= self._every_s:
            self._ask_gpu(steps, now, waited_s)
        self.host_step = self._resumed = now

    def resume(self, steps: int) -> None:
        """The time since the host's last step was the hook's own, and belongs to no gap."""
        self._resumed = time.time()
        if steps == self.first_counted:
            self.first_step = self.last_step = self._resumed
        if self._gpu is not None:
            self._ask_gpu(0, self._resumed, 0.0)

    def pauses(self) -> Pauses:
        for gap in self._unjudged:
            self._pauses.note(*gap)
        self._unjudged.clear()
        return self._pauses

    def wait(self) -> None:
        """Synchronises, so it is only for the end of a probe."""
        if self._gpu is not None:
            self._ask_gpu(0, time.time(), 0.0, waits=True)

    def _ask_gpu(self, steps: int, now: float, waited_s: float, waits: bool = False) -> None:
        """With no `steps`, the event only marks where the next gap begins."""
        self._marked = now
        try:
            cuda = sys.modules["torch"].cuda
            if cuda.is_current_stream_capturing():  # any call on an event would spoil the CUDA graph
                return
            event = cuda.Event(enable_timing=True)
            event.record(cuda.current_stream(self._gpu))
            self._queued.append((event, steps, now, waited_s))
            if waits:
                event.synchronize()
            while self._queued and self._queued[0][0].query():
                self._take(*self._queued.popleft())
        except Exception:  # the host's clock is better than none
            self._gpu = None

    def _take(self, event: Any, steps: int, queued: float, waited_s: float) -> None:
        before, self._passed = self._passed, event
        if before is not None:
            gap_s = before.elapsed_time(event) / 1000
            # The two clocks drift apart, but the event passed after it was queued and before now.
            passed = min(max(self.last_step + gap_s, queued), time.time())
            self._finish(steps, passed, gap_s, waited_s)

    def _finish(self, steps: int, at: float, gap_s: float, waited_s: float) -> None:
        taken = steps - self.steps
        if taken <= 0:
            return
        self.steps, self.last_step = steps, at
        self.trained_s += gap_s
        self._unjudged.append((gap_s, taken, waited_s))
        if len(self._unjudged) > _MOST_UNJUDGED:
            self.pauses()
        if self._keeps_gaps:
            self.gaps_s += [round(gap_s / taken, 6)] * taken
