"""Replay a budgeted sweep on a full grid of measurements, and score it on the points that it skipped.

usage: python benchmarks/budget_replay.py TABLE.csv [SHARE]      (default share of the points: 0.15)
"""

import random
import sys
from pathlib import Path
from statistics import fmean

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.acquire import coarse_grid, next_points
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.measurement_table import read_measurements

ROUNDS = 4


def report(label, measured, rest, catalog):
    model = StepModel(fit_step_model(measured, catalog, calibrated=False), catalog)
    pairs = [(row, model.estimate(row.point)) for row in rest]
    ratios = [(row, found, found.step_time_s.value / row.step_time_s) for row, found in pairs]
    time = fmean(abs(ratio - 1) for _, _, ratio in ratios)
    energy = [
        abs(ratio * found.power_w.value / row.power_w - 1) for row, found, ratio in ratios if row.power_w
    ]
    share = len(measured) / (len(measured) + len(rest))
    print(f"{label:28} {len(measured):4} points ({share:.1%})  time {time:.2%}", end="")
    print(f"  energy {fmean(energy):.2%}" if energy else "", flush=True)


def main(table, share="0.15"):
    rows, catalog = read_measurements(Path(table))[0], Catalog()
    budget = int(float(share) * len(rows))

    def split(points):
        chosen = set(map(id, points))
        return [r for r in rows if id(r.point) in chosen], [r for r in rows if id(r.point) not in chosen]

    grid = coarse_grid([row.point for row in rows])[:budget]
    measured, rest = split(grid)
    report("coarse grid", measured, rest, catalog)
    at_random = random.Random(0).sample([row.point for row in rest], budget - len(grid))
    report("coarse grid, rest at random", *split(grid + at_random), catalog)
    chosen = grid
    for left in range(ROUNDS, 0, -1):
        advice = next_points(measured, [row.point for row in rest], catalog, (budget - len(chosen)) // left)
        print(f"{'':28} it expects a time error of {advice.error:.2%}")
        chosen = chosen + list(advice.points)
        measured, rest = split(chosen)
        report(f"round {ROUNDS + 1 - left}", measured, rest, catalog)


if __name__ == "__main__":
    main(*sys.argv[1:])
