"""With the real PyTorch: `torch.compile` does the same with the hook as without, and steps still count."""

import json
import os
import subprocess
import sys

import pytest

from slurm_predict.watch.hook_report import hook_env, read_reports

PROGRAM = """
import json, os, pickle, sys
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

class Plain(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(parameter.grad)

def train(case):
    torch.manual_seed(0)
    backend = CompileCounterWithBackend("aot_eager" if case == "model" else "eager")
    model = torch.nn.Linear(4, 4)
    optimizer = (Plain if case == "whole_optimizer" else torch.optim.Adam)(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=case == "scaled_step")
    loader = torch.utils.data.DataLoader(torch.randn(24, 4), batch_size=2, shuffle=True)
    forward = torch.compile(model, backend=backend, fullgraph=True) if case == "model" else model

    if case.endswith("optimizer"):
        optimizer.step = torch.compile(optimizer.step, backend=backend, fullgraph=case == "whole_optimizer")

    def train_step(batch):
        optimizer.zero_grad()
        loss = forward(batch).sum()
        scaler.scale(loss).backward()
        if case == "scaled_step":
            scaler.step(optimizer)
        else:
            optimizer.step()
        scaler.update()

    if case.endswith("step"):
        train_step = torch.compile(train_step, backend=backend)
    compiled = []
    for epoch in range(2):
        for batch in loader:
            train_step(batch)
        compiled.append(counters["frames"]["total"])
    pickle.dumps((optimizer, loader, scaler, torch.autograd.backward))
    return {
        "graphs": [backend.frame_count, backend.op_count],
        "breaks": sorted((why.splitlines()[0], count) for why, count in counters["graph_break"].items()),
        "numbers": [model.weight.sum().item(), torch.rand(1).item()],
        "frames": compiled,
    }

def child(case):
    print(json.dumps([os.getpid(), train(case)]), flush=True)
    sys.exit()

def next_case():
    for case in sys.argv[1:]:  # each in a fork, since importing takes longer than they do
        if os.fork() == 0:
            return case
        os.wait()
    sys.exit()

child(next_case())
"""
CASES = ("model", "optimizer", "whole_optimizer", "step", "scaled_step")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """By case: what it printed without the hook and with it, and the hook's report."""
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "train.py").write_text(PROGRAM)
    env = os.environ | {"OMP_NUM_THREADS": "1"}

    def run(variables):
        argv = [sys.executable, "train.py", *CASES]
        done = subprocess.run(argv, cwd=folder, env=variables, capture_output=True, text=True, check=True)
        assert len(done.stdout.splitlines()) == len(CASES), done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    plain, hooked = run(env), run(env | hook_env(env, folder))
    reports = {report.pid: report for report in read_reports(folder)}
    return {
        case: (without, within, reports.get(pid))
        for case, (_, without), (pid, within) in zip(CASES, plain, hooked, strict=True)
    }


@pytest.mark.parametrize("case", CASES)
def test_it_adds_no_graph_break_or_compilation(runs, case):
    plain, hooked, _ = runs[case]
    assert plain["graphs"][0] > 0
    for name in ("graphs", "breaks", "numbers"):
        assert hooked[name] == plain[name]
    assert hooked["frames"][0] == hooked["frames"][1] <= plain["frames"][1]


@pytest.mark.parametrize("case", CASES)
def test_compiled_steps_are_counted(runs, case):
    *_, report = runs[case]
    assert (report.steps, report.forecast.total_steps, report.forecast.kind) == (24, 24, "exact")
