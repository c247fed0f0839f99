"""Files that earlier releases wrote must still open. Their readings are made up."""

import shutil
from pathlib import Path

from slurm_predict.runs.job_energy import load_job_energy
from slurm_predict.runs.run_files import find_run
from slurm_predict.site.places import Places
from slurm_predict.sweep.node_notes import CounterNote, take_counters
from slurm_predict.sweep.power_limit import LimitNote, noted_limit
from slurm_predict.watch.metered import summarise
from slurm_predict.watch.metering_files import load_meterings

SAMPLES = Path(__file__).parents[1] / "samples"


def test_run():
    run = find_run(Places(*[SAMPLES / "run-v1"] * 4), "41")
    assert (run.name, run.predicted.runtime_s.high, run.seen.signature.stages[0].epochs) == (
        "train.sh",
        130,
        3,
    )
    assert (run.outcome.elapsed_s, run.outcome.energy_j, run.outcome.steps) == (110, 22_000, 300)


def test_metering_beside_a_damaged_one(tmp_path):
    shutil.copytree(SAMPLES / "metering-v1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "a" / "1.json").write_text('{"format": "metering", "version": 1, "data": []}')
    metered = summarise(load_meterings(tmp_path))
    assert (metered.usage.gpu_energy_j, metered.usage.throttle_reasons) == (4000, ("power cap",))
    assert (metered.rate("samples"), metered.steps.total) == (160, 100)


def test_job_energy():
    assert load_job_energy(Places(*[SAMPLES / "job-energy-v1"] * 4)) == {"41": 22_000}


def test_node_notes(tmp_path):
    assert noted_limit(SAMPLES / "power-limit-v1", "GPU-1") == LimitNote("GPU-1", 250, "41")
    shutil.copytree(SAMPLES / "energy-counters-v1", tmp_path, dirs_exist_ok=True)
    assert take_counters(tmp_path, "41") == CounterNote(1.8e9, {"GPU-1": 5000})
