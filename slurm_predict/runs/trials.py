"""A short run is often a trial of a long job, and what cut it short may lie in a file that was not read."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from slurm_predict.records.job import Job

SHORT_S = 600
MOST_ENTRIES = 1000  # looked at in one folder
_MAY_STEER = re.compile(r".*\.(py|ya?ml|toml|gin|cfg|ini|mk)|[Mm]akefile|.*(conf|cfg|param|setting).*\.json")
_HOLDS_SETTINGS = re.compile(r"conf|cfg|param|setting")


def doubt(job: Job, runtime_s: float, seen_at: float, *, changed: bool) -> str:
    """Why what took that long at that time is no proof for the job, if it is not."""
    if runtime_s >= SHORT_S:
        return ""
    if changed:
        return "its code has changed since a short trial"
    trainings = [training for task in job.tasks for training in task.trainings]
    cwd = os.path.normpath(job.submission.cwd / job.request.options.get("chdir", ""))
    judged = {path for training in trainings for path in training.files}
    judged.add(os.path.normpath(job.submission.cwd / (job.submission.script_path or "")))
    for folder in sorted({cwd, *(training.cwd for training in trainings if training.cwd)})[:4]:
        for path in _steering(folder):
            with suppress(OSError):
                if path not in judged and os.stat(path).st_mtime > seen_at:
                    return f"{Path(path).name} has changed since a short trial"
    return ""


def _steering(folder: str, depth: int = 0) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, MOST_ENTRIES):
            if _MAY_STEER.fullmatch(entry.name) or (depth and entry.name.endswith(".json")):
                yield entry.path
            elif depth < 2 and (depth or _HOLDS_SETTINGS.match(entry.name)) and entry.is_dir():
                yield from _steering(entry.path, depth + 1)
