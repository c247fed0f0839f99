"""Soft walltime: give a job back the time that we took from it, as it turns out to need it."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from slurm_predict.errors import SlurmError
from slurm_predict.limit.ceiling import ceiling
from slurm_predict.limit.protection import extended_s, lead_s
from slurm_predict.records.cluster import Reservation
from slurm_predict.records.decisions import WatchedJob
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Request
from slurm_predict.service.chores import FaultLog
from slurm_predict.service.mark import CommentMark, mark_in
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.service.reply import Postponed
from slurm_predict.slurm.client import base_id
from slurm_predict.slurm.control import Control, id_list
from slurm_predict.units import slurm_duration

log = logging.getLogger(__name__)

_STARTED = ("RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_MAY_BE_REQUEUED = ("COMPLETING", "PREEMPTED")
_SIGNAL = re.compile(r"(?<!\S)--sig(?:n|na|nal)?[= ]\s*[\w:]+(?:@(\d{1,5}))?", re.ASCII)
_ROUND_S = 30  # updates go on for this long before the queue is looked at again
_DISTRUST_S = 3600  # the guard counts as faulty for this long after an update fails, or until one works
_AT_ONCE = 8  # updates in flight, so that a slow controller still gets them all in time
_POSTPONED_S = 600  # a job that has not appeared by then was refused, or only a test
UNSEEN = "it has not seen the queue yet"


@dataclass
class _Watch:
    """What we remember of a guarded job. All but the mark can be lost without harm."""

    mark: CommentMark
    job: WatchedJob  # as it was last seen
    waited_under: tuple[str, str, str] | None = None  # its partition, QOS and account when it began to wait
    started_under: tuple[str, str, str] | None = None  # and when it started
    most_s: float | None = None  # the longest limit that those allowed at the time
    unsure_s: float | None = None  # its limit before an update whose effect we have not seen yet


@frozen
class _Change:
    job: WatchedJob
    mark: CommentMark
    limit_s: float | None  # None if the limit stays
    why: str
    time_min_s: int | None = None


class Guard:
    """Extends the jobs whose mark says that we shortened them, even if `guard` has been turned off since."""

    def __init__(
        self,
        knowledge: ServiceKnowledge,
        control: Control,
        clock: Callable[[], float] = time.monotonic,
        count_extensions: Callable[[int], None] = lambda jobs: None,
    ) -> None:
        self._knowledge, self._control, self._clock = knowledge, control, clock
        self._count_extensions = count_extensions
        self._watches: dict[str, _Watch] = {}
        self._postponed: dict[str, tuple[Postponed, float]] = {}  # by ticket, each with its time
        self._typed_leads: dict[str, int] = {}  # by ticket: the lead of a --signal on the command line
        self._maxima: dict[tuple[object, ...], float | None] = {}  # for one look; an array's tasks share one
        self._seen_at, self._slurm_time = -math.inf, 0.0  # of the last look, by our clock and by Slurm's
        self._reaction_s = 0.0  # the longest that an extension may take
        self._fault = UNSEEN
        self._refusal, self._refused_at, self._refusals = "", -math.inf, FaultLog()
        self.reservations: Sequence[Reservation] = ()

    @property
    def guarded_jobs(self) -> int:
        marks = [watch.mark for watch in self._watches.copy().values()]
        return len([mark for mark in marks if mark.limit_s is not None and mark.limit_s < mark.full_s])

    @property
    def fault(self) -> str:
        """Why a job that is shortened now might not be extended; empty while the guard is healthy."""
        settings, now = self._knowledge.site.settings.service, self._clock()
        if self._fault:
            return self._fault
        if now - self._seen_at > 2 * settings.poll_s + _ROUND_S:
            return f"it has not seen the queue for {now - self._seen_at:.0f} s"
        return self._refusal if now - self._refused_at < _DISTRUST_S else ""

    def postpone(self, later: Postponed) -> None:
        self._postponed[later.mark.ticket] = later, self._clock()

    def look(self) -> list[WatchedJob]:
        """Extend the jobs that need it. Returns the queue as it was, or raises SlurmError."""
        try:
            seen_at = self._clock()
            controller = self._control.controller()
            jobs, now = self._control.jobs(controller.now), controller.now
            fault = self._refresh_reservations()
            if os.geteuid() not in (0, controller.uid):
                fault = f"it does not run as {controller.user}, and so may not raise a limit"
            # Two looks in a row may come to nothing, and the primary controller may then fail.
            between_looks_s = self._knowledge.site.settings.service.poll_s + self._clock() - seen_at
            self._reaction_s = 3 * between_looks_s + controller.takeover_s
            live = self._recognise(jobs)
            self._seen_at, self._slurm_time = seen_at, now
            changed = self._apply([*self._changes(live, now), *self._postponed_changes(jobs, now)])
            # Accounting may be slow, so it is asked only after the urgent work.
            if self._learn_typed_signals(live):
                self._apply(self._changes([job for job in live if job.job_id not in changed], now))
        except Exception as error:
            self._fault = str(error) if isinstance(error, SlurmError) else f"it failed with {error!r}"
            self._extend_from_memory()
            raise
        self._fault = fault
        return jobs

    def _extend_from_memory(self, *, at_once: bool = False) -> None:
        """A controller that cannot list its queue may still take an update. Waiting jobs may have started."""
        unseen_s, jobs = self._clock() - self._seen_at, []
        for watch in self._watches.values():
            job, mark = watch.job, watch.mark
            if mark.limit_s is not None:
                state = job.state if job.deadline else "RUNNING"
                aged = replace(job, state=state, limit_s=mark.limit_s, elapsed_s=job.elapsed_s + unseen_s)
                jobs.append(replace(aged, admin_comment=mark.put_in(job.admin_comment)))
        self._apply(self._changes(jobs, self._slurm_time + unseen_s, at_once=at_once))

    def restore(self) -> tuple[int, int]:
        """Give every guarded job its full limit. Returns how many got it, and how many still lack it."""
        self._fault = "the service is stopping"
        short_at_first, changes_before = None, math.inf
        while True:
            try:
                now = self._control.controller().now
                jobs = self._control.jobs(now)
            except SlurmError:
                self._extend_from_memory(at_once=True)
                raise
            changes = list(self._changes(self._recognise(jobs), now, at_once=True))
            still_short = len([change for change in changes if change.limit_s is not None])
            if short_at_first is None:
                short_at_first = still_short
            if not changes or len(changes) >= changes_before:  # all is done, or the last round did not help
                self._name_those_left_short()
                return max(short_at_first - still_short, 0), still_short
            changes_before = len(changes)
            self._apply(changes)

    def _name_those_left_short(self) -> None:
        short = [watch.job for watch in self._watches.values() if watch.job.limit_s < watch.mark.full_s]
        if ids := [job.job_id for job in short if job.deadline and job.state in _WAITING]:
            log.warning("job %s: limit still short, since it waits with a deadline", id_list(ids))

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
        self._maxima.clear()
        for job in jobs:
            earlier = self._watches.get(job.job_id)
            # If another tool has overwritten the comment, the mark that we remember still counts.
            mark = mark_in(job.admin_comment) or (earlier and earlier.mark)
            if earlier and mark and mark.limit_s is None and job.limit_s == earlier.unsure_s:
                mark = earlier.mark  # Slurm took our last comment but refused the limit that went with it
            if not mark or mark.limit_s is None:
                continue
            watch = earlier if earlier and earlier.mark.ticket == mark.ticket else _Watch(mark, job)
            watch.job = job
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
            was_moved = watch.waited_under not in (None, _terms(job))
            watch.waited_under = (watch.waited_under or _terms(job)) if job.state in _WAITING else None
            if at_once:
                limit_s, why = full_s, "the service is stopping"
            else:
                limit_s, why = self._due(job, mark, full_s, now)
            if limit_s > job.limit_s:
                # Slurm checks no limit that an admin has set, so a waiting job stays watched for a move.
                is_done = limit_s >= full_s and (job.state not in _WAITING or math.isinf(limit_s))
                yield _Change(job, released if is_done else replace(mark, limit_s=limit_s), limit_s, why)
            elif was_moved and watch.most_s and job.limit_s > watch.most_s:
                yield _Change(job, replace(mark, limit_s=watch.most_s), watch.most_s, "it was moved")
            elif mark_in(job.admin_comment) != mark:
                yield _Change(job, mark, None, "its mark is put back")
            else:
                watch.unsure_s = None

    def _postponed_changes(self, jobs: Sequence[WatchedJob], now: float) -> Iterator[_Change]:
        """Yield what the plugin had to leave undone, for each new job that turns out to have no deadline."""
        postponed = self._postponed.copy()
        for ticket, (_, noted_at) in postponed.items():
            if self._clock() - noted_at > _POSTPONED_S:
                del self._postponed[ticket]
        for job in jobs if postponed else ():
            mark = mark_in(job.admin_comment)
            if not mark or mark.ticket not in postponed or mark.limit_s is not None or job.deadline:
                continue
            later, waiting = postponed[mark.ticket][0], job.state in _WAITING
            limit_s, time_min_s = later.limit_s, later.time_min_s
            if not self._is_still_wanted(job, later, now):
                limit_s, time_min_s = None, 0 if later.has_limit else None
            elif limit_s == job.limit_s and (later.has_limit or not waiting):
                limit_s = None
            if limit_s or (waiting and time_min_s is not None):
                why = "it has no deadline"
                yield _Change(job, later.mark if limit_s else mark, limit_s, why, time_min_s)

    def _is_still_wanted(self, job: WatchedJob, later: Postponed, now: float) -> bool:
        limit_s = later.limit_s or job.limit_s
        is_untouched = job.limit_s in later.untouched_s and set(job.partition.split(",")) <= later.partitions
        if not is_untouched or limit_s > (self._most_s(job, now) or 0):
            return False
        if job.state not in _STARTED:
            return job.state in _WAITING
        if limit_s < job.limit_s:
            return job.elapsed_s + self._reaction_s < limit_s
        return not crossed(self.reservations, job.nodes, now, now + limit_s - job.elapsed_s, job.reservation)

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
        ahead_s = max(lead_s(job.limit_s, before_s), self._reaction_s)
        if signal_s := max(mark.lead_s, self._typed_leads.get(mark.ticket, 0)):
            # Extend before the job's --signal is sent, which Slurm may do up to a minute early.
            ahead_s, before_s = ahead_s + signal_s + 60, before_s + signal_s + 60
        elif waiting:
            return job.limit_s, ""
        if job.limit_s - job.elapsed_s > ahead_s:
            return job.limit_s, ""
        return extended_s(job.limit_s, full_s, job.elapsed_s, max(before_s, ahead_s)), "it nears its limit"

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
        terms = _terms(job)
        if watch.most_s is None or watch.started_under != terms:
            watch.most_s = self._most_s(job, now)
            watch.started_under = None if waiting else terms
        by_deadline = (job.deadline - now + job.elapsed_s) // 60 * 60 if job.deadline else math.inf
        return min(watch.mark.full_s, watch.most_s or math.inf, by_deadline)

    def _most_s(self, job: WatchedJob, now: float) -> float | None:
        """Return the longest limit that the job's partition, QOS and account allow, if that is known."""
        key = (job.user, _terms(job), job.cpus, job.node_count, job.gpus)
        if key not in self._maxima:
            options = {name: value for name, value in (("account", job.account), ("qos", job.qos)) if value}
            cpus, nodes = math.ceil(job.cpus / max(job.node_count, 1)), job.node_count
            request = Request(options, partition=job.partition, nodes=nodes, cpus=cpus, gpus=job.gpus)
            found = ceiling(request, self._knowledge.cluster, self._knowledge.allowances.get(job.user), now)
            self._maxima[key] = None if found.unknown else found.most_s or math.inf
        return self._maxima[key]

    def _apply(self, changes: Iterable[_Change]) -> set[str]:
        """Send the changes to Slurm, equal ones in one request. Returns the ids of the jobs concerned."""
        groups: dict[tuple[object, ...], list[_Change]] = {}
        for change in changes:
            comment = change.mark.put_in(change.job.admin_comment)
            groups.setdefault((comment, change.limit_s, change.time_min_s), []).append(change)
        deadline = self._clock() + _ROUND_S
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            failures = list(pool.map(lambda alike: self._update(alike, deadline), groups.values()))
        if failures:
            self._refusal, self._refused_at = next(filter(None, failures), ""), self._clock()
            if self._refusal:
                self._refusals.note(f"the guard is faulty: {self._refusal}")
            else:
                self._refusals.clear()
        return {change.job.job_id for alike in groups.values() for change in alike}

    def _update(self, changes: Sequence[_Change], deadline: float) -> str:
        """Make equal changes in one request. Returns why that failed, or an empty text if it worked."""
        if self._clock() > deadline:
            return "Slurm is too slow to update every job in time"
        first, jobs = changes[0], [change.job for change in changes]
        ids, limit_s = [job.job_id for job in jobs], first.limit_s
        watches = [self._watches.setdefault(job.job_id, _Watch(first.mark, job)) for job in jobs]
        for job, watch in zip(jobs, watches, strict=True):
            # Slurm sets the comment first, and may then refuse the limit, as it does during a preemption.
            watch.unsure_s = None if limit_s is None else job.limit_s
            if job.state in _WAITING:
                watch.waited_under = _terms(job)
        try:
            comment = first.mark.put_in(first.job.admin_comment)
            all_updated = self._control.update(ids, comment, limit_s, first.time_min_s)
        except SlurmError as error:
            return f"it could not update job {ids[0]}: {error}"
        if all_updated:
            for watch in watches:
                watch.mark, watch.unsure_s = first.mark, None
            self._count_extensions(len([job for job in jobs if limit_s and limit_s > job.limit_s]))
        self._postponed.pop(first.mark.ticket, None)
        what = "limit left as it is" if limit_s is None else f"limit set to {slurm_duration(limit_s)}"
        log.info("job %s: %s: %s", id_list(ids), what, first.why)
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


def _terms(job: WatchedJob) -> tuple[str, str, str]:
    return job.partition, job.qos, job.account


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
