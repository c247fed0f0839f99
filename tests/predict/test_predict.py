"""`predict`, which needs no Slurm."""

import os
import sys

import pytest

from slurm_predict import api
from slurm_predict.cli.predict import summary
from tests.support.swept import POWER_W, RUNTIME_S, SCRIPT, STEPS

COMMAND = SCRIPT.splitlines()[-1]


@pytest.fixture
def predict(swept, monkeypatch):
    """The Python API, for a script with `body` in place of the training command."""
    monkeypatch.setattr(os, "environ", swept.env)
    monkeypatch.chdir(swept.work)

    def ask(body=COMMAND, *options, **hints):
        return api.predict([*options, swept.write("job.sh", SCRIPT.replace(COMMAND, body))], hints=hints)

    return ask


def test_the_answer(swept):
    swept.write(swept.site / "site.toml", "price_per_kwh = 0.5\ncurrency = 'EUR'\nco2_g_per_kwh = 400")
    found = swept.json("predict", "--json", "train.sh")
    assert (found["source"], found["total_steps"], found["total_steps_kind"]) == ("sweep", STEPS, "exact")
    assert found["runtime_low_s"] < found["runtime_s"] < found["runtime_high_s"] < found["limit_s"] / 1.5
    assert found["runtime_s"] == pytest.approx(RUNTIME_S, rel=0.02)
    assert found["energy_j"] == pytest.approx(RUNTIME_S * POWER_W, rel=0.02)
    assert (found["energy_scope"], found["missing"]) == ("gpu", [])
    assert found["cost"] == pytest.approx(0.5 * found["energy_j"] / 3.6e6)

    text = swept.run("predict", "--explain", "train.sh").stdout
    for part in (
        "1 h 3",
        "kWh",
        "0.20 EUR",
        "kg CO2",
        "batch_per_gpu = 96 (train.sh:4)",
        f"{STEPS:,} steps",
        "x 1.5",
    ):
        assert part in text


def test_unknown_is_an_answer(box):
    found = box.json("predict", "--json", "--wrap", "python train.py --model resnet50 --epochs 3")
    assert found["runtime_s"] is found["energy_j"] is found["limit_s"] is found["source"] is None
    assert any("#SPREDICT batch_per_gpu=" in line for line in found["missing"])


def test_an_unknown_job_is_pointed_to_a_probe(box):
    assert "spredict probe" in box.run("predict", "--wrap", "python train.py --epochs 3").stdout


def test_a_limit_that_slurm_kept_from_being_set_names_the_cause(predict):
    assert predict().limit_reason.startswith("Slurm's limits are not known: ")


def test_a_figure_with_neither_floor_nor_ceiling_is_not_called_a_floor(predict):
    assert "much more or less" in summary(predict(f"./make_data\n{COMMAND} --resume last.pt"))[0]
    assert "at least" in summary(predict(f"./make_data\n{COMMAND}"))[0]


def test_bad_input_is_refused(box):
    box.write("job.sh", "#!/bin/bash\n#SBATCH --time=soon\n")
    assert "job.sh, line 2" in box.refused("predict", "job.sh")
    assert "nowhere.sh" in box.refused("predict", "nowhere.sh")


def test_hints_supply_and_override(predict):
    assert predict("./train\n#SPREDICT workload=ResNet-50 batch_per_gpu=96 steps=1000").total_steps == 1000
    assert predict(f"#SPREDICT epochs=9\n{COMMAND}", epochs=4).total_steps == 2 * STEPS


def test_trainings_in_turn_add_up(predict):
    assert predict(f"for seed in 1 2 3; do {COMMAND}; done").runtime_s == pytest.approx(
        3 * predict().runtime_s
    )


def test_an_array_is_as_long_as_its_longest_task(predict):
    found = predict(COMMAND.replace("--epochs 2", "--epochs $SLURM_ARRAY_TASK_ID"), "--array=1,4,2")
    assert found.total_steps == 2 * STEPS


@pytest.mark.parametrize("body", [f"./make_data\n{COMMAND}", f"for fold in $(ls); do {COMMAND}; done"])
def test_work_of_unknown_length_leaves_a_lower_bound(predict, body):
    found = predict(body)
    assert (found.runtime_is_lower_bound, found.limit_s) == (True, None)
    assert found.missing


def test_an_open_gpu_type_takes_the_slowest(predict):
    found = predict(COMMAND, "--gres=gpu:1")
    assert (found.runtime_s, found.limit_s) == (predict().runtime_s, None)


def test_the_limit_covers_a_plain_program_that_leaves_gpus_idle(predict):
    plain = predict(COMMAND, "--gres=gpu:v100:8")
    assert plain.runtime_s < RUNTIME_S / 4 < RUNTIME_S < plain.runtime_high_s
    assert (plain.limit_s, plain.total_steps_kind) == (predict().limit_s, "at_least")
    assert "#SPREDICT gpus=8" in plain.missing[0]
    launched = predict(COMMAND.replace("python", "accelerate launch"), "--gres=gpu:v100:8")
    for sure in (launched, predict(COMMAND, "--gres=gpu:v100:8", gpus=8)):
        assert (sure.runtime_high_s < RUNTIME_S, sure.missing) == (True, ())


def test_a_batch_that_does_not_fit_is_warned_of(predict):
    assert predict().warnings == ()
    assert "fit in the 32 GiB of v100" in predict(batch_per_gpu=512).warnings[0]


def test_a_datasheet_figure_sets_no_limit(box):
    found = box.json("predict", "--json", box.write("train.sh", SCRIPT))
    assert (found["source"], found["limit_s"]) == ("datasheet", None)
    assert found["runtime_s"] and found["energy_j"]


def test_predicting_loads_no_heavy_library(swept):
    log = swept.command(
        sys.executable, "-X", "importtime", "-m", "slurm_predict", "predict", "train.sh"
    ).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {
        "numpy",
        "pandas",
        "scipy",
        "xgboost",
        "torch",
        "jinja2",
        "rich",
        "pynvml",
        "matplotlib",
    }


def test_a_local_job_runs_and_teaches(box):
    box.write("job.sh", '#!/bin/bash\necho "got $1"; exit "$2"\n')
    failed = box.run("submit", "--local", "job.sh", "--time", "3", check=False)
    assert (failed.returncode, failed.stdout) == (3, "got --time\n")
    box.run("submit", "--local", "job.sh", "x", "0")
    assert box.json("predict", "--local", "--json", "job.sh", "x", "0")["source"] == "runs"


def test_a_local_job_gets_what_is_exported(box):
    assert box.run("submit", "--local", "--export=ALL,A=b=c", "--wrap", "echo $A").stdout == "b=c\n"


def test_a_local_run_is_noted_with_the_files_that_it_found(box):
    box.write("job.sh", "#!/bin/bash\nset -e\npython work.py\necho 'print()' >> work.py\n")
    box.write("work.py", "import sys\n")
    box.run("submit", "--local", "job.sh")
    assert "work.py edited" in box.json("predict", "--local", "--json", "job.sh")["basis"]


def test_only_a_real_launcher_shortens_the_limit_of_a_job_with_several_gpus(predict):
    def limit_s(body):
        return predict(body, "--gres=gpu:a100:4", "--ntasks=4").limit_s

    assert limit_s(f"# we do not use srun here\n{COMMAND}") == limit_s(COMMAND) > limit_s(f"srun {COMMAND}")


def test_a_limit_from_a_sweep_carries_its_factor(swept):
    limits_s = []
    for factor in (1, 2):
        swept.write(swept.site / "site.toml", f"sweep_factor = {factor}\n")
        limits_s.append(swept.json("predict", "--json", "train.sh")["limit_s"])
    assert limits_s[1] == pytest.approx(2 * limits_s[0], abs=60)
