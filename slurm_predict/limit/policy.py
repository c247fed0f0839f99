"""The policy that turns estimates into a time limit. No protection, no shortening."""

import math
from collections.abc import Sequence

from slurm_predict.limit.ceiling import UNLIMITED_S, Ceiling
from slurm_predict.records.estimate import Cover, Estimate, Limit, Policy, Protection
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job
from slurm_predict.site.settings import Settings
from slurm_predict.units import format_duration, slurm_duration, whole_minutes

Estimates = Sequence[Estimate]  # one for each node type that the job may get

SIGNAL_EARLY_S = 60  # Slurm may send a --signal this much before it is due
_FAR_TOO_LONG = 2, 1800  # times the limit needed, and seconds more
# A plan that is too long keeps a job out of gaps, and one that is too short delays the job with the
# reservation. Replays of public logs wait least with a plan somewhat above the likeliest runtime.
_PLANNING_MARGIN = 1.25


def decide(
    job: Job, estimates: Estimates, ceiling: Ceiling, settings: Settings, *, policy: Policy, cover: Cover
) -> Limit:
    limit = _wished(job, estimates, ceiling, settings, policy, cover)
    if cover.is_soft and (soft := _softened(limit, job, estimates, ceiling, policy)):
        return soft
    if limit.shortens and cover.protection is None and policy != "tighten":
        why = cover.no_rescue or cover.no_way_back
        if not cover.is_local:
            why = f"nothing would save the job if it proved too short, since {why}"
        limit = replace(limit, apply=False, time_min_s=None, reason=why)
    protection = cover.protection if limit.shortens else _unshortened_protection(job, cover)
    return replace(limit, protection=protection)


def _softened(limit: Limit, job: Job, estimates: Estimates, ceiling: Ceiling, policy: Policy) -> Limit | None:
    """Nothing is cut: Slurm plans with our figure, and stops the job only at its full limit."""
    request = job.request
    if policy == "advise" or (request.has_own_limit and policy != "tighten") or job.requeues_itself:
        return None
    planned = [planning_s(estimate) for estimate in estimates]
    if _may_set(job, ceiling) or not all(planned):
        return None
    soft_s = whole_minutes(max(filter(None, planned)))
    is_raised = limit.apply and not limit.shortens
    full_s = (limit.limit_s if is_raised else limit.otherwise_s) or UNLIMITED_S
    # The controller of Slurm 24.11.5 hangs once it has backfilled a job with --time-min and no limit at all.
    is_stated = is_raised or not (request.has_own_limit or ceiling.default_s)
    if soft_s >= full_s and not limit.shortens:
        return None
    reason = f"with {slurm_duration(min(soft_s, full_s))} in --time-min for Slurm to plan with"
    return replace(
        limit, limit_s=full_s, apply=is_stated, soft_s=min(soft_s, full_s), protection="slurm", reason=reason
    )


def _unshortened_protection(job: Job, cover: Cover) -> Protection | None:
    """The guard gives back only what was taken, but a rescue may give a job more than it would have had."""
    if cover.no_rescue or (job.request.has_own_limit and not cover.covers_own):
        return None
    return "rescue"


def _wished(
    job: Job, estimates: Estimates, ceiling: Ceiling, settings: Settings, policy: Policy, cover: Cover
) -> Limit:
    """The limit that the evidence and the policy call for, whatever would protect it."""
    request = job.request
    own_s = math.inf if request.time_unlimited else request.time_limit_s
    otherwise_s = request.time_limit_s if own_s else ceiling.otherwise_s
    left = Limit(otherwise_s=otherwise_s, warnings=_misfit(job, estimates, otherwise_s, own=bool(own_s)))
    if not own_s and otherwise_s and otherwise_s < (ceiling.default_s or 0):
        doubt = "the partition's default is more than the job may have, so Slurm may never start it"
        left = replace(left, warnings=(f"{doubt}; give --time={slurm_duration(otherwise_s)}",))
    if job.requeues_itself:
        return replace(left, reason=_slices(estimates, otherwise_s), warnings=())
    bounds = [_bound(estimate, settings.risk) for estimate in estimates]
    if not any(bounds):
        rough = any(estimate.runtime_s for estimate in estimates)
        reason = "the estimate is too rough for a limit" if rough else "there is no estimate"
        return replace(left, reason=reason)

    bound_s, how = max(filter(None, bounds))
    needed_s, working = _with_margins(bound_s, job, settings)
    left = replace(left, needed_s=needed_s, working=(how, *working))
    if doubt := _doubt(estimates, bounds, cover, has_own_limit=bool(own_s)):
        floor_s = own_s or ceiling.default_s
        if not floor_s or needed_s <= floor_s:
            is_advice = all(each.trust != "lower bound" and each.is_followed for each in estimates)
            return replace(left, limit_s=needed_s if all(bounds) and is_advice else None, reason=doubt)
    if own_s and all(estimate.by_analogy for estimate in estimates):
        needed_s = int(min(needed_s, own_s))

    limit = replace(left, limit_s=needed_s)
    if ceiling.most_s is not None and needed_s > ceiling.most_s:
        limit = _capped(limit, estimates, ceiling, ceiling.most_s)
        # Such a limit is too short by our own account, so it is of use only if it is more than the job has.
        if ceiling.most_s <= max(otherwise_s or math.inf, request.time_min_s or 0):
            return replace(limit, reason=f"no more is possible, given {ceiling.set_by}")
    if own_s:
        return _beside_own(limit, own_s, tighten=policy == "tighten" and _may_set(job, ceiling) == "")
    if refusal := "the policy is advise" if policy == "advise" else _may_set(job, ceiling):
        return replace(limit, reason=refusal)
    # Slurm cancels a job as soon as its limit cannot meet its deadline. To a job without a limit it
    # gives a minimum of one minute and trims the limit at the start instead, so we keep that.
    trimmed = "deadline" in request.options and not request.time_min_s
    warnings = limit.warnings[len(left.warnings) :]
    return replace(limit, apply=True, time_min_s=60 if trimmed else None, warnings=warnings)


def _bound(estimate: Estimate, risk: float) -> tuple[float, str] | None:
    """The time that the job exceeds only with that risk, and how it was found."""
    if estimate.runtime_s is None or not estimate.gives_limit:
        return None
    if estimate.bound_s is not None:
        return estimate.bound_s, estimate.bound_why
    return upper_bound(estimate.runtime_s, risk)


def upper_bound(runtime_s: Interval, risk: float) -> tuple[float, str]:
    upper_s = runtime_s.upper(risk)
    return upper_s, f"{format_duration(upper_s)} is exceeded with a risk of {risk * 100:g}%"


def _with_margins(bound_s: float, job: Job, settings: Settings) -> tuple[int, list[str]]:
    working = []
    if lead_s := job.request.signal_lead_s:
        bound_s += lead_s + SIGNAL_EARLY_S
        working.append(f"+ {format_duration(lead_s + SIGNAL_EARLY_S)}, so that --signal comes after the work")
    floors_s = {"the shortest limit": settings.least_limit_s, "--time-min": job.request.time_min_s}
    for name, least_s in floors_s.items():
        if least_s and bound_s < least_s:
            bound_s = least_s
            working.append(f"raised to {name}, {format_duration(least_s)}")
    return whole_minutes(bound_s), [*working, f"= {slurm_duration(whole_minutes(bound_s))} in whole minutes"]


def _doubt(estimates: Estimates, bounds: Sequence[object], cover: Cover, *, has_own_limit: bool) -> str:
    """Why the bound is no proof that the job ends within it."""
    if not all(bounds):
        return "the job may get a node type on which its runtime is not known"
    if any(estimate.lower_bound for estimate in estimates):
        return "only a lower bound of the runtime is known"
    for estimate in estimates:
        if estimate.trust == "likely" and not (estimate.is_followed and cover.protection):
            remedy = "nothing protects it" if estimate.is_followed else "a rescue could not come early"
            return f"{estimate.why or 'the job may take far longer than what was seen of it'}, and {remedy}"
    if not (has_own_limit or cover.guard) and any(estimate.by_analogy for estimate in estimates):
        return "history alone does not shorten a job that asked for no limit"
    return ""


def _may_set(job: Job, ceiling: Ceiling) -> str:
    return (
        "a heterogeneous job is left as it is" if job.more_components else ceiling.unknown or ceiling.refusal
    )


def _capped(limit: Limit, estimates: Estimates, ceiling: Ceiling, most_s: int) -> Limit:
    cap = f"{slurm_duration(most_s)}, {ceiling.set_by}"
    warnings = limit.warnings
    if verdict := _verdict(estimates, most_s):
        warnings += (f"the job {verdict} in {cap}; checkpoint it, or use more or faster GPUs",)
    working = (*limit.working, f"cut to {cap}")
    return replace(limit, limit_s=most_s or None, warnings=warnings, working=working)


def _beside_own(limit: Limit, own_s: float, *, tighten: bool) -> Limit:
    needed_s = limit.limit_s or own_s
    if tighten and needed_s < own_s:
        return replace(limit, apply=True, reason=f"tightened from {slurm_duration(own_s)}")
    times, more_s = _FAR_TOO_LONG
    if own_s >= max(times * needed_s, needed_s + more_s):
        advice = f"--time={slurm_duration(needed_s)} is enough, and may start sooner"
        limit = replace(limit, warnings=(*limit.warnings, f"your limit is far longer than needed: {advice}"))
    return replace(limit, reason=f"your own limit, {slurm_duration(own_s)}, stands")


def _verdict(estimates: Estimates, limit_s: float | None) -> str:
    """Whether the job overruns a limit on the node types that it may get."""
    known = [(e, e.runtime_s) for e in estimates if e.runtime_s]
    if not limit_s or not any(_telling_s(e, runtime) > limit_s for e, runtime in known):
        return ""
    sure = all(runtime.low > limit_s and e.total_steps_kind != "at_most" for e, runtime in known)
    return "will not fit" if sure and len(known) == len(estimates) else "may not fit"


def _telling_s(estimate: Estimate, runtime_s: Interval) -> float:
    """The upper end of a wide guess passes nearly every limit, so it would warn of nothing."""
    return runtime_s.value if estimate.by_analogy or not estimate.gives_limit else runtime_s.high


def _misfit(job: Job, estimates: Estimates, limit_s: int | None, *, own: bool) -> tuple[str, ...]:
    if not limit_s or not (verdict := _verdict(estimates, limit_s)):
        return ()
    origin = job.request.origins.get("time")
    whose = f"your limit{f' ({origin})' if origin else ''}" if own else "the limit that it gets by default"
    return (f"the job {verdict} in {slurm_duration(limit_s)}, {whose}",)


def _slices(estimates: Estimates, slice_s: int | None) -> str:
    runtime_s = max((estimate.runtime_s.value for estimate in estimates if estimate.runtime_s), default=None)
    if not runtime_s or not slice_s:
        return "the job requeues itself"
    count = math.ceil(runtime_s / slice_s)
    return f"the job requeues itself: about {count} {'slice' if count == 1 else 'slices'}"


def planning_s(estimate: Estimate) -> int | None:
    """The soft limit in whole minutes, or None without a fit estimate. The caller caps it at the hard one."""
    is_guess = estimate.trust == "rough" and not estimate.by_analogy
    if estimate.runtime_s is None or estimate.lower_bound or is_guess:
        return None
    return whole_minutes(estimate.runtime_s.value * _PLANNING_MARGIN)
