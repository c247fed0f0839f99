"""Rescues on a real Slurm, for an ordinary user, with no service, and with `proctrack/pgid`.

Limits are whole minutes, so all the jobs are submitted together and each test reads one of them.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import swept
from tests.support.cluster import start_cluster, wait_for
from tests.support.programs import install_tiny_torch, trainer
from tests.support.sandbox import Sandbox

CONF = """PartitionName=short Nodes=cpu1 DefaultTime=1 MaxTime=600
PartitionName=tiny Nodes=cpu1 DefaultTime=1 MaxTime=1
PartitionName=cards Nodes=a100-1,v100-1 DefaultTime=30 MaxTime=600
ProctrackType=proctrack/pgid"""
# A first start would take ten minutes. A restart is quick, so that the test need not wait for it.
STEPS = "3 if 'SLURM_RESTART_COUNT' in os.environ or sys.argv[1] == 'fits' else 6000"
TRAINS = '#!/bin/bash\nset -e\necho began\npython train.py "${1:-long}"\necho finished\n'
PRINTS = """#!/bin/sh
echo began
[ -n "$SLURM_RESTART_COUNT" ] || for step in $(seq 600); do echo "step $step/600"; sleep 1; done
echo finished
"""
# The sweep's model takes this for a few seconds of ResNet-50.
MISLEADS = """#!/bin/bash
#SBATCH -p cards --gres=gpu:1
#SPREDICT workload=resnet50 batch_per_gpu=32 steps=10 trainings=1
echo began
{before}
./silent
echo finished
"""
SILENT = '#!/bin/sh\n[ -n "$SLURM_RESTART_COUNT" ] || sleep 600\n'
# It passes on the requeue, but drops the update that follows it, as when the watcher is killed between them.
FORGETFUL_SCONTROL = """#!/bin/sh
[ $# = 0 ] && [ -z "$SLURM_RESTART_COUNT" ] && {{ head -n 1 | {real}; exit; }}
exec {real} "$@"
"""


class Jobs:
    def __init__(self, box, cluster):
        self.box, self.cluster, self.ids, self.said = box, cluster, {}, {}

    def submit(self, name, *args, **how):
        done = self.box.run("submit", "--parsable", "--hold", *args, **how)
        self.ids[name], self.said[name] = done.stdout.strip(), done.stderr

    def states(self, name, task=""):
        """Of each start, once the job has ended."""
        job_id = self.ids[name] + task
        wait_for(lambda: not self.cluster.run("squeue", "-h", "-j", job_id, check=False), name, 400)
        rows = lambda: self.cluster.run("sacct", "-nPXD", "-j", job_id, "-o", "State").split()  # noqa: E731
        return wait_for(lambda: rows()[-1:] in (["COMPLETED"], ["TIMEOUT"], ["FAILED"]) and rows(), name)

    def output(self, name, task=""):
        text = (self.box.work / f"slurm-{self.ids[name]}{task}.out").read_text()
        return [line for line in text.splitlines() if line.startswith(("began", "finished", "spredict"))]

    def limit(self, name):
        return self.cluster.queued(self.ids[name], "%l")


@pytest.fixture(scope="module")
def jobs(trained_site):
    root = Path(tempfile.mkdtemp(prefix="spredict-", dir="/tmp"))
    root.chmod(0o755)
    box = Sandbox(root)
    swept.install(trained_site, box)
    box.write(box.site / "site.toml", "least_limit_s = 60\nsweep_factor = 1\nrisk = 0.25\n")
    install_tiny_torch(box.work)
    box.write("train.py", trainer(steps=STEPS, before="import time", during="time.sleep(0.1)"))
    box.write("trains.sh", TRAINS)
    box.write("prints.sh", PRINTS)
    box.write("unrecorded.sh", '#!/bin/sh\nfor n in $(seq 30); do echo "step $n/600"; sleep 1; done\n')
    box.write("misleads.sh", MISLEADS.format(before=""))
    box.write("unwatched.sh", MISLEADS.format(before="kill -9 $__spredict_watcher"))
    box.write("silent", SILENT).chmod(0o755)
    box.write("forgetful/scontrol", FORGETFUL_SCONTROL.format(real=shutil.which("scontrol"))).chmod(0o755)
    with start_cluster(CLUSTER_CONF=CONF, CLUSTER_REQUEUE_S=15) as cluster:
        box.env |= cluster.env
        box.become_ordinary()
        jobs = Jobs(box, cluster)
        jobs.submit("last resort", "--gres=gpu:v100:1", "misleads.sh")
        jobs.submit("dead watcher", "--gres=gpu:v100:1", "unwatched.sh")
        jobs.submit("own limit", "-p", "short", "--time=1", "prints.sh")
        jobs.submit("too long", "-p", "tiny", "prints.sh")
        jobs.submit("early", "-p", "short", "trains.sh")
        dependency = f"--dependency=afterok:{jobs.ids['early']}"
        jobs.submit("dependant", dependency, "--kill-on-invalid-dep=yes", "--wrap", "true")
        jobs.submit("always", "-p", "short", "--time=1", "--set", "rescue=always", "prints.sh")
        command = "bash trains.sh $([ $SLURM_ARRAY_TASK_ID = 0 ] && echo fits)"
        jobs.submit("array", "-p", "short", "--array=0-1", "--wrap", command)
        path = f"{box.work / 'forgetful'}:{box.env['PATH']}"
        jobs.submit("lost update", "-p", "short", "prints.sh", env={"PATH": path})
        # This start looks like the sixth of a job whose earlier starts left no record.
        jobs.submit("unrecorded", "-p", "short", "unrecorded.sh", env={"SLURM_RESTART_COUNT": "5"})
        # Had any run already, the later ones would have learnt from it and been given enough time.
        box.command("scontrol", "release", ",".join(jobs.ids.values()))
        yield jobs
    shutil.rmtree(root, ignore_errors=True)


def test_an_unseen_program_outgrows_the_default_limit_and_completes(jobs):
    assert jobs.states("early") == ["REQUEUED", "COMPLETED"]
    began, why, again, finished = jobs.output("early")
    assert (began, again, finished) == ("began", "began", "finished")
    assert "of 6,000" in why and "more than its limit of 00:01:00; restarting it" in why
    assert jobs.states("dependant") == ["COMPLETED"]


def test_the_time_that_a_rescue_lost_is_shown_and_is_not_the_programs(jobs):
    jobs.states("early")
    rows = jobs.cluster.run("sacct", "-nPXD", "-j", jobs.ids["early"], "-o", "ElapsedRaw").split()
    first_s, second_s = map(int, rows)

    def listed():
        found = jobs.box.json("jobs", "--json")
        return next(
            (j for j in found if j["job_id"] == jobs.ids["early"] and j["state"] == "COMPLETED"), None
        )

    job = wait_for(listed, "the job to be listed")
    assert job["rescues"] == 1
    assert job["lost_s"] + job["elapsed_s"] == pytest.approx(first_s + second_s)
    assert job["lost_s"] > first_s / 2
    (run,) = [
        run for run in jobs.box.state.glob("runs/ended/*.json") if run.stem.endswith(f"-{job['job_id']}")
    ]
    assert json.loads(run.read_text())["data"]["outcome"]["steps"] == 3
    assert "rescued once, which lost" in jobs.box.run("status", jobs.ids["early"]).stdout


def test_an_arrays_tasks_are_rescued_one_by_one(jobs):
    assert jobs.states("array", "_1") == ["REQUEUED", "COMPLETED"]
    assert jobs.states("array", "_0") == ["COMPLETED"]
    assert jobs.output("array", "_0") == ["began", "finished"]


@pytest.mark.parametrize("name", ["last resort", "dead watcher"])
def test_a_job_that_shows_no_progress_gets_back_the_limit_that_it_would_have_had(jobs, name):
    assert "limit    00:01:00" in jobs.said[name]
    assert jobs.states(name) == ["REQUEUED", "COMPLETED"]
    assert jobs.limit(name) == "30:00"
    began, why, again, finished = jobs.output(name)
    assert (began, again, finished) == ("began", "began", "finished")
    assert "a limit that spredict chose; restarting it with a limit of 00:30:00" in why


def test_a_job_that_comes_back_with_its_old_limit_does_not_run_with_it(jobs):
    assert jobs.states("lost update")[-1] == "COMPLETED"
    assert jobs.limit("lost update") != "1:00"
    assert jobs.output("lost update").count("began") == 2


def test_restarts_are_bounded_where_no_record_is_kept(jobs):
    assert jobs.states("unrecorded") == ["COMPLETED"]
    (warning,) = jobs.output("unrecorded")
    assert "cannot be restarted" in warning


def test_a_users_own_limit_stands_unless_they_ask_for_a_rescue(jobs):
    assert jobs.states("always") == ["REQUEUED", "COMPLETED"]
    assert jobs.states("own limit") == ["TIMEOUT"]
    _, warning = jobs.output("own limit")
    assert "Your own limit stands. Submit it with --time=" in warning


def test_a_job_that_no_allowed_limit_fits_is_told_its_slices(jobs):
    assert jobs.states("too long") == ["TIMEOUT"]
    _, warning = jobs.output("too long")
    assert "slices of 00:01:00" in warning
