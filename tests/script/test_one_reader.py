"""What the reader hands out, so that no other package needs a script's text."""

import ast
from pathlib import Path

import pytest

import slurm_predict
from slurm_predict.script.knowledge import load_knowledge

TRAIN = "python train.py --epochs 3"
# These give the script to sbatch or to a local runner, or put the watcher into it.
PASSERS_ON = {"probe/starting.py", "submit/local.py", "watch/launch.py"}


def reads_the_script(source):
    return any(
        isinstance(node, ast.Attribute)
        and node.attr == "script"
        and ast.unparse(node.value).endswith(("submission", "typed"))
        for node in ast.walk(ast.parse(source))
    )


def test_only_the_reader_and_those_who_pass_it_on_touch_a_script():
    root = Path(slurm_predict.__file__).parent
    readers = {
        str(path.relative_to(root)) for path in root.rglob("*.py") if reads_the_script(path.read_text())
    }
    assert "script/reader.py" in readers
    assert {name for name in readers if not name.startswith("script/")} <= PASSERS_ON


@pytest.mark.parametrize(
    ("body", "in_parallel"),
    [
        (f"# we do not use srun here\n{TRAIN}", False),
        (f"echo 'no torchrun here'\nsrun hostname\n{TRAIN}", False),
        (f"srun -n 1 {TRAIN}", False),
        (f"srun {TRAIN}", True),
        (f"srun bash -c '{TRAIN}'", True),
        (f"mpirun {TRAIN}", True),
        ("accelerate launch train.py --epochs 3", True),
        ("python -m torch.distributed.run train.py --epochs 3", True),
    ],
)
def test_whether_a_launcher_starts_the_training(read, body, in_parallel):
    (training,) = read(body, options=["--ntasks=4", "--gres=gpu:4"]).tasks[0].trainings
    assert training.in_parallel is in_parallel


@pytest.mark.parametrize(
    ("body", "hides"),
    [
        (TRAIN, False),
        (f"{TRAIN}  # || true; 2> errors", False),
        (f"{TRAIN}\necho done", True),
        (f"set -e\n{TRAIN}\necho done", False),
        (f"{TRAIN} 2> errors || true", True),
        (f"{TRAIN} | tee log", True),
    ],
)
def test_what_becomes_of_a_failure(read, body, hides):
    job = read(body)
    assert job.hides_failure == hides


def test_commands_are_evaluated_and_in_order(read):
    job = read("N=2  # two\nfor i in 1 2; do module load cuda; done\nsrun ./simulate $N $RANDOM > log")
    found = [command.words for command in job.tasks[0].commands]
    assert found[:2] == [("module", "load", "cuda")] * 2
    assert (found[2][:2], found[3]) == (("./simulate", "2"), (">", "log"))


def test_paths_come_from_code_and_not_from_comments(read):
    body = "# see /docs/a\nexport CACHE=$WORK/cache\nD=/data\nN=b\n./simulate $D/$N"
    assert read(body, env={"WORK": "/w"}).paths == ("/bin/bash", "/w/cache", "/data", "/data/b")


def test_every_name_in_the_table_has_its_kind():
    knowledge = load_knowledge(None)
    for kind in ("epochs", "steps", "batch_per_gpu", "grad_accum", "loader_workers"):
        names = [name for name, (role, _) in knowledge.roles.items() if role == kind and len(name) > 1]
        assert {knowledge.kind_of(f"--{name}") for name in names} == {kind}


def test_a_site_adds_names(read, tmp_path):
    table = "[words]\nepochs = 'laps'\n[patterns]\noutput = 'dump<place>'"
    job = read("true", {"site/frameworks.toml": table}, site_dir=tmp_path / "site")
    kind_of = load_knowledge(job.site_dir).kind_of
    assert (kind_of("--laps"), kind_of("--dump-dir")) == ("epochs", "output")
