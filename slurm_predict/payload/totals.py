"""A total number of steps, and what to believe when totals from different moments disagree."""

from __future__ import annotations

import math
from types import FrameType
from typing import Any

LEAST_STEPS = 3  # fewer are a check that gradients flow, not a training
_REPORTED = ("at_step", "kind", "reason", "pauses", "validation_batches", "other_steps")


class Total:
    def __init__(self, at_step: int, steps: int, reason: str = "", kind: str = "exact") -> None:
        self.at_step, self.steps, self.reason, self.kind = at_step, steps, reason, kind
        self.pauses = self.validation_batches = self.other_steps = 0
        self.loop_lengths: tuple[int, ...] = ()  # of the loops around the step, outermost first
        self.lost = False  # how far a loop had come could not be told
        self.timed_out = False  # or ran out of budget, so that it says nothing against an earlier total
        self.certain_site = True  # each call of the stepping line is known to be one step
        self.caller: FrameType | None = None  # the frame that called a framework's trainer
        self.method = ""  # and what it called

    def but(self, **changes: Any) -> Total:
        other = Total(0, 0)
        vars(other).update(vars(self), caller=None, **changes)
        return other

    def lower_bound(self, reason: str) -> Total:
        """Of a ceiling, only the steps already taken are certain."""
        steps = self.at_step if self.kind == "at_most" else self.steps
        return self.but(kind="at_least", reason=reason, steps=steps)

    def report(self) -> dict[str, Any]:
        return {"total_steps": self.steps, **{name: getattr(self, name) for name in _REPORTED}}


def believed(totals: list[Total], steps: int) -> Total:
    """`totals` are in the order in which they were made, and `steps` have been taken by now."""
    complete = [total for total in totals if not total.timed_out]
    informed = [total for total in complete if not total.lost] or complete or totals
    last = informed[-1]
    first = next((total for total in informed if total.kind == last.kind), last)
    nothing = last.but(kind="at_least", steps=steps, reason="its loops did not advance as they were read")
    if last.steps < steps:
        return last.but(steps=steps) if last.kind == "at_least" else nothing
    agree = first.steps == last.steps
    if last.kind == "at_least" or (last.certain_site and (last.kind == "at_most" or agree)):
        return last
    if last.certain_site or first is last:
        return nothing
    if agree:
        return last
    # The stepping line only sometimes steps, as DeepSpeed's does while it accumulates.
    calls_per_step = 1 + (first.steps - last.steps) / (last.at_step - first.at_step)
    if calls_per_step < 1:
        return nothing
    ceiling = last.at_step + math.ceil((last.steps - last.at_step) / calls_per_step) + last.pauses + 1
    return last.but(kind="at_most", steps=ceiling, reason="only some calls of its stepping line take a step")
