"""The service's records, from a decision in memory to an outcome on disk."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from slurm_predict.records.accounting import AccountedJob
from slurm_predict.records.service import Decision, Outcome, WatchedJob
from slurm_predict.service.mark import mark_in
from slurm_predict.slurm.client import base_id
from slurm_predict.store.places import Places
from slurm_predict.store.service import add_decisions, add_outcomes, open_decisions

_UNSEEN_S = 600  # no such job: it was refused or only tested, or the plugin had given up on our answer
_MOST_HELD = 100_000  # in memory, while Slurm or the disk fails
_GIVE_UP_S = 180 * 86400
_SKEW_S = 600


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unbound: dict[str, Decision] = {}
        self._unsaved: list[Decision] = []

    def note(self, decision: Decision) -> None:
        with self._lock:
            if len(self._unbound) + len(self._unsaved) < _MOST_HELD:
                self._unbound[decision.ticket] = decision

    def bind(self, jobs: Iterable[WatchedJob], now: float) -> None:
        """Find each decision's job by its mark."""
        ids = {mark.ticket: base_id(job.job_id) for job in jobs if (mark := mark_in(job.admin_comment))}
        with self._lock:
            self._unsaved += [replace(d, job_id=ids[t]) for t, d in self._unbound.items() if t in ids]
            self._unbound = {
                t: d for t, d in self._unbound.items() if t not in ids and now - d.time < _UNSEEN_S
            }

    def save(self, places: Places) -> None:
        """What cannot be written stays for the next time."""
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
) -> None:
    """Join the saved decisions with accounting. `accounted` gets their ids, and a time before them all."""
    decisions, files = open_decisions(places)
    if not decisions:
        return
    rows: dict[str, list[AccountedJob]] = {}
    for job in accounted([d.job_id or "" for d in decisions], min(d.time for d in decisions) - _SKEW_S):
        rows.setdefault(base_id(job.job_id), []).append(job)
    outcomes, still_open = [], []
    for decision in decisions:
        # Ids come round again.
        jobs = [j for j in rows.get(decision.job_id or "", ()) if (j.submit or now) > decision.time - _SKEW_S]
        if jobs and all(job.finished and job.user == decision.user for job in jobs):
            outcomes.append(Outcome(decision, tuple(replace(job, name="") for job in jobs)))
        elif now - decision.time < _GIVE_UP_S:
            still_open.append(decision)
    add_outcomes(places, outcomes)
    add_decisions(places, still_open, replacing=files)
