"""The one home of pyslurm. It runs as a program of its own: JSON in, JSON out.

libslurm exits the process on a bad configuration, cannot be given a timeout, and changes how
Python loads libraries, so it is kept out of any process that has a job to submit.
"""

import json
import math
import os
import sys
from typing import Any

from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.cluster import NodeType
from slurm_predict.records.codec import encode
from slurm_predict.slurm.descriptions import describe_node, group_nodes


def _seconds(minutes: object) -> int | None:
    return 60 * minutes if isinstance(minutes, int) else None


def _node_types(pyslurm: Any) -> tuple[NodeType, ...]:
    nodes: list[NodeType] = []
    for node in pyslurm.Nodes.load().values():
        if node.partitions:
            gres = ",".join(f"{name}:{count}" for name, count in node.configured_gres.items())
            hardware = (node.total_cpus, node.real_memory, node.available_features)
            nodes += describe_node(node.name, tuple(node.partitions), gres, *hardware)
    return group_nodes(nodes)


def _job_id(job: Any) -> str:
    """Spell the job's id as sacct does."""
    if job.array_id and job.array_task_id is None and job.array_tasks_waiting:
        return f"{job.array_id}_[{job.array_tasks_waiting}]"
    if job.array_id:
        return f"{job.array_id}_{job.array_task_id or 0}"
    if job.heterogeneous_id:
        return f"{job.heterogeneous_id}+{job.heterogeneous_offset or 0}"
    return str(job.id)


def _job(job: Any) -> AccountedJob:
    requested, used = job.requested_tres, job.tres

    def count(resources: Any, name: str) -> Any:
        return getattr(getattr(resources, name, None), "count", None) or None

    # Slurm counts the same cards with and without their type, so the two counts are not added.
    typed = [gpu for gpu in job.gpus.values() if gpu.type]
    gpus = max(sum(gpu.count for gpu in typed), sum(gpu.count for gpu in job.gpus.values() if not gpu.type))
    return AccountedJob(
        _job_id(job),
        job.state.split()[0],
        job.user_name or "",
        job.account or "",
        job.name or "",
        job.partition or "",
        job.submit_time,
        job.start_time,
        job.end_time,
        job.elapsed_time or 0,
        math.inf if job.time_limit is None else _seconds(job.time_limit),
        count(requested, "cpu"),
        count(requested, "node") or count(used, "node"),
        count(requested, "mem"),
        gpus or None,
        typed[0].type if len(typed) == 1 else None,
        count(used, "energy") if job.end_time else None,
    )


def _jobs(pyslurm: Any, **conditions: Any) -> dict[str, Any]:
    jobs = list(pyslurm.db.Jobs.load(pyslurm.db.JobFilter(**conditions)).values())
    return {
        "whole": [_job(job) for job in jobs if not job.requeue_count],
        "requeued": [_job_id(job) for job in jobs if job.requeue_count],
    }


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # pyslurm prints remarks, which must go to stderr and not into our answer
    import pyslurm

    ours, theirs = (v.split(".")[:2] for v in (pyslurm.__version__, pyslurm.slurmctld.Config.load().version))
    if list(map(int, ours)) != list(map(int, theirs)):
        sys.exit(f"pyslurm {'.'.join(ours)} does not match Slurm {'.'.join(theirs)}")
    asked = json.load(sys.stdin)
    with answer:
        json.dump(
            encode(_jobs(pyslurm, **asked["jobs"]) if "jobs" in asked else _node_types(pyslurm)), answer
        )


if __name__ == "__main__":
    main()
