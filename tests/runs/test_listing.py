"""`spredict jobs` and `api.runs()`: what is scored, and what is not."""

import pytest

from slurm_predict import api
from slurm_predict.records.estimate import Estimate
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.runs.run_record import find_run, save_run

ESTIMATE = Estimate("runs", Interval(600, 480, 720))
CEILING = replace(ESTIMATE, total_steps_kind="at_most")


def ran(desk, predicted, elapsed_s, state="COMPLETED", **facts):
    job_id = desk.submit("python train.py", predicted=predicted)
    desk.account(job_id, elapsed_s, state, **facts)
    desk.later()
    return job_id


def test_only_estimates_of_completed_jobs_are_scored(desk):
    for elapsed_s in (600, 500, 1200):
        ran(desk, ESTIMATE, elapsed_s)
    ran(desk, ESTIMATE, 5, "FAILED")
    ran(desk, replace(ESTIMATE, trust="lower bound"), 3000)
    ran(desk, CEILING, 60)
    lines = desk.box.run("jobs").stdout.splitlines()
    assert "at least 10" in lines[5]
    assert "up to 10" in lines[6]
    assert lines[-1] == "Scored 3 of 6: median error 20%, and 2 (67%) within the 90% interval."


@pytest.mark.parametrize(
    ("elapsed_s", "steps", "error"), [(400, 100, 0.5), (400, 60, None), (400, None, None), (1200, None, -0.5)]
)
def test_a_ceiling_is_scored_unless_the_run_stopped_early(desk, elapsed_s, steps, error):
    run = find_run(desk.site.places, ran(desk, CEILING, elapsed_s))
    save_run(desk.site.places, replace(run, outcome=replace(run.outcome, steps=steps, total_steps=100)))
    assert [job["error"] for job in desk.box.json("jobs", "--json")] == [error]


def test_memory_is_unknown_unless_it_was_watched_or_ran_out(desk):
    ran(desk, ESTIMATE, 60, memory_mib=8000, nodes=2)
    ran(desk, ESTIMATE, 60, "OUT_OF_MEMORY", memory_mib=8000, nodes=2)
    assert [job["host_memory_mib"] for job in desk.box.json("jobs", "--json")] == [None, 4000]


def test_the_table_of_runs_has_the_same_columns_when_empty(desk, monkeypatch):
    for name in ("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, desk.box.env[name])
    empty = api.runs()
    job_id = ran(desk, ESTIMATE, 400)
    table = api.runs()
    assert empty.empty
    assert empty.dtypes.to_dict() == table.dtypes.to_dict()
    assert list(table.columns) == list(desk.box.json("jobs", "--json")[0])
    assert table[["job_id", "runtime_s", "error"]].to_numpy().tolist() == [[job_id, 600, 0.5]]
    assert table["host_memory_mib"].isna().all()
