"""Counting one process's steps, and reporting them. `watch/hook_report.py` describes the report."""

from __future__ import annotations

import math
import os
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from .census import COUNTED_STEPS, Census
from .passes import Passes
from .rehearsal.source import own_frames
from .step_clock import StepClock
from .totals import LEAST_STEPS, Total, believed
from .unnoticed import is_the_programs, reading_source
from .writer import Writer, note_modules, stated_rank, write_record

if TYPE_CHECKING:
    from .rehearsal.forecast import Forecaster


class Watch:
    keeps_gaps = False
    event_every_s = 0.0  # on a GPU

    def __init__(self, folder: str, started: float) -> None:
        self.folder, self.started = folder, started
        self.steps = self.backwards = 0  # that the host has taken; `pace` has those that are finished
        self.optimizer: weakref.ref[Any] | None = None
        self.device: Any = None  # of the latest loss
        self.pace = StepClock(None, self.event_every_s, self.keeps_gaps)
        self.totals: list[Total] = []
        self.data_wait_s = self._last_wait_s = self._next_report = 0.0
        self.is_fed = False  # a backward pass or a batch has come since the last step
        self._next_look: float = 1  # the first step at which `consider` is called
        self._batch_size = 0
        self._rank, self._ranks = 0, 1
        self._passes = Passes()
        self._companions: set[tuple[str, int]] = set()
        self._companion_steps = 0
        self._forecaster: Forecaster | None = None
        self._trainer_is_still: Callable[[FrameType], bool] | None = None
        self._writer = Writer()
        self.census = Census()
        self._warm = (0, 0.0, 0.0, 0.0)  # `_so_far()` at the end of the warm-up

    def begin(self) -> None:
        """PyTorch has been imported."""

    def count_from(self, optimizer: Any, steps: int) -> None:
        """Another optimizer's steps count from now on."""
        self.optimizer, self.steps = weakref.ref(optimizer), steps
        self._companions.clear()
        if not steps:
            self.totals.clear()

    def companion(self, frame: FrameType) -> None:
        """An optimizer that is not the counted one has stepped."""
        self._companion_steps += 1
        if self._companion_steps < 64:
            for caller in own_frames(frame)[:1]:
                self._companions.add((caller.f_code.co_filename, caller.f_lineno))

    def batch(self, iterator: Any, waited_s: float, ended: bool) -> None:
        self.is_fed = True
        self._passes.note(iterator, ended)
        if self.steps:
            self.data_wait_s += waited_s
            self._last_wait_s = waited_s
        else:
            self._batch_size = getattr(iterator._index_sampler, "batch_size", None) or 0

    def step(self, frame: FrameType) -> None:
        if self.steps and self._trainer_is_still and self._trainer_is_still(frame):
            return  # by the trainer's own count this is more of the last step
        self.steps += 1
        if self.steps == 1 or not self.pace.steps:
            self.start()
        elif self.census.is_counting:
            self.census.attempt(self.census.step)
            self._next_report = 0.0
        now = time.time()
        self.pace.step(self.steps, now, self._last_wait_s)
        self._last_wait_s = 0.0
        if self.steps == COUNTED_STEPS + 2:
            self._warm = self._so_far()
        if self.steps >= self._next_look:
            self.consider(frame)
        if now >= self._next_report or self.steps == LEAST_STEPS:
            self._next_report = now + self.report_every_s(now)
            self.report("training")

    def start(self) -> None:
        """At the first step that is counted."""
        self._rank, self._ranks = _rank_and_size()
        self.census.stop()
        self.census, self._warm = Census(), (0, 0.0, 0.0, 0.0)
        if self._rank == 0:
            note_modules(self.folder, self.started, at_exit=False)  # the job may be killed before its exit
            self.census.attempt(self.census.begin)
        self.pace = StepClock(self.device, self.event_every_s, self.keeps_gaps)

    def report_every_s(self, now: float) -> float:
        return 1.0

    def consider(self, frame: FrameType) -> None:
        raise NotImplementedError

    def look_ahead(self, frame: FrameType, budget: int, seconds: float) -> Total:
        """It may rehearse `budget` statements and calls, and use about `seconds` of CPU time."""
        from .rehearsal.calls import Seen
        from .rehearsal.forecast import Forecaster
        from .rehearsal.frameworks import follow_count

        self._trainer_is_still = follow_count(frame)
        self._forecaster = self._forecaster or Forecaster()
        optimizer = self.optimizer and self.optimizer()
        seen = Seen(self.steps, self.backwards, optimizer, self._companions, self._passes)
        return self._forecaster.forecast(frame, seen, budget, seconds).but()

    def forecast(self, frame: FrameType, budget: int, seconds: float) -> None:
        try:
            with reading_source():
                self.totals.append(self.look_ahead(frame, budget, seconds))
        except Exception as error:  # the steps are still worth counting
            if is_the_programs(error):
                raise
        self.pace.resume(self.steps)

    def total(self) -> Total | None:
        return believed(self.totals, self.steps) if self.totals else None

    def end(self) -> None:
        if self.steps:
            self.report("failed" if hasattr(sys, "last_value") else "finished")

    def _so_far(self) -> tuple[int, float, float, float]:
        return self.pace.steps, self.pace.trained_s, self.pace.pauses().total_s, self.data_wait_s

    def fingerprint(self) -> dict[str, Any]:
        facts, cuda = dict(self.census.facts), sys.modules["torch"].cuda
        steps, elapsed_s, paused_s, waited_s = (now - then for now, then in zip(self._so_far(), self._warm))
        if self._warm[0] and steps and elapsed_s > paused_s:
            facts["step_s"] = (elapsed_s - paused_s) / steps
            facts["data_wait_share"] = min(1.0, waited_s / elapsed_s) if self.data_wait_s else None
        if cuda.is_initialized():
            gpu = self.device if getattr(self.device, "type", None) == "cuda" else None
            facts["gpu_memory_mib"] = cuda.max_memory_reserved(gpu) / 2**20 or None
        return facts

    def details(self, state: str) -> dict[str, Any]:
        total, pace = self.total(), self.pace
        steps = pace.steps
        last_step = pace.last_step
        if state != "training" and steps < self.steps:  # the GPU's last steps were not waited for
            steps, last_step = self.steps, max(last_step, pace.host_step)
        passes_per_step = max(1, round(self.backwards / max(1, self.steps + self._companion_steps)))
        return {
            "rank": self._rank,
            "steps": steps,
            "samples": steps * passes_per_step * self._batch_size * self._ranks or None,
            "first_step": pace.first_step or None,
            "last_step": last_step or None,
            "data_wait_s": self.data_wait_s or None,
            "paused_s": pace.pauses().total_s if steps > 1 else None,
            "pauses": pace.pauses().count,
            "fingerprint": self.fingerprint() or None,
            "forecast": total and total.report(),
            "loop_lengths": max((each.loop_lengths for each in reversed(self.totals)), key=len, default=()),
        }

    def report(self, state: str) -> None:
        host, pid = os.uname().nodename, os.getpid()
        data = {"host": host, "pid": pid, "state": state, "started": self.started, "written": time.time()}
        data.update(self.details(state))
        path = os.path.join(self.folder, f"process-{host}-{pid}.json")
        self._writer.attempt(lambda: write_record(path, "hook-report", data), is_last=state != "training")


def _rank_and_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return stated_rank(), 1


class Recording(Watch):
    """In a real run. Only rank 0 looks ahead and reports as it goes; a few others report their end."""

    event_every_s = 0.05
    # Looking ahead gets an allowance of CPU time at once, and a share of the time that passes.
    ALLOWANCE_S, SHARE = 5.0, 0.001
    LEAST_LOOK_S, EARLY_LOOK_S, MOST_LOOK_S = 0.1, 4.0, 30.0
    BUDGET_PER_S = 20_000
    EARLY_STEPS = (1, LEAST_STEPS, 8)
    REPORTING_RANKS = 8

    def __init__(self, folder: str, started: float) -> None:
        super().__init__(folder, started)
        self._spent_s = self._dearest_s = 0.0
        self._needed_s = self.LEAST_LOOK_S

    def report_every_s(self, now: float) -> float:
        return min(30.0, max(1.0, (now - self.pace.first_step) / 10))

    def report(self, state: str) -> None:
        if self._rank == 0 or (state != "training" and self._rank < self.REPORTING_RANKS):
            super().report(state)

    def count_from(self, optimizer: Any, steps: int) -> None:
        super().count_from(optimizer, steps)
        self._next_look = min(self._next_look, steps + 1)

    def consider(self, frame: FrameType) -> None:
        if self._rank or os.environ.get("SPREDICT_HOOK") == "sweep":  # a sweep needs no total
            return
        allowed_s = self.ALLOWANCE_S + self.SHARE * (time.time() - self.started) - self._spent_s
        if allowed_s < self._needed_s:
            return
        is_early = self.steps < self.EARLY_STEPS[-1]
        seconds = min(allowed_s, self.EARLY_LOOK_S if is_early else self.MOST_LOOK_S)
        start = time.thread_time()
        self.forecast(frame, int(seconds * self.BUDGET_PER_S), seconds)
        cost_s = time.thread_time() - start
        self._spent_s += cost_s
        self._dearest_s = max(self._dearest_s, cost_s)
        self._next_look, self._next_report = self._step_of_next_look(), 0.0
        if self.totals and self.totals[-1].timed_out:
            self._needed_s, self._forecaster = 2 * max(seconds, self._dearest_s), None
            if seconds == self.MOST_LOOK_S:
                self._next_look = math.inf
        elif not is_early:  # the syntax trees take memory that the job may need, so they are read anew
            self._needed_s, self._forecaster = self.LEAST_LOOK_S + 2 * self._dearest_s, None
            total = self.total()
            if total and total.kind == "exact":  # further checks are paid for by the share alone
                self._spent_s = max(self._spent_s, self.ALLOWANCE_S)

    def _step_of_next_look(self) -> int:
        """Each look checks the one before it. A total that is passed needs a new one at once."""
        step = next((each for each in self.EARLY_STEPS if each > self.steps), self.steps * 4)
        total = self.total()
        if total and total.kind != "at_least":
            return min(step, total.steps + 1)
        return step


class Probing(Watch):
    """In a probe. Once it has seen enough, the program is held until the supervisor ends it."""

    keeps_gaps = True
    EARLY_BUDGET, FINAL_BUDGET, MOST_STEPS = 60_000, 400_000, 100_000
    EARLY_LOOK_S, FINAL_LOOK_S = 4.0, 6.0

    def __init__(self, folder: str, started: float) -> None:
        super().__init__(folder, started)
        self._seconds = float(os.environ["SPREDICT_PROBE_SECONDS"])
        self._repeated = ""

    def begin(self) -> None:
        self.report("loaded")

    def start(self) -> None:
        from .patches import repeated

        super().start()
        self._repeated = repeated(self.folder)

    def consider(self, frame: FrameType) -> None:
        has_enough = self.pace.trained_s >= self._seconds or self.steps > self.MOST_STEPS
        if self.steps > LEAST_STEPS and has_enough:
            self.pace.wait()
            self.forecast(frame, self.FINAL_BUDGET, self.FINAL_LOOK_S)
            self._hold("enough")
        if self.steps in (self.pace.first_counted, 8):
            self.forecast(frame, self.EARLY_BUDGET, self.EARLY_LOOK_S)

    def total(self) -> Total | None:
        total = super().total()
        return total.lower_bound(self._repeated) if total and self._repeated else total

    def end(self) -> None:
        if self.steps >= LEAST_STEPS:
            self.pace.wait()
            self._hold("failed" if hasattr(sys, "last_value") else "finished")

    def details(self, state: str) -> dict[str, Any]:
        error = getattr(sys, "last_value", None)
        return {
            **super().details(state),
            "gpu_memory_mib": self.fingerprint().get("gpu_memory_mib"),
            "forecasts": [total.report() for total in self.totals],
            "gaps_s": self.pace.gaps_s if state != "training" or self.steps < 200 else [],
            "program": sys.argv[0] if sys.argv and os.path.isfile(sys.argv[0]) else None,
            "backwards": self.backwards,
            "error": error and f"{type(error).__name__}: {error}"[:500],
        }

    def _hold(self, state: str) -> NoReturn:
        """Exiting would let the script's next line run."""
        with suppress(Exception):
            self.report(state)
        while True:
            with suppress(BaseException):
                time.sleep(3600)
