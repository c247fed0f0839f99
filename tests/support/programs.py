"""Small training programs for tests of the probe."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from slurm_predict.probe import kernel
from tests.support.needs import unavailable

HERE = Path(__file__).parent


def install_tiny_torch(folder):
    """Makes `import torch` in that folder find the stand-in."""
    (folder / "torch").mkdir(parents=True)
    shutil.copyfile(HERE / "tiny_torch.py", folder / "torch" / "__init__.py")
    return folder


def read_cases(name):
    """By name: the kind of total expected, the total if it is stated, and the program."""
    text = (HERE.parent / "cases" / name).read_text().partition("=== prelude\n")[2]
    prelude, *parts = re.split(r"(?m)^=== (\w+) (\w+) ?(\d*)\n", text)
    without_optimizer = re.sub(r"(?m)^opt = .*\n", "", prelude)
    return {
        name: (kind, total, (without_optimizer if "# no optimizer" in program else prelude) + program)
        for name, kind, total, program in zip(*[iter(parts)] * 4, strict=True)
    }


def rehearse(folder, cases, *preloaded, python=sys.executable, path=""):
    for name, (*_, program) in cases.items():
        (folder / f"{name}.py").write_text(program)
    env = os.environ | {"PYTHONPATH": str(path), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    argv = [python, HERE / "rehearse.py", folder, *preloaded]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=folder, env=env, check=False)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


def assert_true_and_firm(case, result):
    """No total is false at any moment, and each is of the kind expected."""
    kind, stated, _ = case
    assert "error" not in result, result["error"]
    true = int(stated or result["steps"])
    for belief in result["beliefs"]:
        steps = belief["total_steps"]
        holds = {"exact": steps == true, "at_most": steps >= true, "at_least": steps <= true}
        assert holds[belief["kind"]], (true, belief)
        assert kind != "exact" or belief["kind"] == kind, belief
    assert result["beliefs"][0]["kind"] == kind, result["beliefs"][0]


def trainer(steps=100_000, before="", during="pass", after=""):
    """A program for the stand-in, with steps of 10 ms."""
    return f"""\
import os, pathlib, shutil, subprocess, sys, time
import torch
optimizer = torch.Optimizer()
{before}
for step in range({steps}):
    time.sleep(0.01)
    optimizer.step()
    {during}
{after}
"""


def tiny_job(box, body="python train.py\ntouch finished", program=None, header=""):
    """Writes job.sh, and train.py for the stand-in beside it."""
    install_tiny_torch(box.work)
    box.write("train.py", program or trainer())
    return box.write("job.sh", f"#!/bin/bash\n{header}\n{body}\n")


def snapshot(*folders):
    """Every name below the folders, with its content and mode."""
    paths = (path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: (path.is_file() and path.read_bytes(), path.lstat().st_mode) for path in paths}


def running_in(box):
    """The command lines of the processes that have the box's environment."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"SPREDICT_SITE={box.site}\0") in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_bytes())
    return found


def need_confinement(kind):
    if kind == "landlock" and kernel.landlock_version() < kernel.STOPS_TRUNCATION:
        unavailable("needs Landlock of Linux 6.2 or later")
    if kind == "overlay" and subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
        unavailable("needs user namespaces")
