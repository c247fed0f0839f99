"""What the model's limits, and those of a simple rule, do to jobs that the model has not learnt from.

Each figure is a share: of the jobs, of their CPU hours, or of the time that they requested and did not use.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from slurm_predict.history.job_features import Case, Example
from slurm_predict.history.rule import LEAST_WORTH_S, MARGINS, PRICES, Outlook, RuleTerms, best_offer, top_s

Floats = NDArray[np.float64]

_USUAL_RISK = 0.01
_MOST_PRICED = 4000
# Kills come in bursts, and one burst says little about the next weeks, so a sitting counts only so much.
_MOST_FOR_SITTING = 0.0075
_KILLED_JOBS_WEIGHT, _EXPECTED_HOURS_WEIGHT = 0.6, 0.5  # these two figures are noisier than their partners
# Risk is not spent on small gains: doubling the kills must free at least this share more time.
_LEAST_RETURN = 0.12
RULE_LEAD = 1.25  # the simple rule must free this much more than the model, or it may have won by luck


class Tried(NamedTuple):
    """One way of setting limits."""

    risks: list[float]  # at each of its steps, from the boldest to the most cautious
    freed: float  # at the usual risk


def try_model(
    outlooks: Callable[[Sequence[Case]], Iterable[Outlook]], later: Sequence[Example], terms: RuleTerms
) -> Tried:
    """The steps are PRICES."""
    # A few jobs hold most of the hours, so those are surer to be drawn, and then weigh less.
    cpu_s = np.array([job.cpu_s for job in later])
    drawn_with = np.minimum((1 + cpu_s / cpu_s.mean()) / 2 * _MOST_PRICED / len(later), 1)
    drawn = np.flatnonzero(np.random.default_rng(0).random(len(later)) < drawn_with)
    jobs, weights = [later[at] for at in drawn.tolist()], 1 / drawn_with[drawn, None]
    found = np.zeros((len(jobs), len(PRICES), 3))
    for of_job, outlook in zip(found, outlooks([job.case for job in jobs]), strict=True):
        offers = outlook.offers(_USUAL_RISK)
        for step, price in enumerate(PRICES):
            if not (offer := best_offer(offers, price)):
                break
            of_job[step] = offer.limit_s, offer.chance, offer.hours * terms.cpu_s
    limits_s, chances, lost_cpu_s = found.transpose(2, 0, 1)
    killed, freed = _outcome(jobs, weights, limits_s, terms)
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


def try_rule(every: Sequence[Example], later: Sequence[Example], terms: RuleTerms) -> Tried:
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


def _most_cautious(figures: Sequence[Floats], freed: Floats) -> Tried:
    """The highest figure at each step is its risk, and a bolder step never has a lower one."""
    risks = np.maximum.accumulate(np.max(figures, axis=0)[::-1])[::-1]
    return Tried(risks.round(9).tolist(), float(freed[risks <= _USUAL_RISK].max(initial=0)))
