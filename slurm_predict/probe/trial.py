"""Running the user's script in the sandbox until enough has been seen of its training."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_predict.probe.probe_node import POLL_S, ProbeNode, trainers
from slurm_predict.probe.processes import only_shells
from slurm_predict.probe.work_folder import ProbePlan, ProbeStatus, Work
from slurm_predict.units import format_duration
from slurm_predict.watch.counters import Counters, Series
from slurm_predict.watch.hook_report import HookReport, read_reports
from slurm_predict.watch.output import Output

ENDED = "the training ended"
_LOOK_AROUND_S = 1.0


class TrialResult(NamedTuple):
    start: float
    report: HookReport | None  # of the process that trained
    series: Series | None  # a counter in the output, where the hook saw no step
    ending: str  # why the trial stopped, if not for having seen enough
    failed: bool
    hook_loaded: bool
    reached: bool  # the script's last training command
    output: tuple[str, ...]


class Trial:
    """If it is `gated`, the script's shell marks when it reaches and passes its last training command."""

    def __init__(
        self, work: Work, plan: ProbePlan, node: ProbeNode, pattern: str | None, *, gated: bool
    ) -> None:
        self._work, self._plan, self._node, self._gated = work, plan, node, gated
        self._counters = Counters(pattern)
        self._reports: list[HookReport] = []
        self._began: float | None = None  # by this node's clock
        self._deserted = self._reached = False

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], until: float, cancelled: Callable[[], bool]
    ) -> TrialResult:
        read, write = os.pipe()
        output, start, looked = Output(self._counters.read, read), time.time(), 0.0
        script = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=write, stderr=write, start_new_session=True
        )
        os.close(write)
        try:
            while True:
                status = script.poll()
                output.read_for(POLL_S)
                self._reports, now = read_reports(self._work.reports), time.time()
                if not self._reached and (self._work.reports / "reached").exists():
                    self._reached = True
                    self._counters.forget_bars(before=now - 2 * POLL_S)
                if now - looked > _LOOK_AROUND_S:
                    looked = now
                    self._look_around(output, now)
                if self._began is None and (found := trainers(self._reports) or self._series()):
                    self._began = now
                    self._node.freeze_once(found if isinstance(found, list) else [])
                late = now > min(until, self._deadline(start))
                ending = ("the probe was cancelled", True) if cancelled() else self._ending(status, late)
                if ending:
                    output.read_for(POLL_S / 5)  # its last words
                    break
        finally:
            with suppress(OSError):
                self._node.members.freeze_shells([])
            output.close()
        report = self._best_report()
        series = None if report else self._series(last_resort=late)
        hook_loaded = bool(self._reports)
        return TrialResult(start, report, series, *ending, hook_loaded, self._reached, tuple(output.tail))

    def _look_around(self, output: Output, now: float) -> None:
        self._work.put("status", ProbeStatus(self._began and now - self._began))
        here = [each for each in trainers(self._reports) if each.host == os.uname().nodename]
        if here:
            self._deserted = not all(map(_is_alive, here))
            return
        members = self._node.members.find()
        members.pop(self._node.entrance.holder or 0, None)
        output.follow(members)
        self._deserted = self._began is not None and only_shells(members)

    def _series(self, *, last_resort: bool = False) -> Series | None:
        """A bar counts only if it may be the training's, and not that of something that prepares it."""
        series = self._counters.best()
        if series is None or series.style in ("stated", "pattern", "keras"):
            return series
        if self._gated and not self._reached:
            return None
        uses_torch = any(map(_is_alive, self._reports))
        if series.length is None and series.style in ("steps", "epochs") and not last_resort:
            return None  # many a line names a step or an epoch, and a bar with a total may yet come
        if series.style == "bar" and (uses_torch or not self._gated):
            return series if last_resort else None
        return series

    def _best_report(self) -> HookReport | None:
        return max(
            trainers(self._reports),
            key=lambda each: (each.state == "failed", each.state != "training", -each.rank, each.steps),
            default=None,
        )

    def _deadline(self, start: float) -> float:
        if self._began is None:
            return start + self._plan.patience_s
        return self._began + 3 * self._plan.seconds + 120  # its steps may be slow

    def _ending(self, status: int | None, late: bool) -> tuple[str, bool] | None:
        """Why to stop now, and whether the job itself failed."""
        report, series = self._best_report(), self._series()
        if report and report.state != "training":
            return (f"the program failed: {report.error}", True) if report.state == "failed" else ("", False)
        # The hook's word is better, so a program that has PyTorch is given longer to take a step.
        wanted_s = self._plan.seconds * (2 if self._reports else 1)
        if series and not report and series.points[-1][0] - series.points[0][0] >= wanted_s:
            return "", False
        with suppress(FileNotFoundError, ValueError):
            status = int((self._work.reports / "passed").read_text())
        if status is not None:
            return f"the job ended with status {status}", status != 0
        if self._deserted:
            return ENDED, False
        if late:
            patience = format_duration(self._plan.patience_s)
            return f"the probe's deadline came; see --patience (now {patience})", False
        return None


def _is_alive(report: HookReport) -> bool:
    """A process on another node cannot be seen from here, and is taken to be alive."""
    return report.host != os.uname().nodename or os.path.exists(f"/proc/{report.pid}/exe")
