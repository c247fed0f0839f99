"""A user's copy of their own recent jobs. It is a cache: if it is damaged or unwritable, it is ignored."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import from_columns, to_columns
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

_FORMAT = Format("own-history", private=True)


class OwnJobs(NamedTuple):
    slices: Sequence[AccountedJob] = ()
    asked: float = 0  # when sacct was last asked
    until: float = 0  # when it last answered
    failures: int = 0  # how often it has failed since it last answered
    imported: Sequence[str] = ()  # the files of the site's history that were searched


def _path(places: Places, user: str) -> Path:
    """The name depends on the site's folder, since one home folder may serve several sites."""
    key = zlib.crc32(f"{places.data} {user}".encode(errors="backslashreplace"))
    return places.state / "cache" / f"history-{key:08x}.json"


def load_own_jobs(places: Places, user: str) -> OwnJobs:
    path = _path(places, user)
    with suppress(OSError, SpredictError, LookupError, TypeError):
        data = _FORMAT.read(path)
        return OwnJobs(**{**data, "slices": from_columns(data["slices"], path)})
    return OwnJobs()


def save_own_jobs(places: Places, user: str, own: OwnJobs) -> None:
    with suppress(SpredictError):
        _FORMAT.write(_path(places, user), {**own._asdict(), "slices": to_columns(own.slices)})
