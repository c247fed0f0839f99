"""Whether the training that was timed is all that the job does."""

import pytest

from slurm_predict.probe.scope import whole_job
from slurm_predict.probe.setting import forced
from slurm_predict.records.interval import Interval
from slurm_predict.runs.probe_record import ProbedPace
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job

PROGRAM = """\
import torch
optimizer = torch.optim.SGD([], lr=0.1)
for epoch in range(3):
    for batch in loader:
        loss.backward()
        optimizer.step()
"""
TRAIN = "python train.py --epochs 3"


def job_of(folder, body, program=PROGRAM):
    for name, text in {"train.py": program, "tune.py": PROGRAM, "job.sh": f"#!/bin/bash\n{body}\n"}.items():
        (folder / name).write_text(text)
    return read_job(
        load_submission(["job.sh"], cwd=folder, env={}, hints=(), read_stdin=bytes), site_dir=None
    )


def scope_of(job, kind="exact", program="train.py", reached=True):
    return whole_job(
        job, ProbedPace(10, 1, None, Interval(100, 90, 120), 100, kind, ""), program, reached=reached
    )


@pytest.mark.parametrize(
    ("body", "kind", "trainings"),
    [
        (TRAIN, "exact", 1),
        (f"python prepare.py\n{TRAIN}\ncp a b\necho done", "exact", 1),
        (f"{TRAIN} --seed 1\n{TRAIN} --seed 2", "exact", 2),
        (f"for s in 1 2 3; do {TRAIN} --seed $s --output-dir out$s; done", "exact", 3),
        (f"for w in 8 512; do {TRAIN} --width $w; done", "at_least", 1),
        (f"{TRAIN}\npython train.py --epochs 30", "at_least", 1),
        (f"{TRAIN}\npython tune.py --epochs 3", "at_least", 1),
        (f"for f in $(ls data); do {TRAIN}; done", "at_least", 1),
        (f"{TRAIN} --seed 1 &\n{TRAIN} --seed 2 &\nwait", "at_most", 2),
        (f"for s in 1 2; do [ -e done$s ] && continue; {TRAIN} --seed $s; done", "at_most", 2),
        (f"#SBATCH --array=1-3\n{TRAIN} --seed $SLURM_ARRAY_TASK_ID", "exact", 1),
        (f"#SBATCH --array=1-300\n{TRAIN} --seed $SLURM_ARRAY_TASK_ID", "exact", 1),
        (f"#SBATCH --array=1-3\n{TRAIN} --depth $SLURM_ARRAY_TASK_ID", "at_least", 1),
        (f"#SBATCH --array=1-300\n{TRAIN} --depth $SLURM_ARRAY_TASK_ID", "at_least", 1),
        ("#SBATCH --array=1-3\npython train.py --epochs $SLURM_ARRAY_TASK_ID", "at_least", 1),
    ],
)
def test_later_commands_and_tasks_decide_the_kind(tmp_path, body, kind, trainings):
    scope = scope_of(job_of(tmp_path, body))
    assert (scope.pace.kind, scope.trainings) == (kind, trainings)


def test_what_the_program_repeats_is_left_to_the_hook(tmp_path):
    job = job_of(tmp_path, "for s in 1 2; do python train.py; done", PROGRAM + PROGRAM)
    assert scope_of(job)[:2] == (scope_of(job_of(tmp_path, TRAIN)).pace, 2)
    assert scope_of(job, program=None).pace.kind == "at_least"


def test_a_program_that_reads_its_array_index_may_differ(tmp_path):
    job = job_of(
        tmp_path, f"#SBATCH -a 1-2\n{TRAIN}", PROGRAM + "import os; os.environ['SLURM_ARRAY_TASK_ID']"
    )
    assert scope_of(job).pace.kind == "at_least"


def test_steps_of_an_earlier_program_are_not_the_trainings(tmp_path):
    job = job_of(tmp_path, f"python selftest.py\n{TRAIN}")
    assert scope_of(job, program="selftest.py", reached=False).pace.kind == "at_least"


def test_a_ceiling_with_more_to_follow_keeps_only_what_was_seen(tmp_path):
    pace = scope_of(job_of(tmp_path, f"{TRAIN}\npython tune.py --epochs 3"), "at_most").pace
    assert (pace.kind, pace.total_steps, pace.training_s.value) == ("at_least", 10, 10)


def test_only_work_after_the_training_is_untimed(tmp_path):
    assert scope_of(job_of(tmp_path, f"python preprocess.py\n{TRAIN}")).untimed is None
    assert scope_of(job_of(tmp_path, f"{TRAIN}\npython evaluate.py")).untimed == "the command at job.sh:3"


def test_the_gate_spans_the_whole_of_the_last_training_command(tmp_path):
    job = job_of(tmp_path, f"{TRAIN}\nsrun \\\n  {TRAIN} \\\n  --lr 1 |\n  tee log &&\n  touch finished")
    gate = forced(job, 1, tmp_path)
    assert [gate[f"SPREDICT_TRAINING_{name}"] for name in ("FILE", "LINE", "END")] == ["job.sh", "3", "6"]
