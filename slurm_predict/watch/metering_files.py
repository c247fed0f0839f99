"""What meters saw: `runs/meterings/RUN/INVOCATION/RANK.json` in the user's state folder.

RUN is the job's id as sacct prints it. Each process rewrites only its own file.
"""

import os
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.measure.usage import Metering, Span
from slurm_predict.records.codec import decode, encode
from slurm_predict.records.frozen import replace
from slurm_predict.site.atomic_files import Format, make_folder

_FORMAT = Format("metering", private=True)
_COLUMNS = [field.name for field in fields(Span)]


def steps_folder(run_folder: Path) -> Path:
    """Where the hook in a recorded job reports."""
    return run_folder / "steps"


def save_metering(run_folder: Path, metering: Metering) -> None:
    """Spans are stored as rows under one header, which makes the file a third of the size."""
    document = encode(replace(metering, tracks=()))
    document["columns"] = _COLUMNS
    document["tracks"] = [
        encode(replace(track, spans=()))
        | {"spans": [[_short(getattr(span, name)) for name in _COLUMNS] for span in track.spans]}
        for track in metering.tracks
    ]
    _FORMAT.write(run_folder / metering.invocation / f"{metering.rank}.json", document)


def _short(value: object) -> object:
    return round(value, 6) if isinstance(value, float) else value


def load_meterings(run_folder: Path, invocation: str = "*") -> list[Metering]:
    """A file that cannot be read is left out."""
    meterings = []
    of_the_hook = set(steps_folder(run_folder).glob("*"))
    for path in sorted(set(run_folder.glob(f"{invocation}/*.json")) - of_the_hook):
        with suppress(FileNotFoundError, InputError, ValueError, KeyError, TypeError):
            document = _FORMAT.read(path)
            for track in document["tracks"]:
                track["spans"] = [dict(zip(document["columns"], row, strict=True)) for row in track["spans"]]
            meterings.append(decode(Metering, document))
    return meterings


def join_invocation(run_folder: Path, step: str, rank: str) -> str:
    """The name that the ranks of a step agree on for their next command, without talking to each other."""
    return next(name for n in count() if _claim(run_folder / (name := f"{step}.{n}") / f"{rank}.started"))


def leave_invocation(run_folder: Path, invocation: str, rank: str, ranks: int) -> bool:
    """True for exactly one of the ranks, once all have left."""
    folder = run_folder / invocation
    (folder / f"{rank}.ended").touch(0o600)
    return sum(name.endswith(".ended") for name in os.listdir(folder)) >= ranks and _claim(folder / "summed")


def _claim(path: Path) -> bool:
    make_folder(path.parent, private=True)
    try:
        path.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True
