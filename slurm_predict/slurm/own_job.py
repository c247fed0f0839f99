"""What a running job asks of Slurm about itself, with no more rights than its owner has."""

import math
from contextlib import suppress
from typing import Literal, NamedTuple

from slurm_predict.errors import SlurmError
from slurm_predict.slurm.calling import run
from slurm_predict.slurm.descriptions import finite_s
from slurm_predict.units import slurm_duration

_PATIENCE_S = 15
_GUARD_MARK = ",full_s="  # part of the mark in AdminComment while the site's service guards the job


class Standing(NamedTuple):
    limit_s: float
    elapsed_s: float
    may_requeue: bool
    guarded: bool


class OwnJob:
    """`run_id` is the id as sacct prints it. An array's bare id would stand for all its tasks."""

    def __init__(self, run_id: str) -> None:
        self._id = run_id

    def standing(self) -> Standing:
        layout = "--Format=TimeLimit:|,TimeUsed:|,Requeue:|,admin_comment:|"
        text = run(["squeue", "--noheader", "--all", f"--jobs={self._id}", layout], timeout_s=_PATIENCE_S)
        try:
            limit, used, requeue, admin_comment = text.split("|", 3)
            limit_s, elapsed_s = finite_s(limit) or math.inf, finite_s(used) or 0
        except ValueError as error:
            raise SlurmError(f"cannot read squeue's answer: {text[:100]!r}") from error
        return Standing(limit_s, elapsed_s, requeue != "0", _GUARD_MARK in admin_comment)

    def ask_for(self, limit_s: float) -> Literal["granted", "only while waiting"]:
        """Try to set the running job's limit. Raises SlurmError if the site refuses such a limit outright.

        Slurm denies a longer limit to all but operators, and does so after the site's plugin has judged it.
        """
        try:
            run(["scontrol", *self._update(limit_s).split()], timeout_s=_PATIENCE_S)
        except SlurmError as error:
            if "permission denied" not in str(error):
                raise
            return "only while waiting"
        return "granted"

    def requeue_with(self, limit_s: float) -> None:
        """Requeue the job, and raise its limit as soon as it counts as waiting.

        The requeue ends the batch script, and Slurm then kills what is left of the job. So one scontrol
        sends both requests, and no process has to start between them. The job is never held.
        """
        commands = f"requeue {self._id}\n{self._update(limit_s)}\n"
        with suppress(SlurmError):
            run(["scontrol"], stdin=commands.encode(), timeout_s=_PATIENCE_S)
            return
        # This succeeds only if the requeue did, so its error is the one to report.
        run(["scontrol", *self._update(limit_s).split()], timeout_s=_PATIENCE_S)

    def _update(self, limit_s: float) -> str:
        return f"update JobId={self._id} TimeLimit={slurm_duration(limit_s)}"
