"""When a job is restarted, warned or left alone, and how that is carried out."""

import math
from dataclasses import replace

import pytest

from slurm_predict.errors import SlurmError
from slurm_predict.records.interval import Interval
from slurm_predict.slurm.own_job import Standing
from slurm_predict.watch.follower import Course
from slurm_predict.watch.keeper import MOST_QUESTIONS, Keeper
from slurm_predict.watch.plan import Terms
from slurm_predict.watch.rescue import Restart, Situation, verdict
from slurm_predict.watch.slices import Rescue, Slice, lost_s

HOUR = 3600
DEFAULT = Terms(limit_s=4 * HOUR, full_s=4 * HOUR, may_restart=True, most_s=24 * HOUR)
SHORTENED = replace(DEFAULT, limit_s=HOUR)
OWN = replace(DEFAULT, is_own=True)


def course(elapsed_s, needs_s, **changes):
    """One step a second, from the job's start."""
    left_s = needs_s - elapsed_s
    ahead_s = Interval(left_s, left_s / 1.2, left_s * 1.5)
    return replace(Course("step", elapsed_s, 0, elapsed_s, 1, 1, needs_s, left_s=ahead_s), **changes)


def judged(terms, elapsed_s, needs_s=None, *, limit_s=None, earlier=(), guarded=False, **changes):
    seen = needs_s and course(elapsed_s, needs_s, **changes)
    return verdict(Situation(terms, limit_s or terms.limit_s, elapsed_s, elapsed_s, seen, earlier, guarded))


def earlier(kind, **fields):
    return Slice("a", 0, 60, rescue=Rescue(kind, 60, HOUR, 2 * HOUR, **fields))


def test_a_job_is_restarted_once_its_low_end_passes_its_limit():
    assert judged(DEFAULT, 60, 4.5 * HOUR) is None
    rescue = judged(DEFAULT, 60, 6 * HOUR).rescue
    assert (rescue.kind, rescue.from_s) == ("early", 4 * HOUR)
    assert 9 * HOUR < rescue.to_s < 12 * HOUR


def test_the_new_limit_stays_within_every_ceiling():
    assert judged(DEFAULT, 60, 20 * HOUR).rescue.to_s == 24 * HOUR
    assert 6 * HOUR < judged(replace(DEFAULT, end_by=7 * HOUR), 60, 6 * HOUR).rescue.to_s < 7 * HOUR
    assert "deadline" in judged(replace(DEFAULT, end_by=5 * HOUR), 60, 6 * HOUR)
    assert "3 slices of 1-00:00:00" in judged(DEFAULT, 60, 60 * HOUR)


def test_a_few_seconds_or_a_stale_counter_decide_nothing():
    assert judged(DEFAULT, 10, 9 * HOUR) is None
    assert judged(DEFAULT, 60, 9 * HOUR, done=4) is None
    assert judged(DEFAULT, 600, 9 * HOUR, last=100) is None


def test_a_training_that_may_stop_early_first_gets_the_time_to_do_so():
    assert judged(DEFAULT, 60, 9 * HOUR, may_stop_early=True) is None
    assert "if it runs to its last step" in judged(DEFAULT, 550, 9 * HOUR, may_stop_early=True).why


@pytest.mark.parametrize(
    ("terms", "elapsed_s", "restarts"),
    [
        (DEFAULT, HOUR - 1, True),
        (DEFAULT, HOUR + 1, False),
        (replace(DEFAULT, limit_s=1200, full_s=1200), 599, True),
        (replace(DEFAULT, limit_s=1200, full_s=1200), 601, False),
        (replace(DEFAULT, resumes=True), 3 * HOUR, True),
        (SHORTENED, 3000, True),
    ],
)
def test_a_late_restart_is_only_for_a_job_that_we_shortened_or_that_resumes(terms, elapsed_s, restarts):
    assert isinstance(judged(terms, elapsed_s, 9 * HOUR), Restart) == restarts


def test_the_last_resort_needs_no_progress_and_comes_before_a_signal():
    assert judged(SHORTENED, HOUR - 100) is None
    assert judged(SHORTENED, HOUR - 60).rescue.to_s == 4 * HOUR
    assert judged(replace(SHORTENED, signal_lead_s=360), HOUR - 420).rescue.kind == "last resort"
    assert judged(replace(SHORTENED, full_s=math.inf, most_s=math.inf), HOUR - 60).rescue.to_s == math.inf
    assert judged(DEFAULT, 4 * HOUR - 10) is None


def test_restarts_are_bounded_but_never_the_last_resort():
    twice = [earlier("early")] * 2
    assert "2 times already" in judged(SHORTENED, 60, 3 * HOUR, earlier=twice)
    assert judged(SHORTENED, HOUR - 60, earlier=twice).rescue.to_s == 4 * HOUR


def test_a_users_own_limit_stands_however_it_was_given():
    assert "Your own limit stands" in judged(OWN, 60, 9 * HOUR)
    assert "Your own limit stands" in judged(SHORTENED, 60, 9 * HOUR, limit_s=2 * HOUR)
    assert judged(SHORTENED, 1790, limit_s=1800) is None
    assert judged(replace(OWN, covers_own=True), 60, 9 * HOUR).rescue.to_s > 9 * HOUR


def test_a_tightened_job_gets_back_its_own_limit_and_no_more():
    assert judged(replace(OWN, limit_s=HOUR), 60, 3 * HOUR).rescue.to_s == 4 * HOUR


def test_a_guarded_job_is_left_to_the_guard_as_far_as_that_goes():
    assert judged(SHORTENED, 60, 3 * HOUR, guarded=True) is None
    assert judged(SHORTENED, 60, 9 * HOUR, guarded=True).rescue.to_s > 9 * HOUR


def test_a_job_that_resumes_goes_on_in_slices_while_it_makes_progress():
    terms = replace(OWN, limit_s=24 * HOUR, full_s=24 * HOUR, covers_own=True, resumes=True)
    end_s = 24 * HOUR - 60
    assert "will be requeued at the end of each" in judged(terms, 60, 60 * HOUR)
    assert judged(terms, end_s, 60 * HOUR).rescue.kind == "next slice"
    first = [replace(earlier("next slice", resumes=True), course=course(end_s, 60 * HOUR))]
    assert isinstance(judged(terms, end_s, 37 * HOUR, earlier=first), Restart)
    assert isinstance(judged(terms, end_s, 60 * HOUR, earlier=first), str)
    assert isinstance(judged(replace(terms, covers_own=False), end_s, 60 * HOUR), str)


def test_only_work_that_was_done_again_is_lost():
    first = replace(earlier("early", resumes=True), course=course(60, 1000))
    assert lost_s([first, Slice("b", 100, 200, course=course(30, 1000))]) == 60
    assert lost_s([first, Slice("b", 100, 200, course=course(30, 950))]) == 0
    assert lost_s([earlier("last resort")]) == 60


class Slurm:
    """It refuses every limit over `cap_s`, as a site's plugin may."""

    def __init__(self, limit_s, cap_s=math.inf):
        self.limit_s, self.cap_s, self.now, self.questions, self.requeued_with = limit_s, cap_s, 0, 0, None
        self.suspended_s = 0

    def standing(self):
        self.questions += 1
        return Standing(self.limit_s, self.now - self.suspended_s, True, False)

    def ask_for(self, limit_s):
        if limit_s > self.cap_s:
            raise SlurmError("refused")
        return "granted" if limit_s <= self.limit_s else "only while waiting"

    def requeue_with(self, limit_s):
        self.requeued_with = limit_s


def kept(slurm, terms, until_s, needs_s=None, start_s=0, keeper=None, stores=True):
    lines = []
    keeper = keeper or Keeper(slurm, terms, Slice("a", 0, 0), [], lambda record: stores, lines.append)
    for slurm.now in range(start_s, until_s, 10):
        keeper.look(needs_s and course(slurm.now, needs_s), slurm.now)
    return keeper, lines


def test_slurm_is_asked_a_fixed_few_times_however_long_the_job_runs():
    slurm = Slurm(4 * HOUR)
    assert kept(slurm, DEFAULT, 3 * HOUR, 3 * HOUR)[1] == []
    assert slurm.questions == 1
    (warning,) = kept(slurm, OWN, 4 * HOUR, 9 * HOUR)[1]
    assert warning.startswith("warning: ")
    assert slurm.questions == 3 < MOST_QUESTIONS


def test_a_job_is_not_requeued_for_a_limit_that_the_site_would_refuse():
    capped = Slurm(4 * HOUR, cap_s=7 * HOUR)
    kept(capped, DEFAULT, 100, 6 * HOUR)
    assert 6 * HOUR <= capped.requeued_with <= 7 * HOUR
    closed = Slurm(4 * HOUR, cap_s=0)
    keeper, (warning,) = kept(closed, DEFAULT, HOUR, 6 * HOUR)
    assert closed.requeued_with is None
    assert keeper.record.obstacle in warning


def test_a_rescue_that_leaves_no_record_gives_back_the_whole_limit_at_once():
    noted, forgotten = Slurm(HOUR), Slurm(HOUR)
    kept(noted, SHORTENED, 100, 1.5 * HOUR)
    kept(forgotten, SHORTENED, 100, 1.5 * HOUR, stores=False)
    assert noted.requeued_with < forgotten.requeued_with == 4 * HOUR


def test_time_spent_suspended_does_not_bring_on_the_last_resort():
    slurm = Slurm(HOUR)
    keeper, _ = kept(slurm, SHORTENED, 100)
    slurm.suspended_s = 1000
    kept(slurm, SHORTENED, HOUR + 900, start_s=1100, keeper=keeper)
    assert slurm.requeued_with is None
    kept(slurm, SHORTENED, HOUR + 990, start_s=HOUR + 900, keeper=keeper)
    assert slurm.requeued_with == 4 * HOUR
