"""Submitting a job so that it starts its own watcher.

Nothing is wrapped around the script, and no step is added. Bash reads `BASH_ENV` before a script, so a bash
script goes to Slurm as it is. Any other shell gets a few words in front of its first command, on the same
line. Either way the shell that Slurm starts is the user's own, and if the watcher fails, the script goes on.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from typing import NamedTuple

from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job
from slurm_predict.resources import shipped
from slurm_predict.watch.plan import BACKSTOP_VARIABLE, PLAN, PLAN_VARIABLE, Plan

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_HEADER = re.compile(rb"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*")
_SKIPS_BASH_ENV = re.compile(rb"#![^\n]*[ \t](--posix|-[a-z]*[ip][a-z]*)\s")
_LOGS_IN = re.compile(rb"#![^\n]*[ \t](--login|-[a-z]*l[a-z]*)\s")
_TESTS_PYTHONPATH = re.compile(rb'\$\{PYTHONPATH:?[-=]|-[zn] "?\$\{?PYTHONPATH')


class Watched(NamedTuple):
    options: tuple[str, ...]  # to follow the submission's own
    env: Mapping[str, str]
    script: bytes  # as it will run
    replaces_file: bool = False  # sbatch must be given `script` on its standard input


def obstacle(job: Job) -> str:
    """Why the job cannot be watched without its noticing, if it cannot."""
    options = job.request.options
    if job.shell not in _SHELLS:
        return "only a script for sh, bash, ksh or zsh can be watched"
    if "export-file" in options or options.get("export", "").upper() == "NIL":
        return "the job's environment cannot be added to"
    if options.keys() & {"container", "container-image"}:
        return "the script itself runs in a container"
    if job.asks_its_path and job.submission.script_path and not _reads_bash_env(job):
        return "the script asks Slurm for its own path, and only bash can be watched without hiding that"
    return ""


def passes_all_variables(job: Job) -> bool:
    return "ALL" in job.request.options.get("export", "ALL").upper().split(",")


def watched(job: Job, plan: Plan, *, keeps_output: bool) -> Watched:
    """`keeps_output`: the job may be restarted, and Slurm would then empty its output files."""
    from slurm_predict.watch.rescue import backstop  # `predict` needs none of it

    submission, export = job.submission, job.request.options.get("export", "ALL")
    passes_all = passes_all_variables(job)
    # Only bash can be made to hide the hook's folder from a script that looks whether PYTHONPATH is set.
    would_notice = job.shell != "bash" and _TESTS_PYTHONPATH.search(submission.script)
    plan = replace(plan, hooked=not would_notice, export=None if passes_all else export)
    added = {
        PLAN_VARIABLE: PLAN.dump(plan).decode(),
        "SPREDICT_WATCH_PYTHON": sys.executable,
        "SPREDICT_WATCH_BOOT": str(shipped("payload", "boot")),
        BACKSTOP_VARIABLE: backstop(plan.terms),
    }
    options = []
    if keeps_output:
        options.append("--open-mode=append")
        added["SPREDICT_WATCH_EMPTIES"] = "1"
    if _reads_bash_env(job):
        added |= _bash_env(submission.env)
    if not passes_all:
        own = [] if export.upper() == "NONE" else [export]
        options.append(f"--export={','.join([*own, *added])}")
    call = Watched(tuple(options), {**submission.env, **added}, submission.script)
    return call if _reads_bash_env(job) else _with_words(call, job)


def _reads_bash_env(job: Job) -> bool:
    submission = job.submission
    if job.shell != "bash" or _SKIPS_BASH_ENV.match(submission.script):
        return False
    if "BASH_ENV" in job.request.options.get("export", ""):
        return False
    # A site whose profile sets the variable, as Lmod's does, would replace ours in a login shell.
    return not (_LOGS_IN.match(submission.script) and submission.env.get("BASH_ENV"))


def _bash_env(env: Mapping[str, str]) -> dict[str, str]:
    """Our start-up file reads the one that it replaces."""
    startup = str(shipped("payload", "boot/startup.sh"))
    own: str | None = env.get("BASH_ENV", startup)
    own = env.get("SPREDICT_BASH_ENV") if own == startup else own
    return {"BASH_ENV": startup, "SPREDICT_BASH_ENV": own} if own else {"BASH_ENV": startup}


def _with_words(call: Watched, job: Job) -> Watched:
    file = shlex.quote(str(shipped("payload", "boot/watch.sh")))
    words = os.fsencode(f"{{ [ ! -r {file} ] || . {file}; }} 8>&1 9>&2 2>/dev/null; ")
    submission, script = job.submission, call.script
    header = _HEADER.match(script)
    at = header.end() if header else 0
    # A script that submits itself again has the words already. One of comments alone has nothing to watch.
    if script.startswith((words, b"#"), at) or at == len(script):
        return call
    script = script[:at] + words + script[at:]
    if submission.script_path is None and "wrap" in job.request.options:
        command = os.fsdecode(script.split(b"\n", 3)[3].removesuffix(b"\n"))  # after sbatch's own three lines
        return call._replace(options=(*call.options, f"--wrap={command}"), script=script)
    options = call.options
    if submission.script_path is not None and "job-name" not in job.request.options:
        options += (f"--job-name={os.path.basename(submission.script_path)}",)
    return Watched(options, call.env, script, replaces_file=True)
