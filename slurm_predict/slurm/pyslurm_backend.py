"""Nodes and accounting through pyslurm, where it imports and matches the cluster.

Each function returns None if the caller should use Slurm's commands instead.
`SPREDICT_BACKEND=commands` turns pyslurm off; `=pyslurm` makes its failure an error.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from slurm_predict.errors import SlurmError
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.cluster import NodeType
from slurm_predict.records.codec import decode
from slurm_predict.slurm.calling import run


def node_types(timeout_s: float) -> tuple[NodeType, ...] | None:
    answer = _ask({}, timeout_s)
    return None if answer is None else decode(tuple[NodeType, ...], answer)


def jobs(
    start: float, end: float, timeout_s: float, *, ids: Sequence[str] = (), user: str | None = None
) -> tuple[list[AccountedJob], list[str]] | None:
    """Return a period's jobs that ran in one piece, and the ids of those that were requeued."""
    if not all(job_id.isdigit() for job_id in ids):  # it cannot select an array task
        return None
    users = [user] if user else []
    conditions = {"start_time": int(start), "end_time": int(end) + 1, "ids": ids, "users": users}
    answer = _ask({"jobs": conditions}, timeout_s)
    if answer is None:
        return None
    return [decode(AccountedJob, job) for job in answer["whole"]], answer["requeued"]


def problem() -> str | None:
    """Say why pyslurm is not used, or return None if it is."""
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
        return _run(question, timeout_s / 2)  # leave half the time for falling back on the commands
    except SlurmError:
        if os.environ.get("SPREDICT_BACKEND") == "pyslurm":
            raise
        return None
