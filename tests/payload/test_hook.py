"""The hook in a real run: it counts, and the program notices nothing."""

import os
import subprocess
import sys

import pytest

from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.watch.hook_report import hook_env, read_modules, read_reports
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


def test_the_lengths_of_the_loops_are_those_that_they_began_with(tmp_path, run):
    (tmp_path / "train.py").write_text("""
import torch
optimizer, start = torch.Optimizer(), 2
for epoch in range(start, 6):
    for batch in torch.DataLoader(range(5)):
        optimizer.step()
    start += 1
""")
    run("python train.py")
    assert read_reports(tmp_path / "reports")[0].loop_lengths == (4, 5)


def noted(tmp_path):
    notes = read_modules(tmp_path / "reports")
    return [([os.path.relpath(file, tmp_path) for file in note.files], note.failed) for note in notes]


def test_every_python_notes_the_users_modules_that_it_loaded_once(tmp_path, run):
    for name in ("used", "unused", "other"):
        (tmp_path / f"{name}.py").write_text("")
    (tmp_path / "work.py").write_text("import json, iniconfig, sys; __import__(sys.argv[1])")
    run("for n in 1 2 3; do python work.py used; done; python work.py missing; python -m other")
    assert noted(tmp_path) == [(["work.py", "used.py"], False), (["work.py"], True), (["other.py"], False)]


def test_commands_other_ranks_and_forks_note_no_modules(tmp_path, run):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "tool").write_text("import iniconfig")
    (tmp_path / "work.py").write_text("import os\nif os.fork(): os.wait(); os._exit(0)")
    (tmp_path / "empty.py").write_text("")
    assert run("python -c pass; python bin/tool; python work.py; RANK=1 python empty.py") == (0, "", "")
    assert noted(tmp_path) == []


def test_a_training_that_is_killed_has_noted_its_modules(tmp_path, run):
    (tmp_path / "net.py").write_text("")
    program = trainer(before="import net" + SLOW_CLOCK, during="os.kill(os.getpid(), 9)")
    (tmp_path / "train.py").write_text(program)
    run("python train.py")
    assert noted(tmp_path) == [(["train.py", "net.py"], False)]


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


# Time passes only by steps, which take a second each.
SLOW_CLOCK = """
now = [time.time()]
time.time = lambda: now[0]
time.sleep = lambda _: now.__setitem__(0, now[0] + 1)
written, replace = [], os.replace
os.replace = lambda *paths: ("process-" in paths[1] and written.append(now[0]), replace(*paths))
sys.modules["_spredict_payload.writer"].PATIENCE_S = 60
"""


def test_pauses_are_reported(tmp_path, run):
    program = trainer(steps=50, before=SLOW_CLOCK, during="if step % 20 == 19: now[0] += 30")
    (tmp_path / "train.py").write_text(program)
    run("python train.py")
    [report] = read_reports(tmp_path / "reports")
    assert (report.pauses, report.paused_s) == (2, pytest.approx(60))
    assert report.last_step - report.first_step == pytest.approx(49 + 60)


def test_the_fingerprints_pace_leaves_out_the_warm_up_and_pauses(tmp_path, run):
    during = "now[0] += {1: 2, 20: 30}.get(step, 0)"
    (tmp_path / "train.py").write_text(trainer(steps=50, before=SLOW_CLOCK, during=during))
    run("python train.py")
    assert read_reports(tmp_path / "reports")[0].fingerprint == Fingerprint(step_s=1)


def test_reports_grow_rarer(tmp_path, run):
    after = "print(*(round(later - each) for each, later in zip(written, written[1:])))"
    (tmp_path / "train.py").write_text(trainer(steps=2000, before=SLOW_CLOCK, after=after))
    gaps_s = [int(each) for each in run("python train.py")[1].split()]
    assert (gaps_s[:5], gaps_s[-5:], max(gaps_s)) == ([1] * 5, [30] * 5, 30)


@pytest.mark.parametrize(("rank", "while_training", "at_the_end"), [(0, 2, 1), (3, 0, 1), (200, 0, 0)])
def test_only_the_first_rank_reports_as_it_goes(tmp_path, run, rank, while_training, at_the_end):
    program = trainer(steps=9, before=SLOW_CLOCK, after="print(len(os.listdir('reports')))")
    (tmp_path / "train.py").write_text(program)
    assert run("python train.py", RANK=str(rank))[1] == f"{while_training}\n"
    assert len(read_reports(tmp_path / "reports")) == at_the_end


def test_a_hung_file_system_holds_up_neither_the_steps_nor_the_exit(tmp_path, run):
    before = """
for kind in ("report", "modules"):
    os.mkfifo(f"reports/.hook-{kind}-{os.uname().nodename}-{os.getpid()}.tmp")
sys.modules["_spredict_payload.writer"].LAST_PATIENCE_S = 0.01
"""
    after = "import threading; print(threading.active_count())"
    (tmp_path / "train.py").write_text(trainer(steps=9, before=before, after=after))
    assert run("timeout 60 python train.py") == (0, "1\n", "")


def test_the_total_of_a_large_program_is_known_at_the_first_step(tmp_path, run):
    layers = "".join(f"class Layer{n}:\n    def forward(self, x):\n        return x\n" for n in range(2000))
    for number in range(12):
        (tmp_path / f"model{number}.py").write_text(layers)
    before = "".join(f"import model{number}\n" for number in range(12)) + SLOW_CLOCK
    (tmp_path / "train.py").write_text(trainer(before=before, during="os.kill(os.getpid(), 9)"))
    run("python train.py")
    [report] = read_reports(tmp_path / "reports")
    assert (report.steps, report.forecast.total_steps, report.forecast.kind) == (1, 100_000, "exact")


def test_looking_ahead_stops_when_its_time_is_up(tmp_path, run):
    before = """
import itertools
readings = itertools.count()
time.thread_time = lambda: next(readings) / 10
draw = 1
"""
    during = """draw = draw * 7919 % 1000003
    if draw == 0: break
    if step == 20: print(next(readings), flush=True); os.kill(os.getpid(), 9)"""
    (tmp_path / "train.py").write_text(trainer(steps=10**9, before=before + SLOW_CLOCK, during=during))
    assert int(run("python train.py")[1]) / 10 < 5
    [report] = read_reports(tmp_path / "reports")
    assert report.forecast.kind == "at_least"
    assert "in the time allowed" in report.forecast.reason


def test_warnings_and_random_numbers_are_as_without_it(tmp_path, run):
    (tmp_path / "train.py").write_text(r"""
import random, warnings
import torch
random.seed(0)
pattern = "\d"
class Shuffling(torch.DataLoader):
    def __len__(self):
        random.random()
        return 9
optimizer, loader = torch.Optimizer(), Shuffling(range(9))
for batch in loader:
    warnings.warn("once")
    optimizer.step()
print(random.random(), warnings.filters)
""")
    assert run("python -Wd train.py") == run("python -Wd train.py", hooked=False)
    assert read_reports(tmp_path / "reports")[0].forecast.total_steps == 9


def test_an_error_from_a_signal_handler_reaches_the_program_through_the_hook(tmp_path, run):
    before = """
import signal
def preempt(*_):
    raise TimeoutError
signal.signal(signal.SIGUSR1, preempt)
time.thread_time = lambda: signal.raise_signal(signal.SIGUSR1)
"""
    (tmp_path / "train.py").write_text(trainer(steps=5, before=before))
    status, _, errors = run("python train.py")
    assert (status, errors.splitlines()[-1]) == (1, "TimeoutError")


def test_it_keeps_no_batch_alive(tmp_path, run):
    (tmp_path / "train.py").write_text("""
import gc, weakref
import torch
gc.disable()
optimizer, batches = torch.Optimizer(), weakref.WeakSet()
def train(loader):
    for x, y in loader:
        batches.add(x)
        x.backward()
        optimizer.step()
        if x.item() > 2:
            break
for epoch in range(3):
    train(torch.DataLoader(range(20)))
print(len(batches), gc.isenabled())
""")
    assert run("python train.py")[1] == "0 False\n"
