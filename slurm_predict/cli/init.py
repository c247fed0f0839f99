"""`spredict init`."""

import os
import pwd
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, say
from slurm_predict.predict.question import Site
from slurm_predict.service.site_setup import initialise
from slurm_predict.site.installation import current_user
from slurm_predict.site.places import SYSTEM_SITE
from slurm_predict.slurm.client import SlurmClient


@click.command("init", cls=ExampleCommand)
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
def command(data_dir: Path | None, sweeper: str | None, as_json: bool) -> None:
    """Write a site's settings from the live cluster, and print the steps that install auto-fill.

    The site is $SPREDICT_SITE, or for root /etc/spredict. Existing settings are kept.
    """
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
