"""The peak of a job's host memory on this node. Page cache is left out, since the kernel gives it back."""

import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_MOST_PROCESSES = 256  # below one root
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_CONF", "SLURMD_NODENAME", "SPREDICT_JOB_ID")
_JOB_CGROUP = re.compile(r"^\d+:(memory|):/(.+)/step_batch\b", re.MULTILINE)


class MemoryPeak:
    peak_mib: float | None = None

    def sample_until(self, stopped: threading.Event) -> None:
        """Needs a thread of its own, since reading a process that waits for a file system waits too."""
        pause_s = 0.5
        while not stopped.wait(pause_s):
            cpu_before_s = time.thread_time()
            used_mib = cgroup_mib(os.environ) or processes_mib(os.environ)
            self.peak_mib = max(self.peak_mib or 0, used_mib) or None
            # Sampling may take one percent of a CPU, however large the job is.
            pause_s = max(100 * (time.thread_time() - cpu_before_s), 0.5)


def cgroup_mib(env: Mapping[str, str], root: Path = Path("/")) -> float:
    """Zero unless Slurm gave this job a memory cgroup. Its own peak counter would include page cache."""
    if "SPREDICT_JOB_ID" in env:  # a local run may be only a part of some Slurm job
        return 0
    with suppress(OSError):
        for controller, job in _JOB_CGROUP.findall((root / "proc/self/cgroup").read_text()):
            stat = root / "sys/fs/cgroup" / controller / job / "memory.stat"
            if used_bytes := _sum_of(stat, "total_rss|total_shmem" if controller else "anon|shmem"):
                return used_bytes / 2**20
    return 0


def processes_mib(env: Mapping[str, str]) -> float:
    """srun's tasks do not descend from the script, so the job's processes are found by their variables."""
    marks = {os.fsencode(f"{name}={env[name]}") for name in _JOB_VARIABLES if name in env}
    members: set[int] = set()
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(OSError):
            if pid not in members and marks <= set(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")):
                members.update([pid, *descendants(pid)])
    # Pss divides each shared page among its users. Kernels before 5.3 do not tell its kinds apart.
    files = (Path(f"/proc/{pid}/smaps_rollup") for pid in members)
    return sum(_sum_of(file, "Pss_Anon|Pss_Shmem") or _sum_of(file, "Pss") for file in files) / 1024


def _sum_of(file: Path, names: str) -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(rf"^(?:{names}):? +(\d+)", file.read_text(), re.MULTILINE)))
    return 0


def descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with suppress(OSError):
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            found += map(int, children[: _MOST_PROCESSES - len(found)])
    return found[1:]
