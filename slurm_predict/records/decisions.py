"""What the service decided for a job, and what became of it. Times are Unix times."""

from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.estimate import EnergyScope, Source
from slurm_predict.records.frozen import frozen
from slurm_predict.records.interval import Interval


@frozen
class Decision:
    """One submission. It holds nothing of the script or the environment."""

    ticket: str  # also in the job's AdminComment, which is how its id is found
    time: float
    user: str
    mode: str
    job_id: str | None = None  # as sbatch printed it
    account: str = ""
    partition: str = ""
    from_submit: bool = False  # `spredict submit` predicted it, so the service has no estimate of its own
    source: Source | None = None
    runtime_s: Interval | None = None
    lower_bound: bool = False
    energy_j: Interval | None = None
    energy_scope: EnergyScope | None = None
    workload: str | None = None
    gpu: str | None = None  # of the slowest node type, to which the estimate refers
    risk: float | None = None
    requested_s: float | None = None  # the limit that the job came with; infinite for --time=0
    otherwise_s: int | None = None  # its limit without spredict; None if unlimited or unknown
    limit_s: int | None = None  # the limit proposed, also where the mode does not apply it
    applied: bool = False
    guarded: bool = False
    soft_s: int | None = None  # what Slurm was given to plan with, in --time-min


@frozen
class DecisionOutcome:
    """A decision whose job has ended."""

    decision: Decision
    jobs: tuple[AccountedJob, ...]  # one for each array task or component; never empty

    @property
    def longest(self) -> AccountedJob:
        """The task that ran longest, which is the one that an array's estimate is for."""
        return max(self.jobs, key=lambda job: job.elapsed_s or 0)

    @property
    def timeouts_caused(self) -> int:
        """Count the jobs that ran into a limit of ours which was shorter than they would have had."""
        if not self.decision.applied:
            return 0
        full_s = self.decision.otherwise_s or float("inf")
        return len([job for job in self.jobs if job.state == "TIMEOUT" and (job.time_limit_s or 0) < full_s])


@frozen
class WatchedJob:
    """A job or array task, as the controller has it."""

    job_id: str  # as squeue prints it: 27, 27_3 or 28+1
    state: str
    limit_s: float  # infinite for UNLIMITED
    elapsed_s: float = 0
    admin_comment: str = ""
    user: str = ""
    account: str = ""
    qos: str = ""
    partition: str = ""  # a comma-separated list while it is pending
    reservation: str = ""
    nodes: tuple[str, ...] = ()  # those that it runs on
    node_count: int = 1
    cpus: int = 1  # over all nodes
    gpus: int = 0
    deadline: float | None = None


@frozen
class ServiceStatus:
    """The service's last sign of life. Anyone may read it."""

    time: float
    host: str
    version: str
    running: bool = True
    answering: bool = True  # False until it has read the cluster's layout
    asked: int = 0  # requests of the plugin since the start
    failed: int = 0  # of those, answered too late or not at all
    guarded_jobs: int = 0
    guard_fault: str = ""
    faults: tuple[str, ...] = ()
    started: float = 0
    socket: str = ""
    has_soft_limits: bool = False
    counters: str = ""  # Prometheus text
