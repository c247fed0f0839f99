"""A site and a user's state that version 1.0.0 wrote must still open and answer.

Never edit or regenerate `samples/released-1`: a later release gets a sample of its own. The site holds the
made-up measurements of `support/swept.py` and the made-up log `habits(400)`. The state is that of user
`nobody`, who ran the scripts of `work/` from /srv/work on the test cluster, with the stand-in for torch.
"""

import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support import swept
from tests.support.accounting import habits, sacct_text

SAMPLE = Path(__file__).parents[1] / "samples" / "released-1"
BEFORE_THE_RUNS = 1_700_000_000  # Unix time


@pytest.fixture
def released(box):
    for name, folder in {"site": box.site, "state": box.state, "work": box.work}.items():
        shutil.copytree(SAMPLE / name, folder, dirs_exist_ok=True)
    # A checkout gives files today's date, and a program that is newer than its runs counts as edited.
    for path in box.work.iterdir():
        os.utime(path, (BEFORE_THE_RUNS, BEFORE_THE_RUNS))
    box.env["TZ"] = "UTC0"
    return box


def assert_the_step_model_answers(box):
    (row,) = box.json("query", "--json", "settings.csv")
    assert row["step_time_s"] == pytest.approx(0.212, rel=0.01)
    assert row["power_w"] == pytest.approx(swept.POWER_W, rel=0.01)
    assert row["gpu_memory_mib"] == pytest.approx(1500 + 85 * 96, rel=0.01)


def test_the_step_model_answers_a_query(released):
    assert_the_step_model_answers(released)


def test_the_sweep_predicts_a_job_with_the_sites_settings(released):
    answer = released.json("predict", "--json", "swept.sh")
    assert (answer["source"], answer["total_steps"], answer["warnings"]) == ("sweep", swept.STEPS, [])
    assert answer["runtime_s"] == pytest.approx(swept.RUNTIME_S, rel=0.01)
    assert answer["energy_j"] == pytest.approx(swept.RUNTIME_S * swept.POWER_W, rel=0.02)
    assert answer["cost"] == pytest.approx(answer["energy_j"] / 3.6e6 * 0.25)
    assert answer["currency"] == "EUR"


def test_the_history_model_answers_for_jobs_imported_since(released):
    recent = habits(80, end=time.time(), steady_user=released.user)
    released.run("import", "sacct", released.write("sacct.txt", sacct_text(recent)))
    options = ("--job-name=steady", "--time=10:00:00", "--wrap=./program")
    answer = released.json("predict", "--json", *options)
    assert answer["source"] == "history"
    assert answer["runtime_s"] == pytest.approx(3600, rel=0.1)


def test_training_again_uses_every_old_row(released):
    said = released.run("train").stdout
    assert "from 14 measurements" in said
    assert "from 400 jobs" in said
    assert_the_step_model_answers(released)


def test_importing_the_same_files_again_adds_nothing(released):
    table = released.write("table.csv", swept.table())
    assert "Added 0 of 14" in released.run("import", "measurements", table).stdout
    dump = released.write("sacct.txt", sacct_text(habits(400)))
    assert "Added 0 jobs" in released.run("import", "sacct", dump).stdout


def test_every_run_is_listed(released):
    jobs = released.json("jobs", "--json")
    assert [(job["job_id"], job["name"], job["state"], job["elapsed_s"], job["limit_s"]) for job in jobs] == [
        ("1", "timeout", "TIMEOUT", 81, 60),
        ("2", "plain", "COMPLETED", 16, 14400),
        ("3", "recorded", "COMPLETED", 21, 14400),
        (None, "probe", "PROBED", None, None),
    ]
    assert jobs[-1]["runtime_s"] == pytest.approx(2012, abs=1)


@pytest.mark.parametrize(
    ("job_id", "expected"),
    [
        ("1", {"state": "TIMEOUT", "elapsed_s": 81, "steps": None}),
        ("2", {"state": "COMPLETED", "elapsed_s": 16, "steps": None}),
        ("3", {"state": "COMPLETED", "elapsed_s": 21, "steps": 200, "total_steps": 200}),
    ],
)
def test_the_status_of_each_run(released, job_id, expected):
    (status,) = released.json("status", "--json", job_id)
    assert {name: status[name] for name in expected} == expected


def test_the_report_of_the_recorded_run(released):
    page = released.json("report", "job", "--json", "3")
    figures = {figure["label"]: figure["value"] for figure in page["figures"]}
    assert (figures["Time"], figures["Step"]) == ("21 s", "0.101 s")
    assert "Throughput" in [chart["title"] for section in page["sections"] for chart in section["charts"]]


@pytest.mark.parametrize(("script", "took_s"), [("plain.sh", 16), ("recorded.sh", 21)])
def test_a_finished_run_answers_by_its_name(released, script, took_s):
    answer = released.json("predict", "--json", script)
    assert (answer["source"], answer["trust"]) == ("runs", "likely")
    assert answer["runtime_s"] == pytest.approx(took_s, rel=0.05)


def test_a_timeout_is_still_a_lower_bound(released):
    answer = released.json("predict", "--json", "timeout.sh")
    assert (answer["source"], answer["runtime_is_lower_bound"]) == ("runs", True)
    assert answer["runtime_s"] >= 81
