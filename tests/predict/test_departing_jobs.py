"""A sweep's estimate for a training that is not like the swept one."""

import os

import pytest

from slurm_predict import api
from tests.support.swept import RUNTIME_S, SCRIPT, STEPS

COMMAND = SCRIPT.splitlines()[-1]
DDP = """
train_loader = DataLoader(train_set, batch_size=96, {})
for epoch in range(2):
    for x in train_loader:
        model(x).backward()
"""


@pytest.fixture
def predict(swept, monkeypatch):
    monkeypatch.setattr(os, "environ", swept.env)
    monkeypatch.chdir(swept.work)

    def ask(command, *options, files=None, **hints):
        for name, text in (files or {}).items():
            swept.write(name, text)
        script = swept.write("job.sh", SCRIPT.replace(COMMAND, command))
        return api.predict([*options, script], hints=hints)

    return ask


def test_processes_that_each_take_all_the_data_are_covered(predict):
    job = (COMMAND.replace("python", "torchrun --nproc_per_node 4"), "--gres=gpu:v100:4")
    whole = predict(*job, files={"train.py": DDP.format("shuffle=True")})
    hinted = predict(*job, gpus=4)
    divided = predict(*job, files={"train.py": DDP.format("sampler=DistributedSampler(train_set)")})
    assert divided.runtime_high_s == hinted.runtime_high_s < RUNTIME_S < whole.runtime_high_s
    assert whole.limit_s > RUNTIME_S
    assert whole.energy_high_j > 3 * divided.energy_high_j
    assert (whole.total_steps_kind, divided.total_steps_kind) == ("at_least", "exact")


def test_one_task_for_four_gpus_is_covered(predict):
    files = {"train.py": "import lightning\nlightning.Trainer(devices=4).fit(model)"}
    one = predict(f"srun {COMMAND}", "--gres=gpu:v100:4", "-N1", "--ntasks=1", files=files)
    four = predict(f"srun {COMMAND}", "--gres=gpu:v100:4", "-N1", "--ntasks=4")
    assert four.runtime_high_s < RUNTIME_S < one.runtime_high_s


@pytest.mark.parametrize(
    ("more", "steps", "kind"),
    [
        ("--limit_train_batches 100", 200, "exact"),
        ("--overfit_batches 100", 200, "exact"),
        ("--limit_train_batches 1", 2, "exact"),
        ("--limit_train_batches 1.0", STEPS, "exact"),
        ("--limit_train_batches 0.5", STEPS // 2, "exact"),
        ("--config repeated.py", 2 * 66728, "exact"),
        ("--max_train_samples 1000", STEPS, "at_most"),
        ("--steps_per_epoch 50000", None, None),
    ],
)
def test_the_steps_of_another_epoch(predict, more, steps, kind):
    files = {"repeated.py": "train_dataloader = dict(dataset=dict(type='RepeatDataset', times=5))"}
    found = predict(f"{COMMAND} {more}", files=files)
    assert (found.total_steps, found.total_steps_kind) == (steps, kind)
    assert found.runtime_is_lower_bound == (steps is None)


def test_an_epoch_does_not_matter_once_it_is_stated_or_the_length_is_in_steps(predict):
    for hint in ({"samples": 9600}, {"steps": 200}):
        found = predict(f"{COMMAND} --steps_per_epoch 100", **hint)
        assert (found.total_steps, found.runtime_is_lower_bound) == (200, False)


def test_adapters_widen_the_interval_and_leave_memory_unknown(predict):
    found = predict(f"{COMMAND} --use_lora")
    assert found.runtime_low_s < 0.55 * RUNTIME_S < 1.9 * RUNTIME_S < found.runtime_high_s
    assert (found.gpu_memory_mib, found.runtime_is_lower_bound) == (None, False)


@pytest.mark.parametrize("flag", ["cpu_offload", "load_in_4bit", "predict_with_generate"])
def test_a_cost_without_a_bound_gives_a_lower_bound(predict, flag):
    found = predict(f"{COMMAND} --{flag}")
    assert (found.runtime_is_lower_bound, found.limit_applies) == (True, False)
    assert flag in found.missing[0]
