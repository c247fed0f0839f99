"""A note that the watcher could not have rescued a job. While it stands, no limit is shortened on its word.

Only a real job shows that a node cannot see spredict's files, or that a site refuses every update.
"""

from pathlib import Path

from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places, runs_folder

NO_WATCHER = "its watcher left no record"
_FORMAT = Format("setback", private=True)
_STANDS_FOR_S = 30 * 86400


@frozen
class Setback:
    job_id: str
    time: float
    why: str


def _path(places: Places) -> Path:
    return runs_folder(places) / "setback.json"


def load_setback(places: Places, now: float) -> Setback | None:
    setback = _FORMAT.read_if_sound(_path(places), Setback)
    return setback if setback and now - setback.time < _STANDS_FOR_S else None


def note_setback(places: Places, setback: Setback) -> None:
    _FORMAT.write(_path(places), setback)


def note_working_watcher(places: Places, submitted: float) -> None:
    """A later job whose watcher did start ends the doubt about that."""
    setback = load_setback(places, submitted)
    if setback and setback.why == NO_WATCHER and setback.time < submitted:
        _path(places).unlink(missing_ok=True)
