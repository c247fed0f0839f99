"""A bound on the CPU time of looking ahead, since no count of operations tells what they will cost."""

from __future__ import annotations

import math
import time


class OutOfTime(Exception):
    pass


class Deadline:
    """By the thread's CPU clock, so that a busy machine finds the same total as an idle one."""

    def __init__(self) -> None:
        self._until = math.inf

    def allow(self, seconds: float) -> None:
        self._until = time.thread_time() + seconds

    def check(self) -> None:
        if time.thread_time() > self._until:
            raise OutOfTime("its loops could not be counted in the time allowed")
