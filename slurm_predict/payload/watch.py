"""Counting one process's steps, and reporting them. `records/hook.py` describes the report."""

from __future__ import annotations

import json
import os
import sys
import time
import weakref
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from .gaps import Pauses
from .modules import own_files
from .passes import Passes
from .source import own_frames
from .totals import LEAST_STEPS, Total, believed

if TYPE_CHECKING:
    from .forecast import Forecaster

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class Watch:
    report_every_s = 1.0
    source_bytes = 3 << 20  # the most that is read

    def __init__(self, folder: str, started: float) -> None:
        self.folder, self.started = folder, started
        self.steps = self.backwards = 0
        self.optimizer: weakref.ref[Any] | None = None
        self.first_step = self.last_step = self._reported = 0.0
        self.totals: list[Total] = []
        self.data_wait_s = 0.0
        self._pauses = Pauses()
        self._batch_size = 0
        self._rank_and_size = (0, 1)
        self._passes = Passes()
        self._companions: set[tuple[str, int]] = set()
        self._companion_steps = 0
        self._forecaster: Forecaster | None = None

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
            self._companions.update(
                (each.f_code.co_filename, each.f_lineno) for each in own_frames(frame)[:1]
            )

    def batch(self, iterator: Any, waited_s: float, ended: bool) -> None:
        self._passes.note(iterator, ended)
        self.data_wait_s += waited_s * bool(self.steps)
        if not self.steps:
            self._batch_size = getattr(iterator._index_sampler, "batch_size", None) or 0

    def step(self, frame: FrameType) -> None:
        self.steps += 1
        before, self.last_step = self.last_step, time.time()
        if self.steps > 1:
            self._pauses.note(self.last_step - before)
        if self.steps == 1:
            self.first_step, self._rank_and_size = self.last_step, _rank_and_size()
        self.consider(frame)
        if self.steps in (1, LEAST_STEPS) or self.last_step - self._reported > self.report_every_s:
            self.report("training")

    def consider(self, frame: FrameType) -> None:
        raise NotImplementedError

    def look_ahead(self, frame: FrameType, budget: int) -> Total:
        from .calls import Seen
        from .forecast import Forecaster

        self._forecaster = self._forecaster or Forecaster(self.source_bytes)
        optimizer = self.optimizer and self.optimizer()
        seen = Seen(self.steps, self.backwards, optimizer, self._companions, self._passes)
        return self._forecaster.forecast(frame, seen, budget).but()

    def forecast(self, frame: FrameType, budget: int) -> None:
        with suppress(Exception):  # the steps are still worth counting
            self.totals.append(self.look_ahead(frame, budget))

    def total(self) -> Total | None:
        return believed(self.totals, self.steps) if self.totals else None

    def end(self) -> None:
        if self.steps:
            self.report("failed" if hasattr(sys, "last_value") else "finished")

    def details(self, state: str) -> dict[str, Any]:
        total, (rank, ranks) = self.total(), self._rank_and_size
        passes_per_step = max(1, round(self.backwards / max(1, self.steps + self._companion_steps)))
        return {
            "rank": rank,
            "steps": self.steps,
            "samples": self.steps * passes_per_step * self._batch_size * ranks or None,
            "first_step": self.first_step or None,
            "last_step": self.last_step or None,
            "data_wait_s": self.data_wait_s or None,
            "paused_s": self._pauses.total_s if self.steps > 1 else None,
            "pauses": self._pauses.count,
            "forecast": total and total.report(),
        }

    def report(self, state: str) -> None:
        self._reported = time.time()
        host, pid = os.uname().nodename, os.getpid()
        data = {"host": host, "pid": pid, "state": state, "started": self.started, "written": self._reported}
        document = {"format": "hook-report", "version": 1, "data": {**data, **self.details(state)}}
        name = f"process-{host}-{pid}.json"
        with suppress(OSError):  # a full disk may have room again by the next report
            with open(os.path.join(self.folder, f".{name}.tmp"), "w", encoding="ascii") as file:
                json.dump(document, file)
            os.replace(file.name, os.path.join(self.folder, name))


def _rank_and_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0), 1


class Recording(Watch):
    """In a real run. Forecasts get a fixed share of the time that has passed."""

    report_every_s = 10.0
    SHARE, ALLOWANCE_S = 0.003, 0.03
    READ_S_PER_BYTE, SPEND_PER_S = 5e-6, 30_000
    MOST_SOURCE_BYTES = 1 << 20  # its syntax trees take memory that the job may need

    def __init__(self, folder: str, started: float) -> None:
        super().__init__(folder, started)
        self._next_step, self._spent_s = 1, 0.0

    def consider(self, frame: FrameType) -> None:
        if self.steps < self._next_step or self._rank_and_size[0]:
            return
        self._next_step, start = self.steps * 4, time.perf_counter()
        allowed_s = self.ALLOWANCE_S + self.SHARE * (self.last_step - self.started) - self._spent_s
        if not self._forecaster:
            size = sum(map(os.path.getsize, own_files(own_frames(frame))))
            self.source_bytes = min(self.MOST_SOURCE_BYTES, int(allowed_s / self.READ_S_PER_BYTE))
            allowed_s = allowed_s - self.READ_S_PER_BYTE * size if size <= self.MOST_SOURCE_BYTES else 0
        if allowed_s > 0:
            self.forecast(frame, int(min(allowed_s, 2) * self.SPEND_PER_S))
            if len(self.totals) > 1 and (total := self.total()) and total.kind == "exact":
                self._next_step, self._forecaster = total.steps + 1, None
        self._spent_s += time.perf_counter() - start


class Probing(Watch):
    """In a probe. Once it has seen enough, the program is held until the supervisor ends it."""

    EARLY_BUDGET, FINAL_BUDGET, MOST_STEPS = 60_000, 400_000, 100_000

    def __init__(self, folder: str, started: float) -> None:
        super().__init__(folder, started)
        self._seconds = float(os.environ["SPREDICT_PROBE_SECONDS"])
        self._gaps_s: list[float] = []
        self._resumed = self._trained_s = 0.0
        self._repeated = ""

    def begin(self) -> None:
        self.report("loaded")

    def consider(self, frame: FrameType) -> None:
        if self.steps == 1:
            from .launches import repeated

            self._gaps_s, self._trained_s, self._repeated = [], 0.0, repeated(self.folder)
        else:
            self._gaps_s.append(round(self.last_step - self._resumed, 6))
            self._trained_s += self._gaps_s[-1]
        self._resumed = self.last_step
        if self.steps > LEAST_STEPS and (self._trained_s >= self._seconds or self.steps > self.MOST_STEPS):
            self.forecast(frame, self.FINAL_BUDGET)
            self._hold("enough")
        if self.steps in (1, 8):
            self.forecast(frame, self.EARLY_BUDGET)
            self._resumed = time.time()

    def total(self) -> Total | None:
        total = super().total()
        return total.lower_bound(self._repeated) if total and self._repeated else total

    def end(self) -> None:
        if self.steps >= LEAST_STEPS:
            self._hold("failed" if hasattr(sys, "last_value") else "finished")

    def details(self, state: str) -> dict[str, Any]:
        details = super().details(state)
        cuda, error = sys.modules["torch"].cuda, getattr(sys, "last_value", None)
        if cuda.is_initialized():
            details["gpu_memory_mib"] = cuda.max_memory_reserved() / 2**20
        return {
            **details,
            "forecasts": [total.report() for total in self.totals],
            "gaps_s": self._gaps_s if state != "training" or self.steps < 200 else [],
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
