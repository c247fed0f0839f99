"""How well a ten-second probe predicts a whole run: each job is probed, then run to its end.

usage: python benchmarks/probe_accuracy.py [NAME...]
The names are folders of tests/cases/jobs. Each takes a little over a minute.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

JOBS = Path(__file__).parent.parent / "tests" / "cases" / "jobs"


def measure(name, scratch):
    """The prediction, and the seconds that the run took."""
    folder = shutil.copytree(JOBS / name, scratch / "job")
    env = os.environ | dict.fromkeys(("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(scratch))
    argv = ["spredict", "probe", "--local", "--json", "--seconds=10", "job.sh"]
    probed = subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.PIPE, check=True)
    start = time.monotonic()
    subprocess.run(["bash", "job.sh"], cwd=folder, capture_output=True, check=True)
    return json.loads(probed.stdout)["prediction"], time.monotonic() - start


def main(names):
    expected, errors = json.loads((JOBS / "expected.json").read_text()), []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            found, actual_s = measure(name, Path(scratch))
        error = found["runtime_s"] / actual_s - 1
        errors += [abs(error)] * (found["total_steps_kind"] == "exact")
        print(
            f"{name:18} {found['total_steps']} steps ({found['total_steps_kind']}),",
            f"true {expected[name]['steps']};",
            f"{found['runtime_s']:.1f} s ({found['runtime_low_s']:.0f} to {found['runtime_high_s']:.0f}),",
            f"run {actual_s:.1f} s: {error:+.1%}",
            flush=True,
        )
    if errors:
        print(f"median error where the total is exact: {median(errors):.1%}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["train-validate", "hf-trainer"])
