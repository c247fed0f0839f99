"""The variables that a batch script starts with."""

import math
import os
from collections.abc import Sequence

from slurm_predict.records.job import Request, Submission
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.script.text import SOMETHING, UNKNOWN

ARRAY_INDEX = "SLURM_ARRAY_TASK_ID"
_KINDS = shipped_words("slurm.toml", "job_variables")


def node_count(request: Request) -> int | None:
    """The job's number of nodes, or None where Slurm is free to choose it."""
    if request.nodes_vary:
        return None
    spreads = (request.ntasks or 1) > 1 or ("gpus" in request.options and (request.gpus or 1) > 1)
    return request.nodes or (None if spreads else 1)


class Environment:
    """Called with a name, it gives the variable's text, or None if it is not set."""

    def __init__(self, submission: Submission, requests: Sequence[Request], array_ids: Sequence[int]) -> None:
        self.index = UNKNOWN
        self.index_was_read = False
        options = requests[0].options
        export = options.get("export", "ALL")
        exports_all = "ALL" in export.upper().split(",")
        named = (*export.split(","), "HOME", "USER", "LOGNAME")
        self.exported = {name: text for name, text in submission.env.items() if exports_all or name in named}
        self.exported |= set_by_export(export)
        self.passes_all = exports_all and "export-file" not in options
        self.own = _array_variables(array_ids) | dict.fromkeys(_KINDS["never_empty"], SOMETHING)
        self.own |= dict.fromkeys(_KINDS["set_on_the_node"], UNKNOWN) | {"IFS": " \t\n", "OPTIND": "1"}
        script = os.path.basename(submission.script_path or "") or ("wrap" if "wrap" in options else "sbatch")
        self.own["SLURM_JOB_NAME"] = options.get("job-name", script)
        self.own["SLURM_SUBMIT_DIR"] = str(submission.cwd)
        if len(requests) == 1:
            self.own |= _request_variables(requests[0])
        self.is_array = bool(array_ids)

    def __call__(self, name: str) -> str | None:
        if name == ARRAY_INDEX and self.is_array:
            self.index_was_read = True
            return self.index
        if name in self.own:
            return self.own[name]
        if name.startswith(_KINDS["of_the_scheduler"]):
            return UNKNOWN
        if name in self.exported or self.passes_all:
            return self.exported.get(name)
        return UNKNOWN if name in _KINDS["from_a_login"] else None


def set_by_export(option: str) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in option.split(",") if "=" in entry)


def _array_variables(ids: Sequence[int]) -> dict[str, str | None]:
    values = {"TASK_COUNT": len(ids), "TASK_MIN": min(ids, default=0), "TASK_MAX": max(ids, default=0)}
    texts = {"JOB_ID": SOMETHING, "TASK_ID": SOMETHING, **values}
    return {f"SLURM_ARRAY_{name}": str(value) if ids else None for name, value in texts.items()}


def _request_variables(request: Request) -> dict[str, str | None]:
    from_options = shipped_table("slurm.toml")["option_variables"]
    found = {name: request.options.get(option) for name, option in from_options.items()}
    nodes = node_count(request)
    if nodes:
        found |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(nodes))
    if request.ntasks and not request.nodes_vary:
        found |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), str(request.ntasks))
    if request.partition and "," not in request.partition:
        found["SLURM_JOB_PARTITION"] = request.partition
    is_even = nodes == 1 or bool(request.options.keys() & {"gres", "gpus-per-node", "ntasks-per-node"})
    if nodes and request.gpus and is_even and "exclusive" not in request.options:
        found["SLURM_GPUS_ON_NODE"] = str(math.ceil(request.gpus / nodes))
    return found
