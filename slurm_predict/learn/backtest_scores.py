"""How a replay turned out, beside the users' own requests and two simple rules."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_predict.config.settings import Settings
from slurm_predict.learn.backtest import Replayed
from slurm_predict.learn.history_replay import in_turn
from slurm_predict.model.history_features import request_of, timed_out
from slurm_predict.predict.soft_limit import extended_s
from slurm_predict.records.accounting import AccountedJob
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import frozen
from slurm_predict.units import whole_minutes

_LAST_REQUESTS = 15


@frozen
class MethodScore:
    """Shares are from 0 to 1, and None where there is nothing to take a share of."""

    method: str
    limits_set: float | None  # of the jobs
    jobs_killed: float | None
    hours_killed: float | None  # of the CPU hours
    over_request_removed: float | None
    accuracy: float | None  # the mean of the lesser of estimate and runtime over the greater
    cut_from_timeouts: float | None  # of the time of jobs that used their whole limit
    jobs_extended: float | None = None
    extensions: int | None = None
    removed_once_extended: float | None = None  # `over_request_removed` is by the limits at submission


@frozen
class Report:
    policy: Policy
    risk: float
    jobs: int
    bad_rows: int
    with_limit: int  # of the later half; no other job can be scored
    scored: int
    interval_coverage: float | None
    methods: tuple[MethodScore, ...]


class _Guess(NamedTuple):
    runtime_s: float | None = None
    limit_s: float | None = None


def report(
    jobs: Sequence[AccountedJob],
    answers: Sequence[Replayed],
    guarded_answers: Sequence[Replayed] | None,
    settings: Settings,
    policy: Policy,
    bad_rows: int,
) -> Report:
    """Only the later half of the log is scored: in the first, every method is still learning."""

    def guesses(replayed: Sequence[Replayed]) -> list[_Guess]:
        return [_Guess(runtime.value if runtime else None, limit_s) for runtime, limit_s in replayed]

    last_two, largest_share = _simple_rules(jobs, settings.least_limit_s)
    methods = {"users' requests": [_Guess()] * len(jobs), "last-two average": last_two}
    if policy != "fill":  # it needs the requests
        methods[f"largest share of last {_LAST_REQUESTS}"] = largest_share
    methods["spredict"] = guesses(answers)
    scores = [_score(name, jobs, of_method, capped=policy != "fill") for name, of_method in methods.items()]
    if guarded_answers is not None:
        before_s = settings.service.extend_before_s
        scores.append(_score("spredict with guard", jobs, guesses(guarded_answers), True, before_s))
    scored = [(job, answers[at].runtime_s) for at, job, _ in _later_half(jobs) if job.state == "COMPLETED"]
    inside = [runtime.low <= _elapsed_s(job) <= runtime.high for job, runtime in scored if runtime]
    coverage = _share(sum(inside), len(inside))
    with_limit = sum(1 for _ in _later_half(jobs))
    return Report(
        policy, settings.risk, len(jobs), bad_rows, with_limit, len(scored), coverage, tuple(scores)
    )


def _simple_rules(jobs: Sequence[AccountedJob], least_s: int) -> tuple[list[_Guess], list[_Guess]]:
    """Both go by the user's jobs that completed or timed out."""
    past = defaultdict[str, deque[tuple[float, float]]](lambda: deque(maxlen=_LAST_REQUESTS))
    last_two, largest_share = [], []

    def guess(seconds: float) -> _Guess:
        return _Guess(seconds, whole_minutes(max(seconds, least_s))) if seconds else _Guess()

    for at, finished in in_turn(jobs):
        for job in map(jobs.__getitem__, finished):
            request_s = request_of(job.time_limit_s)
            if job.state == "COMPLETED" or timed_out(job, request_s):
                past[job.user].append((_elapsed_s(job), _elapsed_s(job) / request_s if request_s else 0))
        runs = past[jobs[at].user]
        last_two.append(guess((runs[-1][0] + runs[-min(len(runs), 2)][0]) / 2 if runs else 0))
        share = max((share for _, share in runs), default=0)
        largest_share.append(guess(share * (request_of(jobs[at].time_limit_s) or 0)))
    return last_two, largest_share


def _score(
    method: str,
    jobs: Sequence[AccountedJob],
    guesses: Sequence[_Guess],
    capped: bool,
    before_s: int | None = None,
) -> MethodScore:
    """Where a method abstains, the request stands. `before_s` turns the guard on."""
    total = defaultdict[str, float](float)
    for at, job, request_s in _later_half(jobs):
        elapsed_s, cpus = _elapsed_s(job), job.cpus or 1
        runtime_s, limit_s = (seconds or request_s for seconds in guesses[at])
        if capped:
            runtime_s, limit_s = min(runtime_s, request_s), min(limit_s, request_s)
        first_s, extensions = limit_s, 0
        while before_s and limit_s < request_s and limit_s - before_s < elapsed_s:
            limit_s = extended_s(limit_s, request_s, max(limit_s - before_s, 0), before_s)
            extensions += 1
        if timed_out(job, request_s):
            total["timeouts_s"] += request_s
            total["cut_s"] += max(request_s - limit_s, 0)
        elif job.state == "COMPLETED":
            killed = limit_s < min(request_s, elapsed_s)
            total["jobs"] += 1
            total["changed"] += first_s != request_s
            total["killed"] += killed
            total["cpu_s"] += elapsed_s * cpus
            total["killed_cpu_s"] += elapsed_s * cpus * killed
            total["spare_s"] += max(request_s - elapsed_s, 0)
            total["removed_s"] += max(request_s, elapsed_s) - max(first_s, elapsed_s)
            total["still_removed_s"] += max(request_s, elapsed_s) - max(limit_s, elapsed_s)
            total["accuracy"] += min(runtime_s, elapsed_s) / max(runtime_s, elapsed_s)
            total["extended"] += bool(extensions)
            total["extensions"] += extensions
    return MethodScore(
        method,
        _share(total["changed"], total["jobs"]),
        _share(total["killed"], total["jobs"]),
        _share(total["killed_cpu_s"], total["cpu_s"]),
        _share(total["removed_s"], total["spare_s"]),
        _share(total["accuracy"], total["jobs"]),
        _share(total["cut_s"], total["timeouts_s"]),
        _share(total["extended"], total["jobs"]) if before_s else None,
        int(total["extensions"]) if before_s else None,
        _share(total["still_removed_s"], total["spare_s"]) if before_s else None,
    )


def _later_half(jobs: Sequence[AccountedJob]) -> Iterator[tuple[int, AccountedJob, float]]:
    """The jobs that have a request, with their index and that request."""
    for at in range(len(jobs) // 2, len(jobs)):
        if request_s := request_of(jobs[at].time_limit_s):
            yield at, jobs[at], request_s


def _elapsed_s(job: AccountedJob) -> float:
    return max(job.elapsed_s or 0, 1)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
