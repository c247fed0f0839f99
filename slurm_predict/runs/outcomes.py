"""What an ended job teaches. A timeout is a lower bound; a failed or cancelled job teaches nothing."""

import math
from collections.abc import Sequence

from slurm_predict.limit.setbacks import NO_WATCHER, Setback, note_setback, note_working_watcher
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.frozen import replace
from slurm_predict.runs.run_record import Observation, Outcome, Run
from slurm_predict.site.installation import Installation
from slurm_predict.site.run_folders import meterings_folder, was_metered
from slurm_predict.watch.slices import CLOCKS_AGREE_S, Slice, load_slices, lost_s, lost_slices

_CUT_SHORT = ("TIMEOUT", "DEADLINE")
_AT_THE_LIMIT = 0.97  # a job that "completes" this near its limit may have stopped because of it
_STARTS_WITHIN_S = 10  # a watcher has left its record by then
_METERED_ENOUGH = 0.5  # of the job's time, to take the mean power for the whole


def ended(run: Run, tasks: Sequence[AccountedJob], site: Installation) -> Run:
    """`tasks` is empty for a job that accounting never showed."""
    if not tasks:
        return replace(run, outcome=Outcome("UNKNOWN"))
    watched = {task.job_id: _slices(run, task, site) for task in tasks}
    _note_setbacks(run, tasks, watched, site)
    tasks = [_without_lost_slices(task, watched[task.job_id]) for task in tasks]
    instructive = [task for task in tasks if task.state == "COMPLETED" or task.state in _CUT_SHORT]
    longest = max(instructive or tasks, key=lambda task: task.elapsed_s or 0)
    states = sorted({task.state for task in tasks}, key=lambda state: state == "COMPLETED")
    # The task that failed may be the one that would have taken longest.
    may_miss_longer = len(instructive) < len(tasks) and (len(run.seen.tasks) > 1 or "+" in longest.job_id)
    may_miss_longer |= 2 * len(instructive) < len(tasks)
    outcome = Outcome(
        states[0],
        longest.elapsed_s,
        teaches=bool(instructive) and longest.elapsed_s is not None and site.settings.learn,
        lower_bound=bool(instructive) and (may_miss_longer or any(map(_was_cut_short, instructive))),
        slices=longest.slices,
        rescues=sum(each.rescue is not None for slices in watched.values() for each in slices),
        lost_s=sum(map(lost_s, watched.values())),
        host_memory_mib=_host_memory_mib(tasks, watched),
    )
    if longest.energy_j:
        outcome = replace(outcome, energy_j=longest.energy_j, energy_scope="node", energy_method="Slurm")
    gpu = longest.gpu_type
    if was_metered(site.places, longest.job_id):
        slices = watched[longest.job_id]
        kept = slices[len(lost_slices(slices)) :]
        since = kept[0].start if kept else run.submitted - CLOCKS_AGREE_S
        outcome, metered_gpu = _with_metering(outcome, run, longest.job_id, since, site)
        outcome = _with_phases(outcome, kept)
        gpu = gpu or metered_gpu
    limit_s = longest.time_limit_s
    return replace(
        run,
        seen=_placed(run, longest, gpu, site),
        limit_s=int(limit_s) if limit_s and limit_s != float("inf") else run.limit_s,
        outcome=outcome,
    )


def _slices(run: Run, task: AccountedJob, site: Installation) -> list[Slice]:
    return load_slices(meterings_folder(site.places) / task.job_id, run.submitted) if run.recorded else []


def _host_memory_mib(tasks: Sequence[AccountedJob], watched: dict[str, list[Slice]]) -> float | None:
    """A job that ran out of memory needed more than it had, whatever its watcher last saw."""
    seen = [each.host_memory_mib or 0 for slices in watched.values() for each in slices]
    had = [(task.memory_mib or 0) / (task.nodes or 1) for task in tasks if task.state == "OUT_OF_MEMORY"]
    return max([*seen, *had], default=0) or None


def _note_setbacks(
    run: Run, tasks: Sequence[AccountedJob], watched: dict[str, list[Slice]], site: Installation
) -> None:
    """Whether a watcher could be relied on shows only once a job has run."""
    has_run = any((task.elapsed_s or 0) >= _STARTS_WITHIN_S for task in tasks)
    obstacles = [each.obstacle for slices in watched.values() for each in slices if each.obstacle]
    if obstacles:
        note_setback(site.places, Setback(run.job_id, run.submitted, obstacles[0]))
    elif any(watched.values()):
        note_working_watcher(site.places, run.submitted)
    elif run.protection == "rescue" and has_run:
        note_setback(site.places, Setback(run.job_id, run.submitted, NO_WATCHER))


def _without_lost_slices(task: AccountedJob, slices: Sequence[Slice]) -> AccountedJob:
    """A restart from the top is no part of the program's runtime."""
    lost = len(lost_slices(slices))
    if not lost or not task.elapsed_s:
        return task
    kept_s = max(task.elapsed_s - lost_s(slices), 0)
    energy_j = task.energy_j and task.energy_j * kept_s / task.elapsed_s
    return replace(task, elapsed_s=kept_s, energy_j=energy_j, slices=max(task.slices - lost, 1))


def _with_phases(outcome: Outcome, slices: Sequence[Slice]) -> Outcome:
    """Start-up, steps, pauses and tail, from whatever the watcher followed."""
    followed = [
        (each, each.first_progress, each.course) for each in slices if each.first_progress and each.course
    ]
    elapsed_s = outcome.elapsed_s
    if not followed or elapsed_s is None:
        return outcome
    first_slice, first_progress, _ = followed[0]
    last_slice, _, course = followed[-1]
    if outcome.stepping_s is None:  # it has no steps of its own count, only a bar or lines
        # The first line may come many steps in, and a line may announce an epoch or report on it.
        unseen_s = 0 if course.began_at > course.done / 2 else (course.step_s or 0) * course.began_at
        startup_s = max(first_progress - first_slice.start - unseen_s, 0)
        stepping_s = (
            sum(seen.last - first for _, first, seen in followed) + first_progress - first_slice.start
        )
        outcome = replace(outcome, startup_s=startup_s, stepping_s=stepping_s - startup_s)
    earlier_s = sum(each.seen - each.start for each in slices if each.start < last_slice.start)
    tail_s = max(elapsed_s - earlier_s - (course.last - last_slice.start), 0)
    return replace(outcome, paused_s=sum(seen.paused_s or 0 for _, _, seen in followed), tail_s=tail_s)


def _was_cut_short(task: AccountedJob) -> bool:
    if task.state in _CUT_SHORT:
        return True
    return task.slices == 1 and (task.elapsed_s or 0) >= _AT_THE_LIMIT * (task.time_limit_s or float("inf"))


def _placed(run: Run, task: AccountedJob, gpu: str | None, site: Installation) -> Observation:
    """The hardware that the job got, of all that it might have."""
    seen = run.seen
    if not seen.gpus:
        return seen
    nodes = task.nodes or seen.nodes
    # With --exclusive a job is given every GPU of its nodes, not only those that it asked for.
    gpus = min(task.gpus or seen.gpus, math.ceil(seen.gpus * max(nodes / seen.nodes, 1)))
    seen = replace(seen, gpus=gpus, nodes=nodes, gpu=gpu or seen.gpu)
    if gpu is None or len(seen.node_types) < 2:
        return seen
    names = site.catalog.matching_gpus(gpu, filter(None, set(run.node_type_gpus.values())))
    fitting = tuple(node_type for node_type, name in run.node_type_gpus.items() if name in names)
    return replace(seen, node_types=fitting or seen.node_types)


def _with_metering(
    outcome: Outcome, run: Run, run_id: str, since: float, site: Installation
) -> tuple[Outcome, str | None]:
    from slurm_predict.watch.metered import load_metered

    metered = load_metered(site.places, run_id, since=since)
    if metered is None:
        return outcome, None
    usage = metered.usage
    if usage.gpu_energy_j is not None:  # RAPL counts the other jobs of a shared node too
        usage = replace(usage, cpu_energy_j=None)
    elapsed_s = outcome.elapsed_s or usage.elapsed_s
    if usage.energy_j is not None and usage.elapsed_s and usage.elapsed_s >= _METERED_ENOUGH * elapsed_s:
        # Slurm ends a recorded job's meter without notice, so its last moments are taken to be like the rest.
        share = min(usage.elapsed_s / elapsed_s, 1) if run.recorded else 1
        energy_j = usage.energy_j / share
        outcome = replace(
            outcome, energy_j=energy_j, energy_scope=usage.energy_scope, energy_method=usage.energy_method
        )
    outcome = replace(outcome, gpu_memory_mib=usage.gpu_memory_mib)
    if count := metered.steps:
        outcome = replace(
            outcome,
            startup_s=max(count.first - metered.start, 0),
            stepping_s=count.stepping_s,
            steps=count.done,
            total_steps=count.total,
            total_steps_kind=count.kind,
        )
    return outcome, usage.gpus[0].name if usage.gpus else None
