"""`spredict status`: how far a job has come, and whether it will end within its limit."""

import re
from pathlib import Path

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.records.cluster import QueuedJob
from slurm_predict.records.estimate import EnergyScope, StepsKind
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.interval import Interval
from slurm_predict.runs.listing import catch_up
from slurm_predict.runs.run_record import Run, entries, find_run
from slurm_predict.site.installation import Installation
from slurm_predict.site.places import metered_ids, meterings_folder
from slurm_predict.slurm.client import base_id
from slurm_predict.slurm.this_machine import Scheduler
from slurm_predict.units import format_duration, slurm_duration, whole_minutes
from slurm_predict.watch.counters import Counters, Series
from slurm_predict.watch.follower import Course, Unit, printed_course
from slurm_predict.watch.metered import Metered, load_metered
from slurm_predict.watch.output import Lines
from slurm_predict.watch.plan import Outline
from slurm_predict.watch.rescue import RESTARTING
from slurm_predict.watch.slices import CLOCKS_AGREE_S, load_slices, lost_s

_LOCAL_ID = re.compile(r"\d{11,}")  # no Slurm job's is that long
_SILENT_S = 180  # a meter that has saved nothing for this long has been killed
_STALLED_S, _STALLED_STEPS = 600, 20  # a job is stalled after that long, and that many steps' worth of time
MOST_LOG_BYTES = 256 << 20


@frozen
class Status:
    job_id: str
    state: str
    name: str | None = None
    reason: str | None = None  # why it waits
    elapsed_s: float | None = None
    limit_s: int | None = None
    unit: Unit | None = None  # of `steps`: a job may show only epochs, or a bar's own count
    steps: int | None = None
    total_steps: int | None = None
    total_steps_kind: StepsKind | None = None
    left_s: float | None = None
    left_low_s: float | None = None  # with `left_high_s`, a 90% interval; only of a forecast from progress
    left_high_s: float | None = None
    left_source: str | None = None  # "steps", or the source of the prediction
    energy_j: float | None = None
    energy_scope: EnergyScope | None = None
    not_measured: str | None = None  # why there is no energy
    rescues: int = 0
    lost_s: float = 0  # to restarts from the top
    warnings: tuple[str, ...] = ()


def statuses(
    site: Installation, scheduler: Scheduler, job_id: str | None, now: float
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
    found = []
    for job in queued:
        run = runs[base_id(job.job_id)]
        found.append(judge(site, job, run, _metered(site, job.job_id, run), now))
    if job_id is None:
        local = sorted(filter(_LOCAL_ID.match, metered_ids(site.places)))[-8:]
        found += [s for each in local if (s := _unqueued(site, each, now)) and s.state == "RUNNING"]
    elif not found:
        if (status := _unqueued(site, job_id, now)) is None:
            raise SpredictError(remark or f"job {job_id} is not queued, and spredict has no record of it")
        found = [status]
    return found, remark


def _unqueued(site: Installation, job_id: str, now: float) -> Status | None:
    run = find_run(site.places, base_id(job_id))
    metered = _metered(site, job_id, run)
    if run and (outcome := run.outcome) and (run.job_id == job_id or not metered):
        job = QueuedJob(job_id, outcome.state, elapsed_s=outcome.elapsed_s or 0, time_limit_s=run.limit_s)
        status = judge(site, job, run, metered, now)
        if outcome.energy_j is not None:
            status = replace(status, energy_j=outcome.energy_j, energy_scope=outcome.energy_scope)
            status = replace(status, not_measured=None)
        return replace(status, job_id=run.job_id, rescues=outcome.rescues, lost_s=outcome.lost_s)
    if metered is None:
        return Status(job_id, "UNKNOWN", run.name) if run else None
    running = not metered.finished and now - metered.end < _SILENT_S and bool(_LOCAL_ID.match(job_id))
    elapsed_s = now - metered.start if running else metered.usage.elapsed_s
    job = QueuedJob(job_id, "RUNNING" if running else "ENDED", elapsed_s=elapsed_s)
    return judge(site, job, run, metered, now)


def _metered(site: Installation, job_id: str, run: Run | None) -> Metered | None:
    return load_metered(site.places, job_id, since=run.submitted - CLOCKS_AGREE_S if run else 0)


def judge(site: Installation, job: QueuedJob, run: Run | None, metered: Metered | None, now: float) -> Status:
    slices = load_slices(meterings_folder(site.places) / job.job_id, run.submitted if run else 0)
    status = Status(
        job.job_id,
        job.state,
        run.name if run else None,
        limit_s=job.time_limit_s,
        rescues=sum(each.rescue is not None for each in slices),
        lost_s=lost_s(slices),
    )
    if job.state == "PENDING":
        status = replace(status, reason=job.reason if job.reason != "None" else None)
        return status if status.rescues else _by_prediction(status, run)
    status = replace(status, elapsed_s=job.elapsed_s, not_measured="the job has no watcher")
    if metered:
        usage = metered.usage
        why = usage.not_measured.get("gpu", "too few readings") if usage.energy_j is None else None
        status = replace(status, energy_j=usage.energy_j, energy_scope=usage.energy_scope, not_measured=why)
    elif run and run.recorded:
        status = replace(status, not_measured="its meter has not reported")

    course = slices[-1].course if slices else None
    if course is None and metered and not status.rescues:
        course = _stated_course(metered, run)
    if course:
        status = replace(status, unit=course.unit, steps=course.done)
        status = replace(status, total_steps=course.total, total_steps_kind=course.kind)
    if job.state != "RUNNING":
        return status
    if course and course.left_s and course.left_s.value:
        told = slices[-1].warning if slices else None
        return _by_progress(status, course, course.left_s, told, run, now)
    return status if status.rescues else _by_prediction(status, run)


def _stated_course(metered: Metered, run: Run | None) -> Course | None:
    """A command under `spredict run` has no watcher, but its progress lines are stored."""
    points = [(line.time, line.step) for line in metered.progress if line.time and line.step]
    if not points:
        return None
    series = Series("stated", metered.progress[-1].total_steps, points[-1][1], points=points)
    return printed_course(series, Outline(steps=run.predicted.total_steps if run else None))


def _by_progress(
    status: Status, course: Course, ahead_s: Interval, told: str | None, run: Run | None, now: float
) -> Status:
    """`told` is the warning that the watcher has put in the job's output."""
    silent_s, warnings = max(now - course.last, 0), []
    if silent_s > max(_STALLED_S, _STALLED_STEPS * (course.step_s or 0)):
        warnings.append(f"no step was seen for {format_duration(silent_s)}")
        silent_s = 0
    left_s, low_s, high_s = (max(each - silent_s, 0) for each in (ahead_s.value, ahead_s.low, ahead_s.high))
    needed_s = (status.elapsed_s or 0) + left_s
    if told:
        warnings.append(told)
    elif status.limit_s and needed_s > status.limit_s and course.step_s and course.total:
        reached = max(course.total - int((needed_s - status.limit_s) / course.step_s), course.done)
        verb = "may" if course.may_stop_early else "will"
        # Only a limit that spredict shortened is sure to be lengthened.
        is_protected = run and run.protection and run.is_shortened and status.limit_s == run.limit_s
        outlook = "it is protected, and will get more time" if is_protected else _advice(needed_s)
        warnings.append(f"at this pace it {verb} hit its limit near step {reached:,}; {outlook}")
    status = replace(status, left_s=left_s, left_low_s=low_s, left_high_s=high_s, left_source="steps")
    return replace(status, warnings=tuple(warnings))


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
    needed = slurm_duration(whole_minutes(needed_s))
    return f"it needs about {needed}: save a checkpoint, or ask for more time"


@frozen
class LogForecast:
    """Times run from the log's first progress. `None` is unknown."""

    runtime_s: float | None = None
    runtime_low_s: float | None = None
    runtime_high_s: float | None = None
    elapsed_s: float | None = None
    left_s: float | None = None
    unit: Unit | None = None
    steps: int | None = None
    total_steps: int | None = None
    total_steps_kind: StepsKind | None = None
    missing: tuple[str, ...] = ()


def forecast_log(path: Path) -> LogForecast:
    """`status --log`: the forecast from a log alone, as of its last progress."""
    series = _counters_in(path).best()
    if series is None:
        wanted = "two lines of progress with their times: a progress line, a bar, or a logger's `step 5/90`"
        return LogForecast(missing=(wanted,))
    course = printed_course(series, Outline())
    elapsed_s, left_s = course.last - course.first, course.left_s
    if left_s is None:
        missing = ("a total: the log does not show where its counter ends",)
        return LogForecast(elapsed_s=elapsed_s, unit=course.unit, steps=course.done, missing=missing)
    runtimes_s = (elapsed_s + left_s.value, elapsed_s + left_s.low, elapsed_s + left_s.high)
    return LogForecast(
        *runtimes_s, elapsed_s, left_s.value, course.unit, course.done, course.total, course.kind
    )


def _counters_in(path: Path) -> Counters:
    """Of a job that was restarted, only the last start counts."""
    counters, lines, size = Counters(), Lines(), 0
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            while size <= MOST_LOG_BYTES and (data := file.read(1 << 20)):
                if not path.is_file():
                    size += len(data)
                for line in lines.feed(data):
                    if line.startswith("spredict: ") and RESTARTING in line:
                        counters = Counters()
                    else:
                        counters.read(line, None)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    if size > MOST_LOG_BYTES:
        raise InputError(f"larger than the limit of {MOST_LOG_BYTES >> 20} MiB; give `tail` of it", path)
    for line in lines.feed(b"\n"):
        counters.read(line, None)
    return counters
