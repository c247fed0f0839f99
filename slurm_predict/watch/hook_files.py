"""Loading the hook into a job's Pythons, and reading the folder to which it reports."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from slurm_predict.digests import code_digest
from slurm_predict.resources import shipped
from slurm_predict.site.atomic_files import Format
from slurm_predict.watch.hook_report import HookReport, LoadedModules

REPORT = Format("hook-report")
MODULES = Format("hook-modules")


def hook_env(
    env: Mapping[str, str], folder: Path, mode: Literal["record", "probe", "sweep"] = "record"
) -> dict[str, str]:
    """The variables to add to `env`. The folder must exist, and every node must see it."""
    boot, startup = str(shipped("payload", "boot")), str(shipped("payload", "boot/startup.sh"))
    others = [entry for entry in env.get("PYTHONPATH", "").split(":") if entry != boot]
    added = {
        "SPREDICT_HOOK": mode,
        "SPREDICT_HOOK_DIR": str(folder),
        "SPREDICT_HOOK_PATH": boot,
        "PYTHONPATH": ":".join([boot, *others]) if any(others) else boot,
        "BASH_ENV": startup,
    }
    if env.get("BASH_ENV", startup) != startup:
        added["SPREDICT_BASH_ENV"] = env["BASH_ENV"]
    return added


def read_reports(folder: Path) -> list[HookReport]:
    """One for each process that reported, earliest first."""
    reports = REPORT.read_all_sound(folder.glob("process-*.json"), HookReport)
    return sorted(reports, key=lambda report: report.started)


def read_modules(folder: Path) -> list[LoadedModules]:
    """Earliest first."""
    notes = MODULES.read_all_sound(folder.glob("modules-*.json"), LoadedModules)
    return sorted(notes, key=lambda note: (note.started, note.failed, len(note.files)))


def loaded_code(notes: Iterable[LoadedModules]) -> dict[str, str]:
    """A digest for each file that was loaded. That of a file which has been edited since is empty."""
    code = {}
    for note in notes:
        for path in note.files:
            with suppress(OSError):
                code[path] = code_digest(path) if os.stat(path).st_mtime <= note.started else ""
    return code
