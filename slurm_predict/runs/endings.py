"""Whether a run that Slurm calls COMPLETED did its work.

Slurm knows only the script's exit status. After `python train.py; echo done` that is 0 even if
Python crashed at once, and a limit learnt from such a run would kill the mended job.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from slurm_predict.limit.policy import SIGNAL_EARLY_S
from slurm_predict.records.job import Job
from slurm_predict.runs.run_record import Run

Ending = Literal["whole", "cut short", "crashed", "doubtful"]

_TAIL_BYTES = 8192  # of a job's output
_CRASHES_WITHIN_S = 600  # most crashes come while a program starts
_CRASH = re.compile(
    rb"Traceback \(most recent call last\)|^[\w.]*Error: |srun: error: |\(core dumped\)|Segmentation fault"
    rb"|oom.kill|\d Killed\b|: (command )?not found$|can't open file|: error: "
    rb"|line \d+: .*(No such file|denied)",
    re.MULTILINE,
)


def endings(runs: Sequence[Run], job: Job, user: str) -> list[Ending]:
    """For runs of the job's program, oldest first. Its script stands for theirs, which are not kept."""
    found: list[Ending] = []
    for run in runs:
        outcome = run.outcome
        if outcome is None or outcome.lower_bound or _ended_at_signal(run, job):
            found.append("cut short")
        elif not job.hides_failure or (outcome.total_steps and (outcome.steps or 0) >= outcome.total_steps):
            found.append("whole")
        elif (tail := _output_tail(run, job, user, latest=run is runs[-1])) and _CRASH.search(tail):
            found.append("crashed")
        else:
            unseen = tail is None or job.redirects_errors
            found.append("doubtful" if unseen and (outcome.elapsed_s or 0) < _CRASHES_WITHIN_S else "whole")
    return found


def _ended_at_signal(run: Run, job: Job) -> bool:
    """A job that is warned of its limit may save a checkpoint and leave with status 0."""
    lead_s, outcome = job.request.signal_lead_s, run.outcome
    if not (lead_s and run.limit_s and outcome and outcome.slices == 1):
        return False
    return 0 < run.limit_s - lead_s - SIGNAL_EARLY_S <= (outcome.elapsed_s or 0)


def _output_tail(run: Run, job: Job, user: str, *, latest: bool) -> bytes | None:
    """The end of the file that took the run's errors, if it is still there; of an array, one task's."""
    options, ids = job.request.options, job.tasks[0].array_ids
    pattern = options.get("error") or options.get("output") or ("slurm-%A_%a.out" if ids else "slurm-%j.out")
    if not latest and not re.search("%[jA]", pattern):  # a later run has overwritten it
        return None
    words = {
        "j": run.job_id,
        "A": run.job_id,
        "a": str(ids[0]) if ids else "4294967294",
        "x": run.name,
        "u": user,
    }
    name = re.sub(r"%(\d?)([jAaxu])", lambda match: words[match[2]].zfill(int(match[1] or 0)), pattern)
    path = job.submission.cwd / options.get("chdir", "") / name
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                return file.read(_TAIL_BYTES)
    return None
