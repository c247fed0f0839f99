"""`spredict import measurements | sacct`."""

import time
from datetime import datetime
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleGroup
from slurm_predict.cli.printing import json_option, print_json, progress, say, tell


@click.group("import", cls=ExampleGroup)
def command() -> None:
    """Add measurements or accounting history to the site."""


@command.command()
@json_option
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
def measurements(files: tuple[Path, ...], as_json: bool) -> None:
    """Add tables of measured training steps to the site.

    A table is CSV with at least the columns workload, gpu, batch_per_gpu and step_time_s. If any row
    is wrong, nothing is stored. Rows that the site already has are not added again.
    """
    from slurm_predict.predict.question import Site
    from slurm_predict.stepmodel.measurement_files import add_measurements
    from slurm_predict.stepmodel.measurement_table import read_measurements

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


@command.command()
@click.option(
    "--since",
    type=click.DateTime(),
    metavar="DATE",
    help="Read live accounting from this date. Default: from the last import, or the last 180 days.",
)
@json_option
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
def sacct(files: tuple[Path, ...], since: datetime | None, as_json: bool) -> None:
    """Add ended jobs to the site's history, from live accounting or from saved `sacct -P` text.

    A FILE needs its header line, and may be gzipped; `-` is standard input. Bad rows are counted,
    named and skipped. Jobs that the site already has are not added again, but gain the columns
    that they lacked.
    """
    from slurm_predict.history.importing import import_dumps, import_live
    from slurm_predict.predict.question import Site

    if files and since:
        raise click.UsageError("--since is for live accounting, not for a FILE")
    places = Site.open().places
    with progress("Importing") as show:
        if files:
            result = import_dumps(places, files, show)
        else:
            result = import_live(places, time.time(), since.timestamp() if since else None, show)
    if as_json:
        print_json(result)
        return
    for problem in result.problems:
        tell(problem)
    if files and not result.read:
        tell("no row is a job's: steps, whose ids are like 7.0 or 7.batch, are passed over")
    bad_rows = "bad row" if result.bad_rows == 1 else "bad rows"
    counts = {
        "already known": result.read - result.added - result.unfinished,
        "of them filled in": result.filled_in,
        "not ended yet": result.unfinished,
        f"{bad_rows} skipped": result.bad_rows,
    }
    rest = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    message = "Added 1 job" if result.added == 1 else f"Added {result.added:,} jobs"
    if rest:
        message += f" ({rest})"
    say(f"{message}. Next: spredict train" if result.added or result.filled_in else f"{message}.")
