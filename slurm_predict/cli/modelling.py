"""`spredict train`, `query` and `evaluate`, which fit the site's models, ask them and score them."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, print_table, progress, say, tell
from slurm_predict.errors import SpredictError

if TYPE_CHECKING:
    from slurm_predict.stepmodel.fit.evaluation import Evaluation


@click.command(cls=ExampleCommand)
@click.option("--restore", is_flag=True, help="Go back to the previous model instead.")
@json_option
def train(restore: bool, as_json: bool) -> None:
    """Fit the site's models to its measurements and history, and publish them."""
    from slurm_predict.learn.train_all import restore_site, train_site
    from slurm_predict.predict.question import Site

    site = Site.open()
    with progress("Training") as show:
        result = restore_site(site) if restore else train_site(site, time.time(), show)
    if as_json:
        print_json(result)
    else:
        for line in result.done.values():
            say(line)
    for warning in result.warnings:
        tell(warning)
    if result.failures:
        raise SpredictError("; ".join(result.failures))


@click.command(cls=ExampleCommand)
@json_option
@click.argument("file", type=click.Path(path_type=Path))
def query(file: Path, as_json: bool) -> None:
    """Predict a training step for each row of settings in FILE.

    FILE is a measurement table without results. Its rows are printed in order, as CSV, with the
    predicted results and a 90% interval of the step time. An empty cell is unknown.
    """
    from slurm_predict.csvfiles import write_table
    from slurm_predict.predict.question import Site
    from slurm_predict.stepmodel.measurement_table import ANSWER_COLUMNS, answer_cells, read_questions

    columns, questions = read_questions(file)
    model = Site.open().step_model
    if model is None:
        tell("this site has no model yet: run `spredict import measurements FILE`, then `spredict train`")
    estimates = []
    with progress("Predicting") as show:
        for point, _ in questions:
            estimates.append(model.estimate(point) if model else None)
            show(len(estimates), len(questions))
    header = [*columns, *ANSWER_COLUMNS]
    rows = [[*cells, *answer_cells(found)] for (_, cells), found in zip(questions, estimates, strict=True)]
    if as_json:
        records = [dict(zip(header, row, strict=True)) for row in rows]
        for record, found in zip(records, estimates, strict=True):
            record["basis"] = found.basis if found else None
        print_json(records)
    else:
        click.echo(write_table(header, rows), nl=False)
    if model and (unknown := estimates.count(None)):
        tell(
            f"{unknown} of {len(rows)} rows have no answer: it takes measurements on that GPU type, and of"
            " that workload or its params_m and gflops_per_sample"
        )


@click.command(cls=ExampleCommand)
@click.option("--suggest", type=click.IntRange(0), default=8, show_default=True, help="Points to propose.")
@json_option
def evaluate(suggest: int, as_json: bool) -> None:
    """Show the model's error on this site's measurements, and what to measure next.

    Rows are left out in several ways, the model is fitted to the rest, and it is compared with plain
    XGBoost. Nothing is published.
    """
    from slurm_predict.predict.question import Site
    from slurm_predict.stepmodel.fit import evaluation
    from slurm_predict.stepmodel.measurement_files import load_layer_curves, load_measurements
    from slurm_predict.stepmodel.measurement_table import table_row

    site = Site.open()
    rows = load_measurements(site.places, lambda error: tell(f"left out {error}"))
    if not rows:
        raise SpredictError("no measurements: run `spredict sweep collect` or `spredict import measurements`")
    with progress("Evaluating") as show:
        found = evaluation.evaluate(rows, site.catalog, load_layer_curves(site.places), suggest, show)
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
