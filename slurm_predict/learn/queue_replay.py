"""A log's jobs queued again, to see how long they wait when the scheduler plans with other durations.

The machine is one pool of CPUs. Jobs start in the order of submission, and a later one is backfilled if,
as far as the plans tell, it does not delay the first in the queue. No job is killed before its request ends.
"""

import heapq
import math
from collections import deque
from itertools import groupby, islice

import numpy as np
import pandas as pd

from slurm_predict.records.frozen import frozen
from slurm_predict.units import format_duration

_MOST_TESTED = 500  # the waiting jobs that backfill looks at, like Slurm's bf_max_job_test
_SHORTEST_S = 10  # bounded slowdown takes a shorter job for this long
_FULL_SHARE = 0.01  # the machine is as large as what was in use for this share of the time


@frozen
class QueueScore:
    plan: str
    wait_s: float  # the mean over the later half of the jobs
    slowdown: float  # the mean of wait and runtime together over runtime, at least 1


@frozen
class QueueReplay:
    jobs: int
    cpus: int
    scores: tuple[QueueScore, ...]  # with the requests, our limits, our soft limits and the true runtimes

    def table(self) -> tuple[tuple[str, ...], list[tuple[str | None, ...]]]:
        """The header and the rows, for people."""
        first, rows = self.scores[0], list[tuple[str | None, ...]]()
        for score in self.scores:
            wait = format_duration(score.wait_s)
            wait_ratio = f"{score.wait_s / first.wait_s:.2f}" if first.wait_s else None
            slowdown_ratio = f"{score.slowdown / first.slowdown:.2f}"
            rows.append((score.plan, wait, wait_ratio, f"{score.slowdown:.1f}", slowdown_ratio))
        return ("planned with", "mean wait", "ratio", "bounded slowdown", "ratio"), rows


def replay_queue(log: pd.DataFrame, cpus: int | None = None) -> QueueReplay | None:
    """Score a `log_table` joined with its `answers_table`. None if hardly a job ran with a request."""
    log = log[log.ran]
    if log.request_s.count() < 2:
        return None
    cpus = cpus or _machine_size(log)
    log = log.fillna({"request_s": max(log.request_s.max(), log.elapsed_s.max())})
    log = log.assign(elapsed_s=log.elapsed_s.clip(upper=log.request_s), cpus=log.cpus.clip(upper=cpus))
    plans_s = {
        "users' requests": log.request_s,
        "spredict's limits": log.limit_s,
        "spredict's soft limits": log.soft_limit_s,
        "true runtimes": log.elapsed_s,
    }
    scores = []
    for name, plan_s in plans_s.items():
        wait_s = waits_s(log, plan_s.fillna(math.inf).clip(upper=log.request_s), cpus).iloc[len(log) // 2 :]
        slowdown = ((wait_s + log.elapsed_s) / log.elapsed_s.clip(lower=_SHORTEST_S)).clip(lower=1)
        scores.append(QueueScore(name, float(wait_s.mean()), float(slowdown.mean())))
    return QueueReplay(len(log), cpus, tuple(scores))


def _machine_size(log: pd.DataFrame) -> int:
    """The very peak would overstate it, since accounting's starts and ends overlap a little."""
    changes = pd.concat([log.cpus.set_axis(log.start), -log.cpus.set_axis(log.start + log.elapsed_s)])
    in_use = changes.groupby(level=0).sum().cumsum()
    sampled = in_use.reindex(np.linspace(log.start.min(), log.start.max(), 10_000), method="ffill")
    return int(max(sampled.quantile(1 - _FULL_SHARE), log.cpus.max()))


def waits_s(log: pd.DataFrame, plans_s: "pd.Series[float]", cpus: int) -> "pd.Series[float]":
    """Each job's wait. `log` is in the order of submission, and none of its jobs needs more than `cpus`."""
    machine, submits = _Machine(log, plans_s, cpus), log.submit.tolist()
    for submit, jobs in groupby(range(len(log)), key=submits.__getitem__):
        machine.run_until(submit)
        machine.waiting.extend(jobs)
        machine.schedule(submit)
    machine.run_until(math.inf)
    return pd.Series(machine.starts - submits, log.index, dtype=float)


class _Machine:
    def __init__(self, log: pd.DataFrame, plans_s: "pd.Series[float]", cpus: int) -> None:
        self._needs, self._runs_s, self._plans_s = log.cpus.tolist(), log.elapsed_s.tolist(), plans_s.tolist()
        self._columns = np.array([log.cpus, plans_s, log.request_s], dtype=float)
        self._free = cpus
        self._ends: list[tuple[float, int]] = []  # a heap
        self._running: set[int] = set()
        self.waiting = deque[int]()
        self.starts = np.zeros(len(log))

    def run_until(self, time: float) -> None:
        while self._ends and self._ends[0][0] < time:
            self.schedule(self._ends[0][0])

    def schedule(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            _, job = heapq.heappop(self._ends)
            self._running.remove(job)
            self._free += self._needs[job]
        while self.waiting and self._needs[self.waiting[0]] <= self._free:
            self._start(self.waiting[0], now)
        if self.waiting and self._free:
            self._backfill(now)

    def _start(self, job: int, now: float) -> None:
        self.waiting.remove(job)
        self.starts[job] = now
        self._free -= self._needs[job]
        self._running.add(job)
        heapq.heappush(self._ends, (now + self._runs_s[job], job))

    def _backfill(self, now: float) -> None:
        fitting = [job for job in islice(self.waiting, _MOST_TESTED) if self._needs[job] <= self._free]
        if not fitting:
            return
        reserved_at, spare = self._reservation(now)
        for job in fitting:
            if self._needs[job] > self._free:
                continue
            if now + self._plans_s[job] <= reserved_at:
                self._start(job, now)
            elif self._needs[job] <= spare:
                spare -= self._needs[job]
                self._start(job, now)

    def _reservation(self, now: float) -> tuple[float, float]:
        """When the first in the queue is planned to start, and how many CPUs it will leave over."""
        running = np.fromiter(self._running, int, len(self._running))
        needs, plans_s, requests_s = self._columns[:, running]
        ran_s = now - self.starts[running]
        # Slurm expects a job that has outlived its soft limit to use half of what its request leaves.
        left_s = np.where(plans_s > ran_s, plans_s - ran_s, (requests_s - ran_s) / 2)
        order = left_s.argsort()
        spare = self._free + needs[order].cumsum() - self._needs[self.waiting[0]]
        enough = spare.searchsorted(0)
        return now + left_s[order[enough]], spare[enough]
