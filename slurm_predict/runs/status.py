"""`spredict status`: how far a job has come, and whether it will end within its limit."""

import re
from dataclasses import replace

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.predict.site import Site
from slurm_predict.records.cluster import QueuedJob
from slurm_predict.records.estimate import EnergyScope, StepsKind
from slurm_predict.records.frozen import frozen
from slurm_predict.records.runs import Run
from slurm_predict.runs.listing import catch_up
from slurm_predict.slurm.client import base_id
from slurm_predict.slurm.scheduler import Scheduler
from slurm_predict.store.runs import entries, find_run, metered_ids
from slurm_predict.units import format_duration, slurm_duration, whole_minutes
from slurm_predict.watch.metered import Metered, load_metered
from slurm_predict.watch.step_count import StepCount

_LOCAL_ID = re.compile(r"\d{11,}")  # no Slurm job's is that long
_SILENT_S = 180  # a meter that has saved nothing for this long has been killed
_STALLED = 600, 20  # seconds, and steps' worth of time, without a step


@frozen
class Status:
    job_id: str
    state: str
    name: str | None = None
    reason: str | None = None  # why it waits
    elapsed_s: float | None = None
    limit_s: int | None = None
    steps: int | None = None
    total_steps: int | None = None
    total_steps_kind: StepsKind | None = None
    left_s: float | None = None
    left_source: str | None = None  # "steps", or the source of the prediction
    energy_j: float | None = None
    energy_scope: EnergyScope | None = None
    not_measured: str | None = None  # why there is no energy
    warnings: tuple[str, ...] = ()


def statuses(
    site: Site, scheduler: Scheduler, job_id: str | None, now: float
) -> tuple[list[Status], str | None]:
    """Of one job, or of all that have not ended; and a remark."""
    if job_id is not None and not re.fullmatch(r"\d+(_\d+)?", job_id, re.ASCII):
        raise InputError(f"{job_id!r} is not a job id such as 1234 or 1234_5")
    _, remark = catch_up(site, now)
    wanted = [job_id] if job_id else [entry.job_id for entry in entries(site.places, "pending")]
    try:
        queued = scheduler.queued(each for each in wanted if not _LOCAL_ID.fullmatch(each))
    except SlurmError as error:
        queued, remark = [], str(error)
    runs = {each: find_run(site.places, each) for each in {base_id(job.job_id) for job in queued}}
    found = [_of(site, job, runs[base_id(job.job_id)], now) for job in queued]
    if job_id is None:
        local = sorted(filter(_LOCAL_ID.match, metered_ids(site.places)))[-8:]
        found += [s for each in local if (s := _unqueued(site, each, now)) and s.state == "RUNNING"]
    elif not found:
        if (status := _unqueued(site, job_id, now)) is None:
            raise SpredictError(remark or f"job {job_id} is not queued, and spredict has no record of it")
        found = [status]
    return found, remark


def _of(site: Site, job: QueuedJob, run: Run | None, now: float) -> Status:
    metered = load_metered(site.places, job.job_id, since=run.submitted - 60 if run else 0)
    return judge(job, run, metered, now)


def _unqueued(site: Site, job_id: str, now: float) -> Status | None:
    run = find_run(site.places, base_id(job_id))
    metered = load_metered(site.places, job_id, since=run.submitted - 60 if run else 0)
    if run and run.outcome and (run.job_id == job_id or not metered):
        outcome = run.outcome
        job = QueuedJob(run.job_id, outcome.state, elapsed_s=outcome.elapsed_s or 0, time_limit_s=run.limit_s)
        status = judge(job, run, metered, now)
        if outcome.energy_j is None:
            return status
        return replace(
            status, energy_j=outcome.energy_j, energy_scope=outcome.energy_scope, not_measured=None
        )
    if metered is None:
        return Status(job_id, "UNKNOWN", run.name) if run else None
    running = not metered.finished and now - metered.end < _SILENT_S and bool(_LOCAL_ID.match(job_id))
    elapsed_s = now - metered.start if running else metered.usage.elapsed_s
    return judge(QueuedJob(job_id, "RUNNING" if running else "ENDED", elapsed_s=elapsed_s), run, metered, now)


def judge(job: QueuedJob, run: Run | None, metered: Metered | None, now: float) -> Status:
    status = Status(job.job_id, job.state, run.name if run else None, limit_s=job.time_limit_s)
    if job.state == "PENDING":
        return _by_prediction(replace(status, reason=job.reason if job.reason != "None" else None), run)
    status = replace(status, elapsed_s=job.elapsed_s, not_measured="submit with --record to measure it")
    if metered:
        usage = metered.usage
        why = usage.not_measured.get("gpu", "too few readings") if usage.energy_j is None else None
        status = replace(status, energy_j=usage.energy_j, energy_scope=usage.energy_scope, not_measured=why)
    elif run and run.recorded:
        status = replace(status, not_measured="its meter has not reported")
    count = metered.steps if metered else None
    if count:
        total, kind = _total(count, run)
        status = replace(status, steps=count.done, total_steps=total, total_steps_kind=kind)
    if job.state != "RUNNING":
        return status
    if count and count.step_time_s and (status.total_steps or 0) > count.done:
        return _by_steps(status, count, count.step_time_s, now)
    return _by_prediction(status, run)


def _total(count: StepCount, run: Run | None) -> tuple[int | None, StepsKind | None]:
    """The program knows only the training that it is in."""
    if run is None:
        return count.total, count.kind
    several = any(len(task) > 1 or task[0].repeats != 1 for task in run.seen.tasks)
    planned = run.predicted.total_steps if len(run.seen.tasks) == 1 else None
    is_partial = several or count.kind == "at_least"
    if planned and (count.total is None or (is_partial and planned >= count.total)):
        return planned, run.predicted.total_steps_kind
    return count.total, "at_least" if several and count.kind == "exact" else count.kind


def _by_steps(status: Status, count: StepCount, step_time_s: float, now: float) -> Status:
    ahead = (status.total_steps or 0) - count.done
    silent_s, warnings = max(now - count.last, 0), []
    if silent_s > max(_STALLED[0], _STALLED[1] * step_time_s):
        warnings.append(f"no step was seen for {format_duration(silent_s)}")
        silent_s = 0
    left_s = max(ahead * step_time_s - silent_s, 0)
    needed_s = (status.elapsed_s or 0) + left_s
    if status.limit_s and needed_s > status.limit_s:
        reached = (status.total_steps or 0) - min(int((needed_s - status.limit_s) / step_time_s), ahead)
        verb = "may" if status.total_steps_kind == "at_most" else "will"
        warnings.append(f"at this pace it {verb} hit its limit near step {reached:,}; {_advice(needed_s)}")
    return replace(status, left_s=left_s, left_source="steps", warnings=tuple(warnings))


def _by_prediction(status: Status, run: Run | None) -> Status:
    if run is None or (runtime := run.predicted.runtime_s) is None:
        return status
    elapsed_s, warnings = status.elapsed_s or 0, []
    if elapsed_s > runtime.high and not run.predicted.lower_bound:
        warnings.append(f"it has outrun its prediction of {format_duration(runtime.value)}")
    elif status.limit_s and runtime.value > status.limit_s:
        verb = "will" if runtime.low > status.limit_s else "may"
        warnings.append(f"by its prediction it {verb} hit its limit; {_advice(runtime.value)}")
    if elapsed_s < runtime.value:
        status = replace(status, left_s=runtime.value - elapsed_s, left_source=run.predicted.source)
    return replace(status, warnings=tuple(warnings))


def _advice(needed_s: float) -> str:
    return (
        f"it needs about {slurm_duration(whole_minutes(needed_s))}: save a checkpoint, or ask for more time"
    )
