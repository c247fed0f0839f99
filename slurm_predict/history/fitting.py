"""Training the history model: XGBoost learns whether a job outlasts a given duration.

One classifier, monotone in the duration, gives the whole distribution, and a timeout is simply a
job that outlasted every duration under its limit.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xgboost
from numpy.typing import NDArray

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import load_jobs, segments
from slurm_predict.history.job_features import PLAIN, WIDTH, Case, Example, cases, example, known_at
from slurm_predict.history.published import publish_history_model
from slurm_predict.history.recent_jobs import HALVES, as_requested
from slurm_predict.history.rule import (
    INPUTS,
    LEAST_WORTH_S,
    MARGINS,
    PRICES,
    HistoryModel,
    Outlook,
    RuleTerms,
    best_offer,
    durations,
    top_s,
)
from slurm_predict.limit.service_files import original_limits
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.fit.fit_trees import boost, forest_of

Floats = NDArray[np.float64]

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
_USUAL_RISK = 0.01
_MOST_PRICED = 4000
# Kills come in bursts, and one burst says little about the next weeks, so a sitting counts only so much.
_MOST_FOR_SITTING = 0.0075
_KILLED_JOBS_WEIGHT, _EXPECTED_HOURS_WEIGHT = 0.6, 0.5  # these two figures are noisier than their partners
# Risk is not spent on small gains: doubling the kills must free at least this share more time.
_LEAST_RETURN = 0.12
_RULE_LEAD = 1.25  # the simple rule must free this much more than the model, or it may have won by luck


class _Tried(NamedTuple):
    """What one way of setting limits does to jobs that the model has not learnt from.

    Each figure is a share: of the jobs, of their CPU hours, or of the time requested and not used.
    """

    risks: list[float]  # at each of its steps, from the boldest to the most cautious
    freed: float  # at the usual risk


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
    model, rule = _try_model(trial, later), _try_rule(completed, later, terms)
    terms = terms._replace(
        risks=model.risks, rule_risks=rule.risks if rule.freed > _RULE_LEAD * model.freed else ()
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


def _try_model(model: Fitted, later: Sequence[Example]) -> _Tried:
    """The steps are PRICES."""
    # A few jobs hold most of the hours, so those are surer to be drawn, and then weigh less.
    cpu_s = np.array([job.cpu_s for job in later])
    drawn_with = np.minimum((1 + cpu_s / cpu_s.mean()) / 2 * _MOST_PRICED / len(later), 1)
    drawn = np.flatnonzero(np.random.default_rng(0).random(len(later)) < drawn_with)
    jobs, weights = [later[at] for at in drawn.tolist()], 1 / drawn_with[drawn, None]
    found = np.zeros((len(jobs), len(PRICES), 3))
    for of_job, outlook in zip(found, model.outlooks([job.case for job in jobs]), strict=True):
        offers = outlook.offers(_USUAL_RISK)
        for step, price in enumerate(PRICES):
            if not (offer := best_offer(offers, price)):
                break
            of_job[step] = offer.limit_s, offer.chance, offer.hours * model.terms.cpu_s
    limits_s, chances, lost_cpu_s = found.transpose(2, 0, 1)
    killed, freed = _outcome(jobs, weights, limits_s, model.terms)
    sittings = np.array([job.sitting for job in jobs])
    most = max(_MOST_FOR_SITTING, 1 / len(set(sittings)))

    def share(parts: Floats, whole: float) -> Floats:
        by_sitting = pd.DataFrame(weights * parts / whole).groupby(sittings, sort=False).sum()
        return np.asarray(by_sitting.clip(upper=most).sum())

    risks = [
        share(chances, len(later)),
        share(killed, len(later)) * _KILLED_JOBS_WEIGHT,
        share(lost_cpu_s, cpu_s.sum()) * _EXPECTED_HOURS_WEIGHT,
        share(killed * cpu_s[drawn, None], cpu_s.sum()),
        freed * _LEAST_RETURN / np.array(PRICES),
    ]
    return _most_cautious(risks, freed)


def _try_rule(every: Sequence[Example], later: Sequence[Example], terms: RuleTerms) -> _Tried:
    """The steps are MARGINS. The rule learns nothing, so its risk must hold on `every` job too."""
    risks = []
    for jobs in (every, later):
        limits_s = np.outer([job.case.habit_s for job in jobs], MARGINS)
        killed, freed = _outcome(jobs, np.ones((len(jobs), 1)), limits_s, terms)
        for weights in (None, [job.cpu_s for job in jobs]):
            risks.append(np.average(killed, 0, weights) + 1 / len(every))  # the next job may die first
    return _most_cautious(risks, freed)


def _outcome(
    jobs: Sequence[Example], weights: Floats, limits_s: Floats, terms: RuleTerms
) -> tuple[Floats, Floats]:
    """Which jobs each column of limits kills, and the share that it frees. A limit of 0 is none."""
    elapsed_s = np.array([[job.elapsed_s] for job in jobs])
    tops_s = np.array([[top_s(job.case, terms.long_s)] for job in jobs])
    limits_s = np.where(limits_s > 0, np.clip(limits_s, LEAST_WORTH_S, tops_s), tops_s)
    killed = limits_s < np.minimum(elapsed_s, tops_s)
    freed_s = weights * np.where(killed, 0, tops_s - limits_s)
    return killed.astype(float), freed_s.sum(axis=0) / np.sum(weights * np.maximum(tops_s - elapsed_s, 1))


def _most_cautious(figures: Sequence[Floats], freed: Floats) -> _Tried:
    """The highest figure at each step is its risk, and a bolder step never has a lower one."""
    risks = np.maximum.accumulate(np.max(figures, axis=0)[::-1])[::-1]
    return _Tried(risks.round(9).tolist(), float(freed[risks <= _USUAL_RISK].max(initial=0)))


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
