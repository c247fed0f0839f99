"""How a job ended, from accounting and from its watchers, and the sightings that it leaves."""

import math
import os
import time
from collections.abc import Sequence

from slurm_predict.errors import SlurmError
from slurm_predict.limit.policy import SIGNAL_EARLY_S
from slurm_predict.limit.protection import NO_WATCHER, Setback, note_setback, note_working_watcher
from slurm_predict.measure.usage import metered_fingerprint, peak, usage_of
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.cluster import Cluster
from slurm_predict.records.frozen import replace
from slurm_predict.runs.run_record import Observation, Outcome, Run, save_run
from slurm_predict.runs.sightings import Sighting, of_run, save_sighting
from slurm_predict.site.cache import cached
from slurm_predict.site.installation import Installation
from slurm_predict.site.places import meterings_folder
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.watch.slices import CLOCKS_AGREE_S, Slice, load_slices, lost_s, lost_slices

_CUT_SHORT = ("TIMEOUT", "DEADLINE")
_INSTRUCTIVE = ("COMPLETED", *_CUT_SHORT)
_AT_THE_LIMIT = 0.97  # a job that "completes" this near its limit may have stopped because of it
_STARTS_WITHIN_S = 10  # a watcher has left its record by then
_NODES_LAST_S = 86400  # their sizes seldom change
_METERED_ENOUGH = 0.5  # of the job's time, to take the mean power for the whole


def store_ended(run: Run, tasks: Sequence[AccountedJob], site: Installation) -> None:
    """Store the run with its outcome, and what it teaches. `tasks` is empty if accounting never showed it."""
    if not tasks:
        save_run(site.places, replace(run, outcome=Outcome("UNKNOWN")))
        return
    watched = {task.job_id: _slices(run, task.job_id, site) for task in tasks}
    _note_setbacks(run, tasks, watched, site)
    tasks = [_without_lost_slices(task, watched[task.job_id]) for task in tasks]
    instructive = [task for task in tasks if task.state in _INSTRUCTIVE]
    longest = max(instructive or tasks, key=lambda task: task.elapsed_s or 0)
    # Tasks that differ each teach their own settings. Of tasks that are alike, the longest stands for all.
    differing = [task for task in tasks if len(run.tasks) > 1 and task.job_id.partition("_")[2] in run.tasks]
    results = {task.job_id: _of_task(run, task, watched[task.job_id], site) for task in (longest, *differing)}
    seen, outcome = results[longest.job_id]

    # The task that failed may be the one that would have taken longest.
    may_miss_longer = len(instructive) < len(tasks) and (len(run.tasks) > 1 or "+" in longest.job_id)
    may_miss_longer |= 2 * len(instructive) < len(tasks)
    outcome = replace(
        outcome,
        state=min((task.state for task in tasks), key=lambda state: (state == "COMPLETED", state)),
        lower_bound=bool(instructive)
        and (may_miss_longer or any(_was_cut_short(run, x) for x in instructive)),
        rescues=sum(each.rescue is not None for slices in watched.values() for each in slices),
        lost_s=sum(map(lost_s, watched.values())),
        host_memory_mib=peak(_host_memory_mib(task, watched[task.job_id]) for task in tasks),
    )
    if not differing:
        results[longest.job_id] = seen, replace(outcome, state=longest.state)
    for task in (differing or [longest]) if site.settings.learn else ():
        if sighting := of_run(run, task.job_id, *results[task.job_id], _kept(watched[task.job_id])):
            save_sighting(site.places, sighting)
    limit_s = longest.time_limit_s
    limit_s = int(limit_s) if limit_s and math.isfinite(limit_s) else run.limit_s
    save_run(site.places, replace(run, seen=seen, limit_s=limit_s, outcome=outcome))


def live_sightings(run: Run, site: Installation) -> list[Sighting]:
    """What the watchers have seen so far of a job that accounting has not yet shown to have ended."""
    found = []
    for task_id in [f"{run.job_id}_{index}" for index in run.tasks] or [run.job_id]:
        slices = [each for each in _slices(run, task_id, site) if each.course and each.course.left_s]
        if slices and (course := (last := slices[-1]).course):
            state = "COMPLETED" if last.finished and course.done == course.total else "RUNNING"
            task = AccountedJob(task_id, state, elapsed_s=last.seen - last.start)
            if sighting := of_run(run, task_id, *_of_task(run, task, [last], site), [last]):
                found.append(sighting)
    return found


def _kept(slices: Sequence[Slice]) -> Sequence[Slice]:
    """Those whose work was not done again. The last start counts also if it was to be repeated."""
    return slices[len(lost_slices(slices)) :] or slices[-1:]


def _of_task(
    run: Run, task: AccountedJob, slices: Sequence[Slice], site: Installation
) -> tuple[Observation, Outcome]:
    is_instructive = task.state in _INSTRUCTIVE
    outcome = Outcome(
        task.state,
        task.elapsed_s,
        teaches=is_instructive and task.elapsed_s is not None and site.settings.learn,
        lower_bound=is_instructive and _was_cut_short(run, task),
        slices=task.slices,
        host_memory_mib=_host_memory_mib(task, slices),
    )
    if task.energy_j and _had_whole_nodes(run, task, site):
        outcome = replace(outcome, energy_j=task.energy_j, energy_scope="node", energy_method="Slurm")
    gpu = task.gpu_type
    if os.path.isdir(meterings_folder(site.places) / task.job_id):
        kept = _kept(slices)
        since = kept[0].start if kept else run.submitted - CLOCKS_AGREE_S
        outcome, metered_gpu = _with_metering(outcome, run, task.job_id, since, site)
        outcome, gpu = _with_phases(outcome, kept), gpu or metered_gpu
    signature = run.tasks.get(task.job_id.partition("_")[2], run.seen.signature)
    return replace(_placed(run, task, gpu, site), signature=signature), outcome


def _had_whole_nodes(run: Run, task: AccountedJob, site: Installation) -> bool:
    """Slurm books a node's whole energy to each of the jobs that share it."""
    try:
        fetch = SlurmClient(budget_s=2).cluster
        cluster = cached(site.places, "node-sizes", Cluster, fetch, time.time(), _NODES_LAST_S)
    except SlurmError:
        return False
    if any(each.is_exclusive for each in cluster.partitions if each.name == task.partition):
        return True
    seen = _placed(run, task, task.gpu_type, site)
    kinds = [kind for kind in cluster.node_types if kind.name in seen.node_types]
    nodes, gpus = task.nodes or 1, task.gpus or 0
    cpus_per_node = max((task.cpus or 0) / nodes, seen.cpus or 0)
    # Accounting tells the CPUs that were asked for. That a job was given more shows only in its GPUs.
    return bool(kinds) and all(
        cpus_per_node >= kind.cpus or seen.gpus < gpus == kind.gpus * nodes for kind in kinds
    )


def _slices(run: Run, task_id: str, site: Installation) -> list[Slice]:
    return load_slices(meterings_folder(site.places) / task_id, run.submitted) if run.recorded else []


def _host_memory_mib(task: AccountedJob, slices: Sequence[Slice]) -> float | None:
    """A job that ran out of memory needed more than it had, whatever its watcher last saw."""
    seen_mib = [each.host_memory_mib for each in slices]
    if task.state == "OUT_OF_MEMORY" and task.memory_mib:
        seen_mib.append(task.memory_mib / (task.nodes or 1))
    return peak(seen_mib)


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


def _was_cut_short(run: Run, task: AccountedJob) -> bool:
    """A job that is warned of its limit may save a checkpoint and leave with status 0."""
    if task.state in _CUT_SHORT:
        return True
    limit_s = task.time_limit_s or math.inf
    ends_by_s = _AT_THE_LIMIT * limit_s
    if run.signal_lead_s and limit_s > run.signal_lead_s + SIGNAL_EARLY_S:
        ends_by_s = limit_s - run.signal_lead_s - SIGNAL_EARLY_S
    return task.slices == 1 and (task.elapsed_s or 0) >= ends_by_s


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
    if run.seen.gpus or usage.gpus:  # the processors alone would pass for all of a GPU job's energy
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
        training = usage_of(metered.tracks, count.first, count.last, {})
        outcome = replace(
            outcome,
            startup_s=max(count.first - metered.start, 0),
            stepping_s=count.stepping_s,
            steps=count.done,
            total_steps=count.total,
            total_steps_kind=count.kind,
            fingerprint=metered_fingerprint(count.fingerprint, training),
        )
    return outcome, (usage.gpus[0].name or None) if usage.gpus else None
