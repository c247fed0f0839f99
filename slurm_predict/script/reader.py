"""A submission, understood: what it requests and what it trains. Nothing of it is run."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from slurm_predict.records.job import Job, Origin, Submission, Task, Training
from slurm_predict.script.directives import script_text
from slurm_predict.script.hints import hinted, read_hints
from slurm_predict.script.request import read_requests

_FLAGS = {"model": "workload", "arch": "workload", "dataset": "dataset", "precision": "precision"}
_COUNTS = {"batch-size": "batch_per_gpu", "epochs": "epochs", "steps": "steps", "max-steps": "steps"}


def read_job(submission: Submission, *, site_dir: Path | None, open_files: bool = True) -> Job:
    name = submission.script_path or "script"
    text = script_text(submission.script, name)
    requests, notes = read_requests(submission, text, name)
    hints = read_hints(text, name, submission.hints)
    trainings = []
    for number, line in enumerate(text.replace("\\\n", " ").split("\n"), 1):
        if "python" in line and not line.startswith("#"):
            words = [part for word in line.split() for part in word.split("=", 1)]
            flags = {a[2:].replace("_", "-"): b for a, b in pairwise(words)}
            found: dict[str, Any] = {_FLAGS[a]: b.lower() for a, b in flags.items() if a in _FLAGS}
            found |= {_COUNTS[a]: int(b) for a, b in flags.items() if a in _COUNTS and b.isdigit()}
            program = next((str(submission.cwd / word) for word in words if word.endswith(".py")), None)
            origin = Origin(name, number)
            trainings.append(Training(**found, origin=origin, program=program, cwd=str(submission.cwd)))
    tasks = (hinted(Task(tuple(trainings)), hints),)
    stated = {key: hint.text for key, hint in hints.items()}
    return Job(submission, requests[0], tuple(requests[1:]), tasks, False, stated, tuple(notes))
