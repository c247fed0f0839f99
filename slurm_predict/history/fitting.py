"""Training the history model: XGBoost learns whether a job outlasts a given duration.

One classifier, monotone in the duration, gives the whole distribution, and a timeout is simply a
job that outlasted every duration under its limit.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xgboost
from numpy.typing import NDArray

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import load_jobs, segments
from slurm_predict.history.job_features import (
    PLAIN,
    WIDTH,
    Case,
    Example,
    TrackRecord,
    ask_of,
    known_at,
    timed_out,
)
from slurm_predict.history.published import publish_history_model
from slurm_predict.history.recent_jobs import HALVES, as_requested
from slurm_predict.history.rule import INPUTS, HistoryModel, Outlook, RuleTerms, durations
from slurm_predict.history.trying import RULE_LEAD, Floats, try_model, try_rule
from slurm_predict.limit.service_files import original_limits
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.fit.fit_trees import boost, forest_of

FEWEST_JOBS = 20
_MOST_ROWS, _ROWS_PER_JOB, _FEWEST_ROWS = 180_000, 12, 5000
_TRIAL_SHARE, _TRIAL_ROWS = 0.75, 60_000
_BURST_POWER = 0.125
_BATCH, _BINS = 2000, 64
_TREES, _LEAF_WEIGHT, _JOBS_PER_LEAF_WEIGHT = 60, 20, 100
# Cutting a job that runs into its limit anyway is a far smaller loss than killing one that would
# complete. Those that do so on purpose are left alone by rule.
_TIMEOUT_WEIGHT = 0.05
_MONOTONE = (0,) * PLAIN + (1,) * (WIDTH - PLAIN)
MOST_LEARNT = 125_000  # only the latest jobs count, since older ones say little about today's users


class Fitted:
    """A model that XGBoost itself evaluates, which is quick for many jobs at once."""

    def __init__(self, booster: xgboost.Booster, terms: RuleTerms) -> None:
        self._booster, self.terms = booster, terms
        self.freed = 0.0, 0.0  # the shares of over-request that the model and the rule freed in the trial

    def outlooks(self, cases: Sequence[Case]) -> Iterator[Outlook]:
        for at in range(0, len(cases), _BATCH):
            batch = cases[at : at + _BATCH]
            lengths = [durations(case, self.terms.long_s) for case in batch]
            counts = [len(of_case) for of_case in lengths]
            rows = _rows(np.repeat(_values(batch), counts, axis=0), np.concatenate(lengths))
            chances = np.split(self._booster.inplace_predict(rows), np.cumsum(counts)[:-1])
            for case, lengths_s, of_case in zip(batch, lengths, chances, strict=True):
                yield Outlook(case, self.terms, lengths_s, of_case.tolist())

    def document(self) -> dict[str, Any]:
        """The model as `HistoryModel` reads it. Its self-check has made-up inputs, which reveal no job."""
        made_up = np.random.default_rng(0).uniform(-2, 2, (3, WIDTH)).round(2)
        chances = self._booster.inplace_predict(made_up.astype(np.float32))
        checks = list(zip(made_up.tolist(), chances.tolist(), strict=True))
        terms = self.terms._asdict()
        trial = {name: terms.pop(name) for name in ("rule_risks", "burst_power")}
        return {"forest": forest_of(self._booster, INPUTS), "terms": terms, "trial": trial, "checks": checks}


def fit(examples: Sequence[Example], now: float) -> Fitted | None:
    """Train a model, and work out the risk that each price of a kill leads to. None with too few examples."""
    if len(examples) < FEWEST_JOBS:
        return None
    long_s = max(2 * float(np.quantile([job.elapsed_s for job in examples], 0.99)), 60)
    # Of the jobs that started lately only the short ones have ended, so none of them is used.
    usable = [job for job in examples if job.start + min(job.case.request_s or long_s, long_s) <= now]
    usable.sort(key=lambda job: job.start)
    completed = [job for job in usable if not job.timed_out]
    if len(completed) < FEWEST_JOBS:
        return None
    spare_s = np.mean([max((job.case.request_s or long_s) - job.elapsed_s, 0) for job in completed])
    cpu_s = np.mean([job.cpu_s for job in completed])
    scales = (long_s, max(float(spare_s), 60), max(float(cpu_s), 60))
    terms = RuleTerms(*scales, len(completed), burst_power=_BURST_POWER)

    # A model is too sure of the jobs that it has learnt from, so a second one is tried on later jobs.
    later = completed[int(len(completed) * _TRIAL_SHARE) :]
    cut = next(at for at, job in enumerate(usable) if job is later[0])
    trial = Fitted(_classifier(usable[:cut], long_s, _TRIAL_ROWS), terms)
    model, rule = try_model(trial.outlooks, later, terms), try_rule(completed, later, terms)
    terms = terms._replace(
        risks=model.risks, rule_risks=rule.risks if rule.freed > RULE_LEAD * model.freed else ()
    )
    fitted = Fitted(_classifier(usable, long_s, _MOST_ROWS), terms)
    fitted.freed = model.freed, rule.freed
    return fitted


def _classifier(jobs: Sequence[Example], long_s: float, most_rows: int) -> xgboost.Booster:
    """Train the classifier. Each row is a job drawn at random, paired with one of its durations."""
    random = np.random.default_rng(0)
    # Jobs of one sitting share their weight: a thousand tasks say far less than a thousand jobs.
    sittings = Counter(job.sitting for job in jobs)
    weights = np.array([_TIMEOUT_WEIGHT if job.timed_out else 1 for job in jobs])
    weights = weights / np.sqrt([sittings[job.sitting] for job in jobs])
    count = min(max(len(jobs) * _ROWS_PER_JOB, _FEWEST_ROWS), most_rows)
    draws = random.multinomial(count, weights / weights.sum())
    drawn = [job for job, times in zip(jobs, draws, strict=True) if times]
    draws = draws[draws > 0]
    choices = [durations(job.case, long_s) for job in drawn]
    # All the jobs' durations lie in one array, from which each row picks one within its job's stretch.
    sizes = np.array([len(lengths) for lengths in choices])
    firsts = np.repeat(np.cumsum(sizes) - sizes, draws)
    lengths_s = np.concatenate(choices)[firsts + random.integers(np.repeat(sizes, draws))]
    elapsed_s = np.repeat([math.inf if job.timed_out else job.elapsed_s for job in drawn], draws)
    rows = _rows(np.repeat(_values([job.case for job in drawn]), draws, axis=0), lengths_s)
    # Finding the bins takes longer than the boosting, and a sample shows them as well.
    bins = xgboost.QuantileDMatrix(rows[:: count // _FEWEST_ROWS].copy(), max_bin=_BINS, nthread=1)
    data = xgboost.QuantileDMatrix(rows, elapsed_s > lengths_s, ref=bins, max_bin=_BINS, nthread=1)
    # No chance can fall below a leaf's weight divided by the number of rows, so few jobs need small leaves.
    leaf = min(len(jobs) / _JOBS_PER_LEAF_WEIGHT, _LEAF_WEIGHT)
    return boost(
        "history", data, _TREES, max_bin=_BINS, min_child_weight=leaf, monotone_constraints=_MONOTONE
    )


def _values(cases: Sequence[Case]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(case.values for case in cases), np.float32).reshape(-1, WIDTH)


def _rows(values: NDArray[np.float32], lengths_s: Floats) -> NDArray[np.float32]:
    """Turn each row's log durations, in place, into log ratios to the length that it asks about."""
    values[:, PLAIN:] -= np.log(lengths_s)[:, None]
    return values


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


def imported_jobs(places: Places, most: int | None, on_damage: OnDamage) -> list[AccountedJob]:
    """The site's jobs, with the limits that they would have had without the service."""
    jobs = load_jobs(places, most=most, on_damage=on_damage)
    return list(as_requested(jobs, original_limits(places, jobs[0].submit or 0))) if jobs else []


def train_history(places: Places, on_damage: OnDamage = None) -> str | None:
    """Publish a model for jobs with a request and one for jobs without.

    Returns a line for the admin, or None if nothing is imported.
    """
    jobs = imported_jobs(places, MOST_LEARNT, on_damage)
    if not jobs and not segments(places):
        return None
    document, line = {}, f"history model published, from {len(jobs):,} jobs"
    for with_requests, half in HALVES.items():
        pairs = zip(jobs, cases(jobs, with_requests=with_requests), strict=True)
        found = (example(job, case) for job, (case, _) in pairs)
        examples = [job for job in found if job and bool(job.case.request_s) == with_requests]
        if fitted := fit(examples, max(map(known_at, jobs), default=0)):
            document[half] = fitted.document()
            if with_requests:
                (model, rule), setter = fitted.freed, "the rule" if fitted.terms.rule_risks else "the model"
                line += f"; on the latest it freed {model:.0%} of the over-request"
                line += f" and a simple rule {rule:.0%}, and {setter} sets the limits"
            try:
                HistoryModel(document[half])
            except ValueError as error:
                raise SpredictError(f"the new history model is not published: {error}") from error
    if not document:
        need = f"{FEWEST_JOBS} completed jobs that follow a similar one"
        return f"no history model yet: it needs {need}, and the {len(jobs):,} imported have fewer"
    publish_history_model(places, document)
    return line
