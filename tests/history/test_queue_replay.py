import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.learn.backtesting import Replayed, answers_table, log_table
from slurm_predict.learn.queue_replay import replay_queue, waits_s
from tests.support.accounting import EPOCH, HOUR, job

COLUMNS = ["submit", "cpus", "elapsed_s", "plan_s", "request_s"]


def waits(cpus, *rows):
    log = pd.DataFrame(rows, columns=COLUMNS)
    return waits_s(log, log.plan_s, cpus).tolist()


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        ((2, 2, 50, 500, 500), [0, 99, 108]),
        ((2, 2, 50, 98, 500), [0, 99, 0]),
        ((2, 2, 300, 60, 500), [0, 301, 0]),
        ((2, 1, 500, 500, 500), [0, 99, 0]),
    ],
    ids=["planned too long", "fits the gap", "outlives its plan", "uses a spare CPU"],
)
def test_backfill_goes_by_the_plan_and_jobs_by_their_runtime(third, expected):
    assert waits(4, (0, 2, 100, 100, 100), (1, 3, 10, 10, 10), third) == expected


def test_a_spare_cpu_is_given_away_only_once():
    long = (2, 1, 500, 500, 500)
    assert waits(4, (0, 2, 100, 100, 100), (1, 3, 10, 10, 10), long, long) == [0, 99, 0, 108]


@pytest.mark.parametrize(("plan_s", "wait_s"), [(400, 0), (401, 810)])
def test_a_job_past_its_plan_is_expected_to_use_half_of_what_is_left(plan_s, wait_s):
    assert waits(2, (0, 1, 1000, 100, 1000), (1, 2, 10, 10, 10), (200, 1, 5, plan_s, 500))[2] == wait_s


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 4), *[st.integers(1, 30)] * 2), min_size=1))
def test_every_job_runs_and_the_machine_is_never_overfull(rows):
    rows = sorted((*row, 30) for row in rows)
    spans = [(row[0] + wait, row) for wait, row in zip(waits(4, *rows), rows, strict=True)]
    for now, (submit, *_) in spans:
        assert now >= submit
        assert sum(cpus for start, (_, cpus, run_s, *_) in spans if start <= now < start + run_s) <= 4


def test_scores_by_hand():
    jobs = [
        job(1, EPOCH, 4 * HOUR, time_limit_s=4 * HOUR, start=EPOCH),
        job(2, EPOCH, 0, "CANCELLED"),
        job(3, EPOCH, HOUR, cpus=2, time_limit_s=None, start=EPOCH + 4 * HOUR),
        job(4, EPOCH, HOUR, start=EPOCH + 5 * HOUR),
    ]
    log = log_table(jobs).join(answers_table([*[Replayed()] * 3, Replayed(None, 5 * HOUR, 2 * HOUR)]))
    found = replay_queue(log)
    assert (found.jobs, found.cpus) == (3, 2)
    scores = [(score.wait_s / HOUR, score.slowdown) for score in found.scores]
    assert scores == [(4.5, 5.5), (4.5, 5.5), (2, 3), (2, 3)]
    assert replay_queue(log, cpus=4).table()[1][0] == ("users' requests", "0 s", None, "1.0", "1.00")
    assert replay_queue(log, cpus=1).scores[0].wait_s == 4.5 * HOUR
