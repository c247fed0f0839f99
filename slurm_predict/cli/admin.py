"""`spredict init`, `serve`, `doctor` and `metrics`, which set a site's service up, run it and check it."""

import logging
import os
import pwd
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, say, tell


@click.command(cls=ExampleCommand)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder on a shared file system for measurements, history and models.",
)
@click.option(
    "--sweeper",
    metavar="USER",
    help="The user who will run sweeps, and so steers everyone's estimates. Default: you, also under sudo.",
)
@json_option
def init(data_dir: Path | None, sweeper: str | None, as_json: bool) -> None:
    """Write a site's settings from the live cluster, and print the steps that install auto-fill.

    The site is $SPREDICT_SITE, or for root /etc/spredict. Existing settings are kept.
    """
    from slurm_predict.predict.question import Site
    from slurm_predict.service.site_setup import initialise
    from slurm_predict.site.installation import current_user
    from slurm_predict.site.places import SYSTEM_SITE
    from slurm_predict.slurm.client import SlurmClient

    env = dict(os.environ)
    if os.geteuid() == 0 and not env.get("SPREDICT_SITE"):
        env["SPREDICT_SITE"] = str(SYSTEM_SITE)
    site = Site.open(env, personal=False)
    sweeper = sweeper or env.get("SUDO_USER") or current_user()
    try:
        pwd.getpwnam(sweeper)
    except (KeyError, ValueError):
        raise click.BadParameter(f"there is no user {sweeper!r}", param_hint="--sweeper") from None
    setup = initialise(site, SlurmClient(), data_dir.absolute() if data_dir else None, sweeper)
    if as_json:
        print_json(setup)
        return
    if setup.written:
        say(f"Wrote {setup.settings}.")
    elif data_dir:
        say(f"Kept {setup.settings} as it is; set data_dir there yourself.")
    else:
        say(f"Kept {setup.settings} as it is.")
    say(f"The files to install are in {setup.files}. As root:")
    for number, step in enumerate(setup.steps, 1):
        say(f"\n{number}. {step.what}:")
        for line in step.commands:
            say(f"     {line}")


@click.command(cls=ExampleCommand)
@click.option(
    "--restore", "only_restore", is_flag=True, help="Give every shortened job its full limit, and exit."
)
def serve(only_restore: bool) -> None:
    """Answer Slurm's job_submit plugin, and guard the jobs that it shortened."""
    from slurm_predict.service import server

    class Telling(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with suppress(OSError):  # a closed log must not stop the guard
                tell(record.getMessage())

    logging.basicConfig(level=logging.INFO, handlers=[Telling()])
    if only_restore:
        tell(f"full limits given back: {server.restore(os.environ)}")
    else:
        server.serve(os.environ)


@click.command(cls=ExampleCommand)
@json_option
def doctor(as_json: bool) -> None:
    """Check Slurm, accounting, the meters, permissions, the model, the plugin and the service.

    Exits with 1 if there is a fault.
    """
    from slurm_predict.doctor import examine

    findings = list(examine(time.time()))
    if as_json:
        print_json(
            [
                {"subject": f.subject, "state": f.state, "text": f.text, "remedy": f.remedy or None}
                for f in findings
            ]
        )
    else:
        for finding in findings:
            say(f"{finding.state:5} {finding.subject:12} {finding.text}")
            if finding.remedy:
                say(f"{'':18} -> {finding.remedy}")
    if any(finding.state == "fault" for finding in findings):
        sys.exit(1)


@click.command(cls=ExampleCommand)
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE",
    help="Replace this file in one step, as node_exporter's text files must be.",
)  # fmt: skip
def metrics(output: Path | None) -> None:
    """Print the service's health and counts as Prometheus text."""
    from slurm_predict.predict.question import Site
    from slurm_predict.service.metrics import metrics_text
    from slurm_predict.site.atomic_files import write_whole

    if output and output.exists() and not output.is_file():
        raise click.BadParameter(f"{output} is not a regular file", param_hint="--output")
    text = metrics_text(Site.open(personal=False), time.time())
    if output:
        write_whole(output, text.encode())
    else:
        click.echo(text, nl=False)
