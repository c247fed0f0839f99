"""The history model: a job's chances of outlasting some thirty durations, and so its runtime and bound.

The bound weighs the time that a shorter limit frees against the chance that it kills the job and
the CPU hours that would be lost. The price of a kill is set for each site, so that the expected
share of its jobs, and of its hours, that are killed stays under the stated risk. Where a simple
rule did better on the site's own jobs, the bound is that rule's: a margin on what like jobs have used.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from slurm_predict.history.job_features import PLAIN, WIDTH, Case
from slurm_predict.stepmodel.trees import tree_sum

_TIMES_TYPICAL = (1 / 100, 1 / 10, 1 / 3, 1 / 1.5, 1 / 1.1, 1.1, 1.5, 3, 6, 15, 60)
_TIMES_LONGEST = (1.05, 1.2, 1.5, 2)
_SHARES_OF_TOP = (0.03, 0.08, 0.16, 0.26, 0.38, 0.5, 0.6, 0.7, 0.78, 0.86, 0.93)
LEAST_WORTH_S = 600  # nothing is gained by a limit under the shortest that is ever set
_LARGE_JOB = 30  # times the mean CPU time; the chances of such jobs run low, so their hours count double
_MOST_TIMES_RISK, _MOST_CHANCE = 20, 0.2  # what one job may bear, however much time that frees
GUARDED_CHANCE = 0.15  # under the guard a short limit costs only an extension
PRICES = tuple(2 * 1.12**step for step in range(64))
MARGINS = (1.1, 1.25, 1.5, 2, 3, 5, 10)
INPUTS = tuple(f"x{at}" for at in range(WIDTH))


class RuleTerms(NamedTuple):
    """A site's scales."""

    long_s: float  # stands in for the request of a job that has none
    spare_s: float  # mean over-request of a completed job
    cpu_s: float  # mean CPU time of a completed job
    jobs: int  # the number of jobs that the model learnt from
    risks: Sequence[float] = ()  # the risk that each of PRICES leads to
    rule_risks: Sequence[float] = ()  # the same for MARGINS, where the simple rule sets the limits
    burst_power: float = 0.25  # jobs submitted together die together; older models state no power


class CandidateLimit(NamedTuple):
    """A limit that a job might get, in the units of `RuleTerms`."""

    limit_s: float
    chance: float  # the chance that the job outlasts it
    hours: float  # the CPU time that a kill is expected to waste
    gain: float  # the time that it is expected to free
    cost: float  # chance and hours together, weighted for a burst of jobs and for a large one


class HistoryAnswer(NamedTuple):
    runtime_s: float
    low_s: float
    high_s: float
    bound_s: float | None
    chance: float | None  # the chance that the job outlasts the bound


def top_s(case: Case, long_s: float) -> float:
    """The longest that the job may run: its request, or a generous stand-in for one."""
    return case.request_s or max(long_s, 4 * case.longest_s, 4 * case.typical_s)


def durations(case: Case, long_s: float) -> list[float]:
    """The durations about which the model is asked, from the shortest."""
    top = top_s(case, long_s)
    found = {case.typical_s * times for times in _TIMES_TYPICAL}
    found |= {case.longest_s * times for times in _TIMES_LONGEST}
    found |= {top * share for share in _SHARES_OF_TOP}
    return sorted(seconds for seconds in found if 0 < seconds <= top * _SHARES_OF_TOP[-1])


class Outlook:
    """The distribution of a job's runtime: its chance of ending in each span between its `durations`."""

    def __init__(
        self, case: Case, terms: RuleTerms, lengths_s: Sequence[float], chances: Sequence[float]
    ) -> None:
        self._case, self._terms, self._top_s = case, terms, top_s(case, terms.long_s)
        self._edges = [lengths_s[0] / 3, *lengths_s, self._top_s]
        self._outlasts = [1.0, *accumulate(chances, min), 0.0]
        self._middles = [math.sqrt(low * high) for low, high in pairwise(self._edges)]
        self._shares = [more - less for more, less in pairwise(self._outlasts)]

    def answer(self, risk: float, *, guarded: bool) -> HistoryAnswer:
        case = self._case
        runtime_s = case.typical_s if case.always_times_out else self._likeliest()
        low_s = runtime_s if case.always_times_out else min(self._outlasted(0.95), runtime_s)
        high_s = max(self._outlasted(0.05), runtime_s)
        unguarded = self._rule_bound if self._terms.rule_risks else self._priced_bound
        bound_s, chance = self._guarded_bound() if guarded else unguarded(risk)
        if bound_s is not None:
            bound_s = max(bound_s, runtime_s)
        return HistoryAnswer(max(runtime_s, 1), max(low_s, 1), max(high_s, 1), bound_s, chance)

    def _guarded_bound(self) -> tuple[float, float] | tuple[None, None]:
        """The shortest duration that the job is unlikely to outlast, and the chance that it does."""
        for limit_s, chance in zip(self._edges[1:-1], self._outlasts[1:-1], strict=True):
            if chance <= GUARDED_CHANCE and not self._case.hands_off:
                return limit_s, chance
        return None, None

    def _rule_bound(self, risk: float) -> tuple[float, float] | tuple[None, None]:
        """The least margin that keeps to the risk, and the share of the site's jobs that it killed."""
        for margin, needed in zip(MARGINS, self._terms.rule_risks, strict=True):
            if needed <= risk and 0 < margin * self._case.habit_s <= self._top_s * _SHARES_OF_TOP[-1]:
                return margin * self._case.habit_s, needed
        return None, None

    def _priced_bound(self, risk: float) -> tuple[float, float] | tuple[None, None]:
        """The best limit at the lowest price that keeps to the risk, and its chance of killing the job."""
        prices = zip(PRICES, self._terms.risks, strict=True)
        price = next((price for price, needed in prices if needed <= risk), math.inf)
        offer = best_offer(self.offers(risk), price)
        return (offer.limit_s, offer.chance) if offer else (None, None)

    def offers(self, risk: float) -> list[CandidateLimit]:
        """The limits worth weighing, from the longest. All exceed what the last similar jobs took."""
        case, terms = self._case, self._terms
        found, lost_s, weight = list[CandidateLimit](), 0.0, case.burst**terms.burst_power
        seen_s = case.longest_s or case.typical_s
        for at in range(len(self._edges) - 2, 0, -1):
            limit_s = self._edges[at]
            # The next job may be the longest yet, which a model of few jobs cannot foresee.
            unforeseen = min(seen_s / limit_s, 1) ** 3 / terms.jobs
            chance = self._outlasts[at] + unforeseen
            too_risky = chance > min(_MOST_TIMES_RISK * risk, _MOST_CHANCE)
            if case.hands_off or too_risky or limit_s < case.longest_s * _TIMES_LONGEST[0]:
                break
            # Trees never give a chance of zero, and that residue must not count as a full-length run.
            lost_s += self._shares[at] * min(self._middles[at], max(terms.long_s, 4 * seen_s))
            hours = (lost_s + unforeseen * limit_s) * case.cpus / terms.cpu_s
            gain = (1 - chance) * (self._top_s - max(limit_s, LEAST_WORTH_S)) / terms.spare_s
            size = limit_s * case.cpus / terms.cpu_s
            cost = weight * (chance + hours * (1 + size / _LARGE_JOB))
            found.append(CandidateLimit(limit_s, chance, hours, gain, cost))
            if limit_s <= LEAST_WORTH_S:
                break
        return found

    def _likeliest(self) -> float:
        """The runtime with the best expected ratio of the lesser of guess and truth to the greater.

        Runtimes cluster, and a median may fall between two clusters, where no job ends.
        """
        pairs = list(zip(self._shares, self._middles, strict=True))
        below, above = 0.0, sum(share / middle for share, middle in pairs)
        scores = []
        for share, middle in pairs:
            below, above = below + share * middle, above - share / middle
            scores.append(below / middle + above * middle)
        at = scores.index(max(scores))
        typical_s = self._case.typical_s
        return typical_s if self._edges[at] <= typical_s <= self._edges[at + 1] else self._middles[at]

    def _outlasted(self, chance: float) -> float:
        """The duration that the job outlasts with this chance."""
        at = next(at for at, outlasts in enumerate(self._outlasts[1:]) if outlasts < chance)
        within = (self._outlasts[at] - chance) / self._shares[at]
        return self._edges[at] * math.pow(self._edges[at + 1] / self._edges[at], within)


def best_offer(offers: Sequence[CandidateLimit], price: float) -> CandidateLimit | None:
    """The limit whose gain most exceeds its cost at this price, or None if no limit is worth its cost."""
    best, most = None, 0.0
    for offer in offers:
        if (worth := offer.gain - price * offer.cost) > most:
            best, most = offer, worth
    return best


class HistoryModel:
    """A published model, evaluated without XGBoost. Raises ValueError for a broken document."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        try:
            self._forest = document["forest"]
            self._terms = RuleTerms(**document["terms"], **document.get("trial", {}))
            right_shape = tuple(self._forest["inputs"]) == INPUTS and len(self._terms.risks) == len(PRICES)
            right_shape &= len(self._terms.rule_risks) in (0, len(MARGINS))
            sound = right_shape and all(
                math.isclose(self.chances(values, [1.0])[0], chance, rel_tol=1e-3)
                for values, chance in document["checks"]
            )
        except (LookupError, TypeError, OverflowError) as error:
            raise ValueError("it is damaged") from error
        if not sound:
            raise ValueError("it fails its self-check")

    def chances(self, values: Sequence[float], lengths_s: Sequence[float]) -> list[float]:
        """For each length, the chance that the job outlasts it. `values` are those of its `Case`."""
        known = [(at, value) for at, value in enumerate(values) if not math.isnan(value)]
        inputs = {INPUTS[at]: value for at, value in known}
        scaled = [(INPUTS[at], value) for at, value in known if at >= PLAIN]
        chances = []
        for length in map(math.log, lengths_s):
            inputs.update([(name, value - length) for name, value in scaled])
            chances.append(1 / (1 + math.exp(-tree_sum(self._forest, inputs))))
        return chances

    def answer(self, case: Case, risk: float, *, guarded: bool) -> HistoryAnswer:
        lengths_s = durations(case, self._terms.long_s)
        outlook = Outlook(case, self._terms, lengths_s, self.chances(case.values, lengths_s))
        return outlook.answer(risk, guarded=guarded)
