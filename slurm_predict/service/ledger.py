"""The service's records, from a decision in memory to an outcome on disk."""

import shutil
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from slurm_predict.limit.service_files import add_decisions, add_outcomes, open_decisions, remove_outcomes
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.decisions import Decision, DecisionOutcome, WatchedJob
from slurm_predict.records.frozen import replace
from slurm_predict.service.mark import mark_in
from slurm_predict.site.places import Places
from slurm_predict.slurm.client import base_id

# A decision is dropped if its job does not appear in this time. Slurm refused the job, or it was
# only a test, or the plugin had stopped waiting for our answer.
_UNSEEN_S = 600
_MOST_HELD = 100_000  # decisions kept in memory while Slurm or the disk is failing
_GIVE_UP_S = 180 * 86400
_SKEW_S = 600  # how far our clock may differ from Slurm's


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unbound: dict[str, Decision] = {}
        self._unsaved: list[Decision] = []

    def note(self, decision: Decision) -> None:
        with self._lock:
            if len(self._unbound) + len(self._unsaved) < _MOST_HELD:
                self._unbound[decision.ticket] = decision

    def bind(self, jobs: Iterable[WatchedJob], now: float) -> list[Decision]:
        """Give each new decision the id of the job that bears its mark, and return those that got one."""
        ids = {mark.ticket: base_id(job.job_id) for job in jobs if (mark := mark_in(job.admin_comment))}
        with self._lock:
            bound, still_unbound = [], {}
            for ticket, decision in self._unbound.items():
                if ticket in ids:
                    bound.append(replace(decision, job_id=ids[ticket]))
                elif now - decision.time < _UNSEEN_S:
                    still_unbound[ticket] = decision
            self._unbound = still_unbound
            self._unsaved += bound
        return bound

    def save(self, places: Places) -> None:
        """Write the decisions that have a job id. If that fails, they are kept for the next call."""
        with self._lock:
            rows, self._unsaved = self._unsaved, []
        try:
            add_decisions(places, rows)
        except BaseException:
            with self._lock:
                self._unsaved += rows
            raise


def settle(
    places: Places, accounted: Callable[[Sequence[str], float], Iterable[AccountedJob]], now: float
) -> list[DecisionOutcome]:
    """Turn decisions into outcomes once their jobs end. `accounted(ids, since)` asks accounting."""
    decisions, files = open_decisions(places)
    if not decisions:
        return []
    rows: dict[str, list[AccountedJob]] = {}
    job_ids = [decision.job_id or "" for decision in decisions]
    earliest = min(decision.time for decision in decisions)
    for job in accounted(job_ids, earliest - _SKEW_S):
        rows.setdefault(base_id(job.job_id), []).append(job)
    outcomes, still_open = [], []
    for decision in decisions:
        # Slurm reuses job ids, so a job that was submitted before the decision is another one.
        with_its_id = rows.get(decision.job_id or "", ())
        jobs = [job for job in with_its_id if (job.submit or now) > decision.time - _SKEW_S]
        if jobs and all(job.finished and job.user == decision.user for job in jobs):
            outcomes.append(DecisionOutcome(decision, tuple(replace(job, name="") for job in jobs)))
        elif now - decision.time < _GIVE_UP_S:
            still_open.append(decision)
    add_outcomes(places, outcomes)
    add_decisions(places, still_open, replacing=files)
    return outcomes


def expire(places: Places, before: float) -> None:
    """Remove the outcomes, and the epilog's days of energy, that are older than `before`."""
    remove_outcomes(places, before)
    for day in (places.data / "job_energy").glob("????-??-??"):
        if day.name < time.strftime("%Y-%m-%d", time.gmtime(before)):
            shutil.rmtree(day)
