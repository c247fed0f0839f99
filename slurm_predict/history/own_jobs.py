"""A user's own recent jobs: from their sacct, and from the imported history if that is theirs to read."""

import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.history.archive import from_columns, read_segments, to_columns
from slurm_predict.history.job_features import WINDOW_S
from slurm_predict.history.recent_jobs import SiteHistory, latest, recent_segments
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

_LAG_S = 3600  # a job may reach accounting well after it ended
_MOST_FAILURES = 6  # each makes the pieces four times shorter
_FORMAT = Format("own-history", private=True)


class OwnJobs(NamedTuple):
    """The user's copy of them. It is a cache: if it is damaged or unwritable, it is ignored."""

    slices: Sequence[AccountedJob] = ()
    asked: float = 0  # when sacct was last asked
    until: float = 0  # when it last answered
    failures: int = 0  # how often it has given nothing, less how often it has answered since
    imported: Sequence[str] = ()  # the files of the site's history that were searched
    since: float = 0  # its answers cover the time from here to `until`; 0 if that is not known


def ask_accounting(places: Places, user: str, now: float, keep_s: float, timeout_s: float) -> None:
    """Asks sacct for the periods that are missing, the latest first, at most once in `keep_s`.

    What does not fit in `timeout_s` is left for the next time. After a failure the pieces are shorter.
    """
    own = load_own_jobs(places, user)
    if 0 <= now - own.asked < keep_s:
        return
    from slurm_predict.slurm.accounting import ended_slices, in_windows

    deadline, rows = time.monotonic() + timeout_s, list(own.slices)

    def ask(start: float, end: float) -> list[AccountedJob]:
        if (left_s := deadline - time.monotonic()) <= 0:
            raise SlurmError("no time is left to ask accounting")
        return ended_slices(start, end, user=user, timeout_s=left_s)

    oldest, window_s = now - WINDOW_S, WINDOW_S / 4 ** min(own.failures, _MOST_FAILURES)
    known_until = max(min(own.until, now) - _LAG_S, oldest) if own.since else oldest
    since = now
    with suppress(SlurmError):
        for reached, found in in_windows(now, known_until, window_s, ask):
            since, rows = reached, rows + found
        since = max(min(own.since, known_until), oldest)
        for reached, found in in_windows(since, oldest, window_s, ask):
            since, rows = reached, rows + found
    if since < now:
        own = own._replace(slices=latest(rows), since=since, until=now, failures=max(own.failures - 1, 0))
    else:
        own = own._replace(failures=min(own.failures + 1, _MOST_FAILURES))
    save_own_jobs(places, user, own._replace(asked=now))
    own_history.cache_clear()


@lru_cache(maxsize=1)
def own_history(places: Places, user: str, now: float, with_requests: bool) -> SiteHistory | None:
    """Returns None for a user without jobs, and raises InputError for a model that cannot be used."""
    own = load_own_jobs(places, user)
    with suppress(InputError):  # usually only the admin may read the imported history
        if found := dict(read_segments(lambda: recent_segments(places, now), own.imported, user=user)):
            rows = [row for rows in found.values() for row in rows]
            present = {segment.path.name for segment in recent_segments(places, now)}
            imported = sorted(present.intersection([*own.imported, *found]))
            own = own._replace(slices=latest([*rows, *own.slices]), imported=imported)
            save_own_jobs(places, user, own)
    if not own.slices:
        return None
    history = SiteHistory(places)
    history.set_jobs(user, own.slices, with_requests)
    history.read_model()
    return history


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
