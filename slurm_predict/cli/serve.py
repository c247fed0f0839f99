"""`spredict serve`."""

import logging
import os
from contextlib import suppress

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import tell
from slurm_predict.service.server import restore, serve


@click.command("serve", cls=ExampleCommand)
@click.option(
    "--restore", "only_restore", is_flag=True, help="Give every shortened job its full limit, and exit."
)
def command(only_restore: bool) -> None:
    """Answer Slurm's job_submit plugin, and guard the jobs that it shortened."""

    class Telling(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with suppress(OSError):  # a closed log must not stop the guard
                tell(record.getMessage())

    logging.basicConfig(level=logging.INFO, handlers=[Telling()])
    if only_restore:
        tell(f"full limits given back: {restore(os.environ)}")
    else:
        serve(os.environ)
