"""`spredict query`."""

from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, progress, tell
from slurm_predict.csvfiles import write_table
from slurm_predict.predict.question import Site
from slurm_predict.stepmodel.measurement_table import ANSWER_COLUMNS, answer_cells, read_questions


@click.command(cls=ExampleCommand)
@json_option
@click.argument("file", type=click.Path(path_type=Path))
def command(file: Path, as_json: bool) -> None:
    """Predict a training step for each row of settings in FILE.

    FILE is a measurement table without results. Its rows are printed in order, as CSV, with the
    predicted results and a 90% interval of the step time. An empty cell is unknown.
    """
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
