"""`spredict evaluate`."""

from typing import TYPE_CHECKING

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, print_table, progress, say, tell
from slurm_predict.errors import SpredictError

if TYPE_CHECKING:
    from slurm_predict.stepmodel.fit.evaluation import Evaluation


@click.command(cls=ExampleCommand)
@click.option("--suggest", type=click.IntRange(0), default=8, show_default=True, help="Points to propose.")
@json_option
def command(suggest: int, as_json: bool) -> None:
    """Show the model's error on this site's measurements, and what to measure next.

    Rows are left out in several ways, the model is fitted to the rest, and it is compared with plain
    XGBoost. Nothing is published.
    """
    from slurm_predict.predict.question import Site
    from slurm_predict.stepmodel.fit.evaluation import evaluate
    from slurm_predict.stepmodel.measurement_files import load_layer_curves, load_measurements
    from slurm_predict.stepmodel.measurement_table import table_row

    site = Site.open()
    rows = load_measurements(site.places, lambda error: tell(f"left out {error}"))
    if not rows:
        raise SpredictError("no measurements: run `spredict sweep collect` or `spredict import measurements`")
    with progress("Evaluating") as show:
        found = evaluate(rows, site.catalog, load_layer_curves(site.places), suggest, show)
    proposed = [
        table_row(one.point) | {"expected_error": round(one.expected_error, 1)} for one in found.measure_next
    ]
    if as_json:
        print_json({**vars(found), "measure_next": proposed})
        return
    _print_scores(found)
    if found.carrying:
        say("\nMean error in % of the ratio between two GPU types, for workloads that the model did not see:")
        stages = ("datasheets", "sweep", "trees", "used")
        rows_shown = ([quantity, *map(own.get, stages)] for quantity, own in found.carrying.items())
        print_table(("Ratio of", "Datasheets", "With the sweep", "With XGBoost", "In use"), rows_shown)
    say("\nA measured workload's own points are interpolated, without trees.")
    for task, gain in found.tree_gains.items():
        verdict = f"remove {gain:g}% of the error" if gain else "add nothing, and are not used"
        say(f"For {task}, the trees {verdict}.")
    if proposed:
        from slurm_predict.stepmodel.cases import FACTS

        stated = dict.fromkeys(name for row in proposed for name in row)
        columns = [name for name in stated if name not in (*FACTS, "expected_error")]
        say("\nWorth measuring next:")
        print_table(
            [*columns, "expected error %"],
            ([*map(row.get, columns), row["expected_error"]] for row in proposed),
        )


def _print_scores(found: "Evaluation") -> None:
    if not found.scores:
        say("Too few measurements to leave any out: it takes three batch sizes of one workload.")
        return

    def percent(*values: float | None) -> str:
        return " / ".join("-" if value is None else f"{value:.1f}" for value in values)

    rows = []
    for score in found.scores:
        count = f"{score.rows} ({score.unanswered} unanswered)" if score.unanswered else f"{score.rows}"
        ours = percent(score.time_error, score.energy_error)
        plain = percent(score.xgboost_time_error, score.xgboost_energy_error)
        rows.append(
            (score.held_out, count, ours, plain, percent(score.memory_error), percent(score.coverage))
        )
    say("Mean error in %, on rows that the model did not see:")
    print_table(("Held out", "Rows", "Time / energy", "Plain XGBoost", "Memory", "In 90% interval"), rows)
