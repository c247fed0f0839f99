"""A user's own recent jobs: from their sacct, and from the imported history if that is theirs to read."""

from contextlib import suppress
from functools import lru_cache

from slurm_predict.errors import InputError, SlurmError
from slurm_predict.history.archive import read_segments
from slurm_predict.history.job_features import WINDOW_S, TrackRecord
from slurm_predict.history.own_cache import OwnJobs, load_own_jobs, save_own_jobs
from slurm_predict.history.recent_jobs import SiteHistory, latest, recent_segments
from slurm_predict.site.places import Places

_LAG_S = 3600  # a job may reach accounting well after it ended
_LEAST_SPAN_S = 86400


def ask_accounting(places: Places, user: str, now: float, keep_s: float, timeout_s: float) -> None:
    """Asks sacct for new jobs, at most once in `keep_s`. After a failure it asks for a shorter period."""
    own = load_own_jobs(places, user)
    if 0 <= now - own.asked < keep_s:
        return
    from slurm_predict.slurm.accounting import ended_slices

    span_s = max(WINDOW_S / 4 ** min(own.failures, 3), _LEAST_SPAN_S)
    since = max(min(own.until, now) - _LAG_S, now - span_s)
    try:
        rows = ended_slices(since, now, user=user, timeout_s=timeout_s)
        own = own._replace(slices=latest([*own.slices, *rows]), until=now, failures=0)
    except SlurmError:
        own = own._replace(failures=own.failures + 1)
    save_own_jobs(places, user, own._replace(asked=now))
    own_history.cache_clear()


class _OwnHistory(SiteHistory):
    """One process asks about one job, so only the track that it needs is built."""

    def __init__(self, places: Places, own: OwnJobs) -> None:
        super().__init__(places)
        self._own = own

    def track(self, user: str, with_requests: bool) -> TrackRecord | None:
        if super().track(user, with_requests) is None:
            self.set_jobs(user, self._own.slices, with_requests)
        return super().track(user, with_requests)


@lru_cache(maxsize=1)
def own_history(places: Places, user: str, now: float) -> SiteHistory | None:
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
    history = _OwnHistory(places, own)
    history.read_model()
    return history
