"""The time of whole commands for a user with 10,000 finished runs, beside that for a user with one.

usage: python benchmarks/many_runs.py
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from slurm_predict.runs.run_record import entries, find_run, save_run
from slurm_predict.runs.sightings import load_sightings, save_sighting
from slurm_predict.site.places import locate

RUNS, PROGRAMS = 10_000, 100
COMMANDS = {"predict": ["predict", "--local", "--json", "job.sh"], "jobs": ["jobs", "--json"]}


def spredict(args: list[str], folder: str, env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "slurm_predict", *args], cwd=folder, env=env, capture_output=True, check=True
    )
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.sh").write_text("#!/bin/bash\nsleep 0.1\n")
        one, many = (
            os.environ | {"XDG_STATE_HOME": f"{folder}/{n}", "SPREDICT_SITE": folder} for n in (1, RUNS)
        )
        spredict(["submit", "--local", "job.sh"], folder, one)
        places = locate(one)[0]
        run = find_run(places, entries(places, "ended")[0].job_id)
        assert run
        places = locate(many)[0]
        (seen,) = load_sightings(locate(one)[0], run.seen.signature.family)
        for n in range(RUNS):  # half are of the program that is asked about
            family = run.seen.signature.family if n % 2 else str(n % (2 * PROGRAMS))
            observation = replace(run.seen, signature=replace(run.seen.signature, family=family))
            submitted = run.submitted - RUNS + n
            save_run(places, replace(run, job_id=str(n), submitted=submitted, seen=observation))
            save_sighting(places, replace(seen, label=f"job {n}", time=submitted, seen=observation))
        for name, args in COMMANDS.items():
            pairs = [[spredict(args, folder, env) for env in (one, many)] for _ in range(11)]
            few_s, many_s = (median(column) for column in zip(*pairs, strict=True))
            print(f"{name}: {few_s * 1000:.0f} ms with 1 run, {many_s * 1000:.0f} ms with {RUNS:,}")


if __name__ == "__main__":
    main()
