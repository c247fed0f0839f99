"""When a finished run is no proof of how long the next one takes."""

import os

import pytest

from slurm_predict.predict.combine import best_estimate
from slurm_predict.predict.sources import from_probes
from slurm_predict.records.cluster import NodeType
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.interval import Interval
from slurm_predict.runs.identity import identify
from slurm_predict.runs.run_files import entries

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
    assert desk.estimate(body).trust == "likely"
    box.write("slurm-100.out", "epoch 10 of 10\n")
    assert desk.estimate(body).trust == "firm"
    box.write("slurm-100.out", "starting\n" * 9999 + TRACEBACK + "done\n")
    assert desk.estimate(body).runtime_s is None
    assert "job 100 ends in an error" in desk.estimate(body).missing[0]
    desk.ran(body, 5000)
    assert (desk.estimate(body).runtime_s.value, desk.estimate(body).trust) == (5000, "firm")


@pytest.mark.parametrize(
    "body", [JOB, f"set -euo pipefail\n{JOB} | tee log\necho done", f"{JOB} && echo done"]
)
def test_a_script_that_passes_failure_on_is_believed(desk, box, body):
    desk.ran(body, 7)
    box.write("slurm-100.out", TRACEBACK)
    assert (desk.estimate(body).runtime_s.value, desk.estimate(body).trust) == (7, "firm")


def test_errors_are_looked_for_where_the_job_sends_them(desk, box):
    body = f"#SBATCH -o out -e logs/%x-%5j.err\n{JOB}\necho done"
    desk.ran(body, 7000)
    box.write("logs/job.sh-00100.err", "job.sh: line 4: 31 Killed  python train.py\n")
    assert desk.estimate(body).runtime_s is None
    body = f"{JOB} --other > log 2>&1\necho done"
    desk.ran(body, 7)
    box.write("slurm-101.out", "done\n")
    assert desk.estimate(body).trust == "likely"


def test_a_run_that_ended_at_its_signal_is_a_lower_bound(desk):
    desk.ran(JOB, 2990, "COMPLETED", "--signal=USR1@600", time_limit_s=3600)
    assert desk.estimate(JOB, "--signal=USR1@600").lower_bound


def test_a_trial_on_small_data_does_not_bound_the_real_run(desk):
    desk.ran(f"{JOB} --dataset cifar10", 900)
    found = desk.estimate(f"{JOB} --dataset imagenet")
    assert (found.source, found.trust) == ("runs", "likely")
    assert "data has changed" in found.missing[0]


@pytest.mark.parametrize(("body", "trust"), [("python train.py", "likely"), (JOB, "firm")])
def test_an_edit_may_change_a_length_that_was_not_read(desk, box, body, trust):
    desk.ran(body, 900)
    box.write("train.py", (box.work / "train.py").read_text().replace("[]", "batches()"))
    assert desk.estimate(body).trust == trust


def test_a_probe_of_the_edited_program_overrules_runs_from_before(desk, box, monkeypatch):
    desk.ran(JOB, 900, energy_j=1e5)
    monkeypatch.setattr(from_probes, "estimate", lambda *_: Estimate("probe", Interval.around(9000, 1.3)))
    assert best_estimate(desk.ask(JOB), Target("v100", 1)).source == "runs"
    box.write("train.py", (box.work / "train.py").read_text() + "validate()\n")
    assert best_estimate(desk.ask(JOB), Target("v100", 1)).source == "probe"


def test_epochs_may_end_a_training_before_its_steps_do(desk):
    desk.ran("python train.py --max_steps 900000 --max_epochs 1", 1000)
    assert desk.estimate("python train.py --max_steps 900000 --max_epochs 50").runtime_s.value > 40_000


def test_a_whole_node_counts_its_cpus_but_not_gpus_that_were_not_asked_for(desk):
    node = Target("v100", 1, 1, NodeType("v100x4", "v100", 4, cpus=32))
    desk.ran(JOB, 1000, "COMPLETED", "--exclusive", targets=(node,), gpus=4, nodes=1)
    assert desk.estimate(JOB, "--exclusive", target=node).runtime_s.value == 1000
    assert desk.estimate(JOB, target=node).runtime_s.high > 10_000


def test_a_job_on_another_cluster_is_not_noted(desk):
    desk.submit(JOB, "--clusters=other")
    assert entries(desk.site.places, "pending") == []


RESUMING = {
    "its own": "if os.path.exists(last):\n    start = torch.load(last)['epoch']\n",
    "Hugging Face's": "trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))\n",
}


@pytest.mark.parametrize("source", RESUMING)
@pytest.mark.parametrize("left", ["old/last.pt", "runs/old/checkpoint-500/a", "checkpoints/last.ckpt"])
def test_a_run_that_began_beside_a_checkpoint(desk, box, source, left):
    box.write("train.py", RESUMING[source])
    box.write(left, "").touch()
    desk.ran(f"{JOB} --output-dir old", 20)
    (box.work / left).rename(box.work / "moved")
    fresh = f"{JOB} --output-dir new"
    assert desk.estimate(fresh).trust == "likely"
    assert "may have resumed" in desk.estimate(fresh).missing[0]
    desk.ran(fresh, 2000)
    assert (desk.estimate(fresh).runtime_s.value, desk.estimate(fresh).trust) == (2000, "firm")


def test_a_run_after_another_job_may_have_resumed(desk, box):
    box.write("train.py", RESUMING["its own"])
    desk.ran(JOB, 20, "COMPLETED", "--dependency=singleton")
    assert desk.estimate(JOB).trust == "likely"


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("net.load_state_dict(torch.load('best.pt'))\n", ""),
        (f"if args.resume:\n    {RESUMING['its own'].replace('    ', '        ')}", ""),
        (RESUMING["its own"], "#SPREDICT resumes=no\n"),
    ],
)
def test_checkpoints_mean_nothing_to_a_program_that_does_not_resume(desk, box, source, hint):
    box.write("train.py", source)
    box.write("old/last.pt", "")
    desk.ran(f"{JOB} --output-dir old", 20)
    assert desk.estimate(f"{hint}{JOB} --output-dir new").trust == "firm"


@pytest.mark.parametrize(
    ("body", "source", "is_proof"),
    [
        (JOB, "cfg = GRID[int(os.environ['SLURM_ARRAY_TASK_ID'])]", False),
        (f'{JOB} --width $(sed -n "${{SLURM_ARRAY_TASK_ID}}p" widths.txt)', "", False),
        (f"W=(8 80 800)\n{JOB} --width ${{W[$SLURM_ARRAY_TASK_ID]}}", "", False),
        ("./simulate $SLURM_ARRAY_TASK_ID", "", False),
        (f"{JOB} --seed $SLURM_ARRAY_TASK_ID --output-dir runs/$SLURM_ARRAY_TASK_ID", "", True),
    ],
)
def test_one_task_of_an_array_says_nothing_of_those_that_differ(desk, box, body, source, is_proof):
    box.write("train.py", source)
    desk.account(f"{desk.submit(body, '--array=0')}_0", 20)
    desk.later()
    assert desk.estimate(body, "--array=0").trust == "firm"
    assert (desk.estimate(body, "--array=0-2%1").trust == "firm") == is_proof


def test_a_folder_that_the_program_lists_has_grown(desk, box):
    box.write("prep.py", "for name in os.listdir('raw'): convert(name)")
    box.write("raw/0", "x")
    desk.ran("python prep.py", 20)
    for number in range(1, 100):
        box.write(f"raw/{number}", "x")
    assert desk.estimate("python prep.py").runtime_s.high > 2000


def test_a_flag_may_override_the_length_in_a_configuration(desk, box):
    box.write("a.yaml", "train:\n  epochs: 3\n")
    desk.ran("python train.py --config a.yaml", 330)
    assert desk.estimate("python train.py --config a.yaml --epochs 30").runtime_s.value == 3030


def test_a_probe_of_the_job_overrules_a_run_that_was_carried_far(desk, monkeypatch):
    desk.ran(JOB, 8)
    monkeypatch.setattr(from_probes, "estimate", lambda *_: Estimate("probe", Interval.around(60, 1.2)))
    assert best_estimate(desk.ask(JOB.replace("10", "100")), Target("v100", 1)).source == "probe"
    monkeypatch.setattr(from_probes, "estimate", lambda *_: Estimate("probe", Interval.around(5, 1.2)))
    assert best_estimate(desk.ask(JOB.replace("10", "100")), Target("v100", 1)).source == "runs"


@pytest.mark.parametrize(
    ("elapsed_s", "epochs", "is_proof"), [(60, 100, True), (60, 500, False), (900, 500, True)]
)
def test_a_run_that_was_a_small_part_of_the_job(desk, elapsed_s, epochs, is_proof):
    desk.ran(JOB, elapsed_s)
    assert (desk.estimate(JOB.replace("10", str(epochs))).trust == "firm") == is_proof


def edit(box, name, text, at):
    if text is None:
        (box.work / name).unlink()
    else:
        os.utime(box.write(name, text), (at, at))


@pytest.mark.parametrize(
    ("elapsed_s", "body", "name", "before", "after", "is_proof"),
    [
        (30, JOB, "train.py", "rounds = 20", "rounds = 4000", False),
        (900, JOB, "train.py", "net = Net(8)", "net = Net(9)", True),
        (900, JOB, "train.py", "DEBUG = True", "DEBUG = False", False),
        (900, JOB, "train.py", "Trainer(limit_train_batches=10)", "Trainer()", False),
        (900, JOB, "train.py", "rows = rows[:100]\nfit()", "fit()", False),
        (30, JOB, "configs/exp/a.yaml", "rounds: 2", "rounds: 2000", False),
        (30, "make train", "Makefile", "train:\n\t./t 2", "train:\n\t./t 2000", False),
        (30, f"source v.sh\n{JOB}", "v.sh", "export N=2", "export N=2000", False),
        (30, JOB, "results.json", "1", "2", True),
        (30, f"set -o pipefail\n{JOB} | tee log.txt", "log.txt", "x", "x" * 1000, True),
        (30, JOB, "other_job.sh", "a", "b", True),
        (900, f"{JOB} --train_csv a.csv", "a.csv", "x", "x" * 1000, False),
        (900, f"tar xf a.tar\n{JOB}", "a.tar", "x", "x" * 1000, False),
        (900, f"[ -f tok.bin ] || ./prepare\n{JOB}", "tok.bin", "x", None, False),
    ],
)
def test_a_trial_and_then_the_real_thing(desk, box, elapsed_s, body, name, before, after, is_proof):
    edit(box, name, before, desk.now - 9)
    desk.ran(body, elapsed_s)
    assert desk.estimate(body).trust == "firm"
    edit(box, name, after, desk.now)
    assert (desk.estimate(body).trust == "firm") == is_proof


@pytest.mark.parametrize(
    ("body", "name", "text"),
    [
        (JOB, "train.py", "if 'QUICK' in os.environ: n = 2"),
        (JOB, "train.py", 'n = env_int("QUICK", 4000)'),
        (f"{JOB} --config a.yaml", "a.yaml", "rounds: ${oc.env:QUICK,4000}"),
        ("make train", "Makefile", "QUICK ?= 4000"),
    ],
)
def test_a_variable_that_is_read_in_another_way(desk, box, body, name, text):
    box.write(name, text)
    keys = [identify(desk.ask(body, env=env).job).key for env in ({}, {"OTHER": "2"}, {"QUICK": "2"})]
    assert keys[0] == keys[1] != keys[2]


def test_more_data_takes_longer_where_epochs_are_counted(desk, box):
    box.write("a.csv", "x" * 10)
    desk.ran(f"{JOB} --data a.csv", 1000)
    box.write("a.csv", "x" * 200)
    assert desk.estimate(f"{JOB} --data a.csv").runtime_s.value == 20_000


@pytest.mark.parametrize("name", ["data/train.pt", "histology.csv", "outcomes.npy"])
def test_data_that_is_named_like_a_cache_or_an_output_has_grown(desk, box, name):
    box.write("train.py", f"rows = load('{name}')")
    box.write(name, "x" * 10)
    desk.ran(JOB, 1000)
    box.write(name, "x" * 50)
    assert desk.estimate(JOB).runtime_s.high > 5000
