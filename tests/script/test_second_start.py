"""What a job would do if it were requeued, and what it asks of Slurm about itself."""

import pytest

from slurm_predict.errors import InputError

TRAIN = "python train.py --epochs 3"
LOOP = "for epoch in range(3):\n    loss.backward()\n    optimizer.step()\n"

FAILS = {
    f"set -e\nmkdir out\n{TRAIN}": "mkdir at job.sh:3",
    f"set -e\nmkdir run_$SLURM_JOB_ID\n{TRAIN}": "mkdir at job.sh:3",
    f"set -e\nmkdir run_$(date +%F)\n{TRAIN}": "mkdir at job.sh:3",
    f"mkdir out || exit 1\n{TRAIN}": "mkdir at job.sh:2",
    f"die() {{ echo no; exit 2; }}\nmkdir a\nmkdir b || die\n{TRAIN}": "mkdir at job.sh:4",
    f"mkdir out && {TRAIN}\nmkdir more\npython plot.py": "mkdir at job.sh:2",
    f"if ! mkdir out; then exit 1; fi\n{TRAIN}": "mkdir at job.sh:2",
    "set -e\nmkdir out\nsleep 250": "mkdir at job.sh:3",
    "set -e\nmkdir out\n./simulate": "mkdir at job.sh:3",
    f"set -e\nln -s /data/a data\n{TRAIN}": "ln at job.sh:3",
    f"set -e\ngit clone https://example.org/code.git\n{TRAIN}": "git clone at job.sh:3",
    f"set -e\ngunzip data.gz\n{TRAIN}": "gunzip at job.sh:3",
    f"set -e\nunzip -q data.zip\n{TRAIN}": "unzip at job.sh:3",
}
LOSES_INPUT = {
    f"mv inbox/a.csv work/\n{TRAIN}": "its mv at job.sh:2 moves its input a.csv",
    f"mkdir -p work\nmv a.csv work/\n{TRAIN}": "its mv at job.sh:3 moves its input a.csv",
    f"mv data $SLURM_TMPDIR\n{TRAIN}": "its mv at job.sh:2 moves its input data",
    f"tar xf data.tar\nrm data.tar\n{TRAIN}": "its rm at job.sh:3 deletes its input data.tar",
    f"python prepare.py raw/a.csv\nrm -r raw\n{TRAIN}": "its rm at job.sh:3 deletes its input raw",
    f"cp a.csv b.csv\nrm a.csv\n{TRAIN}": "its rm at job.sh:3 deletes its input a.csv",
    f"rsync -a --remove-source-files in/ /w/\n{TRAIN}": "its rsync at job.sh:2 moves its input in",
}
RUNS_TWICE = [
    "[ -f result ] || sleep 250; touch result",
    f"mkdir out\n{TRAIN}",
    f"if [ -d out ]; then\n{TRAIN} --resume\nelse mkdir out\n{TRAIN}\nfi",
    f"if [ ! -d data ]; then mkdir data; tar xf a.tar -C data; fi\n{TRAIN}",
    f"set -e\nmkdir -p out\n{TRAIN}",
    f"set -e\nmkdir out || true\n{TRAIN}",
    f"set -e\n[ -d out ] || mkdir out\n{TRAIN}",
    f"set -e\nif [[ ! -d out ]]; then mkdir out; fi\n{TRAIN}",
    f"set -e\nrm -rf out\nmkdir out out/logs\n{TRAIN} --logs out",
    f"set -e\nD=$(mktemp -d)\nmkdir $D/out\n{TRAIN}",
    f"set -e\nmkdir run_$(date +%Y%m%d_%H%M%S)\n{TRAIN}",
    f"set -e\ncd $SLURM_TMPDIR\nmkdir data\ngit clone https://example.org/a.git\nmv a b\n{TRAIN}",
    f"set -e\nunzip data.zip -d $TMPDIR\nunzip -o more.zip\nln -sfn /data data\ngunzip -c a.gz > a\n{TRAIN}",
    f"set -e\n{TRAIN} --data raw\nmkdir done\nmv raw done/\ntar czf all.tgz done\nrm -r done",
    f"cp /data/a.tar .\ntar xf a.tar\nrm a.tar\nmv a data\n{TRAIN}",
    f"wget https://example.org/a.tar\ntar xf a.tar\nrm a.tar\n{TRAIN}",
    f"echo 1 > a.tmp\nmv a.tmp a.txt\n{TRAIN}",
    f"{TRAIN}\nmv model.pt first.pt\npython evaluate.py first.pt",
    f"{TRAIN} --output_dir out\nrm -r out/checkpoint-*\npython evaluate.py",
    f"for seed in 1 2; do rm -rf run; {TRAIN} --logs run; done",
    f"trap 'rm -r data' EXIT\n{TRAIN} --data data",
    f"set -e\n# mkdir out\n{TRAIN}",
]


@pytest.mark.parametrize("open_files", [True, False])
@pytest.mark.parametrize("body", FAILS)
def test_a_command_that_would_stop_the_second_start(read, body, open_files):
    assert read(body, open_files=open_files).runs_once == f"its {FAILS[body]} would fail the second time"


@pytest.mark.parametrize("body", LOSES_INPUT)
def test_an_input_that_is_gone_the_second_time(read, body):
    assert read(body).runs_once == LOSES_INPUT[body]


@pytest.mark.parametrize("body", RUNS_TWICE)
def test_scripts_that_can_run_twice(read, body):
    assert read(body).runs_once == ""


def test_a_script_that_refuses_to_overwrite_its_folder(read):
    job = read(f"if [ -d out ]; then echo 'out exists'; exit 1; fi\nmkdir -p out\n{TRAIN}")
    assert job.runs_once == "it stops if it finds the folder that its mkdir at job.sh:3 makes"


def test_an_inner_script_is_followed(read):
    job = read("bash inner.sh", {"inner.sh": f"set -e\nmkdir out\n{TRAIN}"})
    assert job.runs_once == "its mkdir at inner.sh:2 would fail the second time"


@pytest.mark.parametrize(
    ("source", "words", "fails"),
    [
        ("os.makedirs('out')", "", True),
        ("os.mkdir(os.path.join(args.out, 'logs'))", "--out run_$SLURM_JOB_ID", True),
        ("out = Path('runs') / f'{args.name}'; out.mkdir(parents=True)", "", True),
        ("os.mkdir(args.out)", "--out run_$(date +%s)", False),
        ("os.makedirs('out', exist_ok=True)", "", False),
        ("if not os.path.exists('out'): os.mkdir('out')", "", False),
        ("try: os.mkdir('out')\nexcept OSError: pass", "", False),
        ("out = f'run_{time.time()}'; os.mkdir(out)", "", False),
        ("shutil.rmtree('out', True); os.mkdir('out')", "", False),
    ],
)
def test_a_folder_that_the_program_makes(read, source, words, fails):
    job = read(f"{TRAIN} {words}", {"train.py": f"import os\n{source}\n{LOOP}"})
    assert job.runs_once == ("its mkdir at train.py:2 would fail the second time" if fails else "")


@pytest.mark.parametrize(
    ("words", "resumes"),
    [
        ("", False),
        ("--resume", True),
        ("--resume auto", True),
        ("--resume_from_checkpoint=latest", True),
        ("--resume_from_checkpoint True", True),
        ("--resume runs/a/last.ckpt", True),
        ("--output_dir out --resume out/checkpoint.pth", True),
        ("--output_dir out --resume out/checkpoint-500", False),
        ("--resume pretrained/model.pth", False),
        ("--resume false", False),
        ("--resume auto #SPREDICT resumes=false", False),
        ("\n#SPREDICT resumes=true", True),
    ],
)
def test_settings_that_resume(read, words, resumes):
    assert read(f"{TRAIN} {words}".replace(" #", "\n#")).resumes_itself is resumes


@pytest.mark.parametrize(
    ("condition", "resumes"), [("os.path.exists(path)", True), ("mode == 'resume'", False)]
)
def test_a_program_that_resumes_only_when_told_starts_from_the_top(read, condition, resumes):
    source = f"os.path.exists('meta')\nif {condition}:\n    start = torch.load(path)['iter_num']\n{LOOP}"
    assert read(TRAIN, {"train.py": source}).resumes_itself is resumes


def test_a_program_that_looks_for_its_last_checkpoint(read):
    files = {"train.py": f"start = get_last_checkpoint('out')\n{LOOP}"}
    assert read(TRAIN, files).resumes_itself
    assert not read(f"{TRAIN} --overwrite_output_dir", files).resumes_itself
    assert not read(TRAIN, files, hints=["resumes=no"]).resumes_itself
    assert not read(TRAIN, {"train.py": LOOP}).resumes_itself


@pytest.mark.parametrize(
    ("line", "reads_limit", "asks_path"),
    [
        ("end=$SLURM_JOB_END_TIME", True, False),
        ("left=$(squeue -h -j $SLURM_JOB_ID -o %L)", True, False),
        ("echo 'a # b'; scontrol show job $SLURM_JOB_ID | grep TimeLimit", True, False),
        ("me=$(scontrol show job $SLURM_JOB_ID |\n  awk -F= '/Command=/{print $2}')", False, True),
        ("# squeue shows the time; scontrol shows the Command", False, False),
        ("date  # before SLURM_JOB_END_TIME", False, False),
    ],
)
def test_questions_to_slurm_count_only_outside_comments(read, line, reads_limit, asks_path):
    job = read(f"{line}\n{TRAIN}")
    assert (job.reads_its_limit, job.asks_its_path) == (reads_limit, asks_path)


@pytest.mark.parametrize(
    ("first_line", "shell"),
    [
        ("#!/bin/bash -l", "bash"),
        ("#! /bin/sh", "sh"),
        ("#!/usr/bin/env zsh", "zsh"),
        ("#!/usr/bin/env -S LC_ALL=C python3 -u", "python3"),
        ("#!/bin/tcsh", "tcsh"),
    ],
)
def test_the_interpreter(read, first_line, shell):
    assert read("", {"job.sh": f"{first_line}\npass\n"}).shell == shell


AGAIN = "again() { scontrol requeue $SLURM_JOB_ID; }"


@pytest.mark.parametrize(
    ("body", "requeues"),
    [
        (f"#SBATCH --signal=B:USR1@90\n{AGAIN}\ntrap again USR1\nsrun {TRAIN} &\nwait", True),
        (f"({AGAIN}; trap again USR1; {TRAIN} & wait)", True),
        (f"f() {{ f; }}; f\n{TRAIN}\nscontrol requeue $SLURM_JOB_ID", True),
        (f"{TRAIN}\nif then fi )\nscontrol requeue $SLURM_JOB_ID", True),
        (f"trap 'echo bye' EXIT\n{TRAIN}  # scontrol requeue $SLURM_JOB_ID", False),
    ],
)
def test_a_requeue_in_code_that_is_not_followed(read, body, requeues):
    assert read(body).requeues_itself is requeues


def test_the_rescue_hint(read):
    assert read(f"#SPREDICT rescue=Always\n{TRAIN}").hints == {"rescue": "always"}
    with pytest.raises(InputError, match="always"):
        read(TRAIN, hints=["rescue=alway"])
