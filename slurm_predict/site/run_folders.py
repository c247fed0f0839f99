"""The private folder `runs` in the user's state folder, and that of the meterings within it."""

import os
from pathlib import Path

from slurm_predict.site.atomic_files import make_folder
from slurm_predict.site.places import Places


def runs_folder(places: Places) -> Path:
    return places.state / "runs"


def private_folder(places: Places, *names: str) -> Path:
    """Create a folder under `runs`, which only its owner can enter."""
    folder = runs_folder(places)
    for name in ("", *names):
        make_folder(folder := folder / name, private=True)
    return folder


def meterings_folder(places: Places, *, create: bool = False) -> Path:
    return private_folder(places, "meterings") if create else runs_folder(places) / "meterings"


def was_metered(places: Places, run_id: str) -> bool:
    return os.path.isdir(meterings_folder(places) / run_id)


def metered_ids(places: Places) -> list[str]:
    return names_in(meterings_folder(places))


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
