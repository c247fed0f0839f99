"""A job's peak host memory: its own, without page cache, and with shared pages counted once."""

import pytest

from slurm_predict.watch.host_memory import cgroup_mib

MIB = 2**20
V1 = f"rss 0\ntotal_cache {900 * MIB}\ntotal_rss {300 * MIB}\ntotal_rss_huge {MIB}\ntotal_shmem {20 * MIB}\n"
V2 = f"anon {300 * MIB}\nfile {900 * MIB}\nshmem {20 * MIB}\nanon_thp {MIB}\ninactive_anon {MIB}\n"
# Four processes share 200 MiB, and hold it until the watcher has stored that much.
HOLDS = """
import glob, json, os, time
block = b"1" * 200 * 2**20
os.fork(), os.fork()
def stored():
    files = glob.glob(os.environ["XDG_STATE_HOME"] + "/spredict/runs/meterings/*/slice-*.json")
    return any((json.load(open(file))["data"]["host_memory_mib"] or 0) > 200 for file in files)
deadline = time.time() + 120
while not stored() and time.time() < deadline:
    time.sleep(0.2)
"""


@pytest.mark.parametrize(
    ("line", "folder", "stat", "expected"),
    [
        ("4:memory:/slurm/uid_7/job_5/step_batch/task_0", "memory/slurm/uid_7/job_5", V1, 320),
        ("0::/slurmstepd.scope/job_5/step_batch/user/task_0", "slurmstepd.scope/job_5", V2, 320),
        ("0::/slurmstepd.scope/job_5/step_batch/user/task_0", "elsewhere", V2, 0),
        ("0::/system.slice/slurmd.service", "system.slice/slurmd.service", V2, 0),
    ],
)
def test_only_the_jobs_own_cgroup_is_read(box, line, folder, stat, expected):
    box.write("proc/self/cgroup", f"5:devices:/\n{line}\n")
    box.write(f"sys/fs/cgroup/{folder}/memory.stat", stat)
    assert cgroup_mib({"SLURM_JOB_ID": "5"}, box.work) == expected
    assert cgroup_mib({"SLURM_JOB_ID": "5", "SPREDICT_JOB_ID": "9"}, box.work) == 0


def test_the_tasks_of_srun_are_seen(box, cluster):
    box.write("holds.py", HOLDS)
    box.write("job.sh", "#!/bin/bash\nsrun python holds.py\n")
    cluster.accounted(box.run("submit", "--parsable", "job.sh").stdout.strip())
    (job,) = box.json("jobs", "--json")
    assert 200 < job["host_memory_mib"] < 350
