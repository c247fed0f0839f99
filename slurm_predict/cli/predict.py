"""`spredict predict`"""

import click

from slurm_predict.cli.answer_lines import summary
from slurm_predict.cli.job_command import JobCommand, explain_option, job_argument, set_option
from slurm_predict.cli.printing import json_option, local_option, print_json, say
from slurm_predict.predict.answer import answer
from slurm_predict.predict.question import Site, ask
from slurm_predict.submit.foresee import foresee


@click.command(
    "predict",
    cls=JobCommand,
    epilog="\b\nExamples:\n  spredict predict train.sh\n"
    "  spredict predict --explain --gres=gpu:a100:4 train.sh\n"
    "  spredict predict --json --set epochs=90 train.sh",
)
@local_option
@json_option
@explain_option
@set_option
@job_argument
def command(local: bool, as_json: bool, explain: bool, hints: tuple[str, ...], job: tuple[str, ...]) -> None:
    """Estimate a job's runtime and energy, and submit nothing."""
    question = ask(job, Site.open(), hints=hints)
    found = answer(question, foresee(question, local=local))
    if as_json:
        print_json(found)
    else:
        say("\n".join(summary(found, explain=explain)))
