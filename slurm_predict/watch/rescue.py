"""Whether a running job should be restarted with a longer limit, or warned. Nothing here talks to Slurm."""

import math
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from slurm_predict.records.interval import Interval
from slurm_predict.units import format_duration, slurm_duration, whole_minutes
from slurm_predict.watch.follower import Course
from slurm_predict.watch.plan import Terms
from slurm_predict.watch.slices import Rescue, Slice, work_left

RESTARTING = "restarting it with a limit of"
MOST_EARLY_RESCUES, MOST_SLICES = 2, 50
_CHEAP_SHARE, _CHEAP_S = 0.25, 600  # a restart is cheap within this share of the limit, or this time
_LEAST_SEEN_S, _LEAST_STEPS = 15, 10  # of training, before its forecast is acted on
_STALE_S = 90  # a forecast is not acted on once its counter has been still for this long
_LEAST_GROWTH = 1.5  # of the limit, for a restart to be worth its wait
_UNSEEN_WORK = 2  # the further margin where more may follow than was counted
_RESTART_WAIT_S = 300  # Slurm's pause before a requeued job may start, and the scheduler's time to start it


class Situation(NamedTuple):
    """A running job, as its watcher knows it."""

    terms: Terms  # with the limit that spredict last gave the job, or found it with
    limit_s: float  # the limit that it really has
    elapsed_s: float
    now: float
    course: Course | None = None
    earlier: Sequence[Slice] = ()
    guarded: bool = False  # the site's service extends it up to its full limit

    @property
    def was_changed(self) -> bool:
        """Whether somebody has set another limit since the submission. That one is then their own."""
        if self.guarded or self.limit_s == self.terms.limit_s:
            return False
        return not (self.terms.may_be_trimmed and self.limit_s < self.terms.limit_s)

    @property
    def is_shortened(self) -> bool:
        return not self.was_changed and max(self.limit_s, self.terms.limit_s) < self.terms.full_s

    @property
    def is_own(self) -> bool:
        return self.terms.is_own or self.was_changed

    @property
    def most_s(self) -> float:
        """The longest limit that a restart may have."""
        most_s = min(self.terms.most_s, self.terms.end_by - self.now - _RESTART_WAIT_S)
        if self.is_own and not self.terms.covers_own:
            most_s = min(most_s, self.terms.full_s if self.is_shortened else self.limit_s)
        return most_s // 60 * 60 if math.isfinite(most_s) else most_s


class Restart(NamedTuple):
    rescue: Rescue
    least_s: float  # the shortest limit that is still of use, should the site refuse `rescue.to_s`
    why: str

    def line(self, limit_s: float) -> str:
        """What the job's output is told."""
        start = "from its last checkpoint" if self.rescue.resumes else "from the top"
        return (
            f"{self.why}; {RESTARTING} {slurm_duration(limit_s)}. It keeps its id, waits in the queue again "
            f"and starts {start}"
        )


def last_moment_s(limit_s: float, signal_lead_s: float) -> float:
    """The elapsed time at which a last resort must begin, to come before the limit and any `--signal`."""
    margin_s = min(max(limit_s / 50, 20), 120)
    return limit_s - signal_lead_s - margin_s


def backstop(terms: Terms) -> str:
    """What the shell needs to carry out the last resort by itself; empty if there is none to carry out.

    It acts a little after the watcher would have, so it matters only if that is dead, stuck or missing.
    """
    if not terms.may_restart or terms.limit_s >= terms.full_s:
        return ""
    margin_s = terms.limit_s - terms.signal_lead_s - last_moment_s(terms.limit_s, terms.signal_lead_s)
    lead_s = math.ceil(terms.signal_lead_s + margin_s / 2)
    full = slurm_duration(terms.full_s)
    line = f"this job is about to reach a limit that spredict chose; {RESTARTING} {full}"
    return shlex.join([f"{terms.limit_s:.0f}", str(lead_s), full, line])


def verdict(job: Situation) -> Restart | str | None:
    """A restart, a warning for the job's output, or None if the job is to be left alone for now."""
    if math.isinf(job.limit_s) or not job.terms.warns:
        return None
    runtime_s = _runtime_s(job)
    if job.terms.may_restart and job.elapsed_s >= last_moment_s(job.limit_s, job.terms.signal_lead_s):
        restart = _last_resort(job, runtime_s) or _next_slice(job)
        if restart:
            return restart
    allowed_s = max(job.limit_s, job.terms.full_s) if job.guarded else job.limit_s
    if runtime_s is None or job.course is None or not _is_firm(job, job.course):
        return None
    if runtime_s.low <= allowed_s - job.terms.signal_lead_s:
        return None
    return _early(job, job.course, runtime_s)


def _runtime_s(job: Situation) -> Interval | None:
    """The forecast of the whole of this start."""
    if job.course is None or job.course.left_s is None:
        return None
    so_far_s = job.elapsed_s - max(job.now - job.course.last, 0)
    return job.course.left_s + so_far_s


def _is_firm(job: Situation, course: Course) -> bool:
    least_counts = 2 if course.unit == "epoch" else _LEAST_STEPS
    if course.last - course.first < _LEAST_SEEN_S or course.done - course.began_at < least_counts:
        return False
    if not (course.left_s and course.left_s.value):
        return False
    # A training that may stop early is given the time in which a restart stays cheap, to do so.
    if course.may_stop_early and job.elapsed_s < min(0.9 * _CHEAP_S, job.limit_s / 2):
        return False
    return job.now - course.last <= max(_STALE_S, 1.5 * course.interval_s)


def _early(job: Situation, course: Course, runtime_s: Interval) -> Restart | str:
    terms, why = job.terms, _overrun(job, course, runtime_s)
    enough_s = whole_minutes(runtime_s.value + terms.signal_lead_s)
    wanted_s = _wanted_s(job, course, runtime_s)
    advice = f"Submit it with --time={slurm_duration(min(wanted_s, terms.most_s))}"
    if enough_s > terms.most_s:
        return f"{why}. {_slices_needed(job, course, runtime_s)}"
    if job.is_own and enough_s > job.most_s:
        return f"{why}. Your own limit stands. {advice}, or with none"
    if not terms.may_restart:
        return f"{why}, and it cannot be restarted. {advice}"
    if enough_s > job.most_s:
        return f"{why}, and a restart would not end before its deadline or its reservation does"
    rescues = [each.rescue for each in job.earlier if each.rescue and each.rescue.kind == "early"]
    if len(rescues) >= MOST_EARLY_RESCUES:
        return f"{why}, and it has been restarted {len(rescues)} times already. {advice}"
    is_cheap = job.elapsed_s <= max(_CHEAP_SHARE * job.limit_s, _CHEAP_S)
    if not (is_cheap or job.is_shortened or terms.resumes):
        return f"{why}. It is not restarted, since that might overwrite what it has saved. {advice}"
    if job.is_shortened and not is_cheap and math.isfinite(terms.full_s):
        wanted_s = max(wanted_s, terms.full_s)  # a second late restart would be dear
    rescue = Rescue("early", job.elapsed_s, job.limit_s, min(wanted_s, job.most_s), terms.resumes)
    return Restart(rescue, enough_s, why)


def _wanted_s(job: Situation, course: Course, runtime_s: Interval) -> float:
    upper_s = runtime_s.upper(job.terms.risk)
    if course.more_may_follow:
        upper_s *= _UNSEEN_WORK
    return whole_minutes(max(upper_s + job.terms.signal_lead_s, _LEAST_GROWTH * job.limit_s))


def _overrun(job: Situation, course: Course, runtime_s: Interval) -> str:
    needs = "at least" if course.more_may_follow else "about"
    condition = " if it runs to its last step" if course.may_stop_early else ""
    limit = f"its limit of {slurm_duration(job.limit_s)}"
    if job.terms.signal_lead_s:
        limit = f"the time before the --signal of {limit}"
    return (
        f"at {course.done:,} of {course.total:,}, this job needs {needs} {format_duration(runtime_s.value)}"
        f"{condition}, which is more than {limit}"
    )


def _slices_needed(job: Situation, course: Course, runtime_s: Interval) -> str:
    most_s = job.terms.most_s
    startup_s = max(job.elapsed_s - (job.now - course.first), 0)
    useful_s = max(last_moment_s(most_s, job.terms.signal_lead_s) - startup_s, most_s / 2)
    count = max(math.ceil((runtime_s.value - startup_s) / useful_s), 2)
    needs = f"No allowed limit is enough: it needs {count} slices of {slurm_duration(most_s)}"
    if _goes_on_in_slices(job.terms):
        return f"{needs}, and will be requeued at the end of each while it makes progress"
    if job.terms.resumes:
        return f"{needs}, which `--set rescue=always` would give it"
    return f"{needs}, so it must save checkpoints and resume from them"


def _last_resort(job: Situation, runtime_s: Interval | None) -> Restart | None:
    """A job that reaches a limit which we shortened gets at least the one that it would have had."""
    if not job.is_shortened:
        return None
    wanted_s = job.terms.full_s
    if runtime_s and job.course:
        wanted_s = max(wanted_s, _wanted_s(job, job.course, runtime_s))
    to_s = min(wanted_s, job.most_s)
    if to_s <= job.limit_s:
        return None
    why = f"this job is about to reach {slurm_duration(job.limit_s)}, a limit that spredict chose"
    rescue = Rescue("last resort", job.elapsed_s, job.limit_s, to_s, job.terms.resumes)
    return Restart(rescue, min(job.terms.full_s, to_s), why)


def _goes_on_in_slices(terms: Terms) -> bool:
    return terms.may_restart and terms.covers_own and terms.resumes


def _next_slice(job: Situation) -> Restart | None:
    course = job.course
    if not _goes_on_in_slices(job.terms) or len(job.earlier) >= MOST_SLICES or job.most_s < job.limit_s:
        return None
    if course is None or course.total is None or course.done >= course.total:
        return None
    # A job that never reaches its next checkpoint would otherwise repeat the same slice.
    whole = [each for each in job.earlier if each.rescue and each.rescue.kind == "next slice"]
    left_before = work_left(whole[-1]) if whole else None
    left, done_here = course.total - course.done, course.done - course.began_at
    if left_before is not None and left_before - left < done_here / 4:
        return None
    why = f"at {course.done:,} of {course.total:,}, this job is about to reach its limit"
    return Restart(Rescue("next slice", job.elapsed_s, job.limit_s, job.most_s, True), job.limit_s, why)
