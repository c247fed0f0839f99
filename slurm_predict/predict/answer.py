"""A prediction as others see it: flat for `--json` and the Python API, and short for the job's Comment."""

import os
import re
from dataclasses import dataclass

from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import (
    EnergyScope,
    Estimate,
    Prediction,
    Protection,
    Source,
    StepsKind,
    Trust,
)
from slurm_predict.records.interval import Interval
from slurm_predict.units import JOULES_PER_KWH, slurm_duration
from slurm_predict.watch.launch import obstacle

MOST_COMMENT_BYTES = 1024  # a longer Comment makes Slurm refuse the job
_JSON_OPENERS = ("{", "[", '"')
_EARLIER = re.compile(r"(?:^| )spredict:v=\S*")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """`None` is unknown. Low and high are the ends of a 90% interval."""

    source: Source | None
    runtime_s: float | None
    runtime_low_s: float | None
    runtime_high_s: float | None
    runtime_is_lower_bound: bool
    trust: Trust | None
    basis: str | None  # the run or probe that counted most, and how the job differs from it
    limit_s: int | None
    limit_applies: bool
    soft_limit_s: int | None  # what Slurm plans with, where that cannot stop the job
    limit_reason: str | None
    protection: Protection | None
    if_too_short: str | None  # what happens if the job outgrows the limit that it gets
    is_watched: bool
    energy_j: float | None
    energy_low_j: float | None
    energy_high_j: float | None
    energy_scope: EnergyScope | None
    energy_method: str | None
    cost: float | None
    currency: str | None
    co2_g: float | None
    total_steps: int | None
    total_steps_kind: StepsKind | None
    gpu_memory_mib: float | None
    host_memory_mib: float | None
    host_memory_low_mib: float | None
    host_memory_high_mib: float | None
    gpu: str | None
    node_type: str | None
    missing: tuple[str, ...]
    warnings: tuple[str, ...]
    working: tuple[str, ...]


def answer(question: Question, prediction: Prediction) -> Answer:
    estimate, limit, target = prediction.estimate, prediction.limit, prediction.target
    settings = question.site.settings
    runtime, energy = _ends(estimate.runtime_s), _ends(estimate.energy_j)
    memory = _ends(estimate.host_memory_mib)

    def per_kwh(factor: float | None) -> float | None:
        return None if factor is None or energy[0] is None else factor * energy[0] / JOULES_PER_KWH

    return Answer(
        source=estimate.source if estimate.runtime_s or estimate.total_steps else None,
        runtime_s=runtime[0],
        runtime_low_s=runtime[1],
        runtime_high_s=runtime[2],
        runtime_is_lower_bound=estimate.lower_bound,
        trust=estimate.trust if estimate.runtime_s else None,
        basis=estimate.basis or None,
        limit_s=limit.limit_s,
        limit_applies=limit.apply or limit.soft_s is not None,
        soft_limit_s=limit.soft_s,
        limit_reason=limit.reason or None,
        protection=limit.protection,
        if_too_short=_if_too_short(question, prediction),
        is_watched=_is_watched(question),
        energy_j=energy[0],
        energy_low_j=energy[1],
        energy_high_j=energy[2],
        energy_scope=estimate.energy_scope,
        energy_method=estimate.energy_method,
        cost=per_kwh(settings.price_per_kwh),
        currency=settings.currency or None,
        co2_g=per_kwh(settings.co2_g_per_kwh),
        total_steps=estimate.total_steps,
        total_steps_kind=estimate.total_steps_kind,
        gpu_memory_mib=_ends(estimate.gpu_memory_mib)[0],
        host_memory_mib=memory[0],
        host_memory_low_mib=memory[1],
        host_memory_high_mib=memory[2],
        gpu=target.gpu if target else None,
        node_type=target.node_type.name if target and target.node_type else None,
        missing=(*question.job.notes, *estimate.missing),
        warnings=(*estimate.warnings, *limit.warnings),
        working=(*estimate.working, *limit.working),
    )


def _is_watched(question: Question) -> bool:
    return question.is_watched and not obstacle(question.job)


def _if_too_short(question: Question, prediction: Prediction) -> str | None:
    """None for a job that has no limit to outgrow, or that means to reach it."""
    limit, cover, request = prediction.limit, prediction.cover, question.job.request
    limit_s = limit.limit_s if limit.apply else limit.otherwise_s
    if limit_s is None or question.job.requeues_itself:
        return None
    if limit.soft_s:
        planned = slurm_duration(limit.soft_s)
        return f"if it needs more than {planned}, it runs on, up to {slurm_duration(limit_s)}"
    condition = f"if it needs more than {slurm_duration(limit_s)}"
    full = slurm_duration(limit.otherwise_s) if limit.otherwise_s else "no limit"
    if limit.protection == "guard":
        return f"{condition}, the site's guard extends it as it runs, up to {full}"
    if limit.protection == "rescue" and limit.shortens:
        return f"{condition}, it is restarted with a longer limit as soon as that shows"
    if limit.protection == "rescue":
        return f"{condition} and its progress shows that early, it is restarted with a longer limit"
    warning = "; its output warns of that early" if _is_watched(question) else ""
    if request.time_limit_s and not limit.shortens:
        return f"{condition}, Slurm stops it{warning}"
    return f"{condition}, Slurm stops it, since {cover.no_rescue or cover.no_way_back}{warning}"


def _ends(interval: Interval | None) -> tuple[float, float, float] | tuple[None, None, None]:
    return (interval.value, interval.low, interval.high) if interval else (None, None, None)


def annotation(estimate: Estimate) -> str | None:
    if estimate.runtime_s is None:
        return None
    text = f"spredict:v=1,source={estimate.source},runtime_s={estimate.runtime_s.value:.0f}"
    if estimate.energy_j is not None:
        text += f",energy_j={estimate.energy_j.value:.0f},energy_scope={estimate.energy_scope}"
    if estimate.lower_bound:
        text += ",bound=lower"
    return text


def appended(comment: str | None, text: str | None) -> str | None:
    """The user's comment with `text` in place of any earlier annotation; None if it must stay as it is."""
    if text is None or (comment or "").lstrip().startswith(_JSON_OPENERS):  # a tool of the site may parse it
        return None
    own = _EARLIER.sub("", comment or "")
    joined = f"{own} {text}" if own else text
    return joined if len(os.fsencode(joined)) <= MOST_COMMENT_BYTES else None
