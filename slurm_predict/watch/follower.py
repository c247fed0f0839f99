"""Following a job by all that shows its progress, and forecasting its end from the best of it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.records.interval import Interval
from slurm_predict.watch.counters import MOST_POINTS, Counters, Series
from slurm_predict.watch.hook_report import HookReport
from slurm_predict.watch.pace import Pace, Point, pace_of, time_left
from slurm_predict.watch.plan import Outline
from slurm_predict.watch.printed import printed_total

Unit = Literal["step", "epoch", "count"]  # a count is whatever a bar or a line counts, such as batches

_LEAST_STEPS = 3  # a process with fewer only checks that gradients flow
_RACING_STEP_S = 0.002  # a resumed program whose counter is faster than this is passing over finished steps
_NEARLY_ALL = 0.9  # of its steps, for a training that is whole although some were skipped
_DISAGREES = 1.5  # the ratio of two forecasts beyond which neither alone is believed
_LATER_TRAINING = Interval(1, 0.75, 1.25)  # against the one that is being watched


@frozen
class Course:
    """How far the present training has come, and what lies ahead of the job."""

    unit: Unit
    done: int
    first: float  # the time of its first progress
    last: float  # and of its latest
    interval_s: float = 0  # the time between the last two signs of progress
    began_at: int = 0  # the count at the first progress
    total: int | None = None
    may_stop_early: bool = False
    more_may_follow: bool = False
    step_s: float | None = None
    paused_s: float | None = None
    left_s: Interval | None = None  # from the latest progress, if it runs to its last step
    lengths: tuple[int, ...] = ()  # the numbers of epochs, and of batches in each, as far as they were seen

    @property
    def kind(self) -> StepsKind | None:
        if self.total is None:
            return None
        if self.more_may_follow:
            return "at_least"
        return "at_most" if self.may_stop_early else "exact"


class Follower:
    def __init__(self, outline: Outline) -> None:
        self.counters, self._outline = Counters(outline.pattern), outline
        self._reports: dict[tuple[str, int, float], HookReport] = {}
        self._points: dict[tuple[str, int, float], list[Point]] = {}

    def note_reports(self, reports: Iterable[HookReport]) -> None:
        """Take in what the hook in each of the job's Pythons has written so far."""
        for report in reports:
            if report.rank or not report.first_step or not report.last_step:
                continue
            process = report.host, report.pid, report.started
            self._reports[process] = report
            points = self._points.setdefault(process, [])
            if not points or points[0][0] != report.first_step or report.steps < points[-1][1]:
                points[:] = [(report.first_step, 1)]  # it has begun, or begun to count anew
            if len(points) >= MOST_POINTS:
                del points[1:-1:2]
            if report.steps > points[-1][1] and report.last_step > points[-1][0]:
                points.append((report.last_step, report.steps))

    def course(self) -> Course | None:
        """None until some counter has moved."""
        series = self.counters.best()
        printed = printed_course(series, self._outline) if series else None
        hooked = self._hooked_course()
        is_users_choice = series is not None and series.style in ("stated", "pattern")
        if printed is None or hooked is None:
            found = printed or hooked
        elif printed.left_s and (is_users_choice or _says_more(printed, hooked)):
            found = printed
        else:
            found = _checked(hooked, printed)
        if found and self._outline.more_may_follow:
            return replace(found, more_may_follow=True)
        return found

    def _hooked_course(self) -> Course | None:
        trainers = [key for key, report in self._reports.items() if report.steps >= _LEAST_STEPS]
        if not trainers:
            return None
        latest = self._reports[max(trainers, key=lambda key: self._points[key][-1][0])]
        # Of trainings side by side, the job waits for the one that ends last.
        beside = [key for key in trainers if self._points[key][-1][0] >= (latest.first_step or 0)]
        course = max((self._process_course(key) for key in beside), key=_end)
        later = self._outline.repeats - len(trainers)
        if later <= 0 or course.left_s is None:
            return course
        whole_s = course.left_s + (course.last - latest.started)
        return replace(course, left_s=course.left_s + whole_s * _LATER_TRAINING * later)

    def _process_course(self, process: tuple[str, int, float]) -> Course:
        report, points = self._reports[process], self._points[process]
        pace = pace_of(points)
        course = _course_so_far("step", points, pace)
        course = replace(course, paused_s=report.paused_s, lengths=report.loop_lengths)
        forecast = report.forecast
        if report.state == "finished":
            # A launcher may catch a program's error, so ending well short of an exact total is an early stop.
            is_ceiling = forecast is not None and (
                forecast.kind == "at_most"
                or (forecast.kind == "exact" and report.steps < _NEARLY_ALL * forecast.total_steps)
            )
            total = max(forecast.total_steps, report.steps) if forecast and is_ceiling else report.steps
            return replace(course, total=total, may_stop_early=is_ceiling, left_s=Interval(0, 0, 0))
        if forecast is None or report.state == "failed":
            return course
        if forecast.kind == "at_least" and forecast.total_steps <= report.steps:
            return course
        return replace(
            course,
            total=forecast.total_steps,
            may_stop_early=forecast.kind == "at_most",
            more_may_follow=forecast.kind == "at_least",
            left_s=pace and time_left(pace, max(forecast.total_steps - report.steps, 0)),
        )


def printed_course(series: Series, outline: Outline) -> Course:
    units: dict[str, Unit] = {"stated": "step", "epochs": "epoch"}
    pace = pace_of(series.points)
    if pace and outline.may_resume and pace.step_s < _RACING_STEP_S:
        pace = None
    course = _course_so_far(units.get(series.style, "count"), series.points, pace)
    if (total := printed_total(series, outline)) is None:
        return course
    course = replace(
        course,
        total=total.likely,
        lengths=tuple(filter(None, (series.epochs, series.length, total.likely))),
        may_stop_early=outline.stops_early,
        more_may_follow=bool(total.more_may_follow) or outline.repeats > 1,
    )
    if pace is None:
        return course
    likely_s = time_left(pace, max(total.likely - course.done, 0))
    least_s = time_left(pace, max(total.least - course.done, 0))
    return replace(course, left_s=replace(likely_s, low=least_s.low))


def _course_so_far(unit: Unit, points: Sequence[Point], pace: Pace | None) -> Course:
    (first, began_at), (last, done) = points[0], points[-1]
    interval_s = last - points[-2][0] if len(points) > 1 else 0
    course = Course(unit, done, first, last, interval_s, began_at)
    return replace(course, step_s=pace.step_s, paused_s=pace.paused_s) if pace else course


def _end(course: Course) -> float:
    return course.last + (course.left_s.value if course.left_s else 0)


def _says_more(printed: Course, hooked: Course) -> bool:
    """Whether the output knows of more work than the hook, which may have seen only a part or an end."""
    if hooked.left_s is None:
        return True
    if not hooked.left_s.value:
        return printed.last > hooked.last + printed.interval_s + 30
    if not hooked.more_may_follow:
        return False
    # Where both count the same steps, their totals are compared, since their paces differ only by chance.
    if abs(printed.done - hooked.done) < hooked.done / 4 and printed.total and hooked.total:
        return printed.total > hooked.total
    return _end(printed) > _end(hooked)


def _checked(hooked: Course, printed: Course) -> Course:
    """The hook's forecast, widened to take in that of the program's own counter if the two disagree."""
    is_comparable = not printed.more_may_follow and not hooked.more_may_follow
    is_same_training = printed.last >= hooked.first and printed.done != printed.total
    if hooked.left_s is None or printed.left_s is None or not (is_comparable and is_same_training):
        return hooked
    shorter_s, longer_s = sorted((_end(hooked) - hooked.first, _end(printed) - hooked.first))
    if longer_s <= _DISAGREES * shorter_s:
        return hooked
    ours_s, theirs_s = hooked.left_s, printed.left_s
    # A plain counter may be that of one epoch only, so one that ends sooner proves nothing.
    low_s = min(ours_s.low, theirs_s.low) if printed.unit == "epoch" else ours_s.low
    return replace(hooked, left_s=Interval(ours_s.value, low_s, max(ours_s.high, theirs_s.high)))
