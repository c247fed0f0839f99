"""Notes that root leaves on a compute node for the epilog to find. They last until the node restarts."""

from collections.abc import Mapping
from pathlib import Path

from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format

_POWER_LIMIT, _COUNTERS = Format("power-limit"), Format("energy-counters")


@frozen
class LimitNote:
    """The power limit that a GPU had before a job changed it."""

    uuid: str
    watts: float
    job_id: str | None = None


@frozen
class CounterNote:
    """The energy counters of a job's GPUs at its start."""

    time: float
    counters_j: Mapping[str, float | None]  # by UUID


def notes_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("SPREDICT_NODE_DIR") or "/run/spredict-node")


def note_limit(folder: Path, note: LimitNote) -> None:
    _POWER_LIMIT.write(_limit_file(folder, note.uuid), note)


def noted_limit(folder: Path, uuid: str) -> LimitNote | None:
    return _POWER_LIMIT.read_if_sound(_limit_file(folder, uuid), LimitNote)


def forget_limit(folder: Path, uuid: str) -> None:
    _limit_file(folder, uuid).unlink(missing_ok=True)


def note_counters(folder: Path, job_id: str, note: CounterNote) -> None:
    _COUNTERS.write(folder / f"counters-{job_id}.json", note)


def take_counters(folder: Path, job_id: str) -> CounterNote | None:
    """Read the note that the prolog left for this job, and remove it."""
    path = folder / f"counters-{job_id}.json"
    note = _COUNTERS.read_if_sound(path, CounterNote)
    path.unlink(missing_ok=True)
    return note


def _limit_file(folder: Path, uuid: str) -> Path:
    return folder / f"power-limit-{uuid}.json"
