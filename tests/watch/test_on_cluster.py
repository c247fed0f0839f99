"""Watched jobs on a real Slurm, as an ordinary user."""

import json

import pytest

from slurm_predict.site.places import locate
from slurm_predict.watch.metered import load_metered, load_meterings
from slurm_predict.watch.slices import load_slices
from tests.support.cluster import wait_for
from tests.support.programs import install_tiny_torch, trainer

TRAINS = """
import argparse, os, time
import torch
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--seed", type=int)
args = parser.parse_args()
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(args.epochs):
    for batch in range(20):
        model(torch.ones(1)).sum().backward()
        optimizer.step()
        time.sleep(0.02)
while os.path.exists("wait"):
    time.sleep(0.1)
"""
REQUEUES = """#!/bin/bash
#SBATCH -p gpu -N2 --gres=gpu:1 --requeue --open-mode=append -o log
echo "$SLURM_JOB_NAME ${0##*/} [$1] restart ${SLURM_RESTART_COUNT:-0}"
trap 'scontrol requeue $SLURM_JOB_ID; sleep 600' USR1
if [ -z "$SLURM_RESTART_COUNT" ]; then srun true; touch ready; sleep 600 & wait; fi
srun sleep 2
exit 3
"""


def test_a_second_submission_with_three_times_the_epochs_is_predicted_from_the_first(box, cluster, nvml):
    nvml.add(2, "v100-1", energy_mj=None)
    box.write("train.py", TRAINS)
    box.write(
        "job.sh", "#!/bin/bash\n#SBATCH --gres=gpu:v100:1 -o log\npython train.py --epochs $1 --seed $2\n"
    )
    box.write("wait", "")
    box.become_ordinary()
    first = box.run("submit", "--parsable", "job.sh", "2", "1").stdout.strip()
    wait_for(lambda: (m := load_metered(locate(box.env)[0], first)) and m.steps and m.usage.energy_j, "steps")
    (running,) = box.json("status", "--json")
    assert (running["job_id"], running["state"], running["energy_scope"]) == (first, "RUNNING", "gpu")
    (box.work / "wait").unlink()
    elapsed_s = int(cluster.accounted(first, "ElapsedRaw")["ElapsedRaw"])
    assert (box.work / "log").read_text() == ""

    (listed,) = box.json("jobs", "--json")
    assert (listed["name"], listed["state"], listed["elapsed_s"]) == ("job.sh", "COMPLETED", elapsed_s)
    found = box.json("predict", "--json", "job.sh", "6", "2")
    assert (found["source"], found["total_steps"], found["total_steps_kind"]) == ("runs", 120, "exact")
    stepping_s = json.loads(next(box.state.glob("runs/ended/*")).read_text())["data"]["outcome"]["stepping_s"]
    assert found["runtime_s"] == pytest.approx(max(elapsed_s, stepping_s) + 2 * stepping_s, abs=1)
    assert found["energy_j"] / found["runtime_s"] == pytest.approx(200, rel=0.5)
    second = box.run("submit", "--parsable", "--hold", "job.sh", "6", "2").stdout.strip()
    assert cluster.queued(second, "%l") == "10:00"
    assert "source=runs" in cluster.queued(second, "%k")


def test_a_recorded_job_on_two_nodes_is_signalled_and_requeued(box, cluster, nvml):
    gpus = nvml.add(1, "a100-1") + nvml.add(1, "v100-1")
    box.write("job.sh", REQUEUES)
    box.become_ordinary()
    job_id = box.run("submit", "--record", "--parsable", "job.sh", "a b").stdout.strip()
    wait_for((box.work / "ready").exists, "the first slice")
    cluster.run("scancel", "--batch", "--signal=USR1", job_id)
    wait_for(lambda: cluster.queued(job_id, "%T") == "PENDING", "the requeue")
    # Slurm fails to launch a job that restarts within a second or so of its last slice's end.
    cluster.run("scontrol", "update", f"JobId={job_id}", "StartTime=now+3")
    assert cluster.accounted(job_id, "ExitCode")["ExitCode"] == "3:0"
    lines = [line for line in (box.work / "log").read_text().splitlines() if "slurmstepd" not in line]
    assert [line for line in lines if line != "Terminated"] == [
        f"job.sh slurm_script [a b] restart {n}" for n in (0, 1)
    ]
    metered = load_metered(locate(box.env)[0], job_id)
    assert [gpu.uuid for gpu in metered.usage.gpus] == [gpu.uuid for gpu in gpus]
    assert len(list((box.state / "runs" / "meterings" / job_id).glob("*/batch.json"))) == 2
    # The watchers leave when the job ends, instead of holding its nodes until Slurm kills them.
    watchers = [m for m in load_meterings(box.state / "runs" / "meterings" / job_id) if not m.ran_command]
    assert [metering.finished for metering in watchers[:2]] == [True, True]


def submitted(box, *args, **how):
    return box.run("submit", "--parsable", *args, **how).stdout.strip()


def test_a_bash_script_keeps_its_text_and_path_and_gets_no_step(box, cluster):
    script = "#!/bin/bash\n#SBATCH -p gpu -N2\nsrun -N1 -n1 true\n"
    box.write("job.sh", script)
    box.become_ordinary()
    job_id = submitted(box, "--hold", "job.sh")
    assert cluster.run("scontrol", "write", "batch_script", job_id, "-").rstrip() == script.rstrip()
    assert cluster.queued(job_id, "%o") == str(box.work / "job.sh")
    box.command("scontrol", "release", job_id)
    cluster.accounted(job_id)
    steps = cluster.run("sacct", "-nP", "-j", job_id, "-o", "JobName").split()
    assert set(steps) <= {"job.sh", "batch", "true"}
    assert len(load_slices(box.state / "runs" / "meterings" / job_id)) == 1


@pytest.mark.parametrize(
    ("shell", "options", "command"),
    [
        (None, [], "python train.py"),
        (None, ["--export=NONE"], "srun {python} train.py"),
        ("sh", [], "srun python train.py"),
        ("bash", ["--export=NONE"], "srun {python} train.py"),
        ("bash", ["--export=PATH"], "PYTHONPATH=src srun python train.py"),
        ("bash -l", [], "export PYTHONPATH=src; srun -n2 {python} train.py"),
    ],
)
def test_however_it_is_submitted_its_steps_are_counted(box, cluster, shell, options, command):
    install_tiny_torch(box.work)
    box.write("train.py", trainer(steps=12, after="print(os.environ.get('PRIVATE'))"))
    command = command.format(python=box.command("which", "python").stdout.strip())
    box.write("job.sh", f"#!/bin/{shell}\n{command}\n")
    box.become_ordinary()
    job = ["job.sh"] if shell else ["--wrap", command]
    job_id = submitted(box, "-p", "cpu", "-n2", "-o", "log", *options, *job, env={"PRIVATE": "mine"})
    assert cluster.accounted(job_id)["State"] == "COMPLETED"
    assert set((box.work / "log").read_text().split()) == {"None" if options else "mine"}
    (record,) = load_slices(box.state / "runs" / "meterings" / job_id)
    assert (record.course.done, record.course.total) == (12, 12)


def test_the_ranks_of_torchrun_count_as_one_training(box, cluster):
    box.write("train.py", TRAINS)
    box.write(
        "job.sh",
        "#!/bin/bash\ntorchrun --standalone --local-addr 127.0.0.1 --nproc_per_node 2 train.py --epochs 2\n",
    )
    box.become_ordinary()
    job_id = submitted(box, "-p", "cpu", "job.sh")
    assert cluster.accounted(job_id)["State"] == "COMPLETED"
    found = box.json("status", "--json", job_id)[0]
    assert (found["steps"], found["total_steps"]) == (40, 40)


@pytest.mark.parametrize(
    ("options", "kept"), [([], ""), (["--open-mode=truncate"], ""), (["--open-mode=append"], "old\n")]
)
def test_a_first_start_empties_old_output_as_sbatch_does(box, cluster, options, kept):
    for name in ("out", "err", "step"):
        box.write(name, "old\n")
    box.write("job.sh", "#!/bin/bash\necho out; echo err >&2; srun -o step echo step\n")
    box.become_ordinary()
    cluster.accounted(submitted(box, "-o", "out", "-e", "err", *options, "job.sh"))
    for name in ("out", "err", "step"):
        assert (box.work / name).read_text() == f"{kept}{name}\n"


def test_a_job_that_a_watched_one_submits_is_not_taken_for_it(box, cluster):
    install_tiny_torch(box.work)
    box.write("train.py", trainer(steps=12))
    box.write("inner.sh", "#!/bin/bash\npython train.py\n")
    box.become_ordinary()
    job_id = submitted(box, "-p", "cpu", "--wrap", "sbatch --wait -p cpu inner.sh")
    assert cluster.accounted(job_id)["State"] == "COMPLETED"
    (record,) = load_slices(box.state / "runs" / "meterings" / job_id)
    assert record.course is None


def test_a_first_submission_says_what_will_happen_and_lists_nothing(box, cluster):
    box.write("job.sh", "#!/bin/bash\npython unseen.py\n")
    runtime, overrun = box.run("submit", "--hold", "job.sh").stderr.splitlines()
    assert "will be timed as it runs" in runtime
    assert "more than 01:00:00" in overrun and "restarted with a longer limit" in overrun
    assert "missing" in box.run("submit", "--hold", "--explain", "job.sh").stderr
    assert (
        "Slurm stops it, since it has --no-requeue"
        in box.run("submit", "-H", "--no-requeue", "job.sh").stderr
    )
