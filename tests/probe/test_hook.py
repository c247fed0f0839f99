"""The hook in a real run: it counts, and the program notices nothing."""

import os
import subprocess
import sys

import pytest

from slurm_predict.store.hook import hook_env, read_reports
from tests.support.programs import install_tiny_torch, trainer


@pytest.fixture
def run(tmp_path):
    """Runs a bash script, with the hook unless `hooked=False`."""
    install_tiny_torch(tmp_path)
    (tmp_path / "reports").mkdir()

    def run(script, *, hooked=True, **variables):
        env = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", **variables}
        env |= hook_env(env, tmp_path / "reports") if hooked else {}
        (tmp_path / "job.sh").write_text(script)
        done = subprocess.run(
            ["bash", "job.sh"], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout, done.stderr

    return run


def test_it_counts_each_training_and_finds_its_total(tmp_path, run):
    (tmp_path / "train.py").write_text(trainer(steps=12, after="assert len(sys.argv) < 2"))
    run("export PYTHONPATH=.\npython train.py\npython -c 'import torch'\npython train.py fail")
    reports = read_reports(tmp_path / "reports")
    assert [(each.state, each.steps) for each in reports] == [("finished", 12), ("failed", 12)]
    assert (reports[0].forecast.total_steps, reports[0].forecast.kind) == (12, "exact")


SHELL_HABITS = """\
set -eux
mkdir -p made && echo "$_"
false | true; echo "${PIPESTATUS[*]} $?"
[[ abc =~ (b) ]] && echo "${BASH_REMATCH[1]}"
IFS=,; f() { echo "$# $LINENO"; return 3; }; f a b || echo "$?"
export PYTHONPATH=${PYTHONPATH:-}
unset PYTHONPATH
python -c 'import sys; print(sys.path)'
exit 7
"""


def test_the_shell_and_python_behave_as_without_it(run):
    hooked, plain = run(SHELL_HABITS), run(SHELL_HABITS, hooked=False)
    assert hooked[:2] == plain[:2]
    traces = [
        sorted(line for line in each[2].splitlines() if "PYTHONPATH" not in line) for each in (hooked, plain)
    ]
    assert traces[0] == traces[1]


@pytest.mark.parametrize("setting", ["export PYTHONPATH=$PYTHONPATH:src;", "PYTHONPATH=src:${PYTHONPATH}"])
def test_extending_an_empty_pythonpath_still_adds_the_working_folder(tmp_path, run, setting):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "main.py").write_text("import beside; print('found')")
    (tmp_path / "beside.py").write_text("")
    assert run(f"{setting} python tools/main.py")[1] == "found\n"


def test_the_users_own_start_up_files_still_run(tmp_path, run):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("MINE = 'mine'")
    (tmp_path / "env.sh").write_text("FROM_ENV=yes")
    script = "echo $FROM_ENV; python -c 'import sitecustomize; print(sitecustomize.MINE)'"
    assert run(script, PYTHONPATH="own", BASH_ENV="env.sh") == (0, "yes\nmine\n", "")


@pytest.mark.parametrize(
    "fault",
    [
        "shutil.rmtree('reports')",
        "sys.modules['_spredict_payload.watch'].Watch.step = None",
        "sys.modules['_spredict_payload.watch'].Watch.look_ahead = None",
        "sys.modules['_spredict_payload.watch'].Watch.details = None",
        "os.remove('train.py')",
    ],
)
def test_a_fault_in_the_hook_never_reaches_the_program(tmp_path, run, fault):
    (tmp_path / "train.py").write_text(trainer(steps=5, before=fault, after="print('done')"))
    assert run("python train.py") == (0, "done\n", "")


def test_looking_ahead_runs_none_of_the_programs_code(tmp_path, run):
    before = """
class Settings:
    @property
    def steps(self):
        print("asked")
        return 6
    def __getattr__(self, name):
        print("asked for", name)
    def __bool__(self):
        print("tested")
        return True
settings = Settings()
"""
    program = trainer(steps="settings.steps", before=before, during="if settings and settings.cap: break")
    (tmp_path / "train.py").write_text(program)
    assert run("python train.py") == run("python train.py", hooked=False)
    assert read_reports(tmp_path / "reports")[0].forecast.total_steps == 6


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n# caf\xe9\n\f\n{text}".encode("latin-1"),
        lambda text: text.replace("    ", "\t").rstrip().encode(),
    ],
)
def test_source_is_read_however_it_was_saved(tmp_path, run, saved):
    (tmp_path / "my train.py").write_bytes(saved(trainer(steps=4)))
    run("python 'my train.py'")
    assert read_reports(tmp_path / "reports")[0].forecast.kind == "exact"


def test_a_pytorch_without_optimizer_hooks_is_counted_too(tmp_path, run):
    with (tmp_path / "torch" / "__init__.py").open("a") as stand_in:
        stand_in.write("del sys.modules['torch.optim.optimizer'].register_optimizer_step_post_hook\n")
    (tmp_path / "train.py").write_text(trainer(steps=4))
    run("python train.py")
    [report] = read_reports(tmp_path / "reports")
    assert (report.steps, report.forecast.total_steps) == (4, 4)
