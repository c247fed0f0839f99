"""What `submit --record` costs a training with 20 ms steps.

usage: python benchmarks/record_overhead.py [PAIRS]

The same job runs with and without recording, in turns. Each step keeps the CPU busy for a fixed time,
so whatever a step takes beyond that is overhead. CPU time shows it even on a busy machine. The meter is
another process, which would compete with a job that uses every core.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

STEP_S, STEPS = 0.02, 500
TRAIN = f"""
import json, os, time
from pathlib import Path
import torch

def meter_cpu_s():
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.environ["XDG_STATE_HOME"].encode() in (process / "cmdline").read_bytes():
                return sum(int(p.read_text().split()[0]) for p in process.glob("task/*/schedstat")) / 1e9
        except OSError:
            pass
    return 0

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
meter_s, cpu_s, start = meter_cpu_s(), time.process_time(), time.perf_counter()
for step in range({STEPS}):
    busy_until = time.process_time() + {STEP_S}
    while time.process_time() < busy_until:
        pass
    model(torch.ones(8)).sum().backward()
    optimizer.step()
print(json.dumps([time.perf_counter() - start, time.process_time() - cpu_s, meter_cpu_s() - meter_s]))
"""


def main(pairs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAIN)
        Path(folder, "job.sh").write_text(f"#!/bin/bash\n{sys.executable} train.py\n")
        env = os.environ | {
            "XDG_STATE_HOME": f"{folder}/state",
            "SPREDICT_SITE": folder,
            "OMP_NUM_THREADS": "1",
        }

        def run(*flags: str) -> list[float]:
            argv = [sys.executable, "-m", "slurm_predict", "submit", "--local", *flags, "job.sh"]
            return json.loads(
                subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=True).stdout
            )

        results = [(run(), run("--record")) for _ in range(pairs)]
        counted = [
            json.loads(p.read_text())["data"]["outcome"]["steps"]
            for p in Path(folder).glob("state/*/runs/ended/*")
        ]
    assert counted.count(STEPS) == pairs, f"the hook did not count every step: {counted}"
    print(f"{STEPS} steps of {STEP_S * 1000:g} ms, {pairs} pairs")
    for column, name in enumerate(("wall time", "CPU time")):
        slower = sorted(recorded[column] / plain[column] - 1 for plain, recorded in results)
        print(f"{name}: {median(slower):+.2%} (from {slower[0]:+.2%} to {slower[-1]:+.2%})")
    share = median(meter_s / wall_s for _, (wall_s, _, meter_s) in results)
    print(f"the meter's CPU time: {share:.2%} of one core")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
