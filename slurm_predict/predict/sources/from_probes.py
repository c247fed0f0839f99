"""The `probe` source: what a short trial of the real job showed."""

from typing import TYPE_CHECKING

from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.runs.probe_files import has_probes, load_probes
from slurm_predict.units import format_duration

if TYPE_CHECKING:
    from slurm_predict.predict.sources.scaling import Carried
    from slurm_predict.runs.probe_record import Probe, ProbedPace

# Half-widths of 90% intervals. They are judgement, on the side of caution.
_STARTUP = Interval(1, 0.6, 2)  # caches may be cold next time, or warm
_AFTER_THE_LAST_STEP_S = Interval(1, 0, 5)
_POWER = Interval.around(1, 1.15)
_MEMORY = Interval(1, 1, 1.25)  # validation, or a longer batch, may need more
_EARLIEST_STOP = 0.05  # of a ceiling


def estimate(question: Question, target: Target) -> Estimate:
    places = question.site.places
    if not has_probes(places):
        return Estimate()
    from slurm_predict.runs.identity import identify

    probes, warnings = load_probes(places, identify(question.job).key)
    if not probes:
        return Estimate(warnings=tuple(warnings))
    from slurm_predict.predict.sources.scaling import carry
    from slurm_predict.runs.trials import doubt

    if probes[0].problem:
        warnings.append(f"the last probe failed: {probes[0].problem}")
    usable = [(p, p.pace, carried) for p in probes if p.pace and (carried := carry(p.seen, question, target))]
    if not usable:
        elsewhere = ["a probe of these settings on this hardware: run `spredict probe` again"]
        return Estimate(missing=tuple(elsewhere * any(p.pace for p in probes)), warnings=tuple(warnings))
    probe, pace, carried = min(usable, key=lambda each: _distance(each[2]))  # of equals, the newest
    why = doubt(question.job, pace.training_s.value * probe.trainings, probe.time, changed=carried.is_edited)
    found = from_probe(probe, pace, carried._replace(unbounded=carried.unbounded or why))
    return replace(found, warnings=(*warnings, *found.warnings))


def _distance(carried: "Carried") -> tuple[float, int]:
    whole = carried.training_time * carried.doubt
    return round(whole.high / whole.low, 6), len(carried.notes)


def from_probe(probe: "Probe", pace: "ProbedPace", carried: "Carried") -> Estimate:
    startup_s = (_STARTUP * (probe.startup_s or 0) + _AFTER_THE_LAST_STEP_S) * probe.trainings
    training_s = pace.training_s * carried.training_time * probe.trainings
    if pace.kind == "at_most":
        training_s = replace(training_s, low=training_s.low * _EARLIEST_STOP)
    runtime_s = (startup_s + training_s) * carried.doubt

    # Scaled steps are no longer a count, and edited code or data may have changed them.
    counted = carried.steps == Interval(1, 1, 1) and not carried.is_edited and not carried.has_other_data
    usage, energy_j = probe.usage, None
    if usage and usage.energy_j and usage.elapsed_s and carried.power:
        power_w = _POWER * carried.power * (usage.energy_j / usage.elapsed_s)
        before = probe.startup_usage
        idle = before.energy_j / before.elapsed_s if before and before.energy_j and before.elapsed_s else None
        energy_j = (startup_s * (_POWER * idle if idle else power_w) + training_s * power_w) * carried.doubt

    bound = {"at_most": "the steps are a ceiling", "at_least": "more steps may follow"}.get(pace.kind)
    warnings = [f"{bound}: {pace.reason}"] if bound else []
    is_partial = pace.kind == "at_least" or probe.untimed is not None
    memory_mib = probe.gpu_memory_mib if carried.same_memory else None
    return Estimate(
        source="probe",
        runtime_s=runtime_s,
        trust="lower bound" if is_partial else "likely" if carried.unbounded else "firm",
        why=carried.unbounded,
        energy_j=energy_j,
        energy_scope=usage.energy_scope if usage and energy_j else None,
        energy_method=f"runtime x power in the probe ({usage.energy_method})" if usage and energy_j else None,
        total_steps=pace.total_steps * probe.trainings if counted else None,
        total_steps_kind=pace.kind if counted else None,
        gpu_memory_mib=_MEMORY * memory_mib if memory_mib else None,
        data_wait_share=pace.data_wait_share,
        missing=(f"a probe of the job as it is now: {carried.unbounded}",) * bool(carried.unbounded),
        warnings=(*warnings, *([f"not timed: {probe.untimed}"] if probe.untimed else [])),
        working=(
            f"start-up took {format_duration(probe.startup_s or 0)} in the probe",
            f"{pace.total_steps:,} steps ({pace.kind.replace('_', ' ')}): {pace.reason}",
            *pace.working,
            *([f"x {probe.trainings} trainings in turn"] * (probe.trainings > 1)),
            *(f"since the probe: {note}" for note in carried.notes),
        ),
    )
