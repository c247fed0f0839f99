"""How a replay turned out, beside the users' own requests and two simple rules."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from slurm_predict.learn.backtesting import Replayed, answers_table, log_table
from slurm_predict.learn.queue_replay import QueueReplay, replay_queue
from slurm_predict.limit.protection import extended_s, lead_s
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import frozen
from slurm_predict.site.settings import Settings
from slurm_predict.units import whole_minutes

_LAST_REQUESTS = 15


@frozen
class MethodScore:
    """How one way of setting limits fared. Shares are from 0 to 1, or None if no job counts towards them."""

    method: str
    limits_set: float | None  # the share of completed jobs whose limit was changed
    jobs_killed: float | None
    hours_killed: float | None  # the share of CPU hours that the killed jobs hold
    over_request_removed: float | None
    accuracy: float | None  # the lesser of estimate and runtime divided by the greater, on average
    cut_from_timeouts: float | None  # the share of time taken from jobs that used their whole limit
    jobs_extended: float | None = None
    extensions: int | None = None
    removed_once_extended: float | None = None  # like `over_request_removed`, but after the extensions


@frozen
class Report:
    policy: Policy
    risk: float
    jobs: int
    bad_rows: int
    with_limit: int  # jobs of the later half that have a time limit; no other job can be scored
    scored: int
    interval_coverage: float | None
    methods: tuple[MethodScore, ...]
    queue: QueueReplay | None


def report(
    jobs: Sequence[AccountedJob],
    answers: Sequence[Replayed],
    guarded_answers: Sequence[Replayed] | None,
    settings: Settings,
    policy: Policy,
    bad_rows: int,
    cpus: int | None = None,
) -> Report:
    """Only the later half of the log is scored: in the first, every method is still learning."""
    log = log_table(jobs)
    later = log.iloc[len(log) // 2 :].dropna(subset="request_s")
    last_two, largest_share = _simple_rules(log, settings.least_limit_s)
    ours = answers_table(answers)
    capped = policy != "fill"
    methods = {"users' requests": answers_table([Replayed()] * len(jobs)), "last-two average": last_two}
    if capped:  # this rule needs the requests, which `fill` hides
        methods[f"largest share of last {_LAST_REQUESTS}"] = largest_share
    methods["spredict"] = ours
    scores = [_score(name, later.join(guesses), capped=capped) for name, guesses in methods.items()]
    if guarded_answers is not None:
        guarded, before_s = later.join(answers_table(guarded_answers)), settings.service.extend_before_s
        scores.append(_score("spredict with guard", guarded, capped=True, extend_before_s=before_s))
    completed = later[later.completed].join(ours)
    inside = completed.elapsed_s.between(completed.low_s, completed.high_s)
    coverage = _share(inside.sum(), completed.runtime_s.count())
    queue = replay_queue(log.join(answers_table(guarded_answers or answers)), cpus)
    return Report(
        policy, settings.risk, len(jobs), bad_rows, len(later), len(completed), coverage, tuple(scores), queue
    )


def _simple_rules(log: pd.DataFrame, least_s: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The guesses of two rules that look at a user's last jobs that completed or timed out.

    One takes the mean of the last two runtimes. The other takes the largest share of its request
    that a recent job used, and applies it to the new request.
    """
    past = log[log.ran & (log.completed | log.timed_out)].sort_values("known_at", kind="stable")
    by_user = past.assign(used=(past.elapsed_s / past.request_s).fillna(0)).groupby("user")
    habits = past[["user", "known_at"]].assign(
        last_two_s=by_user.elapsed_s.rolling(2, min_periods=1).mean().droplevel("user"),
        most_used=by_user.used.rolling(_LAST_REQUESTS, min_periods=1).max().droplevel("user"),
    )
    # Each job sees its user's habits as they were just before it was submitted.
    seen = pd.merge_asof(
        log, habits, left_on="submit", right_on="known_at", by="user", allow_exact_matches=False
    )

    def guesses(runtime_s: "pd.Series[float]") -> pd.DataFrame:
        runtime_s = runtime_s.where(runtime_s > 0)
        limit_s = runtime_s.clip(lower=least_s).dropna().map(whole_minutes)
        return pd.DataFrame({"runtime_s": runtime_s, "limit_s": limit_s}, dtype=float)

    return guesses(seen.last_two_s), guesses(seen.most_used * seen.request_s)


def _score(method: str, jobs: pd.DataFrame, *, capped: bool, extend_before_s: int = 0) -> MethodScore:
    """Score the guesses that are joined to `jobs`. Where the method abstained, the request stands.

    If `capped`, no guess may exceed the request. `extend_before_s` turns the guard on.
    """
    for column in ("runtime_s", "limit_s"):
        jobs[column] = jobs[column].fillna(jobs.request_s)
        if capped:
            jobs[column] = jobs[column].clip(upper=jobs.request_s)
    ends = [_extended(job, extend_before_s) for job in jobs.itertuples()]
    jobs = jobs.join(pd.DataFrame(ends, jobs.index, ["last_limit_s", "extensions"], dtype=float))
    timeouts = jobs[jobs.timed_out]
    done = jobs[jobs.completed & ~jobs.timed_out]
    killed = (done.last_limit_s < done.request_s) & (done.last_limit_s < done.elapsed_s)
    cpu_s = done.elapsed_s * done.cpus
    guess_and_truth = done[["runtime_s", "elapsed_s"]]
    accuracy = guess_and_truth.min(axis=1) / guess_and_truth.max(axis=1)
    cut_s = (timeouts.request_s - timeouts.last_limit_s).clip(lower=0)

    def removed_by(limit_s: "pd.Series[float]") -> float | None:
        spare_s = (done.request_s - done.elapsed_s).clip(lower=0).sum()
        return _share(spare_s - (limit_s - done.elapsed_s).clip(lower=0).sum(), spare_s)

    return MethodScore(
        method,
        limits_set=_share((done.limit_s != done.request_s).sum(), len(done)),
        jobs_killed=_share(killed.sum(), len(done)),
        hours_killed=_share(cpu_s[killed].sum(), cpu_s.sum()),
        over_request_removed=removed_by(done.limit_s),
        accuracy=_share(accuracy.sum(), len(done)),
        cut_from_timeouts=_share(cut_s.sum(), timeouts.request_s.sum()),
        jobs_extended=_share((done.extensions > 0).sum(), len(done)) if extend_before_s else None,
        extensions=int(done.extensions.sum()) if extend_before_s else None,
        removed_once_extended=removed_by(done.last_limit_s) if extend_before_s else None,
    )


def _extended(job: Any, before_s: int) -> tuple[float, int]:
    """The limit with which a row's job ends under the guard, and how often it was extended."""
    limit_s, extensions = job.limit_s, 0
    while before_s and limit_s < job.request_s:
        due_s = limit_s - lead_s(limit_s, before_s)
        if job.elapsed_s <= due_s:
            break
        limit_s = extended_s(limit_s, job.request_s, due_s, before_s)
        extensions += 1
    return limit_s, extensions


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
