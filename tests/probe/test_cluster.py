"""Probes as jobs of a real Slurm, run by an ordinary user."""

import json
import shutil

import pytest

from slurm_predict.probe.chain import dependencies
from slurm_predict.units import parse_duration
from tests.support.cluster import wait_for
from tests.support.programs import need_confinement, running_in, snapshot, tiny_job, trainer

pytestmark = pytest.mark.usefixtures("overlay")

DISTRIBUTED = """\
import os, pathlib, torch, torch.distributed as dist
rank = int(os.environ["SLURM_PROCID"])
dist.init_process_group("gloo", rank=rank, world_size=2)
assert pathlib.Path("run/settings.txt").read_text() == "written by the script\\n"
data = torch.randn(1000, 4)
loader = torch.utils.data.DataLoader(data, 8, sampler=torch.utils.data.DistributedSampler(data))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(50_000):
    for batch in loader:
        model(batch).sum().backward()
        optimizer.step()
    torch.save(model.state_dict(), "checkpoint.pt")
    torch.save(model.state_dict(), f"run/rank-{rank}.pt")
"""
TWO_NODES = """\
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --partition=gpu --gres=gpu:1 --output=train.log
export GLOO_SOCKET_IFNAME=lo MASTER_ADDR=127.0.0.1
PORT=$(python -c "from socket import *; print(create_server(('127.0.0.1', 0)).getsockname()[1])")
export MASTER_PORT=$PORT
mkdir run
echo "written by the script" >run/settings.txt
srun --output train.log bash -c 'python train.py; touch finished-$SLURM_PROCID'
touch finished
"""


def jobs(cluster):
    return cluster.run("squeue", "-h", "-o", "%i %j").splitlines()


def test_a_probe_of_two_nodes_stops_cleanly(box, cluster, nvml):
    for node in ("a100-1", "v100-1"):
        nvml.add(1, node=node)
    for name, text in {
        "job.sh": TWO_NODES,
        "train.py": DISTRIBUTED,
        "train.log": "old",
        "checkpoint.pt": "old",
    }.items():
        box.write(name, text)
    box.become_ordinary()
    before = snapshot(box.work)

    done = box.run("probe", "--json", "--seconds=1", "job.sh")

    found = json.loads(done.stdout)["probe"]
    assert (found["pace"]["total_steps"], found["pace"]["kind"]) == (50_000 * 63, "exact")
    assert len(found["usage"]["gpus"]) == 2
    accounted = cluster.accounted(done.stderr.split("probing as job ")[1].split()[0], "NNodes")
    assert accounted == {"State": "COMPLETED", "NNodes": "2"}
    assert snapshot(box.work) == before
    assert not running_in(box)


def test_no_line_after_the_training_runs_on_either_node(box, cluster):
    """Unconfined, so that a line that did run would show."""
    box.env["SPREDICT_SANDBOX"] = "none"
    task = f"python train.py; touch {box.root}/finished-$SLURM_PROCID"
    tiny_job(box, f"srun bash -c '{task}'\ntouch {box.root}/finished", header="#SBATCH -N2")
    box.become_ordinary()
    box.run("probe", "--yes", "--seconds=0.5", "job.sh")
    wait_for(lambda: not jobs(cluster), "the probe to leave the queue")
    assert not list(box.root.glob("finished*"))
    assert not running_in(box)


@pytest.mark.parametrize("confinement", ["overlay", "landlock"])
def test_the_job_cannot_act_through_slurm(box, cluster, confinement):
    need_confinement(confinement)
    box.env["SPREDICT_SANDBOX"] = confinement
    box.write("epilog.sh", f"#!/bin/sh\ntouch {box.root}/epilog\n").chmod(0o755)
    box.write("kept.log", "old")
    # A copy of sbatch is not behind any shim, as a library that calls Slurm would not be.
    shutil.copy(shutil.which("sbatch"), box.work / "own-sbatch")
    body = f"""set -e
[[ $SLURM_ARRAY_TASK_ID == 3 && $SLURM_JOB_NAME == job.sh ]]
scontrol show job $SLURM_JOB_ID | grep -q "Command={box.work}/job.sh"
scontrol show job $SLURM_JOB_ID | grep -q "Requeue=0"
next=$(sbatch --parsable --hold job.sh)
{shutil.which("sbatch")} --hold job.sh || :
./own-sbatch --hold job.sh || :
scancel $OTHER
scontrol requeue $SLURM_JOB_ID
srun --out={box.work}/kept.log -e {box.work}/kept.log --task-epi {box.work}/epilog.sh --export=NONE \\
    /bin/sh -c 'echo new >{box.work}/kept.log' || :
srun -ul python train.py"""
    header = "#SBATCH --array=3-9 --requeue --mail-type=ALL --error=kept.log"
    tiny_job(box, body, header=header)
    box.become_ordinary()
    box.env["OTHER"] = box.command(
        "sbatch", "--parsable", "--hold", "-J", "other", "--wrap=true"
    ).stdout.strip()
    before = snapshot(box.work)

    said = box.run("probe", "--seconds=0.3", "job.sh").stderr

    assert all(f"`{name}` was not carried out" in said for name in ("sbatch", "scancel", "scontrol requeue"))
    wait_for(lambda: not any("probe" in job for job in jobs(cluster)), "the probe to leave the queue")
    assert jobs(cluster) == [f"{box.env['OTHER']} other"]
    assert snapshot(box.work) == before
    assert not (box.root / "epilog").exists()


def submit_with_probe(box, cluster, *options):
    """The real job is held by its user, so that it is still there to be looked at."""
    out = box.run("submit", "--probe", "--parsable", "--hold", *options, "job.sh").stdout
    assert out.strip().isdecimal()
    return out.strip()


def wait_for_the_probe(cluster):
    wait_for(lambda: not any("probe" in job for job in jobs(cluster)), "the probe to end")


def test_submit_with_a_probe_sets_the_limit_and_the_job_then_runs(box, cluster):
    tiny_job(box, program=trainer(steps=20), header="#SBATCH --comment=mine")
    box.become_ordinary()
    first = box.command("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    job = box.run("submit", "--probe", "--parsable", f"--dependency=afterok:{first}", "job.sh").stdout.strip()
    [probe] = [line.split()[0] for line in jobs(cluster) if "probe" in line]
    assert cluster.queued(job, "%E") == f"afterok:{first}(unfulfilled),afterany:{probe}(unfulfilled)"
    assert cluster.queued(job, "%l") == "1:00:00"

    cluster.run("scontrol", "release", first)

    accounted = cluster.accounted(job, "Timelimit", "Comment")
    assert (accounted["State"], accounted["Timelimit"]) == ("COMPLETED", "00:10:00")
    assert accounted["Comment"].startswith("mine spredict:v=1,source=probe,runtime_s=")
    assert (box.work / "finished").exists()
    assert not list((box.state / "probing").iterdir())


def test_a_users_own_limit_stands_unless_they_chose_to_tighten(box, cluster):
    tiny_job(box, program=trainer(steps=20), header="#SBATCH --time=5:00:00")
    kept, tightened = (submit_with_probe(box, cluster, *more) for more in ((), ("--set", "policy=tighten")))
    wait_for_the_probe(cluster)
    assert [parse_duration(cluster.queued(job, "%l")) for job in (kept, tightened)] == [5 * 3600, 600]
    assert "source=probe" in cluster.queued(kept, "%k")


def test_after_a_failed_probe_the_job_runs_as_written(box, cluster):
    tiny_job(box, program="raise SystemExit(1)")
    job = box.run("submit", "--probe", "--parsable", "job.sh").stdout.strip()
    assert cluster.accounted(job, "Timelimit") == {"State": "COMPLETED", "Timelimit": "01:00:00"}
    assert (box.work / "finished").exists()


def test_a_job_that_sbatch_refuses_leaves_no_probe(box, cluster):
    tiny_job(box)
    assert "Batch job submission failed" in box.refused(
        "submit", "--probe", "--comment", "x" * 2000, "job.sh"
    )
    wait_for_the_probe(cluster)


def test_no_wait_prints_the_probes_id_and_predict_finds_its_result(box, cluster):
    tiny_job(box)
    job = box.run("probe", "--no-wait", "--seconds=0.3", "-p", "cpu", "job.sh").stdout.strip()
    wait_for_the_probe(cluster)
    assert cluster.queued(job, "%T") == "COMPLETED"
    assert box.json("predict", "--json", "-p", "cpu", "job.sh")["total_steps"] == 100_000


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("", ("", "")),
        ("afterok:1:2,singleton", ("afterok:1:2", "afterok:1:2,singleton")),
        ("aftercorr:7", ("afterok:7", "aftercorr:7")),
        ("afterok:1?afterany:2", ("", None)),
    ],
)
def test_dependencies_are_merged(own, expected):
    assert dependencies(own) == expected
