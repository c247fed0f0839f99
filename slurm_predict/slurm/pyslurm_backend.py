"""Nodes, partitions and accounting through pyslurm, where it imports and matches the cluster.

Each function returns None if the caller should use Slurm's commands instead.
`SPREDICT_BACKEND=commands` turns pyslurm off; `=pyslurm` makes its failure an error.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from slurm_predict.errors import SlurmError
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.codec import decode
from slurm_predict.slurm.commands import run

if TYPE_CHECKING:
    from slurm_predict.records.accounting import AccountedJob


def nodes_and_partitions(timeout_s: float) -> Cluster | None:
    answer = _ask({}, timeout_s)
    return None if answer is None else decode(Cluster, answer)


def jobs(
    start: float, end: float, timeout_s: float, *, ids: Sequence[str] = (), user: str | None = None
) -> tuple[list["AccountedJob"], list[str]] | None:
    """The jobs that ran in one piece, and the ids of the requeued ones, whose slices pyslurm hides."""
    from slurm_predict.records.accounting import AccountedJob

    if not all(job_id.isdigit() for job_id in ids):  # it cannot select an array task
        return None
    conditions = {
        "start_time": int(start),
        "end_time": int(end) + 1,
        "ids": ids,
        "users": [user] * bool(user),
    }
    answer = _ask({"jobs": conditions}, timeout_s)
    return answer and ([decode(AccountedJob, job) for job in answer["whole"]], answer["requeued"])


def problem() -> str | None:
    """Why pyslurm is not used; None if it is."""
    try:
        _run({}, 10)
    except SlurmError as error:
        return str(error)
    return None


def _run(question: dict[str, Any], timeout_s: float) -> Any:
    if os.environ.get("SPREDICT_BACKEND") == "commands":
        raise SlurmError("SPREDICT_BACKEND is commands")
    if find_spec("pyslurm") is None:
        raise SlurmError("pyslurm is not installed")
    argv = [sys.executable, "-P", "-m", "slurm_predict.slurm.pyslurm_child"]
    return json.loads(run(argv, stdin=json.dumps(question).encode(), timeout_s=timeout_s))


def _ask(question: dict[str, Any], timeout_s: float) -> Any:
    try:
        return _run(question, timeout_s / 2)  # the other half is for the commands
    except SlurmError:
        if os.environ.get("SPREDICT_BACKEND") == "pyslurm":
            raise
        return None
