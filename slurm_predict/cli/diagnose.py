"""`spredict doctor`"""

import sys
import time

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, say
from slurm_predict.doctor import examine


@click.command("doctor", cls=ExampleCommand)
@json_option
def command(as_json: bool) -> None:
    """Check Slurm, accounting, the meters, permissions, the model, the plugin and the service.

    Exits with 1 if there is a fault.
    """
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
