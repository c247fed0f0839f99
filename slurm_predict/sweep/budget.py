"""A cheap sweep: a coarse grid, then the points where the model's error is largest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median_low
from typing import Literal

from slurm_predict.config.catalog import Catalog
from slurm_predict.model.acquire import coarse_grid, next_points
from slurm_predict.model.samples import grouped
from slurm_predict.records.frozen import frozen
from slurm_predict.records.measurement import NO_GPU, Point
from slurm_predict.records.sweep import Trial
from slurm_predict.sweep import rows
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.running import Runner
from slurm_predict.sweep.state import Standing

MOST_FAULTS = 3  # on one curve without a success, before the rest of it is given up
NOMINAL_POWER_W = 300.0  # of a card that the catalog lacks; only the order of the limits matters here


@frozen
class Goal:
    gpu_hours: float | None = None  # for the whole sweep, earlier runs included
    error: float | None = None  # mean relative error of step time


@frozen
class Round:
    """The points to measure next; where there are none, why."""

    trials: tuple[Trial, ...] = ()
    stop: Literal["budget", "target", "exhausted"] | None = None
    error: float | None = None  # expected over the points not measured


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
    sweep: Sweep, found: Sequence[Standing], untried: Sequence[Trial], catalog: Catalog, goal: Goal
) -> Round:
    possible = [s.trial for s in found if s.state == "measured"] + _promising(found, untried)
    trials = {trial.key: trial for trial in possible}
    points = {key: planned_point(trial, catalog) for key, trial in trials.items() if not trial.layer_batches}
    keys = {id(point): key for key, point in points.items()}
    waiting = {trial.key for trial in untried} & trials.keys()
    # As many as run at once, so that each round's estimate of cost is corrected before much is spent.
    size = 1 if sweep.local else sweep.plan.throttle * len({trial.node_type for trial in sweep.trials})
    error = None
    chosen = [key for point in coarse_grid(list(points.values())) if (key := keys[id(point)]) in waiting]
    chosen += [key for key in trials if key in waiting and key not in points]
    if not chosen and waiting:
        measured = [
            replace(row, point=points[s.trial.key])
            for s in found
            if s.result and (row := rows.measurement(s.result))
        ]
        advice = next_points(measured, [points[key] for key in points if key in waiting], catalog, size)
        chosen, error = [keys[id(point)] for point in advice.points], advice.error
        if error is not None and goal.error is not None and error <= goal.error:
            return Round(stop="target", error=error)
    if not chosen:
        return Round(stop="exhausted", error=error)
    affordable = _affordable(sweep, found, [trials[key] for key in chosen], goal)[:size]
    return Round(affordable, None if affordable else "budget", error)


def planned_point(trial: Trial, catalog: Catalog) -> Point:
    """The row that a trial is expected to give."""
    if not trial.gpus_per_node:
        return rows.settings(trial, NO_GPU)
    card = catalog.gpu(trial.gpu) if trial.gpu else None
    default_w = (card.power_w if card else None) or NOMINAL_POWER_W
    limit_w = trial.power_limit_w or default_w * (trial.power_limit_share or 1)
    return replace(rows.settings(trial, trial.gpu or trial.node_type), power_limit_w=limit_w)


def _promising(found: Sequence[Standing], untried: Sequence[Trial]) -> list[Trial]:
    """Without what is likely to end as earlier points did: refused, failed or out of memory."""
    again = set(untried)
    ended = [standing for standing in found if standing.trial not in again]
    refused = {_clocks(s.trial) for s in ended if s.state == "skipped" and any(_clocks(s.trial)[1:])}
    before = grouped(ended, lambda standing: _curve(standing.trial))
    kept = []
    for curve, trials in grouped(untried, _curve).items():
        states = grouped(before.get(curve, []), lambda standing: standing.state)
        fits = max((s.trial.batch_per_gpu for s in states.get("measured", [])), default=0)
        too_large = min((s.trial.batch_per_gpu for s in states.get("out_of_memory", [])), default=None)
        faults = len(before.get(curve, [])) - len(states.get("out_of_memory", []))
        if not fits and faults >= MOST_FAULTS:
            continue
        largest = math.inf
        if too_large is not None:
            # The largest batch that fits is found by halving.
            unsure = {t.batch_per_gpu for t in trials if fits < t.batch_per_gpu < too_large}
            largest = median_low(unsure) if unsure else min(fits, too_large - 1)
        kept += [t for t in trials if t.batch_per_gpu <= largest and _clocks(t) not in refused]
    return kept


def _curve(trial: Trial) -> str:
    """The same for trials that need the same memory for a sample."""
    return replace(trial, batch_per_gpu=1, power_limit_w=None, power_limit_share=None, cpu_freq_mhz=None).key


def _clocks(trial: Trial) -> tuple[object, ...]:
    return trial.node_type, trial.power_limit_w, trial.power_limit_share, trial.cpu_freq_mhz


def _affordable(
    sweep: Sweep, found: Sequence[Standing], wanted: Sequence[Trial], goal: Goal
) -> tuple[Trial, ...]:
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


def _expected_s(sweep: Sweep, found: Sequence[Standing], trial: Trial) -> float:
    """As long as the workload's finished points took."""
    lengths_s = [
        s.result.ended - s.result.started
        for s in found
        if s.result and s.state == "measured" and s.trial.workload == trial.workload
        if bool(s.trial.layer_batches) == bool(trial.layer_batches)
    ]
    return fmean(lengths_s) if lengths_s else sweep.expected_s(trial)
