"""When a finished run is no proof of how long the next one takes."""

import pytest

from slurm_predict.predict import probed
from slurm_predict.predict.combine import best_estimate
from slurm_predict.predict.limit import UNBOUNDED
from slurm_predict.records.cluster import NodeType
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.interval import Interval
from slurm_predict.store.runs import entries

JOB = "python train.py --epochs 10 --batch-size 32"
TRACEBACK = "Traceback (most recent call last):\n  ...\nModuleNotFoundError: No module named 'timm'\n"


@pytest.mark.parametrize(
    "body",
    [
        f"{JOB}\necho done",
        f"{JOB}; date # end",
        f"set -e\n{JOB} | tee log",
        f"{JOB} &\nwait",
        f"{JOB} || true",
    ],
)
def test_a_crash_that_the_script_hides_teaches_nothing(desk, box, body):
    desk.ran(body, 7)
    assert desk.estimate(body).safe_s == UNBOUNDED
    box.write("slurm-100.out", "epoch 10 of 10\n")
    assert desk.estimate(body).safe_s is None
    box.write("slurm-100.out", "starting\n" * 9999 + TRACEBACK + "done\n")
    assert desk.estimate(body).runtime_s is None
    assert "job 100 ends in an error" in desk.estimate(body).missing[0]
    desk.ran(body, 5000)
    assert (desk.estimate(body).runtime_s.value, desk.estimate(body).safe_s) == (5000, None)


@pytest.mark.parametrize(
    "body", [JOB, f"set -euo pipefail\n{JOB} | tee log\necho done", f"{JOB} && echo done"]
)
def test_a_script_that_passes_failure_on_is_believed(desk, box, body):
    desk.ran(body, 7)
    box.write("slurm-100.out", TRACEBACK)
    assert (desk.estimate(body).runtime_s.value, desk.estimate(body).safe_s) == (7, None)


def test_errors_are_looked_for_where_the_job_sends_them(desk, box):
    body = f"#SBATCH -o out -e logs/%x-%5j.err\n{JOB}\necho done"
    desk.ran(body, 7000)
    box.write("logs/job.sh-00100.err", "job.sh: line 4: 31 Killed  python train.py\n")
    assert desk.estimate(body).runtime_s is None
    body = f"{JOB} --other > log 2>&1\necho done"
    desk.ran(body, 7)
    box.write("slurm-101.out", "done\n")
    assert desk.estimate(body).safe_s == UNBOUNDED


def test_a_run_that_ended_at_its_signal_is_a_lower_bound(desk):
    desk.ran(JOB, 2990, "COMPLETED", "--signal=USR1@600", time_limit_s=3600)
    assert desk.estimate(JOB, "--signal=USR1@600").lower_bound


def test_a_trial_on_small_data_does_not_bound_the_real_run(desk):
    desk.ran(f"{JOB} --dataset cifar10", 900)
    found = desk.estimate(f"{JOB} --dataset imagenet")
    assert (found.source, found.safe_s) == ("runs", UNBOUNDED)
    assert "data has changed" in found.missing[0]


@pytest.mark.parametrize(("body", "safe_s"), [("python train.py", UNBOUNDED), (JOB, None)])
def test_an_edit_may_change_a_length_that_was_not_read(desk, box, body, safe_s):
    desk.ran(body, 900)
    box.write("train.py", (box.work / "train.py").read_text().replace("[]", "batches()"))
    assert desk.estimate(body).safe_s == safe_s


def test_a_probe_of_the_edited_program_overrules_runs_from_before(desk, box, monkeypatch):
    desk.ran(JOB, 900, energy_j=1e5)
    monkeypatch.setattr(probed, "estimate", lambda *_: Estimate("probe", Interval.around(9000, 1.3)))
    assert best_estimate(desk.ask(JOB), Target("v100", 1)).source == "runs"
    box.write("train.py", (box.work / "train.py").read_text() + "validate()\n")
    assert best_estimate(desk.ask(JOB), Target("v100", 1)).source == "probe"


def test_epochs_may_end_a_training_before_its_steps_do(desk):
    desk.ran("python train.py --max_steps 900000 --max_epochs 1", 1000)
    assert desk.estimate("python train.py --max_steps 900000 --max_epochs 50").runtime_s.high > 50_000


def test_a_whole_node_counts_its_cpus_but_not_gpus_that_were_not_asked_for(desk):
    node = Target("v100", 1, 1, NodeType("v100x4", "v100", 4, cpus=32))
    desk.ran(JOB, 1000, "COMPLETED", "--exclusive", targets=(node,), gpus=4, nodes=1)
    assert desk.estimate(JOB, "--exclusive", target=node).runtime_s.value == 1000
    assert desk.estimate(JOB, target=node).runtime_s.high > 10_000


def test_a_job_on_another_cluster_is_not_noted(desk):
    desk.submit(JOB, "--clusters=other")
    assert entries(desk.site.places, "pending") == []
