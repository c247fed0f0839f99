"""The best evidence for each node type that a job may get, and the limit that follows."""

import math
from collections.abc import Callable, Iterator, Sequence

from slurm_predict.errors import SpredictError
from slurm_predict.limit.ceiling import Ceiling, ceiling
from slurm_predict.limit.policy import decide
from slurm_predict.limit.protection import Circumstances, cover_for, takes_a_soft_limit
from slurm_predict.limit.targets import eligible, gpus_used_by, sent_to
from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import from_sweeps
from slurm_predict.records.cluster import Allowance, Cluster, Ruling
from slurm_predict.records.estimate import Cover, Estimate, Policy, Prediction, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job
from slurm_predict.units import format_duration

_FAR_TOO_MUCH, _SPARE_MIB = 4, 8192  # times the memory that is needed, and how much more at the least
_SHARED_GPU_SLOWDOWN = 2  # with one more busy job on the card; a rescue covers worse
_BORROWED_POWER_SPREAD = 1.3  # the power is that of a reference program or a short trial


def predict(
    question: Question,
    cluster: Cluster | None,
    allowance: Allowance | None = None,
    *,
    policy: Policy,
    guarded: bool = False,
    ruling: Ruling | None = None,
    allowed: Ceiling | None = None,  # if the caller has worked it out already
) -> Prediction:
    question = replace(question, guarded=guarded or question.guarded)
    job, site, ruling = question.job, question.site, ruling or Ruling()
    request = sent_to(job.request, ruling.partition or ruling.typed_partition)
    targets = eligible(request, cluster, site.catalog, gpus_used_by(job))
    by_target = tuple((target, best_estimate(question, target)) for target in targets)
    estimates = [estimate for _, estimate in by_target]
    allowed = allowed or ceiling(job.request, cluster, allowance, question.now, ruling)
    if site.personal:
        cover = cover_for(
            Circumstances(job, site, question.now, question.is_watched, question.is_late), cluster, allowed
        )
    else:  # the service is asking, and plain sbatch starts no watcher
        cover = Cover(guard=question.guarded)
    cover = replace(cover, is_soft=takes_a_soft_limit(job, cluster, allowed, question.now))
    limit = decide(job, estimates, allowed, site.settings, policy=policy, cover=cover)
    target, estimate = _slowest(by_target)
    of_memory = (*_memory_warnings(question, by_target), *_host_memory_advice(job, estimate))
    estimate = replace(estimate, warnings=estimate.warnings + of_memory)
    return Prediction(estimate, limit, target, by_target, cover)


def best_estimate(question: Question, target: Target) -> Estimate:
    """The sources are asked in the order of their merit, and only while they leave a gap."""
    missing: list[str] = []
    faults: list[str] = []

    def ask(source: Callable[[Question, Target], Estimate]) -> Estimate:
        try:
            found = source(question, target)
        except SpredictError as error:  # one damaged file must not hide the other evidence
            faults.append(str(error))
            return Estimate()
        missing.extend(found.missing)
        return found

    best = ask(_from_sightings) if question.site.personal else Estimate()
    if not (best.runtime_s and best.energy_j and best.trust == "firm"):
        swept = _with_hinted_tail(ask(from_sweeps.estimate), question)
        best = swept if _says_more(swept, best) else _filled(best, swept)
    if best.runtime_s is None:
        from slurm_predict.predict.sources import from_datasheet, from_history

        best = _filled(best, ask(from_history.estimate))
        if best.runtime_s is None:
            best = _filled(best, ask(from_datasheet.estimate))
        # With no measurement of the job's program, all that any source lacks is worth telling.
        best = replace(best, missing=tuple(dict.fromkeys(missing)))
    if question.job.request.shared_gpu is not None and best.runtime_s:
        best = _on_a_share(best, best.runtime_s)
    return replace(best, warnings=tuple(dict.fromkeys([*faults, *best.warnings])))


def _on_a_share(found: Estimate, runtime_s: Interval) -> Estimate:
    """The pace depends on the other jobs on the GPU, and its energy is theirs too."""
    if found.by_analogy:
        return found
    is_seen = found.source in ("runs", "probe") and found.trust in ("firm", "likely")
    return replace(
        found,
        runtime_s=Interval(runtime_s.value, runtime_s.low, runtime_s.high * _SHARED_GPU_SLOWDOWN),
        trust="likely" if is_seen else "lower bound",
        why="other jobs share its GPU",
        bound_s=found.bound_s and found.bound_s * _SHARED_GPU_SLOWDOWN,
        energy_j=None,
        energy_scope=None,
        energy_method=None,
    )


def _from_sightings(question: Question, target: Target) -> Estimate:
    """Its modules are loaded only for a user who has run or probed something."""
    if not any((question.site.places.state / name).is_dir() for name in ("runs", "probes")):
        return Estimate()
    from slurm_predict.predict.sources import from_sightings

    return from_sightings.estimate(question, target)


def _with_hinted_tail(found: Estimate, question: Question) -> Estimate:
    tail_s = question.job.tail_s
    if not tail_s or found.runtime_s is None:
        return found
    runtime_s = found.runtime_s + Interval(tail_s, tail_s, tail_s)
    working = (*found.working, f"+ {format_duration(tail_s)} after the training, as hinted")
    return replace(
        found, runtime_s=runtime_s, bound_s=found.bound_s and found.bound_s + tail_s, working=working
    )


def _filled(best: Estimate, found: Estimate) -> Estimate:
    """`best` with its gaps filled from a later source."""
    if best.runtime_s is None:
        steps = best if best.total_steps_kind else found
        warnings = (*best.warnings, *found.warnings)
        return replace(
            found, total_steps=steps.total_steps, total_steps_kind=steps.total_steps_kind, warnings=warnings
        )
    if found.runtime_s is None:
        return best
    if best.energy_j is None and found.energy_j is not None and found.runtime_s.value:
        power_w = Interval.around(found.energy_j.value / found.runtime_s.value, _BORROWED_POWER_SPREAD)
        best = replace(
            best,
            energy_j=best.runtime_s * power_w,
            energy_scope=found.energy_scope,
            energy_method=f"runtime x power {found.energy_method}",
        )
    return replace(best, gpu_memory_mib=best.gpu_memory_mib or found.gpu_memory_mib)


def _says_more(found: Estimate, own: Estimate) -> bool:
    """The user's own evidence is best, unless it is only a floor, or is doubtful and far below."""
    if found.runtime_s is None or own.runtime_s is None:
        return False
    if own.lower_bound:
        return found.runtime_s.value > own.runtime_s.value
    return own.trust == "likely" and not own.is_followed and found.runtime_s.low > own.runtime_s.high


def _slowest(by_target: Sequence[tuple[Target, Estimate]]) -> tuple[Target, Estimate]:
    """The estimate on the slowest node type, with intervals that take in the others."""
    target, slowest = max(by_target, key=lambda pair: pair[1].runtime_s.value if pair[1].runtime_s else -1)
    estimates = [estimate for _, estimate in by_target]

    def spanning(own: Interval | None, every: list[Interval | None]) -> Interval | None:
        known = [interval for interval in every if interval]
        return own and Interval(own.value, min(i.low for i in known), max(i.high for i in known))

    return target, replace(
        slowest,
        runtime_s=spanning(slowest.runtime_s, [e.runtime_s for e in estimates]),
        energy_j=spanning(
            slowest.energy_j, [e.energy_j for e in estimates if e.energy_scope == slowest.energy_scope]
        ),
        missing=tuple(dict.fromkeys(line for estimate in estimates for line in estimate.missing)),
    )


def _memory_warnings(question: Question, by_target: Sequence[tuple[Target, Estimate]]) -> Iterator[str]:
    for gpu, needed in {target.gpu: estimate.gpu_memory_mib for target, estimate in by_target}.items():
        facts = question.site.catalog.gpu(gpu) if gpu and needed else None
        if facts and needed and facts.memory_mib and needed.value > facts.memory_mib:
            verdict = "will not fit" if needed.low > facts.memory_mib else "may not fit"
            yield (
                f"the job {verdict} in the {facts.memory_mib / 1024:.0f} GiB of {gpu}: it needs about "
                f"{needed.value / 1024:.0f} GiB; lower the batch size, or ask for a larger GPU"
            )


def _host_memory_advice(job: Job, estimate: Estimate) -> Iterator[str]:
    """This is only advice: running out of memory cannot be rescued early."""
    asked_mib, needed = job.request.memory_mib, estimate.host_memory_mib
    if not asked_mib or needed is None:
        return
    enough = f"--mem={math.ceil(needed.upper(0.01) / 1024)}G"
    need = f"it needs about {needed.value / 1024:.3g} GiB of its {asked_mib / 1024:.3g} GiB of host memory"
    if needed.value > asked_mib:
        verb = "will" if needed.low > asked_mib else "may"
        yield f"the job {verb} run out of memory: {need}; ask for {enough}"
    elif asked_mib > max(_FAR_TOO_MUCH * needed.high, needed.high + _SPARE_MIB):
        yield f"{need}: {enough} is enough, and may start sooner"
