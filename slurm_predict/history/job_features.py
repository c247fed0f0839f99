"""What a user's ended jobs say about their next one. No name gets past this module.

Jobs are compared at five levels of likeness, and each level is a series of runs. The model gets
counts and shares as they are, and each duration as its ratio to the limit in question.
"""

import math
import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from slurm_predict.records.accounted_job import AccountedJob

WINDOW_S = 60 * 86400
MOST_JOBS = 2000  # the most jobs of one user that count within that window
_KEPT, _RECENT = 100, 10  # how many runs of a series are kept, and how many of them count as recent
_NO_REQUEST_S = 365 * 86400  # a limit of a year or more says nothing about the job
_WHOLE_LIMIT = 0.99
_SITTING_S = 600  # jobs submitted within so long count as one piece of evidence
_SURPRISE, _SURPRISE_LEAST = math.log(1.5), math.log(600)
_COUNTERS = re.compile(r"[0-9a-f]{6,}|\d+")
_NONE = math.nan  # the trees take it as a missing value


class Ask(NamedTuple):
    """What is known of a job when it is submitted."""

    name: str
    cpus: int
    gpus: int
    memory_mib: float | None
    request_s: float | None


class Case(NamedTuple):
    """A job with its evidence."""

    values: "array[float]"  # PLAIN values, then logarithms of durations; NaN is unknown
    request_s: float | None
    cpus: int
    similar: int  # the number of jobs in the closest series
    typical_s: float  # the median runtime of the last ten of them
    longest_s: float  # the longest of the last ten runs with this name and request; 0 if there are none
    habit_s: float  # the most that ten or more like jobs took, in time or in share of the request; or 0
    burst: float  # how many jobs may share this one's fate
    hands_off: str  # why no limit may be set; empty if one may
    always_times_out: bool
    powers_w: tuple[float, ...]  # the mean power of recent jobs with this name and resources, sorted


class Example(NamedTuple):
    """A job that completed or timed out, with the evidence that there was when it was submitted."""

    case: Case
    start: float
    elapsed_s: float
    timed_out: bool
    sitting: int  # the same for jobs that one user submitted on one day with one request

    @property
    def cpu_s(self) -> float:
        return self.elapsed_s * self.case.cpus


class _Run(NamedTuple):
    end: float
    submit: float
    log_s: float
    log_request: float | None
    timed_out: bool
    surprise: bool  # it ran far longer than the series had, when it was submitted
    power_w: float | None


class _Ending(NamedTuple):
    end: float
    log_s: float
    failed: bool


class _Summary(NamedTuple):
    runs: Sequence[_Run]
    plain: tuple[float, ...]
    durations: tuple[float, ...]
    shares: tuple[float, ...]  # logarithms of the part of its request that a job used
    sittings: int
    typical: float
    longest: float
    timeouts: int  # the number of recent runs that timed out
    usual_request: float
    last_submit: float

    def timed_out_lately(self, *, named: bool) -> bool:
        """Without names a series mixes programs, so one timeout in it says little about the next job."""
        if named:
            return self.timeouts > 0
        return self.runs[-1].timed_out and 2 * self.timeouts > min(len(self.runs), _RECENT)


_LEVELS, _PER_LEVEL, _DURATIONS, _SHARES = 5, 10, 8, 6
_SAME, _SAME_REQUEST, _SAME_RESOURCES, _ANY_NAME, _ANY = range(_LEVELS)
PLAIN = 5 + _LEVELS * _PER_LEVEL
WIDTH = PLAIN + 3 + _LEVELS * _DURATIONS + 2 * _SHARES


def _keys(ask: Ask) -> tuple[tuple[object, ...], ...]:
    """The job's series at each level of likeness, from `_SAME` to `_ANY`."""
    name, cpus, gpus, _, request_s = ask
    stem = _stem(name)
    return (ask, (1, stem, request_s), (2, stem, cpus, gpus), (3, cpus, gpus, request_s), ())


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    """The name without its counters, so that `run_17` and `run_18` are one series."""
    return _COUNTERS.sub("#", name[:200])


def request_of(limit_s: float | None) -> float | None:
    return limit_s if limit_s and limit_s < _NO_REQUEST_S else None


def ask_of(job: AccountedJob, *, with_request: bool) -> Ask:
    request_s = request_of(job.time_limit_s) if with_request else None
    return Ask(job.name, job.cpus or 1, job.gpus or 0, job.memory_mib, request_s)


def timed_out(job: AccountedJob, request_s: float | None) -> bool:
    """Whether it used its whole limit. One that stops or requeues itself just in time is no TIMEOUT."""
    whole = (job.elapsed_s or 0) >= _WHOLE_LIMIT * (request_s or math.inf)
    return job.state == "TIMEOUT" or (whole and (job.state != "COMPLETED" or job.slices > 1))


def known_at(job: AccountedJob) -> float:
    """When the job's outcome became known."""
    return max(job.end or 0, job.submit or 0)


class TrackRecord:
    """One user's finished jobs, added in the order of `known_at`.

    Without `with_requests` it is blind to their limits, as is the model for jobs that ask for none.
    """

    def __init__(self, jobs: Iterable[AccountedJob] = (), *, with_requests: bool) -> None:
        self._with_requests = with_requests
        self._series: dict[tuple[object, ...], list[_Run]] = {}
        self._summaries: dict[tuple[object, ...], _Summary] = {}
        self._memory: dict[tuple[object, ...], float | None] = {}
        self._latest: deque[_Ending] = deque(maxlen=MOST_JOBS)
        self._added = 0
        for job in jobs:
            self.add(job)

    def add(self, job: AccountedJob) -> None:
        if not job.finished or not (job.elapsed_s or job.state == "COMPLETED"):
            return
        ask, end, submit = ask_of(job, with_request=self._with_requests), known_at(job), job.submit or 0
        log_s = math.log(max(job.elapsed_s or 0, 1))
        out = timed_out(job, ask.request_s)
        failed = not out and job.state != "COMPLETED"
        self._latest.append(_Ending(end, log_s, failed))
        if failed:  # its runtime says nothing about how long the program takes
            return
        keys = _keys(ask)
        seen = [run.log_s for run in self._series.get(keys[_SAME_REQUEST], ())[-20:] if run.end <= submit]
        surprise = bool(seen) and log_s > max(max(seen) + _SURPRISE, _SURPRISE_LEAST)
        power_w = job.energy_j / job.elapsed_s if job.energy_j and job.elapsed_s else None
        log_request = math.log(ask.request_s) if ask.request_s else None
        run = _Run(end, submit, log_s, log_request, out, surprise, power_w)
        for key in keys:
            runs = self._series.setdefault(key, [])
            runs.append(run)
            del runs[:-_KEPT]
            self._summaries.pop(key, None)
        self._memory[keys[_SAME_RESOURCES]] = ask.memory_mib
        self._added += 1
        if self._added % MOST_JOBS == 0:
            self._forget()

    def _forget(self) -> None:
        """Drop the series that have had no run among the user's latest jobs."""
        for key in [key for key, runs in self._series.items() if runs[-1].end < self._latest[0].end]:
            for table in (self._series, self._summaries, self._memory):
                table.pop(key, None)

    def case(self, ask: Ask, now: float, tasks: int = 1) -> Case | None:
        """The evidence on a job submitted now, or None if the user has run nothing like it."""
        all_runs = self._series.get(())
        if not all_runs:
            return None
        last_end = all_runs[-1].end
        stale = last_end < now - WINDOW_S
        since = (last_end if stale else now) - WINDOW_S
        if len(self._latest) == MOST_JOBS:
            since = max(since, self._latest[0].end)
        if ask.memory_mib is None:  # accounting shows the default that Slurm filled in
            ask = ask._replace(memory_mib=self._memory.get(_keys(ask)[_SAME_RESOURCES]))
        levels = [self._summary(key, since) for key in _keys(ask)]
        _, series, alike, _, everything = levels
        # Where accounting has no names, any job of the user may be the same program.
        comparable = levels[:_ANY] if ask.name else levels
        closest = next(filter(None, comparable), None)
        if closest is None or everything is None:
            return None
        hands_off = ""
        # Jobs with another request count too: we may have shortened their limit, or the user raised it.
        if (series and series.timeouts) or (alike and alike.timed_out_lately(named=bool(ask.name))):
            hands_off = "similar jobs used their whole limit, perhaps to checkpoint"
        elif stale:
            hands_off = f"no job has ended in the last {WINDOW_S // 86400} days"
        recent = min(len(closest.runs), _RECENT)
        powers_w = [run.power_w for run in alike.runs[-_RECENT:]] if alike else []
        longest_s, habit_s = math.exp(max(series.longest, closest.typical)) if series else 0, 0.0
        if ask.request_s and alike and len(alike.runs) >= _RECENT and not hands_off:
            # A share is NaN if none of them had a request, and `max` then keeps its first argument.
            habit_s = max(math.exp(alike.longest), longest_s, math.exp(alike.shares[-1]) * ask.request_s)
        return Case(
            self._values(ask, levels, now, since),
            request_s=ask.request_s,
            cpus=ask.cpus,
            similar=len(closest.runs),
            typical_s=math.exp(closest.typical),
            longest_s=longest_s,
            habit_s=habit_s,
            burst=max(tasks, len(everything.runs) / everything.sittings),
            hands_off=hands_off,
            always_times_out=recent > 1 and closest.timeouts == recent,
            powers_w=tuple(sorted(filter(None, powers_w))),
        )

    def _values(
        self, ask: Ask, levels: Sequence[_Summary | None], now: float, since: float
    ) -> "array[float]":
        """The model's inputs. Stored models depend on their order."""
        request = math.log(ask.request_s) if ask.request_s else _NONE
        latest = [job for job in islice(reversed(self._latest), 2 * _RECENT) if job.end >= since]
        failures = [job.failed for job in latest[:_RECENT]]
        plain = [ask.cpus, ask.gpus, request, failures.count(True), failures[0]]
        durations = [request, 0, max(job.log_s for job in latest)]
        for level in levels:
            if level is None:
                plain += [0, 0, *[_NONE] * (_PER_LEVEL - 2)]
                durations += [_NONE] * _DURATIONS
                continue
            # In a series younger than its request only the short jobs have had the time to end.
            age = math.log(max(now - level.runs[0].submit, 1)) - (request if ask.request_s else level.longest)
            plain += level.plain
            plain += (now - level.runs[-1].end, now - level.last_submit, age, request - level.usual_request)
            durations += level.durations
        for level in (levels[_SAME_RESOURCES], levels[_ANY]):
            durations += [share + request for share in level.shares] if level else [_NONE] * _SHARES
        return array("f", plain + durations)

    def _summary(self, key: tuple[object, ...], since: float) -> _Summary | None:
        """Summarise the runs of a series that ended from `since` on. The result is cached."""
        runs = self._series.get(key)
        if not runs or runs[-1].end < since:
            return None
        first = 0 if runs[0].end >= since else bisect_left(runs, (since,))
        summary = self._summaries.get(key)
        if summary is None or len(summary.runs) != len(runs) - first:
            summary = self._summaries[key] = _summarise(runs[first:])
        return summary


def _summarise(runs: Sequence[_Run]) -> _Summary:
    _, submits, logs, requests, timeouts, surprises, _ = zip(*runs, strict=True)
    count, recent, ordered = len(runs), sorted(logs[-_RECENT:]), sorted(logs)
    typical = (recent[len(recent) // 2] + recent[(len(recent) - 1) // 2]) / 2  # their median
    sittings = len({submit // _SITTING_S for submit in submits})
    late_timeouts = timeouts[-_RECENT:].count(True)
    rates = (late_timeouts / len(recent), timeouts.count(True) / count, surprises.count(True) / count)
    asked = [request for request in requests[-15:] if request is not None]
    used = [log - request for log, request in zip(logs, requests, strict=True) if request is not None]
    last = sorted(used[-15:])
    shares = (used[-1], last[len(last) // 2], last[-1], *_upper(sorted(used))) if used else (_NONE,) * _SHARES
    return _Summary(
        runs,
        plain=(count, sittings, recent[-1] - recent[0], *rates),
        durations=(logs[-1], max(logs[-3:]), typical, recent[0], recent[-1], *_upper(ordered)),
        shares=shares,
        sittings=sittings,
        typical=typical,
        longest=recent[-1],
        timeouts=late_timeouts,
        usual_request=sum(asked) / len(asked) if asked else _NONE,
        last_submit=max(submits[-_RECENT:]),
    )


def _upper(ordered: Sequence[float]) -> tuple[float, float, float]:
    """The 75th percentile, the 90th and the largest."""
    return ordered[len(ordered) * 3 // 4], ordered[len(ordered) * 9 // 10], ordered[-1]


def _in_turn(jobs: Sequence[AccountedJob]) -> Iterator[tuple[int, list[int]]]:
    """Yield each job's index, with those of the jobs that finished since the one before was submitted."""
    finished = sorted((at for at, job in enumerate(jobs) if job.finished), key=lambda at: known_at(jobs[at]))
    done = 0
    for at, job in enumerate(jobs):
        first = done
        while done < len(finished) and known_at(jobs[finished[done]]) < (job.submit or 0):
            done += 1
        yield at, finished[first:done]


def cases(jobs: Sequence[AccountedJob], *, with_requests: bool) -> Iterator[tuple[Case | None, list[int]]]:
    """Yield each job's evidence, with the indices of the jobs that finished since the previous submission.

    The jobs must be in the order of their submission.
    """
    tracks = defaultdict[str, TrackRecord](lambda: TrackRecord(with_requests=with_requests))
    tasks = Counter((job.job_id.partition("_")[0], job.submit) for job in jobs if "_" in job.job_id)
    last_asked, case = None, None
    for at, finished in _in_turn(jobs):
        for before in finished:
            tracks[jobs[before].user].add(jobs[before])
        job = jobs[at]
        size = tasks.get((job.job_id.partition("_")[0], job.submit), 1)
        question = (ask_of(job, with_request=with_requests), job.submit or 0, size)
        if last_asked != (job.user, question):  # the tasks of an array share one case
            last_asked, case = (job.user, question), tracks[job.user].case(*question)
        yield case, finished


def example(job: AccountedJob, case: Case | None) -> Example | None:
    """None for a job that teaches nothing: one that failed or was cancelled might have run for any time."""
    if case is None or not job.finished:
        return None
    out = timed_out(job, case.request_s)
    if not out and job.state != "COMPLETED":
        return None
    submit = job.submit or 0
    sitting = hash((job.user, submit // 86400, case.request_s))
    return Example(case, job.start or submit, max(job.elapsed_s or 0, 1), out, sitting)
