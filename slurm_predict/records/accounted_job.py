"""A job as Slurm's accounting knows it. `None` is unknown; times are Unix times."""

from collections.abc import Iterable
from dataclasses import dataclass

from slurm_predict.records.frozen import replace

ACTIVE_STATES = frozenset({
    "PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED",
    "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT",
})  # fmt: skip
CONTINUED_STATES = frozenset({"REQUEUED", "RESIZING"})  # the slice is over, but the job goes on in another
ENDED_STATES = CONTINUED_STATES | {
    "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL",
    "DEADLINE", "REVOKED", "LAUNCH_FAILED",
}  # fmt: skip
# Slurm stamps a requeued job with a new submit time. A much later one is another job with a reused id.
_REQUEUED_WITHIN_S = 86400


@dataclass(frozen=True, slots=True)
class AccountedJob:
    """One job or array task. The slices of a requeued job are summed into one."""

    job_id: str  # as sacct prints it: 27, 27_3 or 28+1
    state: str  # one word, such as COMPLETED or CANCELLED
    user: str = ""
    account: str = ""
    name: str = ""
    partition: str = ""
    submit: float | None = None
    start: float | None = None
    end: float | None = None
    elapsed_s: float | None = None
    time_limit_s: float | None = None  # infinite for UNLIMITED
    cpus: int | None = None  # as requested, over all nodes
    nodes: int | None = None
    memory_mib: float | None = None  # as requested, over all nodes
    gpus: int | None = None
    gpu_type: str | None = None
    energy_j: float | None = None  # Slurm's own figure
    slices: int = 1

    @property
    def finished(self) -> bool:
        """It has ended and will not run again."""
        return self.state in ENDED_STATES and self.state not in CONTINUED_STATES


def join_slices(slices: Iterable[AccountedJob]) -> list[AccountedJob]:
    """Join the runs (slices) of requeued jobs, each counted once, into jobs in order of submission."""
    distinct: dict[tuple[object, ...], AccountedJob] = {}
    for row in slices:
        key = (row.job_id, row.user, row.submit)
        if row.state in ENDED_STATES or key not in distinct or distinct[key].state not in ENDED_STATES:
            distinct[key] = row
    jobs: list[AccountedJob] = []
    places: dict[tuple[str, str], int] = {}  # the index in `jobs` of the latest job with each id and user
    for row in sorted(distinct.values(), key=lambda row: row.submit or 0):
        at = places.get((row.job_id, row.user))
        if at is not None and (row.submit or 0) <= (jobs[at].end or 0) + _REQUEUED_WITHIN_S:
            jobs[at] = _followed(jobs[at], row)
        else:
            places[row.job_id, row.user] = len(jobs)
            jobs.append(row)
    return jobs


def _followed(first: AccountedJob, then: AccountedJob) -> AccountedJob:
    """Join two slices of one job. Its energy is unknown unless that of each slice that ran is known."""
    energies = [row.energy_j for row in (first, then) if row.elapsed_s]
    energy_j = None if None in energies else sum(filter(None, energies))
    return replace(
        then,
        submit=first.submit,
        start=first.start or then.start,
        elapsed_s=(first.elapsed_s or 0) + (then.elapsed_s or 0),
        energy_j=energy_j or None,
        slices=first.slices + then.slices,
    )
