"""The best evidence for each node type that a job may get, and the limit that follows."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from slurm_predict.errors import SpredictError
from slurm_predict.predict.ceiling import ceiling
from slurm_predict.predict.limit import UNBOUNDED, decide
from slurm_predict.predict.protection import cover_for
from slurm_predict.predict.site import Question
from slurm_predict.predict.targets import eligible
from slurm_predict.records.cluster import Allowance, Cluster
from slurm_predict.records.estimate import Estimate, Policy, Prediction, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval

# Modules of this package, best evidence first. Each is imported only if those before it leave a gap.
_PERSONAL_SOURCES = ("runs", "probed")
_SITE_SOURCES = ("swept", "history", "datasheet")
_SHARPER = 2  # how much narrower a probe's interval must be than that of runs, to replace them
_BORROWED_POWER_SPREAD = 1.3  # the power is that of a reference program or a short trial


def predict(
    question: Question,
    cluster: Cluster | None,
    allowance: Allowance | None = None,
    *,
    policy: Policy,
    guarded: bool = False,
) -> Prediction:
    question = replace(question, guarded=guarded or question.guarded)
    job, site = question.job, question.site
    by_target = tuple(
        (target, best_estimate(question, target)) for target in eligible(job.request, cluster, site.catalog)
    )
    estimates = [estimate for _, estimate in by_target]
    allowed = ceiling(job.request, cluster, allowance, question.now)
    cover = cover_for(question, cluster, allowed)
    limit = decide(
        job, estimates, allowed, site.settings, policy=policy, cover=cover, sweep_factor=site.sweep_factor
    )
    target, estimate = _slowest(by_target)
    warnings = (*estimate.warnings, *_memory_warnings(question, by_target))
    return Prediction(replace(estimate, warnings=warnings), limit, target, by_target, cover)


def best_estimate(question: Question, target: Target) -> Estimate:
    best, missing, warnings = Estimate(), list[str](), list[str]()
    for name in (_PERSONAL_SOURCES if question.site.personal else ()) + _SITE_SOURCES:
        if best.runtime_s and name in ("history", "datasheet"):
            break
        try:
            found: Estimate = import_module(f"slurm_predict.predict.{name}").estimate(question, target)
        except SpredictError as error:  # one damaged file must not hide the other evidence
            warnings.append(str(error))
            continue
        missing += found.missing
        best = _better(best, found)
        if name != "runs" and best.runtime_s and best.energy_j and _is_proof(best):
            break
    if best.source in (None, "history", "datasheet"):
        best = replace(best, missing=tuple(dict.fromkeys(missing)))
    return replace(best, warnings=tuple(dict.fromkeys([*warnings, *best.warnings])))


def _better(best: Estimate, found: Estimate) -> Estimate:
    """`best` with its gaps filled from a later source."""
    if best.runtime_s is None:
        steps = best if best.total_steps_kind else found
        warnings = (*best.warnings, *found.warnings)
        return replace(
            found, total_steps=steps.total_steps, total_steps_kind=steps.total_steps_kind, warnings=warnings
        )
    if found.runtime_s is None:
        return best
    if best.source == "runs" and _overrules(found, found.runtime_s, best, best.runtime_s):
        return found
    if best.energy_j is None and found.energy_j is not None and found.runtime_s.value:
        power_w = Interval.around(found.energy_j.value / found.runtime_s.value, _BORROWED_POWER_SPREAD)
        best = replace(
            best,
            energy_j=best.runtime_s * power_w,
            energy_scope=found.energy_scope,
            energy_method=f"runtime x power {found.energy_method}",
        )
    return replace(best, gpu_memory_mib=best.gpu_memory_mib or found.gpu_memory_mib)


def _overrules(found: Estimate, found_s: Interval, runs: Estimate, runs_s: Interval) -> bool:
    """Earlier runs are the best evidence only of a job that has not changed, and that they finished."""
    if runs.lower_bound:  # it says only "longer than this", so whatever agrees with it says more
        return found_s.value > runs_s.value
    longer, probed = found_s.low > runs_s.high, found.source == "probe"
    if runs.safe_s == UNBOUNDED:
        return longer or (probed and _is_proof(found))
    if not probed:
        return False
    # Runs that were carried far say less than a probe of the job as it is, if that agrees with them.
    is_sharper = _SHARPER * found_s.high * runs_s.low < runs_s.high * found_s.low
    if is_sharper and _is_proof(found) and found_s.high >= runs_s.value:
        return True
    return longer and found_s.high / found_s.value < runs_s.high / runs_s.value


def _is_proof(estimate: Estimate) -> bool:
    return not estimate.lower_bound and estimate.safe_s != UNBOUNDED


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
