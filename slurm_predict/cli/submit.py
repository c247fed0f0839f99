"""`spredict submit`"""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from slurm_predict.cli.declaring import JobCommand, explain_option
from slurm_predict.cli.printing import local_option, tell
from slurm_predict.submit.choices import Choices, Voice

if TYPE_CHECKING:
    from slurm_predict.predict.answer import Answer


@click.command("submit", cls=JobCommand)
@click.option(
    "--policy", metavar="fill|advise|tighten", help="Set a missing limit, none, or also shorten yours."
)
@click.option("--choose", type=click.Choice(["soonest", "thriftiest"]), help="Narrow it to that node type.")
@click.option("--probe", is_flag=True, help="Queue a short trial first, which then sets the limit.")
@click.option("--yes", is_flag=True, help="Probe even where the kernel cannot protect your files.")
@click.option(
    "--record/--no-record", default=None, help="Also meter the job's other nodes; or do not watch it."
)
@click.option("--dry-run", is_flag=True, help="Print the sbatch command and submit nothing.")
@click.option("--as-sbatch", is_flag=True, hidden=True)
@local_option
@explain_option
def command(
    job: tuple[str, ...], policy: str | None, as_sbatch: bool, local: bool, explain: bool, **chosen: Any
) -> None:
    """Submit a job as sbatch does, with its time limit filled in and its estimate attached.

    Stdout and the exit status are sbatch's. If spredict fails, the job is submitted unchanged.
    """

    def remark(line: str) -> None:
        if as_sbatch and not os.isatty(2):  # a tool may parse stderr together with stdout
            return
        with suppress(OSError):
            tell(line)

    def show(answer: "Answer") -> None:
        from slurm_predict.cli.predict import summary

        for line in summary(answer, explain=explain, submitting=True):
            remark(line)

    def output(data: bytes) -> None:
        os.write(1, data)

    choices = Choices(**chosen)
    if policy:
        choices = choices._replace(hints=(*choices.hints, f"policy={policy}"))
    if local and choices.choose:
        remark("a local run leaves no choice of node type")
    if local:
        from slurm_predict.submit.local import run_locally as start
    else:
        from slurm_predict.submit.flow import submit as start

    click.get_current_context().exit(start(job, choices, Voice(remark, show, output)).status)
