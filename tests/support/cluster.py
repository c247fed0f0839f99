"""A real three-node Slurm on loopback; see tests/cluster.sh."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import need, unavailable

SCRIPT = Path(__file__).parent.parent / "cluster.sh"
ENDED = ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY")


def wait_for(condition, what, timeout_s=180):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "etc" / "slurm.conf")}

    def run(self, *argv, check=True, **options):
        """A Slurm command's stdout, as the cluster's admin."""
        argv = [str(word) for word in argv]
        done = subprocess.run(
            argv, env=os.environ | self.env, capture_output=True, text=True, check=False, **options
        )
        assert not (check and done.returncode), f"{argv}: {done.stderr}"
        return done.stdout

    def queued(self, job_id, field):
        """One squeue field, such as `%l`."""
        return self.run("squeue", "-h", "-t", "all", "-j", job_id, "-o", field).strip()

    def accounted(self, job_id, *fields):
        """Wait until the job has ended and accounting has it; return `State` and the fields."""

        def ended():
            text = self.run(
                "sacct",
                "-nPX",
                "-j",
                job_id,
                "-E",
                "now+30days",
                "-o",
                ",".join(["State", *fields, "Partition"]),
            )
            rows = [line.split("|") for line in text.splitlines()]
            # The end of a very short job can reach accounting before the rest of its record.
            return rows and all(row[0].startswith(ENDED) and row[-1] for row in rows) and rows[-1][:-1]

        return dict(zip(["State", *fields], wait_for(ended, f"job {job_id} to end"), strict=True))

    def cancel_all(self):
        if jobs := set(self.run("squeue", "-h", "-o", "%F").split()):
            self.run("scancel", *jobs, check=False)


@contextmanager
def start_cluster(**variables):
    """`variables` are those of cluster.sh: CLUSTER_CONF, CLUSTER_ETC, CLUSTER_SPEEDUP, CLUSTER_REQUEUE_S."""
    need("munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd", "sbatch")
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    env = os.environ | {name: str(value) for name, value in variables.items()}
    try:
        up = subprocess.run([SCRIPT, "up", folder], env=env, capture_output=True, text=True, check=False)
        if "must resolve to 127.0.0.1" in up.stderr or "is not installed" in up.stderr:
            unavailable(up.stderr.strip())
        assert up.returncode == 0, up.stderr
        yield Cluster(folder)
    finally:
        subprocess.run([SCRIPT, "down", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)
