"""What the plugin costs sbatch: 1,000 submissions, 8 at a time, on two real clusters, one without it.

Run from the checkout: python -m benchmarks.submissions [--one-script] [--in-turn]

The plugin is the shipped one, and the service fills and guards every limit. No two scripts are alike,
unless --one-script is given. With --in-turn, each submission waits for the one before.
The clusters take turns in rounds of 100, so that noise falls on both. Jobs are held, so that none runs.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.service.support import plugin_text, running_service, train, write_settings
from tests.support.cluster import start_cluster
from tests.support.sandbox import Sandbox

JOBS, AT_ONCE, ROUND = 1000, 8, 100
MOST_RATIO = 1.5
SCRIPT = """#!/bin/bash
#SBATCH --job-name=run-{number}
#SBATCH --gres=gpu:v100:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --output=%x-%j.out
set -euo pipefail
module load cuda
BATCH=${{BATCH:-{batch}}}
OUT=$HOME/runs/$SLURM_JOB_ID
mkdir -p "$OUT"
srun python train.py --model resnet50 --batch-size $BATCH --max-steps {steps} \\
    --lr 0.1 --seed {number} --output-dir "$OUT"
"""


def submit(path, env):
    began = time.perf_counter()
    done = subprocess.run(["sbatch", "--parsable", "--hold", path], env=env, capture_output=True, check=False)
    return 1000 * (time.perf_counter() - began), done.stdout.decode().strip()


def report(name, cluster, results):
    """Returns the median, whether every job is in the queue exactly once, and how many were filled."""
    times = [ms for ms, _ in results]
    rows = [line.split() for line in cluster.run("squeue", "-h", "-o", "%i %l").splitlines()]
    whole = sorted(job_id for job_id, _ in rows) == sorted(job_id for _, job_id in results)
    filled = sum(limit != "1:00:00" for _, limit in rows)
    median, high = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(
        f"{name:14} median {median:5.1f} ms, 99% {high:5.1f} ms;"
        f" {len(rows)} of {len(results)} queued, {filled} filled"
    )
    return median, whole, filled


def measure(box):
    socket_path = box.root / "service.sock"
    plugin = box.write(box.root / "etc" / "job_submit.lua", plugin_text(socket_path))
    paths = [
        box.write(f"{n}.sh", SCRIPT.format(number=n, batch=16 + n % 97, steps=100 + n)) for n in range(JOBS)
    ]
    if "--one-script" in sys.argv:
        paths = paths[:1] * JOBS
    train(box.site)
    write_settings(box, socket_path, mode="fill", guard=True, poll_s=30)
    with (
        start_cluster() as plain,
        start_cluster(CLUSTER_CONF="JobSubmitPlugins=lua", CLUSTER_ETC=plugin.parent) as plugged,
        ThreadPoolExecutor(1 if "--in-turn" in sys.argv else AT_ONCE) as pool,
    ):
        box.env |= plugged.env
        results = {plain: [], plugged: []}
        with running_service(box):
            for at in range(0, JOBS, ROUND):
                for cluster, found in results.items():
                    found.extend(pool.map(submit, paths[at : at + ROUND], [box.env | cluster.env] * ROUND))
        without_ms, _, _ = report("without plugin", plain, results[plain])
        with_ms, whole, filled = report("with plugin", plugged, results[plugged])
    lost = "none" if whole else "SOME"
    print(f"ratio of the medians {with_ms / without_ms:.2f} (at most {MOST_RATIO}); {lost} lost")
    # A plugin that has paused is fast too.
    return whole and with_ms <= MOST_RATIO * without_ms and filled >= 0.95 * JOBS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="spredict-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        sys.exit(not measure(Sandbox(Path(folder))))
