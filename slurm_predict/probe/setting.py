"""How the user's script is started in a probe: its command line, its variables, and where it may write."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from slurm_predict.hostlist import array_ids
from slurm_predict.payload.patches import TRACKERS_OFF
from slurm_predict.records.job import Job
from slurm_predict.resources import shipped
from slurm_predict.script.environment import set_by_export
from slurm_predict.script.reader import absolute_paths, lines_of_command
from slurm_predict.slurm.this_machine import job_variables, local_job_id

MOST_PLACES, MOST_FILE_BYTES = 256, 1 << 20
_SYSTEM = re.compile(r"/(s?bin|boot|dev|etc|lib\w*|proc|run|sys|usr)(/|$)")


def script_name(script_path: str | None) -> str:
    return os.path.basename(script_path or "slurm_script")


def script_command(job: Job, script: Path) -> list[str]:
    """Bash stands in for sh, since only bash can be made to keep the hook and to stop after the training."""
    words = list(job.shebang)
    if "sh" in map(os.path.basename, words) and (bash := shutil.which("bash")):
        words = [bash, *(word for word in words[1:] if word.startswith("-"))]
    return [*words, str(script), *job.submission.script_args]


def script_env(job: Job, *, local: bool) -> dict[str, str]:
    """As the real job, or its first array task, would have it."""
    submission, options = job.submission, job.request.options
    env = dict(os.environ)
    job_id = local_job_id() if local else env["SLURM_JOB_ID"]
    tasks = array_ids(options["array"]) if options.get("array") else []
    task = next(iter(job.tasks[0].array_ids or tasks), None)
    if local:
        env |= set_by_export(options.get("export", ""))
    env |= job_variables(job_id, submission.cwd, task)
    if tasks:
        facts = {"COUNT": len(tasks), "MIN": min(tasks), "MAX": max(tasks)}
        env |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}
    if not local:
        env["SLURM_JOB_NAME"] = options.get("job-name") or script_name(submission.script_path)
        del env["SPREDICT_JOB_ID"]
    return env


def forced(job: Job, seconds: float, reports: Path) -> dict[str, str]:
    """For every process of the job, whatever `srun --export` says."""
    binds = f"{shipped('payload')},{reports}"
    variables = {**TRACKERS_OFF, **_gate(job)}
    variables |= {"SPREDICT_PROBE_SECONDS": str(seconds), "PYTHONUNBUFFERED": "1"}
    if any(training.container for training in job.tasks[0].trainings):
        variables |= {f"{runtime}_BINDPATH": binds for runtime in ("APPTAINER", "SINGULARITY")}
    return variables


def _gate(job: Job) -> dict[str, str]:
    """The lines of the last training command, after which payload/boot/startup.sh stops the shell."""
    submission, trainings = job.submission, job.tasks[0].trainings
    sure = [training for training in trainings if training.certain] or trainings
    origin = sure[-1].origin if sure else None
    if origin is None or origin.line is None:
        return {}
    file, first, last = lines_of_command(submission, origin)
    return {
        "SPREDICT_TRAINING_FILE": script_name(file),
        "SPREDICT_TRAINING_LINE": str(first),
        "SPREDICT_TRAINING_END": str(last),
    }


def places(job: Job, cwd: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    """Where a job may want to write. A place that is missed here is read-only in the probe, never exposed."""
    home = Path(env.get("HOME", "/"))
    usual = [str(cwd), str(home), "/tmp", "/var/tmp", "/dev/shm", f"/run/user/{os.getuid()}"]
    paths = [path for text in _texts(job, env) for path in absolute_paths(text, env)]
    named = [path for path in paths if not _SYSTEM.match(path)]
    linked = map(os.path.realpath, (*_links(cwd, 2), *_links(home, 1), *_links(home / ".cache", 1)))
    own = [f"{place}/{env['USER']}" for place in named if "USER" in env and place.count("/") <= 2]
    return tuple(dict.fromkeys([*usual, *linked, *named, *own, str(cwd.parent)]))[:MOST_PLACES]


def _texts(job: Job, env: Mapping[str, str]) -> Iterator[str]:
    yield from (*job.hints.values(), *job.submission.script_args, *job.request.options.values(), *job.paths)
    trainings = [training for task in job.tasks[:1] for training in task.trainings]
    for training in trainings:
        yield from filter(None, (training.cwd, *training.arguments))
    yield from (text for name, text in env.items() if ":" not in text and not name.startswith(("_", "BASH")))
    for file in dict.fromkeys(file for training in trainings for file in training.files):
        with suppress(OSError), open(file, errors="replace") as text:
            yield text.read(MOST_FILE_BYTES)


def _links(folder: Path, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, 200):
            if entry.is_symlink():
                yield entry.path
            elif depth > 1 and entry.is_dir():
                yield from _links(Path(entry), depth - 1)
