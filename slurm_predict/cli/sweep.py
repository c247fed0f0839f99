"""`spredict sweep plan | run | status | collect`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slurm_predict.cli.declaring import ExampleGroup, FiniteRange
from slurm_predict.cli.printing import json_option, local_option, print_json, print_table, progress, say, tell
from slurm_predict.errors import InputError, SpredictError, nearest
from slurm_predict.predict.cluster_facts import local_scheduler
from slurm_predict.predict.question import Site
from slurm_predict.records.frozen import replace
from slurm_predict.site.places import Places, locate
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.sweep import overview, rows
from slurm_predict.sweep.folder import SweepFolder, sweep_folder, sweep_folders
from slurm_predict.sweep.grid import lay_out
from slurm_predict.sweep.plan_file import find_plan, load_plan
from slurm_predict.sweep.point_states import PointStanding, latest_standings
from slurm_predict.sweep.rows import collect
from slurm_predict.sweep.running import Runner
from slurm_predict.units import significant

if TYPE_CHECKING:
    from slurm_predict.sweep.budget import Goal, Round

_STOPS = {
    "budget": "the budget allows no more points",
    "target": "the target error is reached",
    "exhausted": "no point is left that could be measured",
}


@click.group("sweep", cls=ExampleGroup)
def command() -> None:
    """Measure training across the cluster's node types.

    A PLAN is a TOML file, or one that ships with spredict: demo, quick, standard or system.
    """


def _runner(plan: str, local: bool) -> Runner:
    places, _ = locate(os.environ)
    path = find_plan(plan, places.site)
    loaded = load_plan(path)
    scheduler = local_scheduler() if local else SlurmClient()
    try:
        cluster = scheduler.cluster()
    except SpredictError as error:
        raise SpredictError(f"{error} (--local sweeps this machine instead)") from error
    sweep = lay_out(loaded, path, cluster, local=local)
    return Runner(sweep, sweep_folder(places, loaded.name or ""), scheduler, places.site)


def _cost_line(cost: dict[str, Any]) -> str:
    expected, most = significant(cost["gpu_hours"]), significant(cost["most_gpu_hours"])
    hours = f"about {expected} GPU-hours, at most {most}"
    if not cost["gpu_hours"]:
        hours = f"0 GPU-hours, about {significant(cost['node_hours'])} node-hours"
    done = f"; {cost['done_or_queued']} more have run or are queued" if cost["done_or_queued"] else ""
    return f"{cost['name']}: {cost['points']} point(s) to run, {hours}{done}"


def _left_out(cost: dict[str, Any]) -> list[str]:
    return [f"{count} point(s) left out: {reason}" for reason, count in cost["left_out"].items()]


@command.command("plan")
@click.argument("plan")
@local_option
@click.option("--points", is_flag=True, help="List every point.")
@json_option
def plan_command(plan: str, local: bool, points: bool, as_json: bool) -> None:
    """Show what PLAN would cost and measure. Runs nothing."""
    runner = _runner(plan, local)
    to_do = runner.to_do()
    cost = overview.planned(runner.sweep, to_do)
    if as_json:
        print_json(cost)
        return
    say(_cost_line(cost))
    rows = []
    for part in cost["node_types"]:
        gpu_hours, node_hours = significant(part["gpu_hours"]), significant(part["node_hours"])
        rows.append((part["name"], part["points"], part["exclusive_points"], gpu_hours, node_hours))
    print_table(("node type", "points", "on whole nodes", "GPU-hours", "node-hours"), rows)
    for line in _left_out(cost):
        say(line)
    if points:
        say()
        listed = ((trial.workload, trial.node_type, overview.settings(trial)) for trial in to_do)
        print_table(("workload", "node type", "settings"), listed)


@command.command("run")
@click.argument("plan")
@local_option
@click.option("--no-wait", is_flag=True, help="Return once the jobs are queued.")
@click.option("--retry", is_flag=True, help="Also repeat the points that failed or were skipped.")
@click.option(
    "--budget", type=FiniteRange(0, min_open=True), metavar="GPU_HOURS",
    help="Measure only the most useful points, until the sweep has cost this much in all.",
)  # fmt: skip
@click.option(
    "--target-error", type=FiniteRange(0, min_open=True), metavar="PERCENT",
    help="Measure only the most useful points, until the others are predicted this well.",
)  # fmt: skip
@json_option
def run_command(
    plan: str, local: bool, no_wait: bool, retry: bool, budget: float | None, target_error: float | None,
    as_json: bool,
) -> None:  # fmt: skip
    """Measure the points of PLAN that have not run yet.

    After an interruption, give the same command again. Jobs in Slurm's queue go on meanwhile.
    """
    choosing = bool(budget or target_error)
    if no_wait and (choosing or local):
        raise click.UsageError("--no-wait cannot go with --local, --budget or --target-error")
    runner = _runner(plan, local)
    to_do = runner.to_do(retry=retry)
    cost = overview.planned(runner.sweep, to_do)
    tell(f"{_cost_line(cost)}; the most useful go first" if choosing else _cost_line(cost))
    for line in _left_out(cost):
        tell(line)
    runner.begin()
    if not (local or no_wait):
        tell("waiting for the jobs; after Ctrl-C they go on, and the same command waits again")
    ending: dict[str, object] = {}
    with progress(f"Sweeping {runner.folder.name}") as show:
        runner = replace(runner, show=show)
        if choosing:
            from slurm_predict.sweep.budget import Goal

            last = _spend(runner, Goal(budget, target_error / 100 if target_error else None), retry)
            ending = {"stopped_by": last.stop, "expected_error": last.error}
        else:
            runner.submit(to_do)
        found = runner.standings() if no_wait else runner.wait()
    if as_json:
        print_json(overview.progress(runner.folder.name, found) | ending)
    else:
        _print_standings(runner.folder.name, found, table=False)
    _advise(found)


def _spend(runner: Runner, goal: "Goal", retry: bool) -> "Round":
    from slurm_predict.sweep.budget import spend

    def error(step: "Round") -> str:
        return "" if step.error is None else f"; expected error {step.error:.1%}"

    def report(step: "Round") -> None:
        tell(f"measuring {len(step.trials)} more point(s){error(step)}")

    last = spend(runner, Site.open().catalog, goal, retry=retry, report=report)
    tell(f"stopped: {_STOPS[last.stop or 'exhausted']}{error(last)}")
    return last


def _advise(found: Sequence[PointStanding]) -> None:
    states = {standing.state for standing in found}
    if states & {"failed", "skipped"}:
        tell("once the cause is mended, `spredict sweep run --retry` repeats failed and skipped points")
    if states & {"queued", "running"}:
        tell("`spredict sweep status` follows the jobs, and `spredict sweep collect` stores their results")
    elif "measured" in states:
        tell("next: `spredict sweep collect`, then `spredict train`")
    elif "out_of_memory" not in states:
        raise SpredictError("no point was measured")


def _folders(places: Places, plans: tuple[str, ...]) -> list[SweepFolder]:
    """Find the sweeps that are given by name or by their plan's file. If none is given, return all."""
    known = {folder.name: folder for folder in sweep_folders(places)}
    if not known:
        raise SpredictError(f"no sweep has run in {places.data}; start one with `spredict sweep run PLAN`")
    chosen = {}
    for given in plans:
        name = given
        if given not in known and (Path(given).is_file() or given.endswith(".toml")):
            name = load_plan(find_plan(given, places.site)).name or ""
        if name not in known:
            raise InputError(f"no sweep named {name!r} has run; {nearest(name, known)}")
        chosen[name] = known[name]
    return list((chosen or known).values())


def _damaged(error: InputError) -> None:
    tell(f"left out {error}")


@command.command("status")
@click.argument("plans", nargs=-1, metavar="[PLAN]...")
@json_option
def status_command(plans: tuple[str, ...], as_json: bool) -> None:
    """Show each point's state and result. Without a PLAN, of every sweep."""
    folders = _folders(locate(os.environ)[0], plans)
    sweeps = {folder.name: latest_standings(folder, SlurmClient(), _damaged) for folder in folders}
    if as_json:
        print_json([overview.progress(name, found) for name, found in sweeps.items()])
        return
    for name, found in sweeps.items():
        _print_standings(name, found, table=True)


def _print_standings(name: str, found: Sequence[PointStanding], *, table: bool) -> None:
    counts = Counter(standing.state.replace("_", " ") for standing in found)
    states = ", ".join(f"{count} {state}" for state, count in counts.items())
    unit = "GPU-hours" if any(standing.trial.gpus_per_node for standing in found) else "node-hours"
    say(f"{name}: {states}; {significant(sum(standing.gpu_hours for standing in found))} {unit} spent")
    if table:
        header = ("workload", "node type", "settings", "state", "step", "start-up", "data wait", "power")
        print_table(header, (_cells(standing) for standing in found if standing.state != "not_started"))
    for remark in overview.remarks(found):
        say(remark)


def _cells(standing: PointStanding) -> tuple[str | None, ...]:
    trial, result = standing.trial, standing.result
    state = standing.state.replace("_", " ")
    if standing.state == "queued" and standing.reason:
        state += f" ({standing.reason})"
    cells = (trial.workload, trial.node_type, overview.settings(trial), state)
    if not result or not result.steady or not (row := rows.measurement(result)):
        return (*cells, None, None, None, None)
    spread_s, power_w = result.steady.step_time_sd_s, row.power_w or row.cpu_power_w
    step = f"{significant(row.step_time_s * 1000)} ms"
    if spread_s:
        step += f" ±{spread_s / row.step_time_s:.0%}"
    return (
        *cells,
        step,
        f"{result.steady.startup_s:.1f} s",
        None if row.data_wait_s is None else f"{row.data_wait_s / row.step_time_s:.0%}",
        f"{power_w:.0f} W" if power_w else "not measured",
    )


@command.command("collect")
@click.argument("plans", nargs=-1, metavar="[PLAN]...")
@json_option
def collect_command(plans: tuple[str, ...], as_json: bool) -> None:
    """Add the finished points to the site's measurements. Without a PLAN, of every sweep."""
    places, _ = locate(os.environ)
    got = collect(places, _folders(places, plans), _damaged)
    if as_json:
        print_json(got)
        return
    curves = f", {got.new_layer_curves} new layer curve(s)" if got.layer_curves else ""
    say(f"{got.new_measurements} new measurement(s) of {got.measurements}{curves}")
    if got.new_measurements or got.new_layer_curves:
        tell("next: `spredict train`")
