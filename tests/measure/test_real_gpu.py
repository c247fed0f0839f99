"""For `make test-gpu`, on an otherwise idle card. It leaves a recording in build/nvml-recording.json."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from slurm_predict.measure.gpus import job_cards, job_gpus, nvml_problem
from slurm_predict.measure.meter import Meter
from tests.measure.replay import record, replay

RECORDING = Path(__file__).parents[2] / "build" / "nvml-recording.json"
LOAD = """
import sys, time, torch
matrix, end = torch.randn(8192, 8192, device="cuda"), time.time() + float(sys.argv[1])
print(torch.cuda.get_device_properties(0).uuid, flush=True)
steps = 0
while time.time() < end:
    (matrix @ matrix).sum().item()
    steps += 1
    print(f"SPREDICT_PROGRESS samples={steps}", file=sys.stderr, flush=True)
"""


@pytest.fixture
def env():
    assert nvml_problem(os.environ) is None
    return os.environ | {"CUDA_VISIBLE_DEVICES": job_gpus(os.environ)[0].uuid}


@pytest.mark.gpu
def test_the_counter_agrees_with_integrated_power(env, request):
    argv = [sys.executable, "-c", LOAD, "15"]
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as load:
        assert load.stdout.readline(), "this PyTorch cannot use the GPU"
        with Meter(env) as meter:
            (card,) = job_cards(env)
            frames = record(card.handle, 20, 0.1)  # the load ends part of the way through
    RECORDING.parent.mkdir(exist_ok=True)
    RECORDING.write_text(json.dumps(frames))
    live = meter.usage()
    assert live.gpu_utilisation > 0.5

    (stand_in,) = request.getfixturevalue("nvml").add()
    assert replay(frames, stand_in).gpu_energy_j == pytest.approx(live.gpu_energy_j, rel=0.02)
    assert replay(frames, stand_in, energy_mj=None).gpu_energy_j == pytest.approx(live.gpu_energy_j, rel=0.05)


@pytest.mark.gpu
def test_run_meters_the_card_that_cuda_uses(env, box):
    argv = "run", "--output", "usage.json", sys.executable, "-c", LOAD, "5"
    uuid = box.run(*argv, env={"CUDA_VISIBLE_DEVICES": "0"}).stdout.strip()
    usage = json.loads((box.work / "usage.json").read_text())
    assert [gpu["uuid"] for gpu in usage["gpus"]] == [f"GPU-{uuid}"]
    assert 20 < usage["gpu_power_w"] < 1.1 * usage["gpus"][0]["power_limit_w"]
    assert usage["gpu_memory_mib"] > 512
    assert usage["samples_per_s"] > 0


def test_a_recording_replays_by_either_method(nvml):
    recorded, stand_in = nvml.add(2)
    recorded.set(temperature_c=None, power_mw=150_000)
    pynvml.nvmlInit()
    frames = record(pynvml.nvmlDeviceGetHandleByIndex(0), 0.05, 0.01)
    counted, integrated = replay(frames, stand_in), replay(frames, stand_in, energy_mj=None)
    assert counted.gpu_energy_j == pytest.approx((frames[-1]["energy_mj"] - frames[0]["energy_mj"]) / 1000)
    assert (integrated.gpu_power_w, integrated.temperature_c) == (pytest.approx(150), None)
