"""From one request of the plugin to its answer. Nothing here waits for Slurm or opens a user's file."""

import math
import os
import re
from collections.abc import Callable, Sequence

from slurm_predict.errors import InputError
from slurm_predict.limit.ceiling import Ceiling, ceiling, parse_moment
from slurm_predict.limit.protection import opts_out_of_service
from slurm_predict.limit.targets import eligible
from slurm_predict.predict.answer import annotation, appended
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question
from slurm_predict.records.cluster import Cluster, Partition, Reservation
from slurm_predict.records.decisions import Decision
from slurm_predict.records.estimate import Estimate, Limit, Prediction
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.job import Job
from slurm_predict.service import job_desc
from slurm_predict.service.guard import crossed
from slurm_predict.service.mark import CommentMark
from slurm_predict.service.memory import ServiceKnowledge
from slurm_predict.service.protocol import Fields
from slurm_predict.service.reply import PluginReply, timing
from slurm_predict.site.settings import MODES, Mode
from slurm_predict.textfiles import printable
from slurm_predict.units import format_duration, format_energy, slurm_duration

_CLAIM = re.compile(r"v=1(?:,limit_s=(\d{1,9}),otherwise_s=(\d{0,9}))?(?:,.*)?", re.ASCII)
_ANNOTATED = re.compile(r"(?:^| )spredict:v=")
_SITE_RULE = "the site's rules"


@frozen
class GuardState:
    fault: str = ""
    reservations: Sequence[Reservation] = ()


@frozen
class _Case:
    question: Question
    cluster: Cluster | None
    ceiling: Ceiling
    guard: GuardState | None  # None while it is turned off
    decision: Decision  # as far as it follows from the request alone
    partitions: Sequence[Partition]
    site_most_s: float


def advise(
    fields: Fields, read: Callable[[Fields], Job], knowledge: ServiceKnowledge, guard: GuardState, now: float
) -> tuple[PluginReply, Decision | None]:
    site, env = knowledge.site, job_desc.environment_of(fields)
    if opts_out_of_service(env, fields.get("comment", "")):
        return PluginReply(), None
    claim = _claim(fields, env)
    if claim and not claim.limit_s:
        return PluginReply(), None
    user, account = job_desc.user_of(fields), job_desc.account_of(fields)
    partitions = job_desc.partitions_of(fields)
    names = [partition.name for partition in partitions]
    mode = site.settings.service.mode_for(user, account, names)
    try:
        job = read(fields)
    except InputError as error:
        if mode == "shadow" or claim:
            return PluginReply(), None
        return PluginReply(message=printable(f"job left as it is: {error}")), None

    if job.hints.get("policy") == "off":
        return PluginReply(), None

    cluster = knowledge.cluster and job_desc.as_it_is_now(knowledge.cluster, fields)
    allowance, request = knowledge.allowances.get(user), job.request
    question = Question(job, site, user, now, history=knowledge.history)
    most = ceiling(request, cluster, allowance, now)
    blank = Decision(os.urandom(6).hex(), now, user, mode, account=account, partition=",".join(names))
    active = guard if site.settings.service.guard else None
    case = _Case(question, cluster, most, active, blank, partitions, job_desc.site_most_s(fields))
    if claim:
        return _adopted(case, claim, mode)
    wished = job.hints.get("policy")  # a user may ask for less than the site's mode, not for more
    return _predicted(case, next(m for m in MODES if m in (mode, wished)), fields.get("comment"))


def _claim(fields: Fields, env: Fields) -> Limit | None:
    """What `spredict submit` says it did, if the job comes from there. A user can write all of this."""
    said = _CLAIM.fullmatch(env.get("SPREDICT_SUBMIT", ""))
    annotated = _ANNOTATED.search(fields.get("comment", ""))
    if said and said[1] and int(said[1]) == 60 * int(fields.get("time_limit", 0)):
        return Limit(int(said[1]), True, int(said[2]) if said[2] else None)
    # A job's own submissions inherit the variable.
    return Limit() if annotated or (said and not said[1] and "SLURM_JOB_ID" not in env) else None


def _adopted(case: _Case, claim: Limit, mode: Mode) -> tuple[PluginReply, Decision | None]:
    """A claim earns no more than plain sbatch would get, and the plugin has the site's script judge it."""
    job, found, limit_s = case.question.job, case.ceiling, claim.limit_s or 0
    bounds = (claim.otherwise_s, found.most_s, None if mode == "tighten" else found.otherwise_s)
    full_s = min((bound for bound in bounds if bound is not None), default=math.inf)
    too_short = limit_s < case.question.site.settings.least_limit_s  # submit sets none such
    if found.unknown or job.more_components or too_short or full_s <= limit_s:
        return PluginReply(), None
    if case.site_most_s <= limit_s:
        return PluginReply(message=f"the limit will not be extended: {_SITE_RULE} allow no more"), None
    full_s = min(full_s, case.site_most_s)
    otherwise_s = int(full_s) if math.isfinite(full_s) else None
    decision = replace(
        case.decision, from_submit=True, limit_s=limit_s, otherwise_s=otherwise_s, applied=True
    )
    plain = str(CommentMark(decision.ticket))
    if case.guard is None:
        return PluginReply(plain), decision
    if obstacle := _reserved(case, full_s):
        if otherwise_s is None:
            return PluginReply(plain, message=f"the limit will not be extended: {obstacle}"), decision
        message = f"time limit put back to {slurm_duration(full_s)}: {obstacle}"
        return PluginReply(plain, otherwise_s, message=message), replace(decision, applied=False)
    mark = CommentMark(decision.ticket, limit_s, full_s, job.request.signal_lead_s or 0)
    message = "" if case.guard.fault else f"the limit is {_extensible(full_s)}"
    return PluginReply(str(mark), message=message), replace(decision, guarded=True)


def _predicted(case: _Case, mode: Mode, comment: str | None) -> tuple[PluginReply, Decision | None]:
    job, settings = case.question.job, case.question.site.settings
    # In the shadow the limit is only recorded, so record the boldest one.
    policy = "tighten" if mode == "shadow" else mode
    has_guard = case.guard is not None
    prediction = predict(case.question, case.cluster, policy=policy, guarded=has_guard, allowed=case.ceiling)
    estimate, limit = prediction.estimate, _within_site_rules(prediction.limit, case.site_most_s)
    if estimate.runtime_s is None:
        return PluginReply(), None
    decision = _recorded(case, prediction, mode)
    mark = CommentMark(decision.ticket)
    if mode == "shadow":
        return PluginReply(str(mark)), decision

    full_s = limit.otherwise_s or math.inf
    if case.guard is not None and limit.limit_s and limit.shortens and not limit.soft_s:
        if obstacle := _obstacle(case, case.guard, full_s):
            warnings = (*limit.warnings, f"limit not shortened: {obstacle}")
            limit = replace(limit, apply=False, warnings=warnings)
        else:
            mark = CommentMark(decision.ticket, limit.limit_s, full_s, job.request.signal_lead_s or 0)
    guarded = mark.limit_s is not None
    change = timing(limit, mark, job.request, case.partitions)
    summary = _summary(estimate, limit, mode, change)
    if guarded:
        summary += f", {_extensible(full_s)}"
    lines = [summary, *limit.warnings, *estimate.warnings]
    annotated = appended(comment, annotation(estimate)) if settings.annotate else None
    message = "\n".join(printable(line) for line in lines if line)
    answer = replace(change, comment=annotated, message=message)
    soft_s = limit.soft_s if change.time_min_s or change.later else None
    return answer, replace(
        decision, limit_s=limit.limit_s, soft_s=soft_s, applied=limit.apply, guarded=guarded
    )


def _within_site_rules(limit: Limit, most_s: float) -> Limit:
    if not limit.apply or not limit.limit_s or limit.limit_s <= most_s:
        return limit
    if most_s <= (limit.otherwise_s or math.inf):
        refusal = f"limit left as it is: {_SITE_RULE} do not allow {slurm_duration(limit.limit_s)}"
        return replace(limit, apply=False, soft_s=None, warnings=(*limit.warnings, refusal))
    warning = f"the job may not fit in {slurm_duration(most_s)}, the most that {_SITE_RULE} allow"
    soft_s = limit.soft_s and min(limit.soft_s, int(most_s))
    return replace(limit, limit_s=int(most_s), soft_s=soft_s, warnings=(*limit.warnings, warning))


def _obstacle(case: _Case, guard: GuardState, full_s: float) -> str:
    """Why the guard could not be sure to give the time back."""
    if guard.fault:
        return "the service could not extend it at present"
    if full_s > (case.ceiling.most_s or math.inf):
        return f"{case.ceiling.set_by} might keep it from being extended"
    if case.question.job.reads_its_limit:  # it stops by itself, so no extension would reach it
        return "the script reads its own time limit"
    # Plugins cannot see a --signal typed after sbatch, and it may come before the guard learns of it.
    if case.question.job.traps_a_warning and not case.question.job.request.signal_lead_s:
        return "the script waits for a signal, but has no #SBATCH --signal that says when"
    return _reserved(case, full_s)


def _reserved(case: _Case, full_s: float) -> str:
    if case.guard is None or not case.guard.reservations:
        return ""
    request, now, site = case.question.job.request, case.question.now, case.question.site
    begin = max(parse_moment(request.options.get("begin", ""), now) or now, now)
    until = begin + full_s + site.settings.service.extend_before_s
    targets = eligible(request, case.cluster, site.catalog)
    nodes = {node for target in targets if target.node_type for node in target.node_type.nodes}
    found = crossed(case.guard.reservations, nodes, now, until, request.options.get("reservation", ""))
    return "a reservation begins within its full limit" if found else ""


def _recorded(case: _Case, prediction: Prediction, mode: Mode) -> Decision:
    job, estimate = case.question.job, prediction.estimate
    trainings = job.tasks[0].trainings if job.tasks else ()
    return replace(
        case.decision,
        mode=mode,
        source=estimate.source,
        runtime_s=estimate.runtime_s,
        lower_bound=estimate.lower_bound,
        energy_j=estimate.energy_j,
        energy_scope=estimate.energy_scope,
        # Only a name that the site knows, never just any word of the script.
        workload=trainings[0].workload if trainings and estimate.source == "sweep" else None,
        gpu=prediction.target.gpu if prediction.target else None,
        risk=case.question.site.settings.risk,
        requested_s=math.inf if job.request.time_unlimited else job.request.time_limit_s,
        otherwise_s=prediction.limit.otherwise_s,
        limit_s=prediction.limit.limit_s,
    )


def _extensible(full_s: float) -> str:
    return "extended if need be" + (f", up to {slurm_duration(full_s)}" if math.isfinite(full_s) else "")


def _summary(estimate: Estimate, limit: Limit, mode: Mode, change: PluginReply) -> str:
    """Users who type sbatch did not ask us, so `fill` and `tighten` speak only of what they change."""
    if not estimate.runtime_s or not (limit.apply or limit.soft_s or mode == "advise"):
        return ""
    text = f"{'at least' if estimate.lower_bound else 'about'} {format_duration(estimate.runtime_s.value)}"
    if estimate.energy_j:
        text += f" and {format_energy(estimate.energy_j.value)} ({estimate.energy_scope})"
    text += f", from {estimate.source}"
    if limit.soft_s:
        text += f"; Slurm plans with {slurm_duration(limit.soft_s)}, but does not stop the job there"
        if not limit.apply or limit.limit_s == limit.otherwise_s:
            return text
    if limit.limit_s and limit.apply:
        verb = "set" if change.limit_s else "will shortly be set"
        return f"{text}; time limit {verb} to {slurm_duration(limit.limit_s)}"
    return text + (f"; suggested --time={slurm_duration(limit.limit_s)}" if limit.limit_s else "")
