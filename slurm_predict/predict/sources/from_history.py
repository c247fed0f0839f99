"""The `history` source: a job's runtime from its user's similar jobs in accounting.

Until a model is published it costs one `stat`, so all else is imported late.
"""

import math
import os
from pathlib import PurePath
from typing import TYPE_CHECKING

from slurm_predict.history.published import history_model_path
from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Estimate, Target, Trust
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job
from slurm_predict.units import format_duration

if TYPE_CHECKING:
    from slurm_predict.history.job_features import Ask, Case
    from slurm_predict.history.rule import HistoryAnswer

_LEAST_POWER_SPREAD = 1.1


def refresh(question: Question, timeout_s: float) -> None:
    """Bring the user's copy of their own jobs up to date, unless it is fresh. Never raises."""
    if _personal(question):
        from slurm_predict.history.own_jobs import ask_accounting

        site = question.site
        ask_accounting(site.places, question.user, question.now, site.settings.cache_s, timeout_s)


def estimate(question: Question, target: Target) -> Estimate:
    """The answer is the same on every target: the user's earlier jobs were free to land on the same nodes."""
    history, job = question.history, question.job
    if history is None and _personal(question):
        from slurm_predict.history.own_jobs import own_history

        history = own_history(question.site.places, question.user, question.now, bool(_ask(job).request_s))
    if history is None:
        return Estimate()
    tasks, risk = job.request.array_tasks or 1, question.site.settings.risk
    found = history.answer(question.user, _ask(job), question.now, tasks, risk, question.guarded)
    if found is None:
        return Estimate()
    case, answer = found
    if not case.request_s and job.request.has_own_limit:
        case = case._replace(hands_off="the job asks for unlimited time")
        answer = answer._replace(bound_s=None)
    return estimate_from(case, answer)


def estimate_from(case: "Case", answer: "HistoryAnswer") -> Estimate:
    runtime_s = Interval(answer.runtime_s, answer.low_s, answer.high_s)
    if answer.bound_s is None:
        verdict = f"no limit from history: {case.hands_off or 'none would be worth its risk'}"
    else:
        verdict = f"the chance that it outlasts {format_duration(answer.bound_s)} is {answer.chance:.1%}"
    jobs = f"{case.similar} similar jobs" if case.similar > 1 else f"{case.similar} similar job"
    trust: Trust = "firm"
    why = ""
    if case.always_times_out:
        trust, why = "lower bound", "similar jobs have all run into their limits"
    elif answer.bound_s is None:
        trust, why = "rough", verdict
    energy_j = None
    if case.powers_w:
        middle = case.powers_w[len(case.powers_w) // 2]
        low, high = middle / _LEAST_POWER_SPREAD, middle * _LEAST_POWER_SPREAD
        energy_j = runtime_s * Interval(middle, min(case.powers_w[0], low), max(case.powers_w[-1], high))
    return Estimate(
        "history",
        runtime_s,
        trust=trust,
        why=why,
        gives_limit=answer.bound_s is not None,
        by_analogy=True,
        bound_s=answer.bound_s,
        bound_why=f"{format_duration(answer.bound_s or 0)} is the bound from history",
        energy_j=energy_j,
        energy_scope="node" if energy_j else None,
        energy_method="from Slurm's accounting of similar jobs" if energy_j else None,
        working=(f"{jobs} in accounting, lately about {format_duration(case.typical_s)} each", verdict),
    )


def _personal(question: Question) -> bool:
    return question.site.personal and os.path.exists(history_model_path(question.site.places))


def _ask(job: Job) -> "Ask":
    """The job as accounting will show it."""
    from slurm_predict.history.job_features import Ask, request_of

    request = job.request
    unnamed = "wrap" if "wrap" in request.options else "sbatch"
    if job.submission.script_path:
        unnamed = PurePath(job.submission.script_path).name
    nodes = request.nodes or 1
    cpus = (request.cpus or 1) * nodes
    per_task = request.options.get("cpus-per-task", "1")
    if request.ntasks and per_task.isdecimal() and "cpus-per-gpu" not in request.options:
        cpus = request.ntasks * int(per_task)
    return Ask(
        request.options.get("job-name", unnamed).strip(),
        cpus,
        request.gpus or 0,
        request.memory_mib and math.ceil(request.memory_mib * nodes),
        request_of(request.time_limit_s),
    )
