"""Slurm and its local stand-in behind one interface."""

import os

import pytest

from slurm_predict.errors import SlurmError
from slurm_predict.slurm.client import SlurmClient, job_id_in
from slurm_predict.slurm.this_machine import LocalScheduler
from tests.support.cluster import wait_for


@pytest.fixture(params=["local", "slurm"])
def scheduler(request):
    if request.param == "local":
        return LocalScheduler()
    request.getfixturevalue("cluster")
    return SlurmClient()


def test_an_array_runs_with_its_environment(scheduler, box):
    script = box.write("job.sh", '#!/bin/bash\necho "$SLURM_ARRAY_TASK_ID $WORD $PWD"\n')
    options = ["--array=1-5:4%1", "--output=%a.out", f"--chdir={box.work}"]
    job_id = scheduler.submit(script, options, env=os.environ | {"WORD": "c"})
    wait_for(lambda: not scheduler.queued([job_id]), "the array")
    assert [(box.work / f"{n}.out").read_text() for n in (1, 5)] == [f"{n} c {box.work}\n" for n in (1, 5)]
    assert any(partition.is_default for partition in scheduler.cluster().partitions)


def test_a_missing_script_is_an_error(scheduler, box):
    with pytest.raises(SlurmError, match="nowhere"):
        scheduler.submit(box.work / "nowhere.sh")


def test_the_queue(cluster, box, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "running")
    client = SlurmClient()
    job_id = client.submit(box.write("job.sh", "#!/bin/sh\n"), ["--hold", "--array=0-1"], cwd=box.work)
    client.set_time_limit(job_id, 90 * 60)
    assert [(job.job_id, job.state, job.time_limit_s) for job in client.queued([job_id])] == [
        (f"{job_id}_{task}", "PENDING", 5400) for task in (0, 1)
    ]
    client.cancel([job_id])
    assert client.queued([job_id]) == client.queued(["999999"]) == []


@pytest.mark.parametrize(
    "said",
    ["42\n", "42;other\n", "Submitted batch job 42 on cluster x\n", "Quota: 7\nSubmitted batch job 42\n"],
)
def test_job_ids(said):
    assert job_id_in(said) == "42"
