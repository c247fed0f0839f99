"""Totals found in running programs, against the steps that those programs go on to take."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_predict.resources import shipped
from tests.support.programs import install_tiny_torch

TESTS = Path(__file__).parent.parent
PRELUDE = """\
import argparse, collections, functools, itertools, math, os, random, sys, threading, time
import torch
from torch import DataLoader
random.seed(0)
args = argparse.Namespace(epochs=7, max_steps=60, dry_run=False, limit=None, budget=-1)
model, data, ticks = torch.Module(), torch.Tensor(200), itertools.count()
loader, val_loader = DataLoader(range(92), batch_size=4), DataLoader(range(7))
def update():
    model(0).backward()
    opt.step()
"""
_, *_PARTS = re.split(r"(?m)^=== (\w+) (\w+) ?(\d*)\n", (TESTS / "cases" / "loops.txt").read_text())
CASES = {name: rest for name, *rest in zip(*[iter(_PARTS)] * 4, strict=True)}


def rehearse(folder, programs, python=sys.executable):
    runner = shutil.copy(TESTS / "support" / "rehearse.py", install_tiny_torch(folder / "site-packages"))
    for name, text in programs.items():
        optimizer = "" if "# no optimizer" in text else "opt = torch.Optimizer()\n"
        (folder / f"{name}.py").write_text(PRELUDE + optimizer + text)
    done = subprocess.run([python, runner, folder, shipped("payload")], capture_output=True, check=True)
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return rehearse(tmp_path_factory.mktemp("loops"), {name: case[2] for name, case in CASES.items()})


def assert_truthful(belief, true):
    steps = belief["total_steps"]
    assert {"exact": steps == true, "at_most": steps >= true, "at_least": steps <= true}[belief["kind"]], (
        belief
    )


@pytest.mark.parametrize("name", CASES)
def test_the_total_is_true_and_as_firm_as_it_can_be(results, name):
    kind, stated, _ = CASES[name]
    assert "error" not in results[name], results[name]["error"]
    beliefs = results[name]["beliefs"]
    for belief in beliefs:
        assert_truthful(belief, int(stated or results[name]["steps"]))
    assert beliefs[0]["kind"] == kind, beliefs[0]
    assert kind != "exact" or {belief["kind"] for belief in beliefs} == {"exact"}, beliefs


def test_validation_that_has_not_run_yet_is_counted(results):
    imagenet, pretraining = results["imagenet"]["beliefs"][0], results["pretraining"]["beliefs"][0]
    assert (imagenet["validation_batches"], imagenet["pauses"]) == (90 * 7, 89)
    assert (pretraining["validation_batches"], pretraining["pauses"]) == (300 * 200, 300)


def test_a_bound_names_the_line_that_causes_it(results):
    assert re.search(
        r"early_stopping_inline.py:\d+", results["early_stopping_inline"]["beliefs"][0]["reason"]
    )
