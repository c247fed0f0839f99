"""The layer proxy against interpolation from the same full runs, measured for real on this machine.

One sweep makes a few full runs and times the layers alone. A second makes full runs at batch sizes
drawn at random from between them; those are the truth. It also repeats three of the first runs,
which shows how much of any error is noise. All this is done in several rounds, and the fastest of each
measurement counts, since a shared machine only ever adds time. A round takes 2.5 minutes on a CPU.
"""

import argparse
import os
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.predict.cluster_facts import local_scheduler
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.sweep import rows
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.grid import lay_out
from slurm_predict.sweep.plan_file import Grid, SweepPlan
from slurm_predict.sweep.running import Runner


def sweep(folder, args, batches, layer_proxy):
    """The results, and the seconds that each took."""
    grid = Grid((args.workload,), tuple(batches), input_size=(args.input_size,), layer_proxy=layer_proxy)
    plan = SweepPlan(grid=(grid,), name=folder.name, warmup_s=0.5, measure_s=args.seconds)
    scheduler = local_scheduler()
    runner = Runner(
        lay_out(plan, folder, scheduler.cluster(), local=True), SweepFolder(folder), scheduler, folder
    )
    runner.submit(runner.to_do())
    found = runner.wait()
    assert all(standing.state == "measured" for standing in found), [s.reason for s in found]
    return [(standing.result, standing.result.ended - standing.result.started) for standing in found]


def fastest(rounds):
    """The rows of full runs, by batch size."""
    found = [row for results in rounds for result, _ in results if (row := rows.measurement(result))]
    best = {row.point.batch_per_gpu: row for row in sorted(found, key=lambda row: -row.step_time_s)}
    return [best[batch] for batch in sorted(best)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="resnet18")
    parser.add_argument("--input-size", type=int, default=32)
    parser.add_argument("--full", type=int, nargs="+", default=[4, 8, 16, 32, 48], help="batch sizes")
    parser.add_argument("--held-out", type=int, default=12, help="how many other batch sizes")
    parser.add_argument("--seconds", type=float, default=2.5, help="of steady steps in a full run")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    between = sorted(set(range(min(args.full), max(args.full))) - set(args.full))
    others = random.Random(0).sample(between, args.held_out)
    given, repeated, held_out = [], [], []
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as root:
            given.append(sweep(Path(root, "given"), args, args.full, layer_proxy=True))
            held_out.append(sweep(Path(root, "truth"), args, others, layer_proxy=False))
            repeated.append(sweep(Path(root, "again"), args, args.full[::2], layer_proxy=False))

    known, truth = fastest(given), fastest(held_out)
    curves = [curve for results in given for result, _ in results if (curve := rows.layer_curve(result))]
    curve = replace(curves[0], times_s=tuple(map(float, np.min([c.times_s for c in curves], axis=0))))
    x, y = np.array([(row.point.batch_per_gpu, row.step_time_s) for row in known]).T
    asked, true_s = np.array([(row.point.batch_per_gpu, row.step_time_s) for row in truth]).T
    runs_s = sum(seconds for results in given for result, seconds in results if result.steady) / args.rounds
    layers_s = sum(seconds for results in given for _, seconds in results) / args.rounds - runs_s

    def layers(batches):
        return np.interp(batches, curve.batches, curve.times_s)

    def model(curves):
        catalog = Catalog(None, {})
        fitted = StepModel(fit_step_model(known, catalog, layer_curves=curves), catalog)
        estimates = [fitted.estimate(row.point) for row in truth]
        return np.array([estimate.step_time_s.value for estimate in estimates]), estimates[0].basis

    rest = np.polynomial.Polynomial.fit(x, y - layers(x), 1)
    with_curve_s, basis = model([curve])
    methods = {
        "linear interpolation": (np.interp(asked, x, y), runs_s),
        "log-log interpolation": (np.exp(np.interp(np.log(asked), np.log(x), np.log(y))), runs_s),
        "layers + the rest as a line": (layers(asked) + rest(asked), runs_s + layers_s),
        "step model": (model([])[0], runs_s),
        "step model, offered the layers": (with_curve_s, runs_s + layers_s),
    }
    print(f"{args.workload} at {args.input_size} px on {truth[0].point.gpu}; load {os.getloadavg()[0]:.1f}")
    print(f"{len(known)} full runs, layers at {len(curve.batches)} sizes, {len(truth)} sizes held out")
    print(f"{'method':32}{'mean error':>12}{'worst':>8}{'a round':>8}")
    for name, (predicted_s, cost_s) in methods.items():
        errors = abs(predicted_s / true_s - 1)
        print(f"{name:32}{errors.mean():12.1%}{errors.max():8.1%}{cost_s:6.0f} s")
    again_s = np.array([row.step_time_s for row in fastest(repeated)])
    noise = abs(np.interp(sorted(args.full[::2]), x, y) / again_s - 1)
    print(f"{'(the same full run, repeated)':32}{noise.mean():12.1%}{noise.max():8.1%}")
    print(f"the model's basis when offered the layers: {basis}")
    print(f"a full run at every size would cost about {runs_s / len(known) * len(curve.batches):.0f} s")


if __name__ == "__main__":
    main()
