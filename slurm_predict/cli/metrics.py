"""`spredict metrics`."""

import time
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.predict.question import Site
from slurm_predict.service.metrics import metrics_text
from slurm_predict.site.atomic_files import write_whole


@click.command("metrics", cls=ExampleCommand)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="Replace this file in one step, as node_exporter's text files must be.",
)  # fmt: skip
def command(output: Path | None) -> None:
    """Print the service's health and counts as Prometheus text."""
    if output and output.exists() and not output.is_file():
        raise click.BadParameter(f"{output} is not a regular file", param_hint="--output")
    text = metrics_text(Site.open(personal=False), time.time())
    if output:
        write_whole(output, text.encode())
    else:
        click.echo(text, nl=False)
