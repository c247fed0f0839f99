"""`spredict run` in jobs of the real Slurm, whose nodes have simulated GPUs."""

import json

import pytest

BOTH_WAYS = """#!/bin/bash
spredict run --output outside.json -- srun sh -c 'echo SPREDICT_PROGRESS samples=5; sleep 1'
srun spredict run --output inside.json -- sleep 1
"""


@pytest.fixture
def gpus(nvml):
    return nvml.add(4, "a100-1", energy_mj=None, power_mw=300_000), nvml.add(2, "v100-1", energy_mj=None)


@pytest.mark.parametrize(
    "request_words",
    [
        "-N2 --ntasks-per-node=3 --gres=gpu:2",
        "-N2 --ntasks-per-node=2 --gpus-per-task=1 --mem=1G",
        "-w a100-1 --gres=gpu:2 : -p gpu -w v100-1 --gres=gpu:2",
    ],
)
def test_each_gpu_of_the_job_counts_once_however_it_is_launched(box, cluster, gpus, request_words):
    a100s, v100s = gpus
    box.write("job.sh", BOTH_WAYS)
    box.become_ordinary()
    job = box.command("sbatch", "--parsable", "-o", "log", "-p", "gpu", *request_words.split(), "job.sh")
    state = cluster.accounted(job.stdout.strip())["State"]
    log = (box.work / "log").read_text()
    assert state == "COMPLETED", log
    for name in ("outside.json", "inside.json")[: 1 if ":" in request_words.split() else 2]:
        usage = json.loads((box.work / name).read_text())
        assert [gpu["uuid"] for gpu in usage["gpus"]] == [gpu.uuid for gpu in (*a100s[:2], *v100s)], log
        assert list(usage["nodes"]) == ["a100-1", "v100-1"]
        # A rank may start late on a busy machine, but each GPU is seen for the command's second at least.
        assert 1000 <= usage["gpu_energy_j"] <= 1001 * usage["elapsed_s"]
    assert log.count("GPU energy: ") == 2
    assert "srun:" not in log


def test_nodes_with_different_numbers_of_tasks_are_metered_whole(box, cluster, gpus):
    box.write("job.sh", "#!/bin/bash\nspredict run --output usage.json -- sleep 1\n")
    box.command("sbatch", "-W", "-olog", "-pgpu", "-N2", "-n5", "--gpus-per-task=1", "--mem=1G", "job.sh")
    usage = json.loads((box.work / "usage.json").read_text())
    assert len({gpu["uuid"] for gpu in usage["gpus"]}) == 5, (box.work / "log").read_text()


def test_from_a_login_shell_only_the_allocated_nodes_count(box, cluster, gpus, nvml):
    nvml.add(1)
    request = "-p", "gpu", "-w", "v100-1", "--gres=gpu:1"
    box.command("salloc", *request, "spredict", "run", "--output", "usage.json", "srun", "true")
    usage = json.loads((box.work / "usage.json").read_text())
    assert [gpu["uuid"] for gpu in usage["gpus"]] == [gpus[1][0].uuid]
    assert list(usage["nodes"]) == ["v100-1"]
