"""`spredict jobs`: the user's submissions and probes, predicted beside actual."""

from slurm_predict.errors import SlurmError
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.estimate import EnergyScope, Source, Trust
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.runs.learning import join
from slurm_predict.runs.probe_record import Probe, load_probes
from slurm_predict.runs.run_record import Outcome, Run, entries, load_runs
from slurm_predict.site.installation import Installation
from slurm_predict.site.places import meterings_folder
from slurm_predict.watch.slices import load_slices, lost_s

PATIENCE_S = 20


@frozen
class Listed:
    job_id: str | None  # None for a probe
    name: str
    submitted: float  # Unix time
    limit_s: int | None
    source: Source | None
    runtime_s: float | None = None  # these are the prediction
    runtime_low_s: float | None = None
    runtime_high_s: float | None = None
    energy_j: float | None = None
    energy_scope: EnergyScope | None = None
    state: str | None = None
    elapsed_s: float | None = None  # so far, for a job that has not ended
    error: float | None = None  # predicted over actual, minus one; only where the two can be compared
    actual_energy_j: float | None = None
    actual_energy_scope: EnergyScope | None = None
    rescues: int = 0  # over all tasks of an array
    lost_s: float = 0  # to restarts from the top; it is not part of `elapsed_s`
    trust: Trust | None = None  # of the prediction
    is_ceiling: bool = False  # the prediction is for all the steps of a training that may stop early
    host_memory_mib: float | None = None  # as measured


def catch_up(site: Installation, now: float) -> tuple[dict[str, list[AccountedJob]], str | None]:
    """Accounting's view of the jobs that have not ended, or why there is none."""
    pending = entries(site.places, "pending")
    try:
        return join(site, pending, now, PATIENCE_S) if pending else {}, None
    except SlurmError as error:
        return {}, f"cannot tell which jobs have ended: {error}"


def latest_jobs(site: Installation, count: int, now: float) -> tuple[list[Listed], str | None]:
    """Oldest first, and a remark."""
    unfinished, remark = catch_up(site, now)
    noted = entries(site.places, "pending") + entries(site.places, "ended")
    by_name = {entry.name: entry for entry in noted}
    runs = load_runs(sorted(by_name.values())[-count:])
    rows = [_listed(run, unfinished.get(run.job_id, []), site) for run in runs]
    rows += map(_listed_probe, load_probes(site.places)[0])
    return sorted(rows, key=lambda row: row.submitted)[-count:], remark


def _listed_probe(probe: Probe) -> Listed:
    """Its prediction is the time that it found for the whole job."""
    if probe.pace is None:
        return Listed(None, "probe", probe.time, None, None, state="PROBE_FAILED")
    runtime_s = ((probe.startup_s or 0) + probe.pace.training_s.value) * probe.trainings
    row = Listed(None, "probe", probe.time, None, "probe", runtime_s, state="PROBED")
    is_partial = probe.pace.kind == "at_least" or probe.untimed is not None
    trust: Trust = "lower bound" if is_partial else "firm"
    return replace(row, trust=trust, is_ceiling=probe.pace.kind == "at_most")


def _can_be_scored(row: Listed, outcome: Outcome) -> bool:
    """A lower bound is no estimate, and neither is a ceiling that the run stopped short of."""
    if outcome.state != "COMPLETED" or outcome.lower_bound or row.trust == "lower bound":
        return False
    if not row.is_ceiling:
        return True
    if outcome.steps is not None and outcome.total_steps:
        return outcome.steps >= outcome.total_steps
    return (outcome.elapsed_s or 0) >= (row.runtime_s or 0)  # an overrun is a miss however it stopped


def _listed(run: Run, tasks: list[AccountedJob], site: Installation) -> Listed:
    predicted, outcome = run.predicted, run.outcome
    row = Listed(run.job_id, run.name, run.submitted, run.limit_s, predicted.source)
    if runtime := predicted.runtime_s:
        row = replace(row, runtime_s=runtime.value, runtime_low_s=runtime.low, runtime_high_s=runtime.high)
        row = replace(row, trust=predicted.trust, is_ceiling=predicted.total_steps_kind == "at_most")
    if predicted.energy_j:
        row = replace(row, energy_j=predicted.energy_j.value, energy_scope=predicted.energy_scope)
    if outcome is None:
        live = [task for task in tasks if not task.finished] or tasks
        longest = max(live, key=lambda task: task.elapsed_s or 0, default=None)
        if longest is None:
            return row
        folder = meterings_folder(site.places)
        watched = {task.job_id: load_slices(folder / task.job_id, run.submitted) for task in tasks}
        return replace(
            row,
            state=longest.state,
            elapsed_s=max((longest.elapsed_s or 0) - lost_s(watched.get(longest.job_id, [])), 0) or None,
            rescues=sum(each.rescue is not None for slices in watched.values() for each in slices),
            lost_s=sum(map(lost_s, watched.values())),
        )
    comparable = _can_be_scored(row, outcome)
    return replace(
        row,
        state=outcome.state,
        elapsed_s=outcome.elapsed_s,
        error=runtime.value / outcome.elapsed_s - 1 if comparable and runtime and outcome.elapsed_s else None,
        actual_energy_j=outcome.energy_j,
        actual_energy_scope=outcome.energy_scope,
        rescues=outcome.rescues,
        lost_s=outcome.lost_s,
        host_memory_mib=outcome.host_memory_mib,
    )
