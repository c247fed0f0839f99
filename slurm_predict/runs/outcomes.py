"""What an ended job teaches. A timeout is a lower bound; a failed or cancelled job teaches nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from slurm_predict.predict.site import Site
from slurm_predict.records.accounting import AccountedJob
from slurm_predict.records.runs import Observation, Outcome, Run
from slurm_predict.store.runs import was_metered

_CUT_SHORT = ("TIMEOUT", "DEADLINE")
_AT_THE_LIMIT = 0.97  # a job that "completes" this near its limit may have stopped because of it
_METERED_ENOUGH = 0.5  # of the job's time, to take the mean power for the whole


def ended(run: Run, tasks: Sequence[AccountedJob], site: Site) -> Run:
    """`tasks` is empty for a job that accounting never showed."""
    if not tasks:
        return replace(run, outcome=Outcome("UNKNOWN"))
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
    )
    if longest.energy_j:
        outcome = replace(outcome, energy_j=longest.energy_j, energy_scope="node", energy_method="Slurm")
    gpu = longest.gpu_type
    if was_metered(site.places, longest.job_id):
        outcome, metered_gpu = _with_metering(outcome, run, longest.job_id, site)
        gpu = gpu or metered_gpu
    limit_s = longest.time_limit_s
    return replace(
        run,
        seen=_placed(run, longest, gpu, site),
        limit_s=int(limit_s) if limit_s and limit_s != float("inf") else run.limit_s,
        outcome=outcome,
    )


def _was_cut_short(task: AccountedJob) -> bool:
    if task.state in _CUT_SHORT:
        return True
    return task.slices == 1 and (task.elapsed_s or 0) >= _AT_THE_LIMIT * (task.time_limit_s or float("inf"))


def _placed(run: Run, task: AccountedJob, gpu: str | None, site: Site) -> Observation:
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


def _with_metering(outcome: Outcome, run: Run, run_id: str, site: Site) -> tuple[Outcome, str | None]:
    from slurm_predict.watch.metered import load_metered

    metered = load_metered(site.places, run_id, since=run.submitted - 60)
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
