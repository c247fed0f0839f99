"""Sweeps on a budget: measure a coarse grid first, then the points where the model's error is largest."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median_low
from typing import Literal

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.stepmodel.fit.acquire import coarse_grid, next_points
from slurm_predict.stepmodel.fit.samples import grouped
from slurm_predict.stepmodel.measurement import NO_GPU, Point
from slurm_predict.sweep import rows
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.point_states import PointStanding
from slurm_predict.sweep.points import SweepTrial
from slurm_predict.sweep.running import Runner

MOST_FAULTS = 3  # a curve with this many faults and no success is given up
NOMINAL_POWER_W = 300.0  # assumed for a card that the catalog lacks, only to put its limits in order


@frozen
class Goal:
    gpu_hours: float | None = None  # for the whole sweep, earlier runs included
    error: float | None = None  # mean relative error of step time


@frozen
class Round:
    """The points to measure next, or the reason to stop."""

    trials: tuple[SweepTrial, ...] = ()
    stop: Literal["budget", "target", "exhausted"] | None = None
    error: float | None = None  # the model's expected error on the points not yet measured


def spend(
    runner: Runner, catalog: Catalog, goal: Goal, *, retry: bool, report: Callable[[Round], None]
) -> Round:
    """Measure in rounds until the goal is reached. No point is tried twice in one call."""
    found = runner.wait()
    untried = runner.to_do(retry=retry)
    while (step := next_round(runner.sweep, found, untried, catalog, goal)).trials:
        report(step)
        runner.submit(step.trials)
        found = runner.wait()
        untried = [trial for trial in untried if trial not in step.trials]
    return step


def next_round(
    sweep: Sweep, found: Sequence[PointStanding], untried: Sequence[SweepTrial], catalog: Catalog, goal: Goal
) -> Round:
    possible = [s.trial for s in found if s.state == "measured"] + _promising(found, untried)
    trials = {trial.key: trial for trial in possible}
    points = {key: planned_point(trial, catalog) for key, trial in trials.items() if not trial.layer_batches}
    # The model's functions return the very Point objects that they were given, so `id` finds their trials.
    keys = {id(point): key for key, point in points.items()}
    waiting = {trial.key for trial in untried} & trials.keys()
    # A round has only as many points as can run at once, so that a wrong estimate of their cost
    # is corrected before much is spent.
    node_types = {trial.node_type for trial in sweep.trials}
    size = 1 if sweep.local else sweep.plan.throttle * len(node_types)

    coarse = [keys[id(point)] for point in coarse_grid(list(points.values()))]
    layer_timings = [key for key, trial in trials.items() if trial.layer_batches]
    chosen = [key for key in (*coarse, *layer_timings) if key in waiting]
    error = None
    if not chosen and waiting:
        measured = []
        for standing in found:
            if standing.result and (row := rows.measurement(standing.result)):
                measured.append(replace(row, point=points[standing.trial.key]))
        candidates = [point for key, point in points.items() if key in waiting]
        advice = next_points(measured, candidates, catalog, size)
        chosen = [keys[id(point)] for point in advice.points]
        error = advice.error
        if error is not None and goal.error is not None and error <= goal.error:
            return Round(stop="target", error=error)
    if not chosen:
        return Round(stop="exhausted", error=error)
    affordable = _affordable(sweep, found, [trials[key] for key in chosen], goal)[:size]
    return Round(affordable, None if affordable else "budget", error)


def planned_point(trial: SweepTrial, catalog: Catalog) -> Point:
    """Return the settings of the row that a trial is expected to add to the measurement table."""
    if not trial.gpus_per_node:
        return rows.settings(trial, NO_GPU)
    card = catalog.gpu(trial.gpu) if trial.gpu else None
    default_w = (card.power_w if card else None) or NOMINAL_POWER_W
    limit_w = trial.power_limit_w or default_w * (trial.power_limit_share or 1)
    return replace(rows.settings(trial, trial.gpu or trial.node_type), power_limit_w=limit_w)


def _promising(found: Sequence[PointStanding], untried: Sequence[SweepTrial]) -> list[SweepTrial]:
    """Leave out the trials that are likely to be refused, fail or run out of memory as earlier ones did."""
    to_try = set(untried)
    ended = [standing for standing in found if standing.trial not in to_try]
    skipped = [standing.trial for standing in ended if standing.state == "skipped"]
    refused = {_clocks(trial) for trial in skipped if trial.limits_power or trial.cpu_freq_mhz}
    ended_by_curve = grouped(ended, lambda standing: _curve(standing.trial))
    kept = []
    for curve, trials in grouped(untried, _curve).items():
        largest = _largest_batch_to_try(ended_by_curve.get(curve, []), trials)
        kept += [trial for trial in trials if trial.batch_per_gpu <= largest]
    return [trial for trial in kept if _clocks(trial) not in refused]


def _largest_batch_to_try(ended: Sequence[PointStanding], untried: Sequence[SweepTrial]) -> float:
    """Judge one curve by its points that have ended. Returns 0 if the curve is given up."""
    measured = [s.trial.batch_per_gpu for s in ended if s.state == "measured"]
    out_of_memory = [s.trial.batch_per_gpu for s in ended if s.state == "out_of_memory"]
    if not measured and len(ended) - len(out_of_memory) >= MOST_FAULTS:
        return 0
    if not out_of_memory:
        return math.inf
    # Search by halving between the largest batch that fitted and the smallest that did not.
    fits, too_large = max(measured, default=0), min(out_of_memory)
    unsure = {trial.batch_per_gpu for trial in untried if fits < trial.batch_per_gpu < too_large}
    return median_low(unsure) if unsure else min(fits, too_large - 1)


def _curve(trial: SweepTrial) -> str:
    """Name a trial's curve: the trials that differ only in batch size, power limit or CPU frequency."""
    return replace(trial, batch_per_gpu=1, power_limit_w=None, power_limit_share=None, cpu_freq_mhz=None).key


def _clocks(trial: SweepTrial) -> tuple[object, ...]:
    return trial.node_type, trial.power_limit_w, trial.power_limit_share, trial.cpu_freq_mhz


def _affordable(
    sweep: Sweep, found: Sequence[PointStanding], wanted: Sequence[SweepTrial], goal: Goal
) -> tuple[SweepTrial, ...]:
    if goal.gpu_hours is None:
        return tuple(wanted)
    left = goal.gpu_hours - sum(standing.gpu_hours for standing in found)
    taken = []
    for trial in wanted:
        hours = _expected_s(sweep, found, trial) * (sweep.gpus_held(trial) or trial.nodes) / 3600
        if hours <= left:
            left -= hours
            taken.append(trial)
    return tuple(taken)


def _expected_s(sweep: Sweep, found: Sequence[PointStanding], trial: SweepTrial) -> float:
    """Expect a trial to take as long as its workload's measured points did on average, if there are any."""
    alike = [s for s in found if s.state == "measured" and s.trial.workload == trial.workload]
    alike = [s for s in alike if bool(s.trial.layer_batches) == bool(trial.layer_batches)]
    lengths_s = [s.result.ended - s.result.started for s in alike if s.result]
    return fmean(lengths_s) if lengths_s else sweep.expected_s(trial)
