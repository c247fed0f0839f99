"""`submit --record`: the job behaves as without it, and is metered and counted."""

import json
import subprocess

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.predict.ask import question_for
from slurm_predict.script.command_line import load_submission
from slurm_predict.store.meterings import load_meterings
from slurm_predict.store.places import locate
from slurm_predict.watch.launch import recorded
from slurm_predict.watch.metered import load_metered
from tests.support.cluster import wait_for

BEHAVIOUR = """#!{shell}

  # a comment
if true; then echo "$? line ${{LINENO-}} of ${{0##*/}} with $# arguments: $1"; fi
wait; echo "background: ${{!:-none}}, options: ${{-%T}}"
[ -z "${{BASH-}}" ] || eval 'false | true; echo "${{PIPESTATUS[0]}} $_"' 2>/dev/null
echo "SPREDICT_PROGRESS step=7 total_steps=9" >&2
trap 'echo caught; exit 5' USR1
{{ kill -USR1 $$; }} 2>/dev/null
"""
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


def plan(desk, script, *args):
    desk.box.write("job.sh", script)
    submission = load_submission(
        args or ["job.sh"], cwd=desk.box.work, env=desk.box.env, hints=(), read_stdin=script.encode
    )
    return recorded(question_for(submission, desk.site).job)


def run_script(box, script, job_id):
    box.write("slurm_script", script).chmod(0o755)
    with open(box.work / "log", "w") as log:
        argv, env = ("./slurm_script", "a b"), {"SPREDICT_JOB_ID": job_id}
        status = box.start(*argv, env=env, stdout=log, stderr=subprocess.STDOUT).wait()
    return status, (box.work / "log").read_text()


def finished(box, job_id):
    return wait_for(lambda: (m := load_metered(locate(box.env)[0], job_id)) and m.finished and m, "the meter")


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash -eu", "/usr/bin/env bash", "/bin/bash -x"])
def test_a_script_cannot_tell(desk, box, nvml, shell):
    nvml.add()
    script = BEHAVIOUR.format(shell=shell)
    plain = run_script(box, script, "1")
    assert plain[0] == 5
    assert run_script(box, plan(desk, script).script, "2") == plain
    metered = finished(box, "2")
    assert (metered.usage.energy_scope, metered.steps.done, metered.steps.total) == ("gpu", 7, 9)


def test_it_runs_the_same_where_the_meter_cannot(desk, box):
    script = BEHAVIOUR.format(shell="/bin/bash -eu")
    changed = plan(desk, script).script
    for broken in (changed.replace(b"bin/python", b"bin/absent"), changed.replace(b"/meterings", b"/absent")):
        assert broken != changed
        assert run_script(box, broken, "2") == run_script(box, script, "1")


def test_the_users_own_startup_file_is_read_once(desk, box):
    box.env["BASH_ENV"] = str(box.write("startup", "echo read\n"))
    assert run_script(box, plan(desk, "#!/bin/bash\nbash -c true\n").script, "2") == (0, "read\nread\n")
    finished(box, "2")


def test_sbatch_is_given_the_same_name_and_arguments(desk):
    script = "#!/bin/bash\n#SBATCH -N2\ntrue\n"
    assert plan(desk, script, "-p", "x", "--", "./job.sh", "-y").args == (
        "-p", "x", "--job-name=job.sh", "/dev/stdin", "-y",
    )  # fmt: skip
    assert plan(desk, script, "-Jmine", "job.sh").args == ("-Jmine",)
    piped = plan(desk, script, "-N1")
    assert (piped.args, piped.stdin.startswith(b"#!/bin/bash\n#SBATCH -N2\n{ ")) == (("-N1",), True)
    assert plan(desk, piped.stdin.decode()).script == piped.stdin
    wrapped = plan(desk, "", "--wrap", "echo hi")
    assert wrapped.stdin is None
    assert wrapped.args[-1].startswith("--wrap={ ")
    assert wrapped.args[-1].endswith("; echo hi")


@pytest.mark.parametrize(
    "script",
    [
        "#!/usr/bin/env python3\nprint(1)\n",
        "#!/bin/tcsh\necho 1\n",
        "#!/bin/bash\ncd $(dirname $(scontrol show job $SLURM_JOB_ID | grep -oP 'Command=\\K.*'))\n",
        "#!/bin/bash\n#SBATCH -N1\n#SBATCH hetjob\n#SBATCH -N1\ntrue\n",
    ],
)
def test_what_would_behave_differently_is_not_recorded(desk, script):
    with pytest.raises(SpredictError, match="spredict run"):
        plan(desk, script)


def test_a_second_submission_with_three_times_the_epochs_is_predicted_from_the_first(box, cluster, nvml):
    nvml.add(2, "v100-1", energy_mj=None)
    box.write("train.py", TRAINS)
    box.write(
        "job.sh", "#!/bin/bash\n#SBATCH --gres=gpu:v100:1 -o log\npython train.py --epochs $1 --seed $2\n"
    )
    box.write("wait", "")
    box.become_ordinary()
    first = box.run("submit", "--record", "--parsable", "job.sh", "2", "1").stdout.strip()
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
