"""A site and a user's state that version 2.0.0 wrote must still open and answer.

Never edit or regenerate `samples/released-2`. Its site holds the same made-up data as `released-1`. In its
state, user `nobody` ran `work/train.sh` from /srv/work on the test cluster: job 2 was rescued and then
cancelled, and job 6 waited for a probe. The setback is made up.
"""

import shutil
import time
from pathlib import Path

import pytest

from slurm_predict.limit.protection import NO_WATCHER, load_setback
from slurm_predict.runs.sightings import load_sightings
from slurm_predict.site.places import locate, meterings_folder
from slurm_predict.watch.hook_report import read_modules, read_reports
from slurm_predict.watch.slices import load_late_limit
from tests.support import swept
from tests.support.accounting import habits, sacct_text

SAMPLE = Path(__file__).parents[1] / "samples" / "released-2"
SUBMITTED = 1798688086  # job 6


@pytest.fixture
def released(box):
    for name, folder in {"site": box.site, "state": box.state, "work": box.work}.items():
        shutil.copytree(SAMPLE / name, folder, dirs_exist_ok=True)
    return box


def test_the_runs_are_listed_with_their_rescue_and_the_probe(released):
    jobs = released.json("jobs", "--json")
    assert [(job["job_id"], job["state"], job["source"], job["rescues"]) for job in jobs] == [
        ("2", "CANCELLED", None, 1),
        ("6", "COMPLETED", "probe", 0),
        (None, "PROBED", "probe", 0),
    ]
    assert jobs[0]["lost_s"] == pytest.approx(19, abs=1)


def test_the_sightings_keep_their_terms(released):
    cut_short, finished = load_sightings(locate(released.env)[0], "24a6c803f2da8ce6")
    assert (cut_short.steps, finished.steps, finished.fingerprint.params_m) == (90_000, 300, 72e-6)
    assert finished.training_s.value == pytest.approx(30, rel=0.1)


def test_the_watchers_notes_open(released):
    places = locate(released.env)[0]
    meterings = meterings_folder(places)
    assert load_late_limit(meterings, "6", SUBMITTED) == 600
    assert [report.steps for report in read_reports(meterings / "6" / "steps")] == [300]
    assert [list(note.files) for note in read_modules(meterings / "6" / "steps")] == [["/srv/work/train.py"]]
    assert load_setback(places, SUBMITTED).why == NO_WATCHER


def test_the_step_model_answers(released):
    settings = released.write("settings.csv", (SAMPLE.parent / "released-1/work/settings.csv").read_text())
    (row,) = released.json("query", "--json", settings)
    assert row["step_time_s"] == pytest.approx(0.212, rel=0.01)
    assert row["power_w"] == pytest.approx(swept.POWER_W, rel=0.01)


def test_the_history_model_answers(released):
    recent = habits(80, end=time.time(), steady_user=released.user)
    released.run("import", "sacct", released.write("sacct.txt", sacct_text(recent)))
    answer = released.json("predict", "--json", "--job-name=steady", "--time=10:00:00", "--wrap=./program")
    assert (answer["source"], answer["runtime_s"]) == ("history", pytest.approx(3600, rel=0.1))
