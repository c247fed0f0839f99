"""Files that earlier releases wrote must still open. Their readings are made up."""

import shutil
from pathlib import Path

from slurm_predict.runs.job_energy import load_job_energy
from slurm_predict.runs.node_hooks import epilog
from slurm_predict.runs.run_record import find_run
from slurm_predict.site.places import Places, locate
from slurm_predict.watch.metered import load_meterings, summarise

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


def test_node_notes(box, nvml):
    (gpu,) = nvml.add(uuid="GPU-1", limit_mw=150_000, energy_mj=7_000_000)
    for sample in ("power-limit-v1", "energy-counters-v1"):
        shutil.copytree(SAMPLES / sample, box.root / "node", dirs_exist_ok=True)
    epilog(box.env | {"SLURM_JOB_ID": "41", "SLURM_JOB_GPUS": "0"}, 1.8e9 + 10)
    assert (gpu.limit_w, load_job_energy(locate(box.env)[0])) == (250, {"41": 2000})
