"""`spredict report`"""

import logging
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from slurm_predict.cli.declaring import ExampleGroup
from slurm_predict.cli.printing import json_option, print_json, progress, say
from slurm_predict.predict.question import Site
from slurm_predict.report.job_page import job_page, latest_job
from slurm_predict.report.page import Page


class _SiteByDefault(ExampleGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_no_report = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["site", *args] if names_no_report else args)


@click.group("report", cls=_SiteByDefault)
def command() -> None:
    """Write one self-contained HTML file with charts; by default the site's."""


def _output_options(function: Callable[..., None]) -> Any:
    where = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
    text = "Where to write it; - for stdout.  [default: spredict-KIND-NAME.html]"
    return click.option("-o", "--output", type=where, metavar="FILE", help=text)(json_option(function))


@command.command()
@click.argument("job_id", required=False, metavar="[JOBID]")
@_output_options
def job(job_id: str | None, output: Path | None, as_json: bool) -> None:
    """Chart one of your jobs, by default the latest: its course, its prediction and what bounds it."""
    site = Site.open()
    job_id = job_id or latest_job(site)
    _deliver(job_page(site, job_id, time.time()), output, f"job-{job_id}", as_json, private=False)


@command.command()
@click.argument("name", required=False)
@click.option(
    "--workload", "workloads", multiple=True, metavar="NAME", help="Only this one; may be repeated."
)
@_output_options
def sweep(name: str | None, workloads: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Chart a sweep, or without a name all the site's measurements, on the fitted curves."""
    from slurm_predict.report.sweep_page import sweep_page

    page = sweep_page(Site.open(), name, workloads)
    _deliver(page, output, f"sweep-{name or 'all'}", as_json, private=False)


@command.command()
@click.option(
    "--days", type=click.IntRange(1, 36500), default=90, show_default=True, help="How far to look back."
)
@_output_options
def site(days: int, output: Path | None, as_json: bool) -> None:
    """Chart the site's waits, accuracy, timeouts, energy and drift. Only you can read the file."""
    from slurm_predict.report.site_page import site_page

    with progress("Replaying") as show:
        page = site_page(Site.open(personal=False), time.time(), days, show)
    _deliver(page, output, "site", as_json, private=True)


def _deliver(page: Page, output: Path | None, name: str, as_json: bool, *, private: bool) -> None:
    """With --json, the page is written only if a file is named."""
    if as_json:
        if str(output) == "-":
            raise click.UsageError("--json and `--output -` both want stdout")
        print_json(page)
        if output is None:
            return
    # Slurm's user has no home, so matplotlib uses a temporary cache, and would warn of that.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from slurm_predict.report.html import render, save

    with progress("Drawing") as show:
        html = render(page, show)
    if str(output) == "-":
        click.echo(html.encode())
        return
    output = output or Path(re.sub(r"[^\w.+-]", "_", f"spredict-{name}.html"))
    save(output, html, private=private)
    if not as_json:
        say(str(output))
