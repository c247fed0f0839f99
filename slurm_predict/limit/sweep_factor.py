"""The measured safety factor for limits that rest on a sweep alone. It is public, and names no one."""

from contextlib import suppress
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

DEFAULT_SWEEP_FACTOR = 1.5  # until it has been measured
_FORMAT = Format("sweep-factor")


def _path(places: Places) -> Path:
    return places.data / "sweep-factor.json"


def save_sweep_factor(places: Places, factor: float, *, jobs: int, risk: float, now: float) -> None:
    _FORMAT.write(_path(places), {"factor": factor, "jobs": jobs, "risk": risk, "time": now})


def load_sweep_factor(places: Places) -> float | None:
    """Return the factor, or None if none has been measured or its file cannot be used."""
    with suppress(FileNotFoundError, InputError, KeyError, TypeError, ValueError):
        factor = float(_FORMAT.read(_path(places))["factor"])
        return factor if 1 <= factor <= 100 else None
    return None
