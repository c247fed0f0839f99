"""`submit --record`: the same job, with a meter beside it and a step counter inside its Pythons.

Nothing is wrapped around the script. A few words go in front of its first command, on the same
line, and the shell that Slurm starts is still the user's. So its output, exit status, signals,
`$0`, line numbers and requeueing are its own. If those words fail, the script just goes on.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.records.job import Job
from slurm_predict.store.places import locate
from slurm_predict.store.runs import meterings_folder

WATCHER = (sys.executable, "-P", "-m", "slurm_predict.watch.watcher")
_SHELLS = re.compile(rb"#![^\n]*[/ \t](ba|da|k|z)?sh([ \t][^\n]*)?\n")
_HEADER = re.compile(rb"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*")
_ASKS_ITS_PATH = re.compile(rb"scontrol[^\n]*Command|squeue[^\n]*(%o|[Cc]ommand)")


class Recorded(NamedTuple):
    args: tuple[str, ...]  # all of sbatch's
    stdin: bytes | None
    env: Mapping[str, str]
    script: bytes


def recorded(job: Job) -> Recorded:
    """Raises SpredictError for a job that would not behave the same."""
    submission = job.submission
    if not _SHELLS.match(submission.script):
        raise SpredictError(
            "only a script for sh, bash, ksh or zsh can be recorded; use `spredict run` in it"
        )
    if submission.script_path and _ASKS_ITS_PATH.search(submission.script):
        raise SpredictError(
            "the script asks Slurm for its own path, which recording hides; use `spredict run`"
        )
    if job.more_components:
        raise SpredictError("a heterogeneous job cannot be recorded; use `spredict run` in it")
    try:
        script = _with_watcher(submission.script, meterings_folder(locate(submission.env)[0], create=True))
    except OSError as error:
        raise SpredictError(f"cannot create {error.filename}: {error.strerror}") from error

    options = submission.options[: len(submission.options) - (submission.options[-1:] == ("--",))]
    if submission.script_path is None and "wrap" in job.request.options:
        command = os.fsdecode(script.split(b"\n", 3)[3].removesuffix(b"\n"))  # after sbatch's own three lines
        return Recorded((*options, f"--wrap={command}"), None, submission.env, script)
    if submission.script_path is not None and "job-name" not in job.request.options:
        options += (f"--job-name={os.path.basename(submission.script_path)}",)
    arguments = ("/dev/stdin", *submission.script_args) if submission.script_args else ()
    return Recorded((*options, *arguments), script, submission.env, script)


def _with_watcher(script: bytes, meterings: Path) -> bytes:
    header = _HEADER.match(script)
    at = header.end() if header else 0
    watcher = shlex.join([*WATCHER, "job", os.fspath(meterings)])
    start = os.fsencode(f'{{ eval "$({watcher} $$ 3>&1 >/dev/null </dev/null)" || :; }} 2>/dev/null; ')
    # A script that submits itself again already has it. One of comments alone has nothing to record.
    if script.startswith((start, b"#"), at) or at == len(script):
        return script
    return script[:at] + start + script[at:]
