"""A job as Slurm's accounting knows it. `None` is unknown; times are Unix times."""

from dataclasses import dataclass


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
    cpus: int | None = None
    nodes: int | None = None
    memory_mib: float | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    energy_j: float | None = None  # Slurm's own figure
    slices: int = 1
