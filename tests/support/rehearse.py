"""Runs small training programs to their end, forecasting on the way. Prints a line of JSON for each.

usage: rehearse.py FOLDER [MODULE...]. The modules are imported once, and each program runs in a fork.
Any Python from 3.9 runs this, with PyTorch or with its stand-in.
"""

import importlib
import json
import math
import os
import runpy
import sys
import traceback
import types
from contextlib import redirect_stdout, suppress
from pathlib import Path

import torch

HERE = Path(__file__).parent
torch.__path__.append(str(HERE))  # so that the loop below is not taken for one of a program's
sys.modules["payload"] = types.ModuleType("payload")
sys.modules["payload"].__path__ = [str(HERE.parents[1] / "slurm_predict" / "payload")]
from payload import pytorch, totals, watch  # noqa: E402
from payload.rehearsal import forecast  # noqa: E402, F401

watch.note_modules = lambda *_, **__: None


class Enough(BaseException):
    pass


class Trying(watch.Watch):
    """`beliefs` has what a probe would say if it stopped at each of several steps."""

    def __init__(self, is_long):
        super().__init__("", 0)
        self.beliefs, self.is_long = [], is_long

    def report(self, state):
        pass

    def consider(self, frame):
        if self.steps in (1, 8):
            self.totals.append(self.look_ahead(frame, 100_000))
        elif self.steps in (13, 30, 47):
            now = self.look_ahead(frame, 100_000)
            self.beliefs.append(totals.believed([*self.totals, now], self.steps).report())
            if self.is_long:
                raise Enough

    def look_ahead(self, frame, budget, seconds=math.inf):
        try:
            return super().look_ahead(frame, budget, seconds)
        except Exception as error:  # which the hook would swallow
            raise GeneratorExit from error


def rehearse(program):
    trying = Trying("# long" in program.read_text())
    sys.argv = [str(program)]
    pytorch.attach(torch, lambda: trying)
    with redirect_stdout(sys.stderr), suppress(SystemExit, Enough):
        runpy.run_path(str(program), run_name="__main__")
    lengths = trying.details("finished")["loop_lengths"]
    return {"steps": trying.steps, "beliefs": trying.beliefs, "loop_lengths": lengths}


for name in sys.argv[2:]:
    importlib.import_module(name)
for path in sorted(Path(sys.argv[1]).glob("*.py")):
    if os.fork() == 0:
        try:
            result = rehearse(path)
        except BaseException:
            result = {"error": traceback.format_exc()}
        print(json.dumps([path.stem, result]), flush=True)
        os._exit(0)
    os.wait()
