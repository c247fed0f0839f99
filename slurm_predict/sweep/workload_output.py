"""Reads what a workload prints, to find its steady steps or the reason why there are none."""

import math
import re
import shlex
import statistics
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from slurm_predict.measure.progress import MOST_LINE_BYTES, parse_progress
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.resources import shipped_table
from slurm_predict.sweep.points import Steady, SweepTrial, Timing

MOST_FACTS = 64
_ABOUT = "SPREDICT_ABOUT "
_LAYERS = re.compile(r"SPREDICT_LAYERS batch=\d+ time_s=(\d+\.\d+)")
OUT_OF_MEMORY = re.compile("|".join(shipped_table("axes.toml")["out_of_memory"]), re.IGNORECASE)
_ERROR = re.compile(r"^(\[rank\d+\]: )?[\w.]*(Error|Exception)\b")


class StepMark(NamedTuple):
    time: float  # when the workload reported the step
    step: float
    data_wait_s: float | None


class WorkloadOutput:
    def __init__(self, trial: SweepTrial, timing: Timing, started: float) -> None:
        self._timing, self._started, self._batch = timing, started, trial.batch_per_gpu
        self._samples_per_step = trial.batch_per_gpu * trial.processes_per_node * trial.nodes
        # Each loader prepares two batches while the model starts, and those hide the loader's pace.
        self._warmup_steps = max(timing.warmup_steps, 2 * (trial.loader_workers or 0))
        self._unfinished = b""
        self._last_lines: deque[str] = deque(maxlen=60)
        self._marks: list[StepMark] = []
        self._warm: int | None = None  # the index of the mark at which the warm-up ends
        self.ran_out = False  # memory ran out, and no step followed
        self.about: dict[str, str] = {}
        self.layer_times_s: list[float] = []

    def feed(self, data: bytes, now: float) -> None:
        *lines, rest = re.split(rb"[\r\n]", self._unfinished + data)
        self._unfinished = rest[-MOST_LINE_BYTES:]
        for line in lines:
            self._read(line[-MOST_LINE_BYTES:].decode(errors="replace"), now)

    def _read(self, line: str, now: float) -> None:
        if progress := parse_progress(line):
            step = progress.step or (progress.samples or 0) / self._samples_per_step
            # A `time` from another clock than Unix's would put the window outside the metered time.
            moment = now
            if progress.time and self._started - 1 <= progress.time <= now + 1:
                moment = progress.time
            self._mark(StepMark(moment, step, progress.data_wait_s))
        elif match := _LAYERS.search(line):
            self.layer_times_s.append(float(match[1]))
        elif _ABOUT in line:
            with suppress(ValueError):
                pairs = (word.partition("=") for word in shlex.split(line.partition(_ABOUT)[2]))
                for name, _, value in pairs:
                    if value and len(self.about) < MOST_FACTS:
                        self.about[name] = value[:200]
        elif line.strip():
            self._last_lines.append(line.strip())
            if OUT_OF_MEMORY.search(line):
                self.ran_out = True

    def _mark(self, mark: StepMark) -> None:
        """Keep a mark if its step is new. Several ranks may report the same step."""
        if not mark.step or (self._marks and mark.step <= self._marks[-1].step):
            return
        self._marks.append(mark)
        self.ran_out = False
        warmed_s = mark.time - self._marks[0].time
        if self._warm is None and mark.step >= self._warmup_steps and warmed_s >= self._timing.warmup_s:
            self._warm = len(self._marks) - 1

    @property
    def steps(self) -> float:
        return self._marks[-1].step if self._marks else 0

    @property
    def has_enough(self) -> bool:
        if self._warm is None:
            return False
        first, last = self._marks[self._warm], self._marks[-1]
        seconds = last.time - first.time
        steps = last.step - first.step
        return steps >= self._timing.measure_steps and seconds >= self._timing.measure_s and seconds > 0

    def steady(self) -> Steady | None:
        """Summarise the steps after the warm-up, or the later half if the program ended during it."""
        last_index = len(self._marks) - 1
        if self._warm is not None and self._warm < last_index:
            marks = self._marks[self._warm :]
        else:
            marks = self._marks[last_index // 2 :]
        if len(marks) < 2 or marks[-1].time <= marks[0].time:
            return None
        first, last = marks[0], marks[-1]
        steps = last.step - first.step
        step_time_s = (last.time - first.time) / steps
        paces_s = [(b.time - a.time) / (b.step - a.step) for a, b in pairwise(marks)]
        wait_s = None
        if first.data_wait_s is not None and last.data_wait_s is not None:
            wait_s = min(max(last.data_wait_s - first.data_wait_s, 0) / steps, step_time_s)
        before_s = first.time - self._started - (positive(self.about.get("prepare_s")) or 0)
        sd_s = statistics.stdev(paces_s) if len(paces_s) > 1 else None
        startup_s = max(before_s - first.step * step_time_s, 0.0)
        return Steady(first.time, last.time, steps, step_time_s, sd_s, startup_s, wait_s)

    def complete_about(self, counted: Fingerprint) -> None:
        """Add what the hook counted, unless the workload stated it. A step is three forward passes."""
        samples = self._batch * (positive(self.about.get("grad_accum")) or 1)
        for name, value, divisor in (
            ("params_m", counted.params_m, 1),
            ("gflops_per_sample", counted.gflops_per_step, 3 * samples),
            ("activations_m", counted.activations_m_per_step, samples),
        ):
            if value:
                self.about.setdefault(name, str(value / divisor))

    def memory_error(self) -> str | None:
        return next((line[:300] for line in reversed(self._last_lines) if OUT_OF_MEMORY.search(line)), None)

    def last_words(self) -> str:
        """Return the last exception that was printed, since warnings may follow it, or else the last line."""
        errors = [line for line in self._last_lines if _ERROR.match(line)]
        lines = errors or self._last_lines
        return lines[-1][:300] if lines else "it printed no message"


def positive(text: str | None) -> float | None:
    """Read text as a positive, finite number. Anything else gives None."""
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
