"""The user's own submissions, one file each, under `runs` in the state folder.

    pending/NAME        submitted, and not yet seen to end
    ended/NAME          every other run

NAME holds the time of submission and the job's id, so listing a folder answers most questions.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from slurm_predict.digests import digest
from slurm_predict.runs.run_record import Run
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places, names_in, private_folder, runs_folder

_NAME = re.compile(r"(\d{13})-(\d+)\.json")


def family_by_name(name: str) -> str:
    return f"named-{digest(name)}"


def upgrade_observation(seen: dict[str, Any], family: str) -> list[dict[str, Any]]:
    """Version 1 had one key in place of the settings. Returns a signature for each of its tasks."""
    identity = seen.pop("identity")
    shared = {"family": family, "code": {"": identity["code"]}, "data": identity.get("data", {})}
    signatures = [{**shared, "stages": stages} for stages in seen.pop("tasks")]
    seen["signature"] = signatures[0]
    return signatures


def _upgraded(run: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 had no signature, and its prediction had a flag for a lower bound instead of its trust."""
    signatures = upgrade_observation(run["seen"], family_by_name(run["name"]))
    if len(signatures) > 1:
        run["tasks"] = {f"kind {at}": signature for at, signature in enumerate(signatures)}
    if run["predicted"].pop("lower_bound", False):
        run["predicted"]["trust"] = "lower bound"
    return run


_FORMAT = Format("run", 2, private=True, upgrade=_upgraded)


class RunEntry(NamedTuple):
    submitted: float
    job_id: str
    folder: Path
    name: str


def entries(places: Places, kind: Literal["pending", "ended"]) -> list[RunEntry]:
    """Oldest first."""
    return _entries(runs_folder(places) / kind)


def find_run(places: Places, job_id: str) -> Run | None:
    """The latest with that id, or with that of the array to which the task belongs."""
    suffix = f"-{job_id.partition('_')[0]}.json"
    for kind in ("pending", "ended"):
        if runs := load_runs(_entries(runs_folder(places) / kind, suffix)[-1:]):
            return runs[0]
    return None


def released_copies(places: Places) -> list[RunEntry]:
    """Version 1 kept copies of each program's latest instructive runs, under `programs/KEY/`."""
    programs = runs_folder(places) / "programs"
    return sorted(entry for key in names_in(programs) for entry in _entries(programs / key))


def load_runs(wanted: Iterable[RunEntry]) -> list[Run]:
    """A file that is damaged, or that another process has just moved, is left out."""
    return _FORMAT.read_all_sound((entry.folder / entry.name for entry in wanted), Run)


def save_run(places: Places, run: Run) -> None:
    """The pending file goes last, so that whoever finds it after a crash writes the same files again."""
    name = f"{round(run.submitted * 1000):013}-{run.job_id}.json"
    if run.outcome is None:
        _FORMAT.write(private_folder(places, "pending") / name, run)
        return
    _FORMAT.write(private_folder(places, "ended") / name, run)
    (runs_folder(places) / "pending" / name).unlink(missing_ok=True)


def _entries(folder: Path, suffix: str = "") -> list[RunEntry]:
    names = sorted(name for name in names_in(folder) if name.endswith(suffix))
    return [RunEntry(int(m[1]) / 1000, m[2], folder, m[0]) for name in names if (m := _NAME.fullmatch(name))]
