"""Soft walltime: give a job back the time that we took from it, as it turns out to need it."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from slurm_predict.errors import SlurmError
from slurm_predict.limit.ceiling import ceiling
from slurm_predict.limit.soft_limit import extended_s
from slurm_predict.records.cluster import Reservation
from slurm_predict.records.decisions import WatchedJob
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Request
from slurm_predict.service.mark import CommentMark, mark_in
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.slurm.client import base_id
from slurm_predict.slurm.control import Control
from slurm_predict.units import slurm_duration

log = logging.getLogger(__name__)

_STARTED = ("RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_MAY_BE_REQUEUED = ("COMPLETING", "PREEMPTED")
_SIGNAL = re.compile(r"(?<!\S)--sig(?:n|na|nal)?[= ]\s*[\w:]+(?:@(\d{1,5}))?", re.ASCII)
_ROUND_S = 30  # updates go on for this long before the queue is looked at again
_DISTRUST_S = 3600  # the guard counts as faulty for this long after an update fails, or until one works
_MOST_IDS = 100


@dataclass
class _Watch:
    """What we remember of a guarded job. All but the mark can be lost without harm."""

    mark: CommentMark
    started_under: tuple[str, str, str] | None = None  # its partition, QOS and account when it started
    most_s: float | None = None  # the longest limit that those allowed at the time
    unsure_s: float | None = None  # its limit before an update whose effect we have not seen yet


@frozen
class _Change:
    job: WatchedJob
    mark: CommentMark
    limit_s: float | None  # None if only the mark changes
    why: str


class Guard:
    """Extends the jobs whose mark says that we shortened them, even if `guard` has been turned off since."""

    def __init__(
        self, knowledge: ServiceKnowledge, control: Control, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._knowledge, self._control, self._clock = knowledge, control, clock
        self._watches: dict[str, _Watch] = {}
        self._typed_leads: dict[str, int] = {}  # by ticket: the lead of a --signal on the command line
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
        """Extend the jobs that need it. Returns the queue as it was, or raises SlurmError."""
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
        short_at_first, changes_before = None, math.inf
        while True:
            now = self._control.controller().now
            changes = list(self._changes(self._recognise(self._control.jobs(now)), now, at_once=True))
            still_short = len([change for change in changes if change.limit_s is not None])
            if short_at_first is None:
                short_at_first = still_short
            if not changes or len(changes) >= changes_before:  # all is done, or the last round did not help
                return max(short_at_first - still_short, 0), still_short
            changes_before = len(changes)
            self._apply(changes)

    def _refresh_reservations(self) -> str:
        """Return why the reservations could not be read, or an empty text if they were."""
        try:
            self.reservations = self._control.reservations()
        except SlurmError as error:  # the jobs that need extending must still be extended
            return str(error)
        return ""

    def _recognise(self, jobs: Sequence[WatchedJob]) -> list[WatchedJob]:
        """Bring our memory of guarded jobs up to date, and return those that are running or waiting."""
        watches, live = {}, []
        for job in jobs:
            earlier = self._watches.get(job.job_id)
            # If another tool has overwritten the comment, the mark that we remember still counts.
            mark = mark_in(job.admin_comment) or (earlier and earlier.mark)
            if earlier and mark and mark.limit_s is None and job.limit_s == earlier.unsure_s:
                mark = earlier.mark  # Slurm took our last comment but refused the limit that went with it
            if not mark or mark.limit_s is None:
                continue
            watch = earlier if earlier and earlier.mark.ticket == mark.ticket else _Watch(mark)
            watch.mark = replace(mark, limit_s=job.limit_s) if job.limit_s == watch.unsure_s else mark
            if job.state in _STARTED + _WAITING:
                live.append(job)
            if job.state in _STARTED + _WAITING + _MAY_BE_REQUEUED:
                watches[job.job_id] = watch
        self._watches = watches
        return live

    def _changes(self, jobs: Sequence[WatchedJob], now: float, *, at_once: bool = False) -> Iterator[_Change]:
        """Yield the updates that are due, the most urgent first. `at_once` gives all their full limit."""
        for job in sorted(jobs, key=lambda job: (job.state in _WAITING, job.limit_s - job.elapsed_s)):
            watch = self._watches[job.job_id]
            mark, released = watch.mark, CommentMark(watch.mark.ticket)
            if job.limit_s != mark.limit_s:
                yield _Change(job, released, None, "someone else changed its limit")
                continue
            full_s = self._full_s(job, watch, now)
            if at_once:
                limit_s, why = full_s, "the service is stopping"
            else:
                limit_s, why = self._due(job, mark, full_s, now)
            if limit_s > job.limit_s:
                new_mark = replace(mark, limit_s=limit_s) if limit_s < full_s else released
                yield _Change(job, new_mark, limit_s, why)
            elif mark_in(job.admin_comment) != mark:
                yield _Change(job, mark, None, "its mark is put back")
            else:
                watch.unsure_s = None

    def _due(self, job: WatchedJob, mark: CommentMark, full_s: float, now: float) -> tuple[float, str]:
        """Return the limit that a job should have now, and the reason."""
        before_s = self._knowledge.site.settings.service.extend_before_s
        waiting = job.state in _WAITING
        # A job that could run into a reservation gets its full limit at once. Slurm then keeps a pending
        # job clear of the reservation, and the admin can see that a running one is in the way.
        until = now + full_s - job.elapsed_s
        if waiting:
            until += before_s
        nodes = self._nodes_open_to(job) if waiting else job.nodes
        if reservation := crossed(self.reservations, nodes, now, until, job.reservation):
            return full_s, f"reservation {reservation.name} begins within its full limit"
        if lead_s := max(mark.lead_s, self._typed_leads.get(mark.ticket, 0)):
            # Extend before the job's --signal is sent, which Slurm may do up to a minute early.
            before_s += lead_s + 60
        elif waiting:
            return job.limit_s, ""
        return extended_s(job.limit_s, full_s, job.elapsed_s, before_s), "it nears its limit"

    def _nodes_open_to(self, job: WatchedJob) -> set[str]:
        """Collect the nodes on which a pending job could start, if there are reservations to avoid."""
        cluster = self._knowledge.cluster
        if not cluster or not self.reservations:
            return set()
        partitions = set(job.partition.split(","))
        nodes: set[str] = set()
        for node_type in cluster.node_types:
            if partitions & set(node_type.partitions) and (node_type.gpus or not job.gpus):
                nodes.update(node_type.nodes)
        return nodes

    def _full_s(self, job: WatchedJob, watch: _Watch, now: float) -> float:
        """Return the longest limit that we may give the job back.

        Slurm does not check our updates, and a user can move a pending job to a shorter partition or QOS, so
        the maximum is checked here. One that is lowered after the job has started is ignored, since it would
        not have stopped the job either.
        """
        waiting = job.state in _WAITING
        if waiting and job.deadline:  # Slurm cancels a pending job whose limit cannot meet its deadline
            return job.limit_s
        terms = (job.partition, job.qos, job.account)
        if watch.most_s is None or watch.started_under != terms:
            watch.most_s = self._most_s(job, now)
            watch.started_under = None if waiting else terms
        by_deadline = (job.deadline - now + job.elapsed_s) // 60 * 60 if job.deadline else math.inf
        return min(watch.mark.full_s, watch.most_s or math.inf, by_deadline)

    def _most_s(self, job: WatchedJob, now: float) -> float | None:
        """Return the longest limit that the job's partition, QOS and account allow, if that is known."""
        options = {name: value for name, value in (("account", job.account), ("qos", job.qos)) if value}
        cpus = math.ceil(job.cpus / max(job.node_count, 1))
        request = Request(options, partition=job.partition, nodes=job.node_count, cpus=cpus, gpus=job.gpus)
        found = ceiling(request, self._knowledge.cluster, self._knowledge.allowances.get(job.user), now)
        if found.unknown:
            return None
        return found.most_s or math.inf

    def _apply(self, changes: Iterable[_Change]) -> set[str]:
        """Send the changes to Slurm, equal ones in one request. Returns the ids of the jobs tried."""
        groups: dict[tuple[str, float | None], list[_Change]] = {}
        for change in changes:
            comment = change.mark.put_in(change.job.admin_comment)
            groups.setdefault((comment, change.limit_s), []).append(change)
        tried: set[str] = set()
        deadline, refusal = self._clock() + _ROUND_S, None
        for (comment, limit_s), alike in groups.items():
            for at in range(0, len(alike), _MOST_IDS):
                if self._clock() > deadline:
                    refusal = refusal or "Slurm is too slow to update every job in time"
                    break
                batch = alike[at : at + _MOST_IDS]
                tried.update(change.job.job_id for change in batch)
                failure = self._update(batch, comment, limit_s)
                refusal = refusal or failure
        if refusal is not None:
            self._refusal, self._refused_at = refusal, self._clock()
        return tried

    def _update(self, changes: Sequence[_Change], comment: str, limit_s: float | None) -> str:
        """Update the jobs in one request. Returns why that failed, or an empty text if it worked."""
        ids = [change.job.job_id for change in changes]
        what = "limit left as it is" if limit_s is None else f"limit raised to {slurm_duration(limit_s)}"
        for change in changes:
            # Slurm sets the comment first, and may then refuse the limit, as it does during a preemption.
            self._watches[change.job.job_id].unsure_s = None if limit_s is None else change.job.limit_s
        try:
            all_updated = self._control.update(ids, comment, limit_s)
        except SlurmError as error:
            log.error("job %s: cannot update: %s", ",".join(ids), error)
            return f"it could not update job {ids[0]}: {error}"
        if all_updated:
            for change in changes:
                watch = self._watches[change.job.job_id]
                watch.mark, watch.unsure_s = change.mark, None
        log.info("job %s: %s: %s", ",".join(ids), what, changes[0].why)
        return ""

    def _learn_typed_signals(self, jobs: Sequence[WatchedJob]) -> bool:
        """Look in accounting for a --signal typed after `sbatch`. Returns whether a new one was found."""
        tickets = {base_id(job.job_id): self._watches[job.job_id].mark.ticket for job in jobs}
        known = {each: self._typed_leads[each] for each in tickets.values() if each in self._typed_leads}
        unknown_ids = [job_id for job_id, ticket in tickets.items() if ticket not in known]
        submit_lines = {}
        if unknown_ids:
            with suppress(SlurmError):
                submit_lines = self._control.submit_lines(unknown_ids)
        found = {}
        for job_id, line in submit_lines.items():
            if job_id in tickets:
                leads_s = [int(seconds or 60) for seconds in _SIGNAL.findall(line)]  # 60 is sbatch's default
                found[tickets[job_id]] = max(leads_s, default=0)
        self._typed_leads = known | found
        return any(found.values())


def crossed(
    reservations: Iterable[Reservation], nodes: Collection[str], now: float, until: float, own: str = ""
) -> Reservation | None:
    """Find a reservation, other than the job's `own`, that begins on any of the nodes before `until`.

    Only beginnings matter, since Slurm starts no job on nodes that are reserved already. If the job or
    the reservation names no nodes, as a reservation of licences does not, they are taken to overlap.
    """
    for reservation in reservations:
        if reservation.start > now:
            begins = reservation.start
        elif reservation.repeats:
            begins = reservation.end  # the earliest that its next occurrence can begin
        else:
            continue
        overlaps = not nodes or not reservation.nodes or any(node in nodes for node in reservation.nodes)
        if begins < until and overlaps and reservation.name not in own.split(","):
            return reservation
    return None
