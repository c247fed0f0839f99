"""What the service asks of the controller, and changes there. Every call raises SlurmError on failure."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from slurm_predict.errors import SlurmError
from slurm_predict.hostlist import expand
from slurm_predict.records.cluster import Allowance, Cluster, Reservation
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
PATIENCE_S = 120  # a busy controller is slow, and giving up on it would cost jobs
_MOST_IDS = 2000
_GONE = ("already finished", "Invalid job id", "already completing")


@frozen
class Controller:
    now: float  # the later of our clock and the controller's, which is the one that enforces limits
    user: str
    uid: int
    takeover_s: int = 0  # how long a backup controller waits for a silent primary; 0 if there is none


class Control:
    def __init__(self) -> None:
        self.last_call = time.monotonic()  # when a query or update last ended, however it did

    def _ask(self, *argv: str, timeout_s: float = PATIENCE_S) -> str:
        env = query_env() | {"SLURM_TIME_FORMAT": "%s"}  # Unix times, which daylight saving cannot confuse
        try:
            return run(argv, timeout_s=timeout_s, env=env)
        finally:
            self.last_call = time.monotonic()

    def controller(self) -> Controller:
        text = self._ask("scontrol", "show", "config")
        config = descriptions.parse_config(text)
        now = re.search(r"^Configuration data as of (\d+)$", text, re.MULTILINE)
        user = re.fullmatch(r"(.+)\((\d+)\)", config.get("SlurmUser", ""))
        if not now or not user:
            raise SlurmError("cannot find the time and SlurmUser in `scontrol show config`")
        timeout = re.match(r"\d+", config.get("SlurmctldTimeout", ""))
        takeover_s = int(timeout[0]) if timeout and "\nSlurmctldHost[1]" in text else 0
        return Controller(max(float(now[1]), time.time()), user[1], int(user[2]), takeover_s)

    def reservations(self) -> tuple[Reservation, ...]:
        text = run(["scontrol", "-o", "show", "reservations"], timeout_s=PATIENCE_S / 4)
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
        jobs = [_job(row, now) for row in rows if len(row) == len(_JOB_FIELDS)]
        return [*jobs, *self._left_out({job.job_id: job for job in jobs})]

    def _left_out(self, listed: Mapping[str, WatchedJob]) -> Iterator[WatchedJob]:
        """Slurm 22.05 omits the last task of a waiting array like 0-99:3, which an update would split."""
        stepped = set()
        for job in listed.values():
            array, _, task = job.job_id.partition("_")
            is_waiting_task = job.state == "PENDING" and job.admin_comment and task.isdigit()
            if is_waiting_task and not any(f"{array}_{int(task) + step}" in listed for step in (-1, 1)):
                stepped.add(array)
        if not stepped:
            return
        with suppress(SlurmError):
            text = self._ask("squeue", "-hat", "PENDING", "--format=%F_%K", f"--jobs={','.join(stepped)}")
            for array, last, step in re.findall(r"(\d+)_\d+-(\d+):(\d+)", text):
                before = listed.get(f"{array}_{int(last) - int(step)}")
                if before and f"{array}_{last}" not in listed:
                    yield replace(before, job_id=f"{array}_{last}")

    def update(
        self,
        job_ids: Sequence[str],
        admin_comment: str,
        limit_s: float | None = None,
        time_min_s: float | None = None,
    ) -> bool:
        """Set the comment and limits together. Returns False if a job has ended or is being preempted."""
        settings = [f"JobId={id_list(job_ids)}", f"AdminComment={admin_comment}"]
        if limit_s is not None:
            settings.append(f"TimeLimit={slurm_duration(limit_s)}")
        if time_min_s is not None:
            settings.append(f"TimeMin={time_min_s // 60:.0f}")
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

    def allowances(self, cluster: Cluster) -> Mapping[str, Allowance]:
        """Fetch the limits of all users at once, since none can be looked up while a submission waits."""
        show = ("sacctmgr", "-nP", "show")
        users = run([*show, "user", "withassoc", f"format=User,{descriptions.USER_FIELDS}"])
        qos = run([*show, "qos", f"format={descriptions.QOS_FIELDS}"])
        lines: dict[str, list[str]] = {}
        for line in users.splitlines():
            user, _, rest = line.partition("|")
            lines.setdefault(user, []).append(rest)
        usage = run(["scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos"], timeout_s=PATIENCE_S / 4)
        groups = descriptions.GroupLimits(usage, enforces_budgets=cluster.enforces_budgets)
        shared = groups.added_to(descriptions.parse_allowance("", qos, cluster.name), "").qos
        allowances = {}
        for user, own in lines.items():
            allowance = descriptions.parse_allowance("\n".join(own), "", cluster.name)
            allowances[user] = replace(groups.added_to(allowance, user), qos=shared)
        return allowances


def id_list(job_ids: Iterable[str]) -> str:
    """Write ids as `7,8_[0-499]`. Slurm splits an array's waiting tasks unless one request names them all."""
    singles, arrays = [], dict[str, list[int]]()
    for job_id in job_ids:
        array, _, task = job_id.partition("_")
        if task.isdigit():
            arrays.setdefault(array, []).append(int(task))
        else:
            singles.append(job_id)
    for array, tasks in arrays.items():
        # In a run of consecutive numbers, each is as far from its place in the list as the first.
        runs = [list(run) for _, run in groupby(enumerate(sorted(tasks)), lambda pair: pair[1] - pair[0])]
        spans = (f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)
        singles.append(f"{array}_[{','.join(spans)}]")
    return ",".join(singles)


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
