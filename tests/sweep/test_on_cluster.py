"""Real Slurm, and real PyTorch. Slurm's GPUs are not real here, so the work is done on the CPU."""

import socket
import subprocess
import sys

import pytest

from slurm_predict.slurm.client import SlurmClient
from slurm_predict.stepmodel.measurement_files import load_measurements
from slurm_predict.sweep import rows
from slurm_predict.units import parse_duration
from tests.support.cluster import start_cluster, wait_for
from tests.sweep.plans import BRIEF, STEPPING, own_plan, places_of, run, runner_of

PLAN = f"""{BRIEF}
[[grid]]
workload = "resnet18"
input_size = 32
batch_per_gpu = [2, 6]
node_type = ["cpu", "v100"]
cpus = 1
"""
JOB = f"""#!/bin/bash
#SBATCH --partition=cpu
{sys.executable} -m slurm_predict.workloads --model resnet18 --input-size 32 --batch-size 4 --steps 10
"""


def test_an_ordinary_user_sweeps_trains_and_submits(box, cluster):
    box.write("plan.toml", PLAN)
    box.write("train.sh", JOB)
    box.become_ordinary()
    swept = box.json("sweep", "run", "--json", "plan.toml")
    assert swept["states"] == {"measured": 4}, swept
    assert {point["host"] for point in swept["points"]} == {"cpu1", "v100-1"}
    assert all(point["startup_s"] > 0 and "torch" in point["versions"] for point in swept["points"])
    box.run("sweep", "collect")
    measured = {(row.point.gpu, row.point.node_type) for row in load_measurements(places_of(box))}
    assert measured == {("none", "cpu-epyc-32c-120g"), ("none", "v100x2-xeon-32c-190g")}
    box.run("train")

    predicted = box.json("predict", "--json", "train.sh")
    job_id = box.run("submit", "--parsable", "train.sh").stdout.strip()
    job = cluster.accounted(job_id, "User", "Timelimit", "Comment")
    assert (job["State"], job["User"]) == ("COMPLETED", box.user)
    assert parse_duration(job["Timelimit"]) == predicted["limit_s"] < 7 * 86400
    assert job["Comment"].startswith("spredict:v=1,source=sweep,runtime_s=")


def test_slurm_gives_each_point_what_it_asks_for(box, cluster, nvml):
    nvml.add(4, node="a100-1")
    comment = '--comment=it\'s a "test" # $(x) \\n'
    command = (
        f"""squeue -h -j $SLURM_JOB_ID -o "%C %m %k" >$SPREDICT_GPUS_PER_NODE-$SPREDICT_CPUS; {STEPPING}"""
    )
    grids = (
        "batch_per_gpu = 8\nnode_type = 'a100'\ngpus_per_node = 2\ncpus = 3\nhost_memory_mib = 2048\n"
        "[[grid]]\nworkload = 'own'\nbatch_per_gpu = 8\nnode_type = 'a100'\ncpus = 5\ncpu_energy = true\n"
        "host_memory_mib = 1024\ncpu_freq_mhz = 100"
    )
    shared, whole, slow = run(
        box, own_plan(command, grids, f"{BRIEF}sbatch = '''{comment}'''"), SlurmClient()
    )
    assert (box.work / "2-3").read_text() == f"3 2G {comment.partition('=')[2]}\n"
    assert (box.work / "1-5").read_text().startswith("64 1G ")
    assert [len(standing.result.usage.gpus) for standing in (shared, whole)] == [2, 1]
    assert slow.state == "skipped"  # this Slurm cannot set frequencies


def test_a_cancelled_point_is_run_again(box, cluster):
    plan = own_plan(f"[[ -e began ]] || {{ touch began; exec sleep 600; }}\n{STEPPING}", "batch_per_gpu = 1")
    runner = runner_of(box, "partition = 'cpu'\n" + plan, SlurmClient())
    runner.submit(runner.to_do())
    wait_for((box.work / "began").exists, "the point to start")
    (running,) = runner.standings()
    assert running.state == "running"
    runner.scheduler.cancel([running.job_id])
    assert [standing.state for standing in runner.wait()] == ["interrupted"]
    runner.submit(runner.to_do())
    assert [standing.state for standing in runner.wait()] == ["measured"]


@pytest.fixture
def twin_nodes(box, monkeypatch):
    """A cluster in which cpu1 has a twin."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    twin = "NodeName=cpu2 NodeAddr=127.0.0.1 Sockets=1 ThreadsPerCore=1 CoresPerSocket=32 RealMemory=128000"
    with start_cluster(CLUSTER_CONF=f"{twin} Features=epyc Port={port}") as cluster:
        box.env |= cluster.env | {"GLOO_SOCKET_IFNAME": "lo"}
        monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
        (cluster.folder / "spool" / "cpu2").mkdir()
        env = {"PATH": f"{box.env['PATH']}:/usr/sbin"}
        with box.start("slurmd", "-D", "-N", "cpu2", env=env, stderr=subprocess.DEVNULL) as slurmd:
            try:
                wait_for(lambda: cluster.run("sinfo", "-hNn", "cpu2", "-o", "%t") == "idle\n", "cpu2")
                yield
                cluster.cancel_all()
            finally:
                slurmd.terminate()


def test_two_nodes_train_together_and_a_fault_on_the_second_is_told(box, twin_nodes, rapl):
    rapl.draw(100)
    grid = "batch_per_gpu = 2\nnode_type = 'cpu'\nnodes = 2\ncpus = 1\n"
    fault = "((NODE_RANK == 0)) || { echo MemoryError; exit 1; }; exec sleep 600"
    plan = own_plan(
        fault, f"{grid}[[grid]]\nworkload = 'resnet18'\ninput_size = 32\nstorage = '{box.root}'\n{grid}"
    )
    faulty, trained = run(box, plan, SlurmClient())
    assert (faulty.state, faulty.result.host) == ("out_of_memory", "cpu2")
    assert trained.state == "measured", trained.reason
    assert "step=1 total_steps=1000000000 samples=4 " in trained.log.read_text()
    row = rows.measurement(trained.result)
    assert (row.point.nodes, row.point.gpu, row.point.loader_workers) == (2, "none", 1)
    assert row.data_wait_s > 0
    assert trained.result.usage.cpu_energy_j is not None
    assert row.cpu_power_w is None  # the nodes were not exclusive
