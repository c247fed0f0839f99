"""`spredict jobs`."""

import statistics
import time
from typing import TYPE_CHECKING

import click

from slurm_predict.cli.printing import json_option, print_json, print_table, say, tell
from slurm_predict.units import format_duration, format_energy, slurm_duration

if TYPE_CHECKING:
    from slurm_predict.runs.listing import Listed

_HEADER = "Job", "Name", "Submitted", "State", "Limit", "Source", "Predicted", "Actual", "Error"
_ENERGY_HEADER = "Predicted energy", "Actual energy"
_RESCUES = "Rescues"


@click.command(epilog="\b\nExamples:\n  spredict jobs\n  spredict jobs --last 100 --json")
@click.option("--last", default=20, show_default=True, type=click.IntRange(1), metavar="N", help="How many.")
@json_option
def command(last: int, as_json: bool) -> None:
    """List your submissions and probes, predicted beside actual."""
    from slurm_predict.predict.question import Site
    from slurm_predict.runs.listing import latest_jobs

    jobs, remark = latest_jobs(Site.open(), last, time.time())
    if remark:
        tell(remark)
    if as_json:
        print_json(jobs)
    elif jobs:
        columns = list(_HEADER)
        if any(job.energy_j or job.actual_energy_j for job in jobs):
            columns += _ENERGY_HEADER
        if any(job.rescues for job in jobs):
            columns.append(_RESCUES)
        rows = [dict(zip((*_HEADER, *_ENERGY_HEADER, _RESCUES), _row(job), strict=True)) for job in jobs]
        print_table(columns, ([row[column] for column in columns] for row in rows))
        _say_scores(jobs)
    else:
        say("no jobs yet: `spredict submit` notes each job that it submits")


def _say_scores(jobs: list["Listed"]) -> None:
    scored = [job for job in jobs if job.error is not None]
    if not scored:
        return
    median_error = statistics.median(abs(job.error or 0) for job in scored)
    held = sum(
        (job.runtime_low_s or 0) <= (job.elapsed_s or 0) <= (job.runtime_high_s or 0) for job in scored
    )
    say(
        f"\nScored {len(scored)} of {len(jobs)}: median error {median_error:.0%}, "
        f"and {held} ({held / len(scored):.0%}) within the 90% interval."
    )


def _row(job: "Listed") -> list[str | None]:
    bound = "at least " if job.trust == "lower bound" else "up to " if job.is_ceiling else ""
    energies = (job.energy_j, job.energy_scope), (job.actual_energy_j, job.actual_energy_scope)
    return [
        job.job_id,
        job.name,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(job.submitted)),
        job.state,
        slurm_duration(job.limit_s) if job.limit_s else None,
        job.source,
        None if job.runtime_s is None else bound + format_duration(job.runtime_s),
        None if job.elapsed_s is None else format_duration(job.elapsed_s),
        None if job.error is None else f"{job.error:+.0%}",
        *(None if joules is None else f"{format_energy(joules)} ({scope})" for joules, scope in energies),
        f"{job.rescues}, losing {format_duration(job.lost_s)}" if job.rescues else None,
    ]
