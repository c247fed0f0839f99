"""What the watcher and its hook cost a training, with steps of 20 ms and of 2 ms.

usage: python benchmarks/record_overhead.py [RUNS]

A busy machine changes a job's speed by far more than the hook does, so each job is its own control. Its
steps take turns: one goes through PyTorch as it finds it, and the next around whatever is hooked. The
difference in CPU time is the hook's cost, with its reports. A job with `--no-record` shows what the
method gives for no cost at all. The first steps, in which the hook finds the total, are timed apart.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

STEPS = {0.02: 400, 0.002: 3000}  # by the length of a step
EARLY_STEPS = 8
TRAIN = """
import inspect, json, os, sys, time
from pathlib import Path
import torch

step_s, steps, early_steps = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
hooks = sys.modules["torch.optim.optimizer"]
pre_hooks, post_hooks = hooks._global_optimizer_pre_hooks, hooks._global_optimizer_post_hooks
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batches = iter(torch.utils.data.DataLoader(torch.ones(2 * steps + 1, 8)))
as_found = (type(batches).__next__, torch.autograd.backward, pre_hooks, post_hooks)
bare = (inspect.unwrap(as_found[0]), inspect.unwrap(as_found[1]), type(pre_hooks)(), type(post_hooks)())

def watcher_cpu_s():
    spent_s = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.environ["XDG_STATE_HOME"].encode() in (process / "cmdline").read_bytes():
                spent_s += sum(int(p.read_text().split()[0]) for p in process.glob("task/*/schedstat")) / 1e9
        except OSError:
            pass
    return spent_s

def timed_step(way):
    next_batch, backward, hooks._global_optimizer_pre_hooks, hooks._global_optimizer_post_hooks = way
    busy_until = time.process_time() + step_s
    while time.process_time() < busy_until:
        pass
    start = time.process_time()
    backward(model(next_batch(batches)).sum())
    optimizer.step()
    return time.process_time() - start

timed_step(bare)
extra_s = []
for step in range(steps):
    if step == early_steps:
        watcher_s, start = watcher_cpu_s(), time.perf_counter()
    extra_s.append(timed_step(as_found) - timed_step(bare))
print(json.dumps({
    "early_s": sum(extra_s[:early_steps]),
    "step_s": sum(extra_s[early_steps:]) / (steps - early_steps),
    "watcher": (watcher_cpu_s() - watcher_s) / (time.perf_counter() - start),
}))
"""


def run(folder: str, flag: str) -> dict[str, float]:
    env = os.environ | {"XDG_STATE_HOME": f"{folder}/state", "SPREDICT_SITE": folder, "OMP_NUM_THREADS": "1"}
    argv = [sys.executable, "-m", "slurm_predict", "submit", "--local", flag, "job.sh"]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=True)
    result: dict[str, float] = json.loads(done.stdout)
    return result


def measure(step_s: float, steps: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAIN)
        command = f"{sys.executable} train.py {step_s} {steps} {EARLY_STEPS}"
        Path(folder, "job.sh").write_text(f"#!/bin/bash\n{command}\n")
        plain = [run(folder, "--no-record") for _ in range(runs)]
        watched = [run(folder, "--record") for _ in range(runs)]
        records = [json.loads(path.read_text()) for path in Path(folder).glob("state/*/runs/ended/*")]
    counted = [record["data"]["outcome"]["steps"] for record in records]
    assert counted.count(steps) == runs, f"the hook did not count every step: {counted}"
    print(f"{steps} steps of {step_s * 1000:g} ms, {runs} runs")
    for name, results in (("--no-record", plain), ("--record", watched)):
        shares = sorted(each["step_s"] / step_s for each in results)
        print(
            f"  {name}: {median(shares) * step_s * 1e6:+.0f} us a step, {median(shares):+.2%}"
            f" (from {shares[0]:+.2%} to {shares[-1]:+.2%})"
        )
    print(f"  finding the total, once: {median(each['early_s'] for each in watched):.2f} s")
    print(f"  the watcher's process: {median(each['watcher'] for each in watched):.2%} of one core")


if __name__ == "__main__":
    for step_s, steps in STEPS.items():
        measure(step_s, steps, int(sys.argv[1]) if sys.argv[1:] else 3)
