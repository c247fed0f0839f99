"""`spredict backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_predict.cli.declaring import ExampleCommand, FiniteRange, refuse_overwriting
from slurm_predict.cli.printing import json_option, print_json, print_table, progress, say, tell
from slurm_predict.errors import InputError
from slurm_predict.records.estimate import Policy

if TYPE_CHECKING:
    from slurm_predict.learn.backtest_scores import Report


@click.command(cls=ExampleCommand)
@click.option(
    "--policy",
    type=click.Choice(["tighten", "fill"]),
    default="tighten",
    show_default=True,
    help="tighten shortens the users' requests; fill hides them.",
)
@click.option("--guard", is_flag=True, help="Also show the limits under the guard, and their extensions.")
@click.option("--risk", type=FiniteRange(1e-6, 0.25), help="Try another risk than 0.01.")
@click.option("--cpus", type=click.IntRange(1), help="The machine's size, if not what the log shows in use.")
@click.option(
    "--predictions",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="OUT",
    help="Write each job's answer as CSV; with --guard, its limit before any extension.",
)
@json_option
@click.argument("file", required=False, type=click.Path(path_type=Path, readable=False))
def command(
    file: Path | None,
    policy: Policy,
    guard: bool,
    risk: float | None,
    cpus: int | None,
    predictions: Path | None,
    as_json: bool,
) -> None:
    """Show what limits from history would have done to jobs and to waits, without looking ahead.

    FILE is `sacct -P` text with its header; without it, the site's imported history is replayed.
    Nothing is stored or published, and the settings are the default ones.
    """
    from slurm_predict.learn.backtest_scores import report
    from slurm_predict.learn.backtesting import predictions_table, read_log, replay
    from slurm_predict.site.settings import Settings

    settings = Settings(risk=risk) if risk else Settings()
    if predictions and not predictions.absolute().parent.is_dir():
        raise InputError("its folder does not exist", predictions)
    if file:
        refuse_overwriting(predictions, ["/dev/stdin" if str(file) == "-" else file])
    with progress("Reading") as show:
        jobs, bad = read_log(file, show)
    for problem in bad.named:
        tell(problem)
    with progress("Replaying") as show:
        answers, guarded = replay(jobs, settings, policy=policy, guard=guard, show=show)
    if predictions:
        predictions.write_text(predictions_table(jobs, guarded or answers), encoding="utf-8")
    result = report(jobs, answers, guarded, settings, policy, bad.count, cpus)
    if as_json:
        print_json(result)
    else:
        _print(result)


def _print(result: "Report") -> None:
    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.1%}"

    skipped = f"; {result.bad_rows:,} bad rows skipped" if result.bad_rows else ""
    say(f"{result.jobs:,} jobs{skipped}. Scored: the {result.scored:,} completed ones of the later half.")
    of_limits = ["limits set", "jobs killed", "hours killed", "over-request removed"]
    rows = []
    for score in result.methods:
        shares = (score.limits_set, score.jobs_killed, score.hours_killed, score.over_request_removed)
        accuracy = None if score.accuracy is None else f"{score.accuracy:.3f}"
        rows.append([score.method, *map(percent, shares), accuracy, percent(score.cut_from_timeouts)])
    print_table(["", *of_limits, "accuracy", "cut from timeouts"], rows)
    if (guarded := result.methods[-1]).jobs_extended is not None:
        say(
            f"The guard extended {percent(guarded.jobs_extended)} of the jobs, {guarded.extensions:,} times "
            f"in all; {percent(guarded.removed_once_extended)} of the over-request stayed removed."
        )
    if not result.with_limit:
        say(
            "No job of the later half has a finite time limit to score against: does the dump lack Timelimit?"
        )
    elif result.interval_coverage is None:
        say("spredict gave no estimate: the log has too few completed jobs that follow a similar one.")
    else:
        say(f"spredict's 90% interval held {result.interval_coverage:.1%} of the runtimes.")
    if result.policy == "fill":
        say("Without the guard, such a limit is set only where it is above the partition's default.")
    if result.queue:
        say(
            f"\nThe queue, replayed with backfilling on {result.queue.cpus:,} CPUs; the later half is scored."
        )
        print_table(*result.queue.table())
