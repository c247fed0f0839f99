"""`spredict run`."""

import json
import os
from contextlib import suppress
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand, refuse_overwriting
from slurm_predict.cli.printing import tell
from slurm_predict.measure.child import exit_like
from slurm_predict.watch.run_command import run_metered
from slurm_predict.watch.wording import metered_lines, metered_values


@click.command(cls=ExampleCommand, context_settings={"allow_interspersed_args": False})
@click.option("--json", "as_json", is_flag=True, help="Print the summary as one line of JSON, on stderr.")
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="FILE", help="Write the summary there too, as JSON."
)
@click.argument("argv", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(argv: tuple[str, ...], as_json: bool, output: Path | None) -> None:
    """Run a command and meter its time, energy and GPUs on every node.

    Its output, exit status and signals pass through. The summary goes to stderr.
    """
    refuse_overwriting(output, argv)
    ran = run_metered(argv, os.environ)
    lines = [ran.remark] if ran.remark else []
    summary = None
    if ran.metered:
        summary = json.dumps({"job_id": ran.run_id, "exit_status": ran.status} | metered_values(ran.metered))
        if not as_json:
            lines += metered_lines(ran.metered)
            if ran.run_id and ran.metered.tracks:
                lines.append(f"for charts: spredict report job {ran.run_id}")
        try:
            if output:
                output.write_text(f"{summary}\n")
        except OSError as error:
            lines.append(f"cannot write {output}: {error.strerror}")
    with suppress(OSError):  # a closed stderr must not change the exit status
        for line in lines:
            tell(line)
        if summary and as_json:
            click.echo(summary, err=True)
    exit_like(ran.status)
