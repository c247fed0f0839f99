"""Several runs of one program, each carried to the job at hand, as one estimate."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import work
from slurm_predict.predict.sources.scaling import SAME, Carried, carry
from slurm_predict.records.estimate import Estimate, StepsKind, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.runs import trials
from slurm_predict.runs.endings import Ending, endings
from slurm_predict.runs.run_record import Outcome, Run
from slurm_predict.units import format_duration

# Half-widths of the 90% interval, as factors, beyond the extremes that were seen. They are judgement.
_RUN_TO_RUN = (1.2, 1.15, 1.1)  # after one run, two, and more
_STOPS_EARLY, _BEYOND_TIMEOUT, _POWER = 2.0, 1.5, 1.1
_AS_GOOD = 1.15  # a run whose interval is this much wider than the narrowest still counts
_NEAR_LENGTH, _UNSEEN_EXPONENT, _MOST_UNSEEN = 3, 0.15, 2
_FAR_LENGTH = 20
_LIKELY_STARTUP_S, _MOST_STARTUP_S = 30, 600


class _Lesson(NamedTuple):
    run: Run
    outcome: Outcome
    elapsed_s: float
    carried: Carried
    ending: Ending

    @property
    def may_have_resumed(self) -> bool:
        return bool(self.run.seen.identity.checkpoints)

    @property
    def width(self) -> float:
        """How far it is carried. Most uncertainty about start-up shows as a change of length."""
        ratio = self.carried.training_time * self.carried.doubt
        return float(ratio.high / ratio.low * max(ratio.value, 1 / ratio.value) ** 0.5)


def pooled(runs: Sequence[Run], question: Question, target: Target) -> Estimate:
    """`runs` are oldest first."""
    judged = list(zip(runs, endings(runs, question.job, question.user), strict=True))
    lessons = [
        _Lesson(run, run.outcome, run.outcome.elapsed_s, carried, ending)
        for run, ending in judged
        if ending != "crashed"
        and run.outcome
        and run.outcome.elapsed_s is not None
        and (carried := carry(run.seen, question, target))
    ]
    if not lessons and judged[-1][1] == "crashed":
        return Estimate(
            missing=(f"a run that finishes: the output of job {runs[-1].job_id} ends in an error",)
        )
    if not lessons:
        where = f" on {target.gpu}" if target.gpus and target.gpu else ""
        return Estimate(missing=(f"a run of this program{where} with like settings: the next will teach it",))
    whole = [lesson for lesson in lessons if lesson.ending != "cut short"]
    best = min((lesson.width for lesson in whole), default=float("inf")) * _AS_GOOD
    chosen = [lesson for lesson in whole if lesson.width <= best]
    # Beside a run from the start, a shorter one that may have resumed says nothing.
    fresh_s = [_runtime(lesson, None, question).value for lesson in chosen if not lesson.may_have_resumed]
    chosen = [x for x in chosen if _runtime(x, None, question).value >= min(fresh_s, default=0)]
    found = _from_whole(chosen, whole, question, target) if chosen else Estimate()

    # A run that was cut short counts if it is as near as those that ended, or later than they.
    latest = max((lesson.run.submitted for lesson in chosen), default=0)
    cut = [x for x in lessons if x.ending == "cut short" and (x.width <= best or x.run.submitted > latest)]
    if not cut:
        return found
    lesson = max(cut, key=lambda lesson: _runtime(lesson, None, question).value)
    least_s = _runtime(lesson, None, question)
    if found.runtime_s and (least_s.value <= found.runtime_s.high or lesson.run.submitted < latest):
        return replace(
            found, runtime_s=replace(found.runtime_s, high=max(found.runtime_s.high, least_s.value))
        )
    return _from_cut(lesson, least_s)


def _from_cut(lesson: _Lesson, least_s: Interval) -> Estimate:
    outcome = lesson.outcome
    runtime_s = replace(least_s, high=max(least_s.high, least_s.value * _BEYOND_TIMEOUT))
    working = [f"{_told(lesson, least_s)}, and had not finished"]
    if outcome.steps and outcome.total_steps and outcome.stepping_s:
        ahead_s = outcome.stepping_s * max(outcome.total_steps / outcome.steps - 1, 0)
        whole_s = (ahead_s + lesson.elapsed_s) / lesson.elapsed_s * least_s.value
        runtime_s = replace(runtime_s, high=max(runtime_s.high, whole_s * _RUN_TO_RUN[0]))
        runtime_s = runtime_s if outcome.total_steps_kind == "at_most" else replace(runtime_s, value=whole_s)
        working.append(f"it had taken {outcome.steps:,} of {outcome.total_steps:,} steps")
    missing = ("a run that finishes: give it more time, or run `spredict probe`",)
    return Estimate(
        "runs",
        runtime_s,
        trust="lower bound",
        why="the last run was cut short",
        missing=missing,
        working=tuple(working),
    )


def _from_whole(chosen: list[_Lesson], whole: list[_Lesson], question: Question, target: Target) -> Estimate:
    trainings = [training for task in question.job.tasks for training in task.trainings]
    startup_s = _fitted_startup_s(whole)
    each = [_runtime(lesson, startup_s, question) for lesson in chosen]
    spread = _RUN_TO_RUN[min(len(chosen), len(_RUN_TO_RUN)) - 1]
    latest = chosen[-1].outcome
    stops_early = any(t.stops_early for t in trainings) or latest.total_steps_kind == "at_most"
    runtime_s = _spanning(each, spread * (_STOPS_EARLY if stops_early else 1))
    working = [_told(lesson, one) for lesson, one in zip(chosen, each, strict=True)][-5:]
    working.append(
        f"the median of {len(each)} run{'s' * (len(each) > 1)} is {format_duration(runtime_s.value)}"
    )
    # A run that resumed from a checkpoint, or skipped what was done before, did only part of the work.
    partial = any(t.resumes for t in trainings) or any(task.may_skip for task in question.job.tasks)
    resumed = partial and not any(map(_took_every_step, chosen))
    steps, kind = _steps(chosen[-1], question, target)
    memory = [x.outcome.gpu_memory_mib for x in chosen if x.carried.same_memory and x.outcome.gpu_memory_mib]
    missing = ["a run from the start: earlier ones may have resumed; `--record` would show"] * resumed
    gap = _gap(chosen[-1], question)
    is_unproven = bool(gap) and all(_gap(lesson, question) for lesson in chosen[:-1])
    found = Estimate(
        "runs",
        runtime_s,
        trust="lower bound" if resumed else "likely" if is_unproven else "firm",
        total_steps=steps,
        total_steps_kind=kind,
        gpu_memory_mib=Interval.around(max(memory), 1.05) if memory else None,
        missing=(*missing, *[gap] * is_unproven),
        working=tuple(working),
    )
    return _with_energy(found, runtime_s, chosen, whole)


def _gap(lesson: _Lesson, question: Question) -> str:
    """What is missing, if the run is no proof of how long the job takes."""
    carried, submitted = lesson.carried, lesson.run.submitted
    if why := carried.unbounded or trials.doubt(
        question.job, lesson.elapsed_s, submitted, changed=carried.is_edited
    ):
        return f"a run of the job as it is now: {why}"
    if lesson.elapsed_s < trials.SHORT_S and carried.steps.value > _FAR_LENGTH:
        return f"a longer run, or `spredict probe`: job {lesson.run.job_id} was a small part of this one"
    if lesson.ending == "doubtful":
        return (
            f"a sign that job {lesson.run.job_id} did its work: with `set -e` the script would report a crash"
        )
    return ""


def _took_every_step(lesson: _Lesson) -> bool:
    planned = lesson.run.predicted.total_steps or lesson.outcome.total_steps
    return bool(planned and (lesson.outcome.steps or 0) >= 0.95 * planned)


def _with_energy(found: Estimate, runtime_s: Interval, *groups: list[_Lesson]) -> Estimate:
    for group in groups:
        powers = [
            (lesson.outcome, lesson.carried.power * (lesson.outcome.energy_j / lesson.elapsed_s))
            for lesson in group
            if lesson.outcome.energy_j and lesson.carried.power and lesson.elapsed_s
        ]
        if powers:
            latest = powers[-1][0]
            alike = [power_w for outcome, power_w in powers if outcome.energy_scope == latest.energy_scope]
            return replace(
                found,
                energy_j=runtime_s * _spanning(alike, _POWER),
                energy_scope=latest.energy_scope,
                energy_method=f"measured in earlier runs ({latest.energy_method})",
            )
    return found


def _spanning(each: list[Interval], spread: float) -> Interval:
    values = sorted(one.value for one in each)
    median = (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
    return Interval(median, min(one.low for one in each) / spread, max(one.high for one in each) * spread)


def _runtime(lesson: _Lesson, fitted_s: float | None, question: Question) -> Interval:
    """Only the training scales. Unless it was recorded, its share of the run is known only roughly."""
    elapsed_s, ratio = max(lesson.elapsed_s, 1), lesson.carried.training_time
    if lesson.outcome.stepping_s:
        fixed_s = max(elapsed_s - lesson.outcome.stepping_s, 0)
        # What follows the last step may be a validation, which a longer run repeats.
        bounds_s = (min(lesson.outcome.startup_s or 0, fixed_s), fixed_s)
    else:
        other_work = any(task.other_work for task in question.job.tasks)
        bounds_s = (0, elapsed_s if other_work else min(elapsed_s * 0.9, _MOST_STARTUP_S))
        fixed_s = min(elapsed_s / 3, _LIKELY_STARTUP_S) if fitted_s is None else min(fitted_s, bounds_s[1])
    scaled = Interval(
        fixed_s + (elapsed_s - fixed_s) * ratio.value,
        min(s + (elapsed_s - s) * ratio.low for s in bounds_s),
        max(s + (elapsed_s - s) * ratio.high for s in bounds_s),
    )
    # A much longer run may reach evaluations and checkpoints that this one never did.
    unseen = min(max(lesson.carried.steps.value / _NEAR_LENGTH, 1) ** _UNSEEN_EXPONENT, _MOST_UNSEEN)
    return scaled * lesson.carried.doubt * Interval(1, 1, unseen)


def _fitted_startup_s(whole: list[_Lesson]) -> float | None:
    """Two runs that differ only in length show what does not grow with it."""
    sure = [x for x in whole if x.carried.step_time == x.carried.doubt == SAME and not x.may_have_resumed]
    points = sorted((1 / lesson.carried.steps.value, lesson.elapsed_s) for lesson in sure)
    if not points or points[-1][0] < 1.5 * points[0][0]:
        return None
    (short, short_s), (long, long_s) = points[0], points[-1]
    return max(short_s - (long_s - short_s) / (long - short) * short, 0) if long_s > short_s else None


def _steps(lesson: _Lesson, question: Question, target: Target) -> tuple[int | None, StepsKind | None]:
    outcome, ratio = lesson.outcome, lesson.carried.steps
    # With another batch an epoch's last step is rounded anew, so the count would not scale exactly.
    if outcome.steps and ratio.low == ratio.high and lesson.carried.doubt == lesson.carried.step_time == SAME:
        if outcome.total_steps and outcome.total_steps_kind == "at_most":
            return round(outcome.total_steps * ratio.value), "at_most"
        return round(outcome.steps * ratio.value), "exact"
    task, *others = question.job.tasks
    counts = [work.total_steps(training, target, question.site.catalog) for training in task.trainings]
    if (
        others
        or not task.complete
        or not counts
        or not all(counts)
        or not all(t.repeats for t in task.trainings)
    ):
        return None, None
    steps = sum(
        (n or 0) * (training.repeats or 1) for n, training in zip(counts, task.trainings, strict=True)
    )
    return steps, "at_most" if task.may_skip or any(
        t.stops_early or t.resumes for t in task.trainings
    ) else "exact"


def _told(lesson: _Lesson, carried_s: Interval) -> str:
    slices = f" in {lesson.outcome.slices} slices" * (lesson.outcome.slices > 1)
    changes = f" ({', '.join(lesson.carried.notes)}: {format_duration(carried_s.value)} now)"
    took = f"job {lesson.run.job_id} took {format_duration(lesson.elapsed_s)}{slices}"
    return took + changes * bool(lesson.carried.notes)
