"""Where each point of a sweep stands, from its folder and the queue."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from slurm_predict.measure.usage import combined
from slurm_predict.records.cluster import QueuedJob
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.slurm.this_machine import Scheduler
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.points import Array, Ending, Result, SweepTrial
from slurm_predict.sweep.workload_output import OUT_OF_MEMORY

State = Ending | Literal["running", "queued", "interrupted", "refused", "not_started"]
ACTIVE = ("running", "queued")
FINISHED = ("measured", "out_of_memory")
UNFINISHED = ("not_started", "interrupted", "refused")
_SUBMITS_WITHIN_S = 300  # after that a process on another host, which we cannot see, is taken to be dead
_NEVER_STARTED = "its job was cancelled in the queue, or its node cannot write to the site's data_dir"


@frozen
class PointStanding:
    trial: SweepTrial
    state: State = "not_started"
    reason: str | None = None
    result: Result | None = None  # of all its nodes together
    job_id: str | None = None
    log: Path | None = None
    gpu_hours: float = 0.0  # of all its attempts; a node without GPUs counts as one


def whole_result(parts: Mapping[int, Result]) -> Result | None:
    """Combine the results of a trial's nodes. Returns None while a node that matters has yet to report."""
    if (first := parts.get(0)) is None:
        return None
    if first.ending == "measured":
        usages = [part.usage for part in parts.values() if part.usage]
        return replace(first, usage=combined(usages)) if len(usages) == first.trial.nodes else None
    # Report the likeliest cause: a specific fault before a plain failure, and then the earliest.
    faults = [part for part in parts.values() if part.ending != "measured"]
    return min(faults, key=lambda part: (part.ending == "failed", part.ended))


def results(folder: SweepFolder, on_damage: OnDamage = None) -> list[Result]:
    """Return the result of every attempt, also of points that the plan no longer has.

    If a point was measured twice, only the first time counts.
    """
    arrays = folder.arrays(on_damage)
    attempts = [result for array in arrays for result in _stored(folder, array, on_damage).values()]
    first: dict[str, Result] = {}
    for result in sorted(attempts, key=lambda result: result.ended):
        if result.ending == "measured":
            first.setdefault(result.trial.key, result)
    return [each for each in attempts if each.ending != "measured" or each is first[each.trial.key]]


def standings(
    folder: SweepFolder, trials: Sequence[SweepTrial], scheduler: Scheduler, on_damage: OnDamage = None
) -> list[PointStanding]:
    found = {trial.key: PointStanding(trial) for trial in trials}
    arrays = [array for array in folder.arrays(on_damage) if any(t.key in found for t in array.trials)]
    stored = {array.name: _stored(folder, array, on_damage) for array in arrays}
    unfinished = [array for array in arrays if len(stored[array.name]) < len(array.trials)]
    jobs = scheduler.queued(array.job_id for array in unfinished if array.job_id and not array.local)
    queue = {job.job_id: job for job in jobs}
    # A job may have ended between the reading of its results and the look at the queue.
    stored |= {array.name: _stored(folder, array, None) for array in unfinished}
    for array in arrays:
        for task, trial in enumerate(array.trials):
            if before := found.get(trial.key):
                now = _standing(folder, array, task, stored[array.name].get(task), queue)
                hours = before.gpu_hours + now.gpu_hours
                # A later attempt replaces an earlier one, unless that one finished.
                kept = before if before.state in FINISHED else now
                found[trial.key] = replace(kept, gpu_hours=hours)
    return list(found.values())


def latest_standings(
    folder: SweepFolder, scheduler: Scheduler, on_damage: OnDamage = None
) -> list[PointStanding]:
    """Find where the latest plan's points stand, or all submitted points if that plan's list is lost."""
    layout = folder.layout(on_damage)
    trials = layout.trials if layout else [trial for array in folder.arrays() for trial in array.trials]
    return standings(folder, trials, scheduler, on_damage)


def process_identity(pid: int) -> str | None:
    """Identify a live process by its number, start time and host, since the number alone is reused."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")[2].split()
    except OSError:
        return None
    state, start_time = fields[0], fields[19]
    if state == "Z":  # it has ended, and only waits to be reaped
        return None
    return f"{pid} {start_time} {os.uname().nodename}"


def is_in_hand(array: Array) -> bool:
    """Tell whether a `sweep run` is still submitting this array, or running it."""
    if array.process is None:
        return False
    pid, *_, host = array.process.split()
    if host == os.uname().nodename:
        return array.process == process_identity(int(pid))
    return time.time() < array.claimed + _SUBMITS_WITHIN_S + (array.timing.timeout_s if array.local else 0)


def _stored(folder: SweepFolder, array: Array, on_damage: OnDamage) -> dict[int, Result]:
    """Load the array's complete results, by task."""
    parts = folder.results(array.name, on_damage).items()
    return {task: result for task, nodes in parts if (result := whole_result(nodes))}


def _standing(
    folder: SweepFolder, array: Array, task: int, result: Result | None, queue: Mapping[str, QueuedJob]
) -> PointStanding:
    trial, log = array.trials[task], folder.log(array.name, task)
    job_id = f"{array.job_id}_{task}" if array.job_id and not array.local else None
    if result:
        hours = (result.ended - result.started) * (array.gpus_held or trial.nodes) / 3600
        return PointStanding(trial, result.ending, result.reason, result, job_id, log, hours)
    if job := queue.get(job_id or ""):
        if job.state == "PENDING":
            return PointStanding(trial, "queued", None if job.reason == "None" else job.reason, job_id=job_id)
        return PointStanding(trial, "running", job_id=job_id, log=log)
    if array.refusal:
        return PointStanding(trial, "refused", array.refusal)
    if is_in_hand(array):
        return PointStanding(trial, "running", log=log) if array.local else PointStanding(trial, "queued")
    if not log.exists() and job_id:
        return PointStanding(trial, "interrupted", _NEVER_STARTED, job_id=job_id)
    if not log.exists():
        return PointStanding(trial)
    lines = _last_lines(log)
    # Slurm may kill the whole step for memory, and then only its own message is left.
    if killed := [line for line in lines if "slurmstepd" in line and OUT_OF_MEMORY.search(line)]:
        return PointStanding(trial, "out_of_memory", killed[0], job_id=job_id, log=log)
    said = [line for line in lines if line.startswith(("spredict:", "slurmstepd", "srun:"))]
    said = said or [line for line in lines[-1:] if "SPREDICT_" not in line]
    reason = said[0] if said else "it left no result"
    return PointStanding(trial, "interrupted", reason, job_id=job_id, log=log)


def _last_lines(log: Path) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
            return [line[:300] for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    except OSError:
        return []
