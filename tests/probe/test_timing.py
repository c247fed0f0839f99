"""Timings replayed, so that no machine's noise can fail them."""

import random

import pytest

from slurm_predict.probe.conclusion import concluded
from slurm_predict.probe.timing import pace, unseen_validation
from slurm_predict.probe.trial import TrialResult
from slurm_predict.probe.work_folder import NodeReport
from slurm_predict.records.job import Submission, Training
from slurm_predict.runs.probe_record import Probe
from slurm_predict.script.reader import read_job
from slurm_predict.watch.hook_report import Forecast, HookReport


def replay(seen, *, epochs=10, length=100, step_s=0.5, validation=40, batch_s=0.2, noise=0.0, **fields):
    """A report after `seen` steps, and the true time from the first step to the end."""
    jitter, total = random.Random(seen), epochs * length
    gaps = [
        step_s * jitter.lognormvariate(0, noise) + validation * batch_s * (at % length == 0) + 3 * (at == 1)
        for at in range(1, total)
    ]

    def forecast(at):
        ended = (at - 1) // length
        return Forecast(at, total, "exact", "", epochs - 1 - ended, (epochs - ended) * validation)

    report = {"steps": seen, "backwards": seen, "gaps_s": tuple(gaps[: seen - 1]), "forecast": forecast(seen)}
    report |= {"state": "enough", "forecasts": (forecast(1), forecast(seen)), **fields}
    return HookReport("node", 1, started=0, written=0, **report), sum(gaps) + validation * batch_s


def test_with_a_pause_seen_the_time_is_the_true_one():
    report, true_s = replay(150)
    found = pace(report)
    assert (found.step_s, found.pause_s) == pytest.approx((0.5, 8))
    assert found.training_s.value == pytest.approx(true_s)


def test_validation_that_was_not_reached_is_allowed_for():
    report, true_s = replay(30, validation=100)
    found = pace(report)
    assert found.pause_s is None
    assert found.training_s.value == pytest.approx(true_s, rel=0.05)
    assert "1,000 validation batches" in found.working[-1]


@pytest.mark.parametrize("batch_s", [0.06, 0.2, 0.5])
@pytest.mark.parametrize("seen", [12, 60, 120, 450])
def test_the_interval_holds_the_truth_on_a_noisy_machine(seen, batch_s):
    report, true_s = replay(seen, batch_s=batch_s, noise=0.3)
    found = pace(report).training_s
    assert found.low < true_s < found.high < 2.2 * true_s


def test_the_interval_narrows_once_an_epoch_has_ended():
    before, after = (pace(replay(seen)[0]).training_s for seen in (90, 110))
    assert after.high / after.value < before.high / before.value


def test_periodic_work_that_no_loop_shows_stays_in_the_mean():
    gaps = tuple(0.1 + 1 * (at % 10 == 0) for at in range(100))
    report, _ = replay(101, epochs=1, length=1000, validation=0, gaps_s=gaps)
    assert pace(report).step_s == pytest.approx(0.2)


def test_a_training_that_ended_is_measured_unless_the_data_ended_it():
    report, true_s = replay(1000, validation=0, state="finished")
    assert (pace(report).total_steps, pace(report).training_s.value) == (1000, pytest.approx(true_s))
    early, _ = replay(300, state="finished", forecast=Forecast(8, 1000, "at_most"))
    assert (pace(early).total_steps, pace(early).kind) == (1000, "at_most")


def test_a_report_cut_short_by_the_deadline_still_gives_a_pace():
    report, _ = replay(501, state="training", gaps_s=(), first_step=10.0, last_step=260.0, forecast=None)
    assert (pace(report).step_s, pace(report).total_steps, pace(report).kind) == (0.5, 501, "at_least")


def test_validation_that_generates_is_unknown_until_it_was_seen():
    generating = Training(departures={"costly_validation": "generate (train.py:9)"})
    early, late = pace(replay(30)[0]), pace(replay(150)[0])
    assert unseen_validation(generating, early) == "validation with generate (train.py:9)"
    assert unseen_validation(generating, late) is unseen_validation(Training(), early) is None


@pytest.mark.parametrize(("steps_seen", "kind"), [(30, "at_least"), (150, "exact")])
def test_a_probe_that_missed_a_costly_validation_is_a_lower_bound(tmp_path, steps_seen, kind):
    script = b"#!/bin/bash\npython train.py --epochs 10 --predict_with_generate\n"
    job = read_job(Submission((), "job.sh", (), script, tmp_path, {}), site_dir=None)
    seen = TrialResult(0, replay(steps_seen)[0], None, "", False, True, True, ())
    assert concluded(Probe(0, None), job, seen, [NodeReport(None, None, ())], {}).pace.kind == kind
