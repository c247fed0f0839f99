"""How many of 120 calls of `spredict submit`, 40 at a time, get a limit on a real cluster.

Run from the checkout: python -m benchmarks.bursts

The first burst starts with no cached facts. Jobs are held, so that none runs.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.service.support import script, train
from tests.support.cluster import start_cluster
from tests.support.sandbox import Sandbox

JOBS, AT_ONCE = 120, 40
DEFAULT_LIMIT = "1:00:00"


def measure(box):
    train(box.site)
    box.write("job.sh", script(100, "#SBATCH --gres=gpu:v100:1"))
    with start_cluster() as cluster, ThreadPoolExecutor(AT_ONCE) as pool:
        box.env |= cluster.env
        for label in ("first burst", "second burst"):
            began = time.monotonic()
            ids = set(
                pool.map(lambda _: box.run("submit", "--parsable", "--hold", "job.sh").stdout, range(JOBS))
            )
            limits = cluster.run("squeue", "-h", "-o", "%l").split()
            filled = sum(limit != DEFAULT_LIMIT for limit in limits)
            took_s = time.monotonic() - began
            print(f"{label}: {len(ids)} ids, {len(limits)} queued, {filled} with a limit, in {took_s:.0f} s")
            cluster.run("scancel", *(job_id.strip() for job_id in ids))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="spredict-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        measure(Sandbox(Path(folder)))
