"""How much longer users' programs take than the sweep's reference ones, from the service's records."""

from collections import Counter
from collections.abc import Iterable, Sequence

from slurm_predict.limit.service_files import load_outcomes
from slurm_predict.limit.sweep_factor import DEFAULT_SWEEP_FACTOR, save_sweep_factor
from slurm_predict.records.decisions import DecisionOutcome
from slurm_predict.records.frozen import frozen
from slurm_predict.site.places import Places
from slurm_predict.site.settings import Settings

_WINDOW_S = 180 * 86400
_LEAST_JOBS = 20
_LEAST_USERS = 3
_MOST_FACTOR = 10.0


@frozen
class _Overrun:
    user: str
    ratio: float  # the runtime over the sweep's upper bound
    cut_short: bool  # it timed out, so the true ratio is larger


def train_sweep_factor(places: Places, settings: Settings, now: float) -> str | None:
    """Measure and publish the factor. Returns a line for the admin; None if there are no such jobs."""
    overruns = list(_overruns(load_outcomes(places, now - _WINDOW_S), settings))
    if not overruns:
        return None
    jobs, users = len(overruns), len({overrun.user for overrun in overruns})
    if jobs < _LEAST_JOBS or users < _LEAST_USERS:
        need = f"{_LEAST_JOBS} finished jobs of {_LEAST_USERS} users"
        return f"sweep factor not measured: it takes {need}, and there are {jobs} of {users}"
    factor = _factor(overruns, settings.risk)
    save_sweep_factor(places, factor, jobs=jobs, risk=settings.risk, now=now)
    line = f"sweep factor {factor:.2f}, from {jobs} jobs of {users} users"
    if settings.sweep_factor:
        line += f"; the setting sweep_factor = {settings.sweep_factor} stays in force"
    return line


def _overruns(outcomes: Iterable[DecisionOutcome], settings: Settings) -> Iterable[_Overrun]:
    for outcome in outcomes:
        decision, job = outcome.decision, outcome.longest
        if decision.source != "sweep" or decision.lower_bound or not decision.runtime_s:
            continue
        if job.state not in ("COMPLETED", "TIMEOUT") or not job.elapsed_s or job.slices > 1:
            continue
        bound_s = decision.runtime_s.upper(settings.risk)
        # The shortest limit covers a short job whatever the factor, so it says nothing about the factor.
        if bound_s and max(bound_s, job.elapsed_s) > settings.least_limit_s:
            yield _Overrun(decision.user, job.elapsed_s / bound_s, job.state == "TIMEOUT")


def _factor(overruns: Sequence[_Overrun], risk: float) -> float:
    """A factor that keeps to the risk for a random job and for a random user, so no flood can lower it."""
    ordered = sorted(overruns, key=lambda overrun: (overrun.ratio, overrun.cut_short))
    jobs_of = Counter(overrun.user for overrun in ordered)
    by_job = _quantile(ordered, [1.0] * len(ordered), risk)
    by_user = _quantile(ordered, [1 / jobs_of[overrun.user] for overrun in ordered], risk)
    # The factor may fall below the default only once enough jobs have completed to show so small a risk.
    completed = [overrun for overrun in ordered if not overrun.cut_short]
    least = 1.0 if len(completed) >= 1 / risk else DEFAULT_SWEEP_FACTOR
    return min(max(by_job, by_user, least), _MOST_FACTOR)


def _quantile(ordered: Sequence[_Overrun], weights: Sequence[float], risk: float) -> float:
    """The ratio exceeded with probability `risk`, by Kaplan and Meier's estimate."""
    exceeding, remaining = 1.0, sum(weights)
    for overrun, weight in zip(ordered, weights, strict=True):
        if not overrun.cut_short:
            exceeding *= 1 - weight / max(remaining, weight)
            if exceeding < risk:
                return overrun.ratio
        remaining -= weight
    return ordered[-1].ratio * DEFAULT_SWEEP_FACTOR  # the longest jobs were all killed: leave them room
