"""The variables that payload/boot/watch.sh works with, and the commands that the watcher gives it."""

import math
import os
import shlex
from pathlib import Path

from slurm_predict.units import slurm_duration
from slurm_predict.watch.hook_report import hook_env
from slurm_predict.watch.plan import Plan, Terms
from slurm_predict.watch.rescue import RESTARTING, last_moment_s

BACKSTOP_VARIABLE = "SPREDICT_WATCH_BACKSTOP"


def backstop(terms: Terms) -> str:
    """What the shell needs to carry out the last resort by itself; empty if there is none to carry out.

    It acts a little after the watcher would have, so it matters only if that is dead, stuck or missing.
    """
    if not terms.may_restart or terms.limit_s >= terms.full_s:
        return ""
    margin_s = terms.limit_s - terms.signal_lead_s - last_moment_s(terms.limit_s, terms.signal_lead_s)
    lead_s = math.ceil(terms.signal_lead_s + margin_s / 2)
    full = slurm_duration(terms.full_s)
    line = f"this job is about to reach a limit that spredict chose; {RESTARTING} {full}"
    return shlex.join([f"{terms.limit_s:.0f}", str(lead_s), full, line])


def shell_setup(plan: Plan, terms: Terms, hook_folder: Path | None, log: int) -> str:
    """Commands for the batch shell. `log` is a descriptor of the job's standard output."""
    commands = [f"__spredict_watcher={os.getpid()}", f"{BACKSTOP_VARIABLE}={shlex.quote(backstop(terms))}"]
    if hook_folder is None:
        return "\n".join(commands)
    variables = hook_env(os.environ, hook_folder)
    variables["SPREDICT_HOOK_JOB"] = os.environ.get("SLURM_JOB_ID", "")
    variables["SPREDICT_HOOK_LOG"] = str(os.fstat(log).st_ino)
    if plan.export is not None:
        variables["SLURM_EXPORT_ENV"] = _for_steps(plan.export, variables)
    commands += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join(commands)


def _for_steps(export: str, variables: dict[str, str]) -> str:
    """srun passes on only what the job's `--export` names. It must pass the hook, and nothing more."""
    own = [] if export.upper() == "NONE" else export.split(",")
    ours = [name for name in variables if name.startswith("SPREDICT_HOOK")]
    if not any(entry.partition("=")[0] == "PYTHONPATH" for entry in own):
        ours.append(f"PYTHONPATH={variables['SPREDICT_HOOK_PATH']}")
    return ",".join([*own, *ours])
