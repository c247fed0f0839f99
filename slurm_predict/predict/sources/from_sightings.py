"""The `runs` and `probe` sources: all that was seen of the job's program, carried to the job and pooled."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from slurm_predict.digests import code_digest
from slurm_predict.limit.policy import upper_bound
from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import work
from slurm_predict.predict.sources.changes import Change, change
from slurm_predict.predict.sources.effects import Z_95, Evidence, pool
from slurm_predict.predict.sources.setting_changes import SAME, length_settings
from slurm_predict.records.estimate import Estimate, StepsKind, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Task
from slurm_predict.runs.families import family_sightings
from slurm_predict.runs.run_record import Signature
from slurm_predict.runs.sightings import Sighting
from slurm_predict.runs.signing import MOST_TASKS, job_name, signatures
from slurm_predict.script.knowledge import load_knowledge
from slurm_predict.units import format_duration

# The allowances below are judgement, on the side of caution.
_PROBED_STARTUP = Interval(1, 0.6, 2)  # caches may be cold next time, or warm
_NO_TAIL_S = Interval(1, 0, 5)
_BORROWED_TAIL = Interval.around(1, 1.5)
_LIKELY_STARTUP_S, _MOST_STARTUP_S = 30, 600  # of a run that was not followed
_NEAR_LENGTH, _UNSEEN_EXPONENT, _MOST_UNSEEN = 3, 0.15, 2
_BEYOND_FLOOR = 1.5
_LATE_RESCUE_MARGIN = 1.5  # on the limit of a program that shows no progress: only a late rescue can mend it
_EARLIEST_STOP = 0.05  # of the training, where its length is a ceiling
_CLOCK_S = 2  # accounting counts whole seconds, and a node's own start-up varies by about as much
_MOST_NOTES = 3


class _Carried(NamedTuple):
    """A sighting, as the runtime that it implies for the job."""

    sighting: Sighting
    change: Change
    runtime_s: Interval
    training_s: float  # the part of it that grows with the length
    is_floor: bool

    @property
    def outputs(self) -> str:
        return self.sighting.seen.signature.outputs

    @property
    def evidence(self) -> Evidence:
        runtime_s = self.runtime_s
        low_s, value_s, high_s = max(runtime_s.low, 1), max(runtime_s.value, 1), max(runtime_s.high, 1)
        variance = (math.log(high_s / low_s) / (2 * Z_95)) ** 2 + math.log1p(_CLOCK_S / value_s) ** 2
        return Evidence(math.log(value_s), variance, self.change.unknown)


def estimate(question: Question, target: Target) -> Estimate:
    """For an array, that of its longest task."""
    job, tasks = question.job, signatures(question.job)
    family = next(iter(tasks.values()))[0].family
    sightings, warnings = family_sightings(question.site, family, job_name(job))
    if not sightings:
        return Estimate(warnings=tuple(warnings))
    found = [_of_task(sightings, signature, task, question, target) for signature, task in tasks.values()]
    longest = max(found, key=lambda each: each.runtime_s.high if each.runtime_s else 0)
    doubtful = next((each for each in found if each.trust != "firm"), None)
    if any(each.lower_bound for each in found):
        longest = replace(longest, trust="lower bound")
    elif len(tasks) >= MOST_TASKS / 2 and (job.request.array_tasks or 1) > len(tasks):
        longest = replace(longest, trust="likely", why="only some of the array's tasks were compared")
    elif longest.trust == "firm" and doubtful:
        longest = replace(longest, trust=doubtful.trust, why=doubtful.why)
    return replace(longest, warnings=(*warnings, *longest.warnings))


def _of_task(
    sightings: Sequence[Sighting], signature: Signature, task: Task, question: Question, target: Target
) -> Estimate:
    kind_of = cache(load_knowledge(question.job.site_dir).kind_of)
    lengths, digest_of = length_settings(sightings, kind_of), cache(code_digest)
    pairs = []
    for sighting in sightings:
        if changed := change(sighting, signature, task, question, target, lengths, kind_of, digest_of):
            pairs.append((sighting, changed))
    if not pairs:
        return Estimate(missing=("a run of this program on such hardware: the next will teach it",))
    startup_s, tail_s = _fitted_startup_s(pairs), _tail_s(sightings, task, question)
    carried = [_carried(*pair, startup_s, tail_s) for pair in pairs]

    whole = _from_the_start([each for each in carried if not each.is_floor], task)
    floors = [each for each in carried if each.is_floor]
    found = _pooled(whole, task, question, target) if whole else None
    if floors:
        floor = max(floors, key=lambda each: (-len(each.change.unknown), each.runtime_s.value))
        is_later = not whole or floor.sighting.time > whole[-1].sighting.time
        is_telling = is_later and not floor.change.unknown
        if found is None or (found.runtime_s and is_telling and floor.runtime_s.low > found.runtime_s.high):
            found = _at_least(floor)
        elif found.runtime_s and not floor.change.unknown:
            high_s = max(found.runtime_s.high, floor.runtime_s.value)
            found = replace(found, runtime_s=replace(found.runtime_s, high=high_s))
    assert found and found.runtime_s
    found = _with_usage(found, found.runtime_s, carried)
    return _what_is_left(found, whole, signature, task) if question.job.resumes_itself else found


def _tail_s(sightings: Sequence[Sighting], task: Task, question: Question) -> Interval | None:
    """What follows the training, for a sighting that did not get that far. None if that is not known."""
    if question.job.tail_s is not None:
        return Interval.around(question.job.tail_s, 1.1) + _NO_TAIL_S
    seen_s = [each.tail_s for each in sightings if each.tail_s is not None]
    if seen_s:
        return _BORROWED_TAIL * seen_s[-1]
    last = task.trainings[-1].origin if task.trainings else None
    follows = [origin for origin in task.other_work if not (last and origin.precedes(last))]
    return None if follows and last else _NO_TAIL_S


def _carried(sighting: Sighting, found: Change, startup_s: float | None, tail_s: Interval | None) -> _Carried:
    """Only the training scales with the length. Unless it was followed, its share is known only roughly."""
    ratio, is_floor = found.steps * found.step_time, sighting.is_floor
    if sighting.training_s is None:
        elapsed_s = max(sighting.elapsed_s, 1)
        most_s = min(elapsed_s * 0.9, _MOST_STARTUP_S)
        fixed_s = min(elapsed_s / 3, _LIKELY_STARTUP_S) if startup_s is None else min(startup_s, most_s)
        training_s = (elapsed_s - fixed_s) * ratio.value
        runtime_s = Interval(
            fixed_s + training_s,
            min(s + (elapsed_s - s) * ratio.low for s in (0, most_s)),
            max(s + (elapsed_s - s) * ratio.high for s in (0, most_s)),
        )
    else:
        before_s = (_PROBED_STARTUP if sighting.source == "probe" else SAME) * (sighting.startup_s or 0)
        if sighting.tail_s is not None:
            # What follows the last step may be a validation, which a longer run repeats.
            longer, epochs = max(found.steps.value, 1), sighting.seen.signature.stages[0].epochs
            times = 1 + (longer - 1) / max(epochs, 1) if epochs else math.sqrt(longer)
            after_s = Interval(1, 1, max(times, found.repeats)) * sighting.tail_s
        else:
            after_s, is_floor = tail_s or _NO_TAIL_S, is_floor or tail_s is None
        training_s = sighting.training_s.value * ratio.value
        runtime_s = before_s * found.repeats + sighting.training_s * ratio + after_s
    # A much longer run may reach evaluations and checkpoints that this one never did.
    unseen = min(max(found.steps.value / _NEAR_LENGTH, 1) ** _UNSEEN_EXPONENT, _MOST_UNSEEN)
    return _Carried(sighting, found, runtime_s * found.doubt * Interval(1, 1, unseen), training_s, is_floor)


def _fitted_startup_s(pairs: Sequence[tuple[Sighting, Change]]) -> float | None:
    """Two runs that differ only in length show what does not grow with it."""
    points = sorted(
        (1 / found.steps.value, sighting.elapsed_s)
        for sighting, found in pairs
        if sighting.source == "runs" and not sighting.is_floor and found.is_length_only
    )
    if not points or points[-1][0] < 1.5 * points[0][0]:
        return None
    (short, short_s), (long, long_s) = points[0], points[-1]
    return max(short_s - (long_s - short_s) / (long - short) * short, 0) if long_s > short_s else None


def _may_resume(task: Task) -> bool:
    return any(training.resumes or training.resumes_unasked for training in task.trainings)


def _took_every_step(sighting: Sighting) -> bool:
    """Whether it was seen to go through all the epochs or steps that it asked for."""
    stage = sighting.seen.signature.stages[0]
    return (sighting.steps or 0) >= stage.steps if stage.steps else stage.epochs in sighting.lengths


def _from_the_start(whole: list[_Carried], task: Task) -> list[_Carried]:
    """A run that wrote where an earlier one did may have resumed. It is left out if it was shorter."""
    if not _may_resume(task):
        return whole
    kept: list[_Carried] = []
    for each in whole:
        earlier_s = [other.runtime_s.low for other in kept if each.outputs and other.outputs == each.outputs]
        if each.runtime_s.value >= min(earlier_s, default=0) / 1.2:
            kept.append(each)
    return kept


def _pooled(whole: list[_Carried], task: Task, question: Question, target: Target) -> Estimate:
    pooled = pool([each.evidence for each in whole])
    nearest = whole[pooled.nearest]
    sighting, found = nearest.sighting, nearest.change
    correction = pooled.value / max(nearest.runtime_s.value, 1)
    runtime_s = nearest.runtime_s * correction * Interval.around(1, pooled.factor)
    why = sighting.doubt or found.why
    if _may_resume(task) and not _took_every_step(sighting):
        why = why or f"{sighting.label} may have resumed from a checkpoint"
    if pooled.matters:
        why = f"{', '.join(pooled.matters[:_MOST_NOTES])} changed, to an effect that is not known"
    is_followed = any(each.sighting.is_followed for each in whole) and not found.is_opaque
    steps, kind = _steps(nearest, question, target, is_counted=not pooled.matters)
    if sighting.steps_kind == "at_most":
        training_share = nearest.training_s / max(nearest.runtime_s.value, 1)
        runtime_s = replace(runtime_s, low=runtime_s.low * (1 - (1 - _EARLIEST_STOP) * training_share))
    elif sighting.training_s is None and any(each.stops_early for each in task.trainings):
        runtime_s, why = runtime_s * Interval.around(1, 2), why or "it may stop later than the last time"

    working = [_told(nearest), *sighting.working]
    if len(whole) > 1:
        pooled_text = format_duration(pooled.value)
        working.append(f"with {len(whole) - 1} more, each weighed by its nearness: {pooled_text}")
    upper_s, how = upper_bound(runtime_s, question.site.settings.risk)
    if not is_followed:
        upper_s *= _LATE_RESCUE_MARGIN
        how += f"; x {_LATE_RESCUE_MARGIN}, since the program shows no progress for an early rescue"
    return Estimate(
        sighting.source,
        runtime_s,
        trust="likely" if why else "firm",
        why=why,
        is_followed=is_followed,
        bound_s=upper_s,
        bound_why=how,
        total_steps=steps,
        total_steps_kind=kind,
        basis=_basis(nearest),
        warnings=sighting.warnings,
        working=tuple(working),
    )


def _at_least(floor: _Carried) -> Estimate:
    sighting, least_s = floor.sighting, floor.runtime_s
    if sighting.is_floor:
        why, missing = f"{sighting.label} did not show its end", "a run that finishes: give it more time"
    else:
        why = "what follows the training has not been timed"
        remedy = "let a short run finish, or add `#SPREDICT tail=10:00`"
        missing = f"the time of what follows the training: {remedy}"
    is_counted = floor.change.steps == SAME and not floor.change.unknown
    return Estimate(
        sighting.source,
        replace(least_s, high=max(least_s.high, least_s.value * _BEYOND_FLOOR)),
        trust="lower bound",
        why=why,
        total_steps=sighting.steps if is_counted else None,
        total_steps_kind=sighting.steps_kind if is_counted and sighting.steps else None,
        basis=_basis(floor),
        missing=(missing,),
        warnings=sighting.warnings,
        working=(f"{_told(floor)}; {why}", *sighting.working),
    )


def _what_is_left(found: Estimate, whole: list[_Carried], signature: Signature, task: Task) -> Estimate:
    """A job that takes up an earlier one's checkpoint has only the rest to do. Its limit covers the whole."""
    same = [each for each in whole if signature.outputs and each.outputs == signature.outputs]
    runs = [each for each in same if each.sighting.source == "runs" and each.sighting.is_followed]
    if not runs or found.runtime_s is None or found.lower_bound or not runs[-1].change.is_length_only:
        return found
    last = runs[-1]
    done_s = last.training_s / last.change.steps.value - last.sighting.left_s
    if not 0 < done_s < 0.98 * last.training_s:
        return found
    share = 1 - done_s / last.runtime_s.value
    if not last.sighting.left_s and not any(training.resumes for training in task.trainings):
        # Only its source suggests that it would take up a finished run, so it more likely starts anew.
        return replace(found, runtime_s=replace(found.runtime_s, low=found.runtime_s.low * share))
    return replace(
        found,
        runtime_s=replace(found.runtime_s * share, high=found.runtime_s.high),
        energy_j=found.energy_j and replace(found.energy_j * share, high=found.energy_j.high),
        trust="likely",
        why=f"it is taken to resume where {last.sighting.label} ended",
        total_steps=None,
        total_steps_kind=None,
        working=(*found.working, f"- {format_duration(done_s)} that {last.sighting.label} has done already"),
    )


def _with_usage(found: Estimate, runtime_s: Interval, carried: list[_Carried]) -> Estimate:
    """Each of energy and memory comes from the nearest sighting that measured it."""
    furthest_first = sorted(carried, key=lambda x: (-len(x.change.unknown), -round(x.evidence.variance, 1)))
    for sighting, changed, *_ in furthest_first:
        if sighting.power_w and changed.power:
            power_w = sighting.power_w * changed.power
            idle_j = (sighting.startup_s or 0) * (power_w.value - (sighting.startup_power_w or power_w.value))
            share = max(1 - idle_j / (power_w.value * max(runtime_s.value, 1)), 0.1)
            found = replace(found, energy_j=runtime_s * power_w * share, energy_scope=sighting.energy_scope)
            found = replace(found, energy_method=sighting.energy_method)
        if sighting.gpu_memory_mib and changed.same_memory:
            found = replace(found, gpu_memory_mib=sighting.gpu_memory_mib)
        if sighting.fingerprint:
            found = replace(found, data_wait_share=sighting.fingerprint.data_wait_share)
    memories = []
    for sighting, changed, *_ in carried:
        if sighting.host_memory_mib:
            memories.append(Evidence(math.log(sighting.host_memory_mib), 0, changed.of_memory))
    if not memories:
        return found
    memory = pool(memories)
    return replace(found, host_memory_mib=Interval.around(memory.value, memory.factor))


def _steps(
    nearest: _Carried, question: Question, target: Target, *, is_counted: bool
) -> tuple[int | None, StepsKind | None]:
    sighting, found = nearest.sighting, nearest.change
    # With another batch an epoch's last step is rounded anew, so the count would not scale exactly.
    if sighting.steps and is_counted and found.is_length_only:
        return round(sighting.steps * found.steps.value), sighting.steps_kind
    task, *others = question.job.tasks
    catalog = question.site.catalog
    counts = [(work.total_steps(each, target, catalog) or 0) * (each.repeats or 0) for each in task.trainings]
    if others or not task.complete or not counts or not all(counts):
        return None, None
    may_be_fewer = task.may_skip or any(each.stops_early or each.resumes for each in task.trainings)
    return sum(counts), "at_most" if may_be_fewer else "exact"


def _basis(nearest: _Carried) -> str:
    notes = nearest.change.notes
    if not notes:
        return nearest.sighting.label
    more = f" and {len(notes) - _MOST_NOTES} more" if len(notes) > _MOST_NOTES else ""
    return f"{nearest.sighting.label}, with {', '.join(notes[:_MOST_NOTES])}{more}"


def _told(each: _Carried) -> str:
    sighting = each.sighting
    text = f"{sighting.label} took {format_duration(sighting.elapsed_s)}"
    if training_s := sighting.training_s:
        terms = {"start-up": sighting.startup_s, "training": training_s.value, "tail": sighting.tail_s}
        known = [f"{name} {format_duration(took_s)}" for name, took_s in terms.items() if took_s is not None]
        text = f"{sighting.label}: {', '.join(known)}"
    if each.change.notes:
        text += f" ({', '.join(each.change.notes)}: {format_duration(each.runtime_s.value)} now)"
    return text
