"""What the service asks of the controller, and changes there. Every call raises SlurmError on failure."""

import math
import os
import re
import time
from collections.abc import Mapping, Sequence

from slurm_predict.errors import SlurmError
from slurm_predict.hostlist import expand
from slurm_predict.records.cluster import Allowance, Reservation
from slurm_predict.records.decisions import WatchedJob
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.slurm import descriptions
from slurm_predict.slurm.calling import query_env, run
from slurm_predict.slurm.client import base_id
from slurm_predict.units import slurm_duration

_JOB_FIELDS = (
    *("JobArrayID", "State", "TimeLimit", "TimeUsed", "EndTime", "Deadline", "UserName", "Account", "QOS"),
    *("Partition", "Reservation", "NodeList", "tres-alloc", "admin_comment"),
)
_PATIENCE_S = 20
_MOST_IDS = 2000
_GONE = ("already finished", "Invalid job id", "already completing")


@frozen
class Controller:
    now: float  # the later of our clock and the controller's, which is the one that enforces limits
    user: str
    uid: int


class Control:
    def _ask(self, *argv: str, timeout_s: float = _PATIENCE_S) -> str:
        env = query_env() | {"SLURM_TIME_FORMAT": "%s"}  # Unix times, which daylight saving cannot confuse
        return run(argv, timeout_s=timeout_s, env=env)

    def controller(self) -> Controller:
        text = self._ask("scontrol", "show", "config")
        now = re.search(r"^Configuration data as of (\d+)$", text, re.MULTILINE)
        user = re.fullmatch(r"(.+)\((\d+)\)", descriptions.parse_config(text).get("SlurmUser", ""))
        if not now or not user:
            raise SlurmError("cannot find the time and SlurmUser in `scontrol show config`")
        return Controller(max(float(now[1]), time.time()), user[1], int(user[2]))

    def reservations(self) -> tuple[Reservation, ...]:
        text = run(["scontrol", "-o", "show", "reservations"], timeout_s=_PATIENCE_S)
        try:
            return descriptions.parse_reservations(text)
        except (ValueError, KeyError) as error:
            raise SlurmError(f"cannot read Slurm's reservations: {error!r}") from error

    def jobs(self, now: float) -> list[WatchedJob]:
        """List every job and array task that the controller knows, including those that have just ended."""
        separator = _separator()
        layout = ",".join(f"{name}:{separator}" for name in _JOB_FIELDS) + "end"
        text = self._ask("squeue", "--noheader", "--all", "--array", "--states=all", f"--Format={layout}")
        rows = (row.split(separator) for row in text.split(f"{separator}end\n"))
        return [_job(row, now) for row in rows if len(row) == len(_JOB_FIELDS)]

    def update(self, job_ids: Sequence[str], admin_comment: str, limit_s: float | None = None) -> bool:
        """Set the comment and limit together. Returns False if a job has ended or is being preempted."""
        limit = [] if limit_s is None else [f"TimeLimit={slurm_duration(limit_s)}"]
        settings = [f"JobId={','.join(job_ids)}", *limit, f"AdminComment={admin_comment}"]
        try:
            self._ask("scontrol", "update", *settings)
        except SlurmError as error:
            if not all(any(words in line for words in _GONE) for line in str(error).split("; ")):
                raise
            return False
        return True

    def submit_lines(self, job_ids: Sequence[str]) -> dict[str, str]:
        """Fetch the sbatch command lines of the first few thousand jobs, once accounting has them."""
        separator = _separator()
        text = self._ask(
            *("sacct", "-nPXa", "--endtime=now+30days", f"--delimiter={separator}"),
            *("--format=State,JobID,SubmitLine,State", f"--jobs={','.join(job_ids[:_MOST_IDS])}"),
            timeout_s=5,
        )
        # A submit line may hold line breaks, so the text is split at the separator alone. The State that
        # ends one row and the State that starts the next then form one part, so each job has three.
        parts = text.split(separator)[1:]
        rows = zip(parts[::3], parts[1::3], strict=False)
        return {base_id(job_id): line for job_id, line in rows if line}

    def allowances(self, cluster_name: str) -> Mapping[str, Allowance]:
        """Fetch the limits of all users at once, since none can be looked up while a submission waits."""
        show = ("sacctmgr", "-nP", "show")
        users = run([*show, "user", "withassoc", f"format=User,{descriptions.USER_FIELDS}"])
        qos = run([*show, "qos", f"format={descriptions.QOS_FIELDS}"])
        lines: dict[str, list[str]] = {}
        for line in users.splitlines():
            user, _, rest = line.partition("|")
            lines.setdefault(user, []).append(rest)
        shared = descriptions.parse_allowance("", qos, cluster_name).qos
        return {
            user: replace(descriptions.parse_allowance("\n".join(own), "", cluster_name), qos=shared)
            for user, own in lines.items()
        }


def _separator() -> str:
    """Make a random separator, so that no text in a field that users write can pass for one."""
    return f"~{os.urandom(5).hex()}~"


def _job(row: Sequence[str], now: float) -> WatchedJob:
    job_id, state, limit, used, end, deadline, *names, nodes, tres, comment = (
        "" if field == "(null)" else field for field in row
    )
    limit_s = descriptions.finite_s(limit) or math.inf
    # A running job's elapsed time is worked out from its end time. That allows for suspensions,
    # and does not depend on this host's clock as squeue's TimeUsed does.
    if state in ("RUNNING", "CONFIGURING") and end.isdigit() and math.isfinite(limit_s):
        elapsed_s = limit_s - (int(end) - now)
    else:
        elapsed_s = descriptions.finite_s(used) or 0
    counts = descriptions.parse_tres(tres)
    user, account, qos, partition, reservation = names
    return WatchedJob(
        job_id=job_id.strip(),
        state=state,
        limit_s=limit_s,
        elapsed_s=elapsed_s,
        admin_comment=comment,
        user=user,
        account=account,
        qos=qos,
        partition=partition,
        reservation=reservation,
        nodes=expand(nodes) if comment else (),  # needed only for a job that bears our mark
        node_count=counts.get("node", 1),
        cpus=counts.get("cpu", 1),
        gpus=counts.get("gres/gpu", 0),
        deadline=float(deadline) if deadline.isdigit() else None,
    )
