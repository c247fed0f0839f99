"""Runs small training programs to their end, forecasting on the way, and prints both as JSON.

usage: FOLDER/site-packages/torch/rehearse.py FOLDER PAYLOAD, with the programs in FOLDER. It lies inside the
stand-in for torch so that its own loop is not taken for a program's. Any Python from 3.9 runs it.
"""

import importlib
import json
import os
import runpy
import sys
import types
from pathlib import Path


class Enough(BaseException):
    pass


def load(name):
    package = sys.modules.setdefault("payload", types.ModuleType("payload"))
    package.__path__ = [sys.argv[2]]
    return importlib.import_module(f"payload.{name}")


def rehearse(program):
    """`beliefs` has what a probe would say if it stopped at each of several steps."""
    for name in [name for name in sys.modules if name.split(".")[0] == "torch"]:
        del sys.modules[name]
    forecaster, beliefs = load("forecast").Forecaster(), []
    is_long = "# long" in program.read_text()

    class Trying(load("watch").Watch):
        def report(self, state):
            pass

        def consider(self, frame):
            if self.steps in (1, 8, 13, 30, 47):
                seen = load("calls").Seen(self.steps, self.optimizer and self.optimizer())
                seen.companions, seen.backwards, seen.passes = self._companions, self.backwards, self._passes
                total = forecaster.forecast(frame, seen, 100_000).but()
                if self.steps > 8:
                    beliefs.append(load("totals").believed([*self.totals, total], self.steps).report())
                else:
                    self.totals.append(total)
            if is_long and self.steps == 13:
                raise Enough

    watch = Trying("", 0)
    load("pytorch").attach(importlib.import_module("torch"), lambda: watch)
    try:  # noqa: SIM105
        runpy.run_path(str(program), run_name="__main__")
    except (SystemExit, Enough):
        pass
    return {"steps": watch.steps, "beliefs": beliefs}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.path[:0] = [str(folder / "site-packages")]
    results = {}
    for path in sorted(folder.glob("*.py")):
        try:
            results[path.stem] = rehearse(path)
        except Exception:
            import traceback

            results[path.stem] = {"error": traceback.format_exc()}
    print(json.dumps(results), flush=True)
    os._exit(0)
