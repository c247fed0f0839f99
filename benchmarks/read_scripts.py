"""Read batch scripts, running none, and say how far and how fast they are read.

usage: read_scripts.py SCRIPT...      (each is read from its own folder)
"""

import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import FAULT, read_job


def outcome(path: Path) -> str:
    try:
        submission = load_submission([f"./{path.name}"], cwd=path.parent, env={}, hints=[], read_stdin=bytes)
        notes = " ".join(read_job(submission, site_dir=None).notes)
    except InputError:
        return "refused, as by sbatch"
    if FAULT in notes:
        return "stopped by a fault"
    if "reading stopped" in notes:
        return "stopped at a limit" if "more than" in notes else "stopped at a syntax error"
    return "read to the end"


def main(paths: list[str]) -> None:
    outcomes: Counter[str] = Counter()
    times_ms = []
    for path in paths:
        started = time.process_time()
        outcomes[outcome(Path(path).absolute())] += 1
        times_ms.append(1000 * (time.process_time() - started))
    for name, count in outcomes.most_common():
        print(f"{count:6} {name}")
    centiles = statistics.quantiles(times_ms, n=100, method="inclusive")
    print(f"CPU time: median {centiles[49]:.1f} ms, 99% {centiles[98]:.0f} ms, most {max(times_ms):.0f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
