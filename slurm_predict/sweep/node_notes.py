"""Notes that root leaves on a compute node for the epilog to find. They last until the node restarts."""

from collections.abc import Mapping
from pathlib import Path

from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format

_COUNTERS = Format("energy-counters")


@frozen
class CounterNote:
    """The energy counters of a job's GPUs at its start."""

    time: float
    counters_j: Mapping[str, float | None]  # by UUID


def notes_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("SPREDICT_NODE_DIR") or "/run/spredict-node")


def note_counters(folder: Path, job_id: str, note: CounterNote) -> None:
    _COUNTERS.write(folder / f"counters-{job_id}.json", note)


def take_counters(folder: Path, job_id: str) -> CounterNote | None:
    """Read the note that the prolog left for this job, and remove it."""
    path = folder / f"counters-{job_id}.json"
    note = _COUNTERS.read_if_sound(path, CounterNote)
    path.unlink(missing_ok=True)
    return note
