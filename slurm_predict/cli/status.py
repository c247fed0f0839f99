"""`spredict status`."""

import time
from itertools import groupby
from typing import TYPE_CHECKING

import click

from slurm_predict.cli.output import json_option, print_json, say, tell
from slurm_predict.units import format_duration, format_energy, slurm_duration

if TYPE_CHECKING:
    from slurm_predict.runs.status import Status

_BOUNDS = {"at_most": "at most ", "at_least": "at least "}


@click.command(epilog="\b\nExamples:\n  spredict status\n  spredict status --json 1234")
@json_option
@click.argument("job_id", required=False, metavar="[JOBID]")
def command(job_id: str | None, as_json: bool) -> None:
    """Show a job's progress, the time left and the energy so far.

    Without JOBID, all your submissions that have not ended. Steps and energy need `submit --record`.
    """
    from slurm_predict.predict.site import Site
    from slurm_predict.runs.status import statuses
    from slurm_predict.slurm.client import SlurmClient, base_id

    found, remark = statuses(Site.open(), SlurmClient(), job_id, time.time())
    if remark:
        tell(remark)
    if as_json:
        print_json(found)
        return
    if not found and not remark:
        say("no job of yours is queued or running; `spredict jobs` lists those that have ended")
    # The waiting tasks of an array are all alike.
    for _, group in groupby(found, lambda s: (base_id(s.job_id), s.state == "PENDING" or s.job_id)):
        first, *others = group
        for line in _lines(first, len(others)):
            say(line)


def _lines(status: "Status", more: int) -> list[str]:
    head = f"job {status.job_id}{f' and {more} more' * bool(more)}"
    head += f" ({' '.join(status.name.split())})" if status.name else ""
    head += f": {status.state.lower()}{f' ({status.reason})' * bool(status.reason)}"
    head += f", {format_duration(status.elapsed_s)}" if status.elapsed_s is not None else ""
    head += f", limit {slurm_duration(status.limit_s)}" if status.limit_s else ""
    lines, bound = [], _BOUNDS.get(status.total_steps_kind or "", "")
    if status.steps is not None:
        total = status.total_steps
        share = f" ({status.steps / total:.0%})" if total and status.total_steps_kind != "at_least" else ""
        lines.append(f"step {status.steps:,}" + (f" of {bound}{total:,}{share}" if total else ""))
    if status.left_s is not None and status.left_source == "steps":
        lines.append(f"{bound or 'about '}{format_duration(status.left_s)} left, at the pace so far")
    elif status.left_s is not None:
        lines.append(f"about {format_duration(status.left_s)} left, as predicted from {status.left_source}")
    if status.energy_j is not None:
        lines.append(f"energy: {format_energy(status.energy_j)} ({status.energy_scope})")
    elif status.not_measured:
        lines.append(f"energy not measured: {status.not_measured}")
    lines += [f"warning: {warning}" for warning in status.warnings]
    return [head, *(f"  {line}" for line in lines)]
