"""`spredict import measurements`."""

from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, say, tell
from slurm_predict.predict.question import Site
from slurm_predict.stepmodel.measurement_files import add_measurements
from slurm_predict.stepmodel.measurement_table import read_measurements


@click.command(cls=ExampleCommand)
@json_option
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
def command(files: tuple[Path, ...], as_json: bool) -> None:
    """Add tables of measured training steps to the site.

    A table is CSV with at least the columns workload, gpu, batch_per_gpu and step_time_s. If any row
    is wrong, nothing is stored. Rows that the site already has are not added again.
    """
    places, rows = Site.open().places, []
    for path in files:
        found, foreign = read_measurements(path)
        rows += found
        if foreign:
            tell(f"{path}: ignored {', '.join(foreign)}; a setting of your own goes in a column opt_NAME")
    added = add_measurements(places, rows)
    if as_json:
        print_json({"rows": len(rows), "added": added})
        return
    message = f"Added {added} of {len(rows)} measurements"
    if added < len(rows):
        message += f" ({len(rows) - added} already known)"
    say(f"{message}. Next: spredict train" if added else f"{message}.")
