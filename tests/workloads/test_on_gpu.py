"""Run by `make test-gpu`, on a machine with real cards."""

import sys

import pytest
import torch

from slurm_predict.workloads.table import WORKLOADS

pytestmark = pytest.mark.gpu
SHORT = "warmup_s = 1\nmeasure_s = 3\n"


@pytest.fixture
def sweep(box):
    assert torch.cuda.is_available(), "this PyTorch cannot use CUDA"

    def run(grid):
        box.write("plan.toml", f"{SHORT}[[grid]]\n{grid}")
        return box.json("sweep", "run", "--local", "--json", "plan.toml")["points"]

    return run


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_is_measured_on_the_card(sweep, name):
    for point in sweep(f"workload = '{name}'\nbatch_per_gpu = 2\nprecision = ['fp32', 'fp16']"):
        assert point["state"] == "measured", point["reason"]
        assert point["device"] != "none"
        assert point["power_w"] > 5
        assert point["gpu_memory_mib"] > 100
        assert {"cuda", "cudnn", "driver"} <= point["versions"].keys()


def test_a_batch_too_large_is_out_of_memory(sweep):
    small, large = sweep("workload = 'resnet50'\nbatch_per_gpu = [8, 20000]")
    assert (small["state"], large["state"]) == ("measured", "out_of_memory")


def test_a_starved_card_waits_for_data(sweep, box):
    grid = f"workload = 'resnet18'\nbatch_per_gpu = 64\nloader_workers = 1\nstorage = ['none', '{box.root}']"
    in_memory, from_files = sweep(grid)
    assert from_files["data_wait_s"] > 10 * in_memory["data_wait_s"]


def test_layers_are_timed(sweep, box):
    sweep("workload = 'resnet18'\nbatch_per_gpu = [4, 8]\nprecision = 'fp16'\nlayer_proxy = true")
    assert box.json("sweep", "collect", "--json")["layer_curves"] == 1


def test_two_cards_train_together(box):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    words = "-m slurm_predict.workloads --model=resnet18 --batch-size=8 --steps=5 --nproc-per-node=2"
    assert "step=5 total_steps=5 samples=80 " in box.command(sys.executable, *words.split()).stdout
