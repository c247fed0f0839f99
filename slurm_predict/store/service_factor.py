"""The measured factor for sweep-only limits. It is published: it names no user or job."""

from contextlib import suppress
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.store.files import Format
from slurm_predict.store.places import Places

_FORMAT = Format("sweep-factor")


def _path(places: Places) -> Path:
    return places.data / "sweep-factor.json"


def save_sweep_factor(places: Places, factor: float, *, jobs: int, risk: float, now: float) -> None:
    _FORMAT.write(_path(places), {"factor": factor, "jobs": jobs, "risk": risk, "time": now})


def load_sweep_factor(places: Places) -> float | None:
    """None until one is measured, or if its file cannot be used: the default then serves."""
    with suppress(FileNotFoundError, InputError, KeyError, TypeError, ValueError):
        factor = float(_FORMAT.read(_path(places))["factor"])
        return factor if 1 <= factor <= 100 else None
    return None
