"""When steps were really finished.

A host only queues a step's work for its GPU, and may be many steps ahead of it. Events in the GPU's
stream tell the true times, and asking whether one has passed does not wait for it.
"""

from __future__ import annotations

import sys
import time
from collections import deque
from typing import Any

from .gaps import Pauses

_MOST_UNJUDGED = 200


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
