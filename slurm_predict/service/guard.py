"""Soft walltime: give a job back the time that we took from it, as it turns out to need it."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from slurm_predict.errors import SlurmError
from slurm_predict.predict.ceiling import ceiling
from slurm_predict.predict.soft_limit import extended_s
from slurm_predict.records.cluster import Reservation
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Request
from slurm_predict.records.service import WatchedJob
from slurm_predict.service.crossing import crossed
from slurm_predict.service.knowledge import Knowledge
from slurm_predict.service.mark import Mark, mark_in
from slurm_predict.slurm.client import base_id
from slurm_predict.slurm.control import Control
from slurm_predict.units import slurm_duration

log = logging.getLogger(__name__)

_STARTED = ("RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_SIGNAL = re.compile(r"(?<!\S)--sig(?:n|na|nal)?[= ]\s*[\w:]+(?:@(\d{1,5}))?", re.ASCII)
_ROUND_S = 30  # updates go on for this long before the queue is looked at again
_DISTRUST_S = 3600  # after a failed update, unless a later one works
_MOST_IDS = 100


@dataclass
class _Watch:
    """What we remember of a guarded job. All but the mark can be lost without harm."""

    mark: Mark
    started_under: tuple[str, str, str] | None = None  # partition, QOS and account
    most_s: float | None = None  # what those allowed at the time
    unsure_s: float | None = None  # its limit before an update whose effect we have not seen yet


@frozen
class _Change:
    job: WatchedJob
    mark: Mark
    limit_s: float | None
    why: str


class Guard:
    """Jobs that bear a guarded mark are looked after even if the setting has been turned off since."""

    def __init__(
        self, knowledge: Knowledge, control: Control, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._knowledge, self._control, self._clock = knowledge, control, clock
        self._watches: dict[str, _Watch] = {}
        self._typed_leads: dict[str, int] = {}  # by ticket
        self._seen_at = -math.inf
        self._fault = "it has not seen the queue yet"
        self._refusal, self._refused_at = "", -math.inf
        self.reservations: Sequence[Reservation] = ()

    @property
    def guarded_jobs(self) -> int:
        return len(self._watches)

    @property
    def fault(self) -> str:
        """Why a job that is shortened now might not be extended; empty while the guard is healthy."""
        settings, now = self._knowledge.site.settings.service, self._clock()
        if self._fault:
            return self._fault
        if now - self._seen_at > 2 * settings.poll_s + _ROUND_S:
            return f"it has not seen the queue for {now - self._seen_at:.0f} s"
        return self._refusal if now - self._refused_at < _DISTRUST_S else ""

    def look(self) -> list[WatchedJob]:
        """One round. Returns the queue as it was; raises SlurmError if that cannot be seen."""
        try:
            seen_at = self._clock()
            controller = self._control.controller()
            jobs = self._control.jobs(controller.now)
            fault = self._refresh_reservations()
            if os.geteuid() not in (0, controller.uid):
                fault = f"it does not run as {controller.user}, and so may not raise a limit"
            live = self._recognise(jobs)
            changed = self._apply(self._changes(live, controller.now))
            # Accounting may be slow, so it is asked only after the urgent work.
            if self._learn_typed_signals(live):
                self._apply(self._changes([job for job in live if job.job_id not in changed], controller.now))
        except Exception as error:
            self._fault = str(error) if isinstance(error, SlurmError) else f"it failed with {error!r}"
            raise
        self._fault, self._seen_at = fault, seen_at
        return jobs

    def restore(self) -> tuple[int, int]:
        """Give every guarded job its full limit. Returns how many got it, and how many still lack it."""
        self._fault = "the service is stopping"
        at_first, lacking = None, math.inf
        while True:
            now = self._control.controller().now
            changes = list(self._changes(self._recognise(self._control.jobs(now)), now, at_once=True))
            count = sum(change.limit_s is not None for change in changes)
            at_first = count if at_first is None else at_first
            if not changes or len(changes) >= lacking:
                return max(at_first - count, 0), count
            lacking = len(changes)
            self._apply(changes)

    def _refresh_reservations(self) -> str:
        try:
            self.reservations = self._control.reservations()
        except SlurmError as error:  # no reason not to extend the jobs that need it
            return str(error)
        return ""

    def _recognise(self, jobs: Sequence[WatchedJob]) -> list[WatchedJob]:
        """The guarded jobs that have not ended."""
        watches, live = {}, []
        for job in jobs:
            earlier = self._watches.get(job.job_id)
            # Another tool may have overwritten the comment.
            mark = mark_in(job.admin_comment) or (earlier and earlier.mark)
            if earlier and mark and mark.limit_s is None and job.limit_s == earlier.unsure_s:
                mark = earlier.mark  # our last step was noted, but not taken
            if not mark or mark.limit_s is None:
                continue
            watch = earlier if earlier and earlier.mark.ticket == mark.ticket else _Watch(mark)
            watch.mark = replace(mark, limit_s=job.limit_s) if job.limit_s == watch.unsure_s else mark
            if job.state in _STARTED + _WAITING:
                live.append(job)
            if job.state in (*_STARTED, *_WAITING, "COMPLETING", "PREEMPTED"):  # those may be requeued
                watches[job.job_id] = watch
        self._watches = watches
        return live

    def _changes(self, jobs: Sequence[WatchedJob], now: float, *, at_once: bool = False) -> Iterator[_Change]:
        """The most urgent first."""
        for job in sorted(jobs, key=lambda job: (job.state in _WAITING, job.limit_s - job.elapsed_s)):
            watch = self._watches[job.job_id]
            mark, released = watch.mark, Mark(watch.mark.ticket)
            if job.limit_s != mark.limit_s:
                yield _Change(job, released, None, "someone else changed its limit")
                continue
            full_s = self._full_s(job, watch, now)
            limit_s, why = (
                (full_s, "the service is stopping") if at_once else self._due(job, mark, full_s, now)
            )
            if limit_s > job.limit_s:
                yield _Change(
                    job, replace(mark, limit_s=limit_s) if limit_s < full_s else released, limit_s, why
                )
            elif mark_in(job.admin_comment) != mark:
                yield _Change(job, mark, None, "its mark is put back")
            else:
                watch.unsure_s = None

    def _due(self, job: WatchedJob, mark: Mark, full_s: float, now: float) -> tuple[float, str]:
        before_s = self._knowledge.site.settings.service.extend_before_s
        waiting = job.state in _WAITING
        # With its full limit a pending job keeps clear of a reservation made since, and a running
        # one shows the admin at once that it is in the way.
        until = now + full_s - job.elapsed_s + before_s * waiting
        nodes = self._nodes_open_to(job) if waiting else job.nodes
        if reservation := crossed(self.reservations, nodes, now, until, job.reservation):
            return full_s, f"reservation {reservation.name} begins within its full limit"
        if lead_s := max(mark.lead_s, self._typed_leads.get(mark.ticket, 0)):
            before_s += lead_s + 60  # Slurm may send it a minute early
        elif waiting:
            return job.limit_s, ""
        return extended_s(job.limit_s, full_s, job.elapsed_s, before_s), "it nears its limit"

    def _nodes_open_to(self, job: WatchedJob) -> set[str]:
        cluster, names = self._knowledge.cluster, set(job.partition.split(","))
        kinds = cluster.node_types if cluster and self.reservations else ()
        return {
            node
            for kind in kinds
            if names & set(kind.partitions) and kind.gpus >= bool(job.gpus)
            for node in kind.nodes
        }

    def _full_s(self, job: WatchedJob, watch: _Watch, now: float) -> float:
        """Slurm checks none of our updates, and a user can move a pending job to a shorter partition or QOS.

        A maximum that is lowered after the start would not have stopped the job, so it does not stop us.
        """
        waiting = job.state in _WAITING
        if waiting and job.deadline:  # Slurm cancels a pending job whose limit cannot meet its deadline
            return job.limit_s
        terms = (job.partition, job.qos, job.account)
        if watch.most_s is None or watch.started_under != terms:
            watch.most_s, watch.started_under = self._most_s(job, now), None if waiting else terms
        by_deadline = (job.deadline - now + job.elapsed_s) // 60 * 60 if job.deadline else math.inf
        return min(watch.mark.full_s, watch.most_s or math.inf, by_deadline)

    def _most_s(self, job: WatchedJob, now: float) -> float | None:
        """None while that is not known."""
        options = {name: value for name, value in (("account", job.account), ("qos", job.qos)) if value}
        cpus = math.ceil(job.cpus / max(job.node_count, 1))
        request = Request(options, partition=job.partition, nodes=job.node_count, cpus=cpus, gpus=job.gpus)
        found = ceiling(request, self._knowledge.cluster, self._knowledge.allowances.get(job.user), now)
        return None if found.unknown else found.most_s or math.inf

    def _apply(self, changes: Iterable[_Change]) -> set[str]:
        """Tasks of an array that change alike go together. Returns the ids of the jobs tried."""
        groups: dict[tuple[str, float | None], list[_Change]] = {}
        for change in changes:
            groups.setdefault((change.mark.put_in(change.job.admin_comment), change.limit_s), []).append(
                change
            )
        tried: set[str] = set()
        deadline, refusal = self._clock() + _ROUND_S, None
        for (comment, limit_s), alike in groups.items():
            for at in range(0, len(alike), _MOST_IDS):
                if self._clock() > deadline:
                    refusal = refusal or "Slurm is too slow to update every job in time"
                    break
                tried.update(change.job.job_id for change in alike[at : at + _MOST_IDS])
                failure = self._update(alike[at : at + _MOST_IDS], comment, limit_s)
                refusal = refusal or failure
        if refusal is not None:
            self._refusal, self._refused_at = refusal, self._clock()
        return tried

    def _update(self, changes: Sequence[_Change], comment: str, limit_s: float | None) -> str:
        """Returns why it failed, if it did."""
        ids = [change.job.job_id for change in changes]
        what = "limit left as it is" if limit_s is None else f"limit raised to {slurm_duration(limit_s)}"
        for change in changes:
            # Slurm sets the comment first, and may then refuse the limit, as it does during a preemption.
            self._watches[change.job.job_id].unsure_s = None if limit_s is None else change.job.limit_s
        try:
            whole = self._control.update(ids, comment, limit_s)
        except SlurmError as error:
            log.error("job %s: cannot update: %s", ",".join(ids), error)
            return f"it could not update job {ids[0]}: {error}"
        for change in changes if whole else ():
            watch = self._watches[change.job.job_id]
            watch.mark, watch.unsure_s = change.mark, None
        log.info("job %s: %s: %s", ",".join(ids), what, changes[0].why)
        return ""

    def _learn_typed_signals(self, jobs: Sequence[WatchedJob]) -> bool:
        """Slurm shows a --signal from the command line only in accounting. True if one is new."""
        tickets = {base_id(job.job_id): self._watches[job.job_id].mark.ticket for job in jobs}
        leads = {t: self._typed_leads[t] for t in tickets.values() if t in self._typed_leads}
        unknown, found = [job_id for job_id, ticket in tickets.items() if ticket not in leads], {}
        with suppress(SlurmError):
            for job_id, line in (self._control.submit_lines(unknown) if unknown else {}).items():
                if job_id in tickets:
                    found[tickets[job_id]] = max((int(s or 60) for s in _SIGNAL.findall(line)), default=0)
        self._typed_leads = leads | found
        return any(found.values())
