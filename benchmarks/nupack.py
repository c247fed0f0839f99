"""What a family's runs teach of a numeric argument, on 874 public Slurm jobs of one program.

usage: python benchmarks/nupack.py nupack.csv

The table is slurmise's (Princeton University), with the columns cpus, sequences, runtime_min and memory_mb.
Of its jobs of 5 minutes or more, at every 30th row the next N are submitted and ended in an empty state
folder, and the 10 after them are predicted. spredict is told nothing about the program.
"""

import csv
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

from slurm_predict.predict.question import Question, Site, question_for
from slurm_predict.predict.sources import from_sightings
from slurm_predict.records.estimate import Target
from slurm_predict.runs.sightings import Sighting, save_sighting
from slurm_predict.runs.signing import observe
from slurm_predict.script.command_line import load_submission

STRIDE, ASKED = 30, 10
CPU = Target("none")


def ask(row: dict[str, str], site: Site, folder: Path) -> Question:
    args = ["-c", row["cpus"], "--wrap", f"./nupack --sequences {row['sequences']}"]
    return question_for(load_submission(args, cwd=folder, env={}, hints=(), read_stdin=bytes), site)


def trial(learnt: list[dict[str, str]], asked: list[dict[str, str]]) -> list[tuple[float, bool, float, bool]]:
    """For each asked job, the error of its runtime and whether the interval held, and so of its memory."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site.open(dict.fromkeys(("SPREDICT_SITE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), folder))
        for at, row in enumerate(learnt):
            seen = observe(ask(row, site, Path(folder)).job, CPU)
            sighting = Sighting(f"job {at}", at, seen, 60 * float(row["runtime_min"]))
            save_sighting(site.places, replace(sighting, host_memory_mib=float(row["memory_mb"])))
        results = []
        for row in asked:
            found = from_sightings.estimate(ask(row, site, Path(folder)), CPU)
            scores = ()
            for said, true in (
                (found.runtime_s, 60 * float(row["runtime_min"])),
                (found.host_memory_mib, float(row["memory_mb"])),
            ):
                scores += (abs(said.value / true - 1), said.low <= true <= said.high)
            results.append(scores)
        return results


def main(table: Path) -> None:
    with table.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if float(row["runtime_min"]) >= 5]
    for count in (5, 20, 100):
        starts = range(0, len(rows) - count - ASKED + 1, STRIDE)
        results = [r for at in starts for r in trial(rows[at : at + count], rows[at + count :][:ASKED])]
        time_errors, time_held, memory_errors, memory_held = zip(*results, strict=True)
        print(
            f"after {count:3} runs: runtime {median(time_errors):.1%} ({mean(time_held):.0%} within 90%), "
            f"memory {median(memory_errors):.1%} ({mean(memory_held):.0%})"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
