"""What sweeps need of whatever runs their jobs: Slurm, or this machine."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from slurm_predict.records.cluster import Cluster, QueuedJob

Variables = Mapping[str, str]


class Scheduler(Protocol):
    """Every method raises SlurmError on failure."""

    def cluster(self) -> Cluster: ...

    def submit(self, script: Path, options: Sequence[str] = (), *, env: Variables | None = None) -> str:
        """Queue a script with sbatch's `options`, and return the job's id."""

    def queued(self, job_ids: Iterable[str]) -> list[QueuedJob]:
        """Return those of the jobs and their array tasks that have not ended, with one query for all."""

    def cancel(self, job_ids: Iterable[str]) -> None: ...
