"""This machine, standing in for a cluster of one node, and the interface that the two share."""

import os
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from slurm_predict.errors import SlurmError
from slurm_predict.hostlist import array_ids
from slurm_predict.records.cluster import Cluster, NodeType, Partition, QueuedJob

LOCAL = "local"
Variables = Mapping[str, str]


class Scheduler(Protocol):
    """What sweeps need of Slurm, or of this machine. Every method raises SlurmError on failure."""

    def cluster(self) -> Cluster: ...

    def submit(self, script: Path, options: Sequence[str] = (), *, env: Variables | None = None) -> str:
        """Queue a script with sbatch's `options`, and return the job's id."""

    def queued(self, job_ids: Iterable[str]) -> list[QueuedJob]:
        """Return those of the jobs and their array tasks that have not ended, with one query for all."""

    def cancel(self, job_ids: Iterable[str]) -> None: ...


def local_job_id() -> str:
    """Make up a job id. It is a number, as scripts expect, but larger than any that Slurm gives out."""
    return str(time.time_ns() // 1000)


def interpreter(script: bytes) -> list[str]:
    """Return the command in a script's `#!` line, which can run the script even if it is not executable."""
    first = script.split(b"\n", 1)[0]
    return os.fsdecode(first[2:]).strip().split(None, 1) if first.startswith(b"#!") else ["/bin/sh"]


class LocalScheduler:
    """Runs a job before `submit` returns, its array tasks in turn.

    Of sbatch's options it heeds `--array=`, `--output=` and `--chdir=`; #SBATCH lines are not read.
    `gpus` are the names of this machine's visible GPUs.
    """

    def __init__(self, gpus: Sequence[str] = ()) -> None:
        self._gpus = gpus

    def cluster(self) -> Cluster:
        node = NodeType(
            LOCAL,
            gpu=self._gpus[0] if self._gpus else None,
            gpus=len(self._gpus),
            cpus=len(os.sched_getaffinity(0)),
            memory_mib=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
            partitions=(LOCAL,),
            nodes=(os.uname().nodename,),
        )
        return Cluster((node,), (Partition(LOCAL, is_default=True),), name=LOCAL)

    def submit(self, script: Path, options: Sequence[str] = (), *, env: Variables | None = None) -> str:
        given = dict(option[2:].split("=", 1) for option in options if "=" in option)
        job_id, here = local_job_id(), Path.cwd()
        folder = here / given.get("chdir", "")
        try:
            argv = [*interpreter((here / script).read_bytes()), str(here / script)]
            for task in array_ids(given["array"]) if "array" in given else [None]:
                with ExitStack() as stack:
                    log = None
                    if "output" in given:
                        name = given["output"].replace("%A", job_id).replace("%j", job_id)
                        log = stack.enter_context((folder / name.replace("%a", str(task))).open("ab"))
                    subprocess.run(
                        argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=False,
                        env={**(os.environ if env is None else env), **job_variables(job_id, here, task)},
                    )  # fmt: skip
        except OSError as error:
            raise SlurmError(f"cannot run {script}: {error}") from error
        return job_id

    def queued(self, job_ids: Iterable[str]) -> list[QueuedJob]:
        return []

    def cancel(self, job_ids: Iterable[str]) -> None:
        """Nothing is ever left to cancel."""


def job_variables(job_id: str, submit_dir: Path, task: int | None = None) -> dict[str, str]:
    """Return the variables that scripts read. SLURM_JOB_ID would make frameworks look for Slurm."""
    variables = {"SPREDICT_JOB_ID": job_id, "SLURM_SUBMIT_DIR": str(submit_dir)}
    if task is not None:
        variables |= {"SLURM_ARRAY_JOB_ID": job_id, "SLURM_ARRAY_TASK_ID": str(task)}
    return variables
