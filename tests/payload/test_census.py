"""With the real PyTorch: a step's fingerprint is right, and taking it changes nothing."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from slurm_predict.watch.hook_report import hook_env, read_reports

PROGRAM = """
import atexit, gc, json, os, sys, time, warnings
import torch, torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint as recompute
from slurm_predict.workloads.loop import build

def dense():
    return nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.Linear(16, 4)), torch.randn(2, 8)

def resnet():
    return build("resnet18", 32), torch.randn(2, 3, 32, 32)

def attention():
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), torch.randn(2, 5, 8)

def lstm():
    return nn.LSTM(8, 4, 2, batch_first=True), torch.randn(2, 5, 8)

def transposed():
    return nn.ConvTranspose2d(3, 4, 2, 2), torch.randn(2, 3, 5, 5)

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        time.sleep(0.002)
        return index

def train(case):
    torch.manual_seed(0)
    warnings.simplefilter("error")
    model, x = globals().get(case, dense)()
    optimizer, forward, losses = torch.optim.SGD(model.parameters(), 0.01), model, []
    if case == "frozen_start":
        model[0].requires_grad_(False)
    if case == "frozen_end":
        model[2].requires_grad_(False)
    if case == "sharded":
        model[0].weight.ds_id = 0
    if case in ("checkpoint", "reentrant"):
        x.requires_grad_()
        is_old = case == "reentrant"
        forward = lambda x: recompute(model, x, use_reentrant=is_old, early_stop=is_old)
    if case == "fault":
        getattr(sys.modules.get("_spredict_payload.census"), "__dict__", {})["_forward_cost"] = None
    for step, _ in enumerate(torch.utils.data.DataLoader(Slow())):
        if (case, step) in (("compiled", 0), ("compiled_later", 1)):
            warnings.simplefilter("ignore", DeprecationWarning)
            forward = torch.compile(model, backend="eager", fullgraph=True)
        if (case, step) == ("validation", 2):
            with torch.no_grad():
                model(x)
        optimizer.zero_grad()
        for _ in range(2 if case == "accumulation" else 1):
            with torch.autocast("cpu", enabled=case == "autocast"):
                y = forward(x)
            loss = (y[0] if case == "lstm" else y).float().square().mean()
            loss.backward()
        optimizer.step()
        losses.append(loss.item())
    left = len(nn.modules.module._global_forward_hooks), torch._dynamo.optimize.__module__
    return losses, torch.rand(1).item(), torch._dynamo.utils.counters["frames"]["total"], left

def next_case():
    for case in sys.argv[1:]:  # each in a fork, since importing takes longer than they do
        if os.fork() == 0:
            return case
        os.wait()
    sys.exit()

gc.freeze()
result = train(next_case())
print(json.dumps([os.getpid(), result]), flush=True)
atexit._run_exitfuncs()
os._exit(0)  # taking PyTorch apart would cost more than the case did
"""
FIRST, SECOND = 2 * 8 * 16, 2 * 16 * 4  # the multiply-adds of the dense model's layers
DENSE, OUTPUTS = FIRST + SECOND, 2 * (16 + 4)
# By case: a step's multiply-adds and activations.
COUNTS = {
    "dense": (3 * DENSE, OUTPUTS),
    "autocast": (3 * DENSE, OUTPUTS),
    "validation": (3 * DENSE, OUTPUTS),
    "accumulation": (6 * DENSE, 2 * OUTPUTS),
    "checkpoint": (4 * DENSE, OUTPUTS),
    "reentrant": (4 * DENSE, OUTPUTS),
    "frozen_start": (FIRST + 3 * SECOND, OUTPUTS),
    "frozen_end": (3 * FIRST + 2 * SECOND, OUTPUTS),
    "attention": (3 * 10 * (4 * 8 * 8 + 2 * 8 * 16 + 2 * 5 * 8), 10 * (4 * 8 + 16 + 8 + 2 * 5 + 8)),
    "lstm": (3 * 10 * 16 * (8 + 4 + 4 + 4), 10 * 4 * 16),
    "transposed": (3 * 2 * 25 * 3 * 4 * 4, 2 * 4 * 100),
}
UNCOUNTED = ("sharded", "compiled", "compiled_later", "fault")
CASES = (*COUNTS, *UNCOUNTED, "resnet")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By case: what it printed without the hook and with it, and the hook's report."""
    folder = tmp_path_factory.mktemp("census")
    (folder / "train.py").write_text(PROGRAM)
    env = os.environ | {"OMP_NUM_THREADS": "1"}

    def run(variables):
        argv = [sys.executable, "train.py", *CASES]
        done = subprocess.run(argv, cwd=folder, env=variables, capture_output=True, text=True, check=True)
        assert len(done.stdout.splitlines()) == len(CASES), done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    plain, hooked = run(env), run(env | hook_env(env, folder, "sweep"))
    reports = {report.pid: report for report in read_reports(folder)}
    return {
        case: (without, within, reports[pid])
        for case, (_, without), (pid, within) in zip(CASES, plain, hooked, strict=True)
    }


@pytest.mark.parametrize("case", CASES)
def test_losses_random_numbers_and_compilations_are_as_without_it(runs, case):
    plain, hooked, report = runs[case]
    assert (hooked, report.steps) == (plain, 8)


@pytest.mark.parametrize("case", COUNTS)
def test_the_work_of_a_step(runs, case):
    found = runs[case][2].fingerprint
    counts = (found.gflops_per_step * 1e9 / 2, found.activations_m_per_step * 1e6)
    assert counts == pytest.approx(COUNTS[case])
    assert found.precision == ("bf16" if case == "autocast" else "fp32")


def test_frozen_parameters_count_too(runs):
    found = runs["frozen_start"][2].fingerprint
    assert (found.params_m * 1e6, found.trainable_params_m * 1e6) == pytest.approx((9 * 16 + 17 * 4, 17 * 4))


def test_a_resnet_agrees_with_the_catalog(runs):
    table = tomllib.loads((Path(__file__).parents[2] / "site_config" / "models.toml").read_text())
    listed = table.get("models", table)["resnet18"]
    found, scale = runs["resnet"][2].fingerprint, (224 / 32) ** 2
    head_gflops, head_m = 2 * 512 * 1000 / 1e9, 1000 / 1e6  # which do not grow with the image
    gflops = (found.gflops_per_step / 3 / 2 - head_gflops) * scale + head_gflops
    activations_m = (found.activations_m_per_step / 2 - head_m) * scale + head_m
    expected = (listed["params_m"], listed["gflops"], listed["activations_m"])
    assert (found.params_m, gflops, activations_m) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("case", UNCOUNTED)
def test_what_cannot_be_counted_still_has_a_pace(runs, case):
    found = runs[case][2].fingerprint
    assert (found.params_m, found.gflops_per_step, found.precision) == (None, None, None)
    assert found.step_s >= 0.002
    assert 0 < found.data_wait_share < 1
