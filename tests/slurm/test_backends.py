"""One contract for Slurm's commands and for pyslurm, on a real cluster."""

import getpass
import time
from importlib.util import find_spec

import pytest

from slurm_predict.errors import SlurmError
from slurm_predict.records.cluster import NodeType, Partition
from slurm_predict.slurm import pyslurm_backend
from slurm_predict.slurm.accounting import ended_slices, jobs_by_id
from slurm_predict.slurm.client import SlurmClient
from tests.support.cluster import wait_for


# pyslurm is compiled for one release of Slurm, and not for Debian's. It is tested where it is installed.
@pytest.fixture(params=["commands", "pyslurm"] if find_spec("pyslurm") else ["commands"])
def backend(request, cluster, monkeypatch):
    monkeypatch.setenv("SPREDICT_BACKEND", request.param)
    assert (pyslurm_backend.problem() is None) == (request.param == "pyslurm")


def finished(job_ids, since, count):
    def ask():
        jobs = jobs_by_id(job_ids, since=since)
        return len(jobs) == count and all(job.finished for job in jobs) and {job.job_id: job for job in jobs}

    return wait_for(ask, "accounting")


def test_nodes_and_partitions(backend):
    found = SlurmClient().cluster()
    assert found.node_types == (
        NodeType(
            "a100x4-epyc-64c-500g", "a100", 4, 64, 512000, ("a100", "epyc"), ("all", "gpu"), ("a100-1",)
        ),
        NodeType("cpu-epyc-32c-120g", None, 0, 32, 128000, ("epyc",), ("all", "cpu"), ("cpu1",)),
        NodeType(
            "v100x2-xeon-32c-190g", "v100", 2, 32, 192000, ("v100", "xeon"), ("all", "gpu"), ("v100-1",)
        ),
    )
    assert set(found.partitions) == {
        Partition("all", 3600, 2 * 86400, is_default=True, memory_per_cpu_mib=1000),
        Partition("cpu", None, 7 * 86400, memory_per_cpu_mib=1000),
        Partition("gpu", 4 * 3600, 86400, memory_per_cpu_mib=1000),
    }
    assert (found.name, found.enforces_limits) == ("test", False)


def test_accounting(backend, cluster, box):
    since = time.time() - 2

    def submit(*options, wrap="true"):
        return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *options, "--wrap", wrap).strip()

    gpu = submit(
        "-p", "gpu", "--gres=gpu:v100:2", "-c", "3", "--mem=2G", "-t", "90", "-J", "a|b", wrap="exit 3"
    )
    array = submit("--array=0,5")
    requeued = submit(
        wrap='[ -n "$SLURM_RESTART_COUNT" ] || { sleep 1; scontrol requeue $SLURM_JOB_ID; sleep 99; }'
    )
    wait_for(lambda: cluster.queued(requeued, "%r") == "BeginTime", "the requeue")
    cluster.run("scontrol", "update", f"job={requeued}", "StartTime=now+3")  # at once, its launch often fails

    jobs = finished([gpu, array, requeued], since, 4)
    job = jobs[gpu]
    assert (job.state, job.user, job.name, job.partition) == ("FAILED", getpass.getuser(), "a|b", "gpu")
    assert (job.gpus, job.gpu_type, job.cpus, job.nodes, job.memory_mib) == (2, "v100", 3, 1, 2048)
    assert (job.time_limit_s, job.energy_j, job.elapsed_s) == (5400, None, job.end - job.start)
    assert [jobs[f"{array}_{task}"].state for task in (0, 5)] == ["COMPLETED"] * 2
    assert (jobs[requeued].state, jobs[requeued].slices) == ("COMPLETED", 2)
    window = [row.job_id for row in ended_slices(since, time.time() + 1) if row.job_id in jobs]
    assert sorted(window) == sorted([*jobs, requeued])


def test_a_broken_pyslurm_leaves_the_commands_to_answer(cluster, tmp_path, monkeypatch):
    (tmp_path / "pyslurm.py").write_text("import os; os._exit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert len(SlurmClient().cluster().node_types) == 3
    monkeypatch.setenv("SPREDICT_BACKEND", "pyslurm")
    with pytest.raises(SlurmError):
        SlurmClient().cluster()
