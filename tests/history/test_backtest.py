import csv
from dataclasses import replace

import pytest

from slurm_predict.learn import backtesting
from slurm_predict.learn.backtest_scores import report
from slurm_predict.learn.backtesting import Replayed, replay
from slurm_predict.records.interval import Interval
from slurm_predict.site.settings import Settings
from tests.support.accounting import DAY, EPOCH, HOUR, habits, job, sacct_text

JOBS = list(habits(240))


@pytest.fixture(autouse=True)
def few_trainings(monkeypatch):
    monkeypatch.setattr(backtesting, "_GROWTH", 1.7)


def answers(jobs, policy="tighten"):
    return replay(jobs, Settings(), policy=policy)[0]


def test_no_answer_depends_on_what_ends_later():
    moment = JOBS[180].submit
    later = {"elapsed_s": 2 * DAY, "state": "FAILED", "end": EPOCH + DAY}
    prolonged = [done if done.end < moment else replace(done, **later) for done in JOBS]
    expected = answers(JOBS)[:181]
    assert any(answer.limit_s for answer in expected)
    assert answers(prolonged)[:181] == answers(JOBS[:181]) == expected


def test_fill_sees_no_request():
    expected = answers(JOBS, "fill")
    assert answers([replace(done, time_limit_s=None) for done in JOBS], "fill") == expected
    assert HOUR < expected[-4].limit_s < 10 * HOUR


@pytest.mark.parametrize(("elapsed_s", "extended"), [(290, 0), (310, 1)])
def test_the_guard_leaves_a_short_limit_alone_for_its_first_half(elapsed_s, extended):
    given = [Replayed(Interval.around(300, 2), 600)] * 4
    jobs = [job(at, EPOCH + at * DAY, elapsed_s) for at in range(4)]
    assert report(jobs, given, given, Settings(), "tighten", 0).methods[-1].jobs_extended == extended


def test_scores_by_hand():
    early = [job(at, EPOCH + at, 2 * HOUR) for at in range(4)]
    late = [
        job(4, EPOCH + DAY, HOUR),
        job(5, EPOCH + DAY, 3 * HOUR, cpus=3),
        job(6, EPOCH + DAY, 10 * HOUR, "TIMEOUT"),
        job(7, EPOCH + DAY, 60, "FAILED"),
    ]
    given = [Replayed(Interval.around(HOUR, 2), 2 * HOUR)] * 8
    result = report([*early, *late], given, given, Settings(), "tighten", 0)
    users, last_two, largest_share, ours, guarded = result.methods
    assert (result.scored, result.interval_coverage) == (2, 0.5)
    assert (users.jobs_killed, users.over_request_removed, users.accuracy) == (0, 0, pytest.approx(0.2))
    assert last_two.accuracy == largest_share.accuracy == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert (ours.jobs_killed, ours.hours_killed, ours.cut_from_timeouts) == (0.5, 0.9, 0.8)
    assert (ours.over_request_removed, ours.accuracy) == (15 / 16, pytest.approx(2 / 3))
    # 120 minutes become 150, 188 and, as 180 are within ten of that, 235.
    assert (guarded.jobs_killed, guarded.cut_from_timeouts) == (0, 0)
    assert (guarded.jobs_extended, guarded.extensions, guarded.over_request_removed) == (0.5, 3, 15 / 16)
    assert guarded.removed_once_extended == pytest.approx((15 - 55 / 60) / 16)


@pytest.mark.parametrize("state", ["FAILED", "PENDING"])
def test_a_log_without_a_completed_job_has_no_scores(state):
    jobs = [job(at, EPOCH + at * DAY, 60, state) for at in range(4)]
    unanswered = [Replayed()] * len(jobs)
    result = report(jobs, unanswered, unanswered, Settings(), "tighten", 0)
    assert (result.with_limit, result.scored, result.interval_coverage) == (2, 0, None)
    assert {score.accuracy for score in result.methods} == {None}


def test_the_command(box, places):
    waiting = job(999, EPOCH, 0, "PENDING", name="steady", end=None)
    box.write("log", sacct_text([*JOBS, waiting]) + "cut|short\n")
    result = box.json("backtest", "--json", "--guard", "--predictions", "out.csv", "log")
    *_, ours, guarded = result["methods"]
    assert (result["jobs"], result["bad_rows"], ours["jobs_killed"], ours["cut_from_timeouts"]) == (
        241,
        1,
        0,
        0,
    )
    assert 0.4 < ours["over_request_removed"] < guarded["over_request_removed"]
    rows = list(csv.DictReader((box.work / "out.csv").read_text().splitlines()))
    assert [row["job_id"] for row in rows] == [done.job_id for done in (*JOBS, waiting)]
    assert rows[0] == {"job_id": "1", "runtime_s": "", "limit_s": "", "soft_limit_s": ""}
    assert int(rows[-1]["limit_s"]) % 60 == 0
    assert int(rows[-1]["soft_limit_s"]) == pytest.approx(1.25 * int(rows[-1]["runtime_s"]), abs=61)
    assert max(int(row["soft_limit_s"] or 0) for row in rows[3:-1:4]) == 7200  # never above the request
    assert len(result["queue"]["scores"]) == 4
    assert list(box.site.iterdir()) == []


def test_the_imported_history_is_the_default_and_may_be_too_short(box, places):
    assert "run `spredict import sacct`" in box.refused("backtest")
    box.run("import", "sacct", "-", stdin=sacct_text(JOBS[:8]))
    printed = box.run("backtest", "--policy", "fill").stdout
    assert "last-two average" in printed
    assert "too few completed jobs" in printed
    assert "true runtimes" in printed


def test_missing_limits_are_named_as_the_cause(box):
    box.write("log", sacct_text(JOBS[:8]).replace("Timelimit", "Other"))
    assert "does the dump lack Timelimit?" in box.run("backtest", "log").stdout
