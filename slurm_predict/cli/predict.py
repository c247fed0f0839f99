"""`spredict predict`"""

import click

from slurm_predict.cli.answer_lines import summary
from slurm_predict.cli.declaring import JobCommand, explain_option
from slurm_predict.cli.printing import json_option, local_option, print_json, say
from slurm_predict.predict.answer import answer
from slurm_predict.predict.ask import ask
from slurm_predict.predict.question import Site
from slurm_predict.submit.foresee import foresee


@click.command("predict", cls=JobCommand)
@local_option
@json_option
@explain_option
def command(local: bool, as_json: bool, explain: bool, hints: tuple[str, ...], job: tuple[str, ...]) -> None:
    """Estimate a job's runtime and energy, and submit nothing."""
    question = ask(job, Site.open(), hints=hints)
    found = answer(question, foresee(question, local=local))
    if as_json:
        print_json(found)
    else:
        say("\n".join(summary(found, explain=explain)))
