"""Loading the hook into a job's Pythons, and reading its reports. `payload/` writes these as plain JSON."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from slurm_predict.digests import code_digest
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen
from slurm_predict.resources import shipped
from slurm_predict.site.atomic_files import Format

REPORT = Format("hook-report")
MODULES = Format("hook-modules")


@frozen
class Forecast:
    """The work ahead of a process, as it looked after step `at_step`."""

    at_step: int
    total_steps: int
    kind: StepsKind
    reason: str = ""  # how the total was found, or why it is only a bound
    pauses: int = 0  # times that training will halt for a new epoch or a validation
    validation_batches: int = 0
    other_steps: int = 0  # of the total, those taken by code that has not run yet


@frozen
class LoadedModules:
    """The user's own files that a Python had loaded, at its first step or at its exit.

    Of Pythons that loaded the same files and ended alike, only the first leaves one.
    """

    started: float
    files: tuple[str, ...]  # absolute paths, the main script first
    failed: bool = False  # it ended in an uncaught exception


@frozen
class HookReport:
    """One Python process. All times are Unix times."""

    host: str
    pid: int
    state: Literal["loaded", "training", "enough", "finished", "failed"]
    started: float
    written: float
    rank: int = 0
    steps: int = 0  # optimizer steps; backward passes in a program without torch.optim
    samples: int | None = None  # over all ranks, if a DataLoader makes the batches
    first_step: float | None = None
    last_step: float | None = None
    data_wait_s: float | None = None  # since the first step
    paused_s: float | None = None  # since the first step: what gaps far longer than the usual step had extra
    pauses: int = 0  # the number of such gaps, which are validations, checkpoints and the like
    forecast: Forecast | None = None  # the best so far
    loop_lengths: tuple[int, ...] = ()  # of those loops around the step that are known, outermost first
    fingerprint: Fingerprint | None = None  # without what only a meter can tell
    # The rest is filled in only in a probe.
    forecasts: tuple[Forecast, ...] = ()  # each, as it was made
    gaps_s: tuple[float, ...] = ()  # from each step to the next, without the hook's own time
    backwards: int = 0
    program: str | None = None
    gpu_memory_mib: float | None = None
    error: str | None = None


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
