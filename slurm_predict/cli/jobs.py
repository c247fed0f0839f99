"""`spredict jobs`."""

import statistics
import time

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, print_table, say, shown, tell
from slurm_predict.predict.question import Site
from slurm_predict.runs.listing import Listed, latest_jobs
from slurm_predict.units import format_duration, format_energy, slurm_duration


@click.command(cls=ExampleCommand)
@click.option("--last", default=20, show_default=True, type=click.IntRange(1), metavar="N", help="How many.")
@json_option
def command(last: int, as_json: bool) -> None:
    """List your submissions and probes, predicted beside actual."""
    jobs, remark = latest_jobs(Site.open(), last, time.time())
    if remark:
        tell(remark)
    if as_json:
        print_json(jobs)
    elif jobs:
        rows = [_row(job) for job in jobs]
        columns = list(rows[0])
        if not any(job.energy_j or job.actual_energy_j for job in jobs):
            columns = [name for name in columns if not name.endswith("energy")]
        if not any(job.rescues for job in jobs):
            columns.remove("Rescues")
        print_table(columns, ([row[name] for name in columns] for row in rows))
        _say_scores(jobs)
    else:
        say("no jobs yet: `spredict submit` notes each job that it submits")


def _say_scores(jobs: list[Listed]) -> None:
    scored = [job for job in jobs if job.error is not None]
    if not scored:
        return
    median_error = statistics.median(abs(job.error or 0) for job in scored)
    held = sum(
        (job.runtime_low_s or 0) <= (job.elapsed_s or 0) <= (job.runtime_high_s or 0) for job in scored
    )
    within = f"{held} ({held / len(scored):.0%}) within the 90% interval"
    say(f"\nScored {len(scored)} of {len(jobs)}: median error {median_error:.0%}, and {within}.")


def _row(job: Listed) -> dict[str, str | None]:
    bound = "up to " if job.is_ceiling else ""
    if job.trust == "lower bound":
        bound = "at least "
    return {
        "Job": job.job_id,
        "Name": job.name,
        "Submitted": time.strftime("%Y-%m-%d %H:%M", time.localtime(job.submitted)),
        "State": job.state,
        "Limit": slurm_duration(job.limit_s) if job.limit_s else None,
        "Source": job.source,
        "Predicted": shown(job.runtime_s, lambda seconds: bound + format_duration(seconds)),
        "Actual": shown(job.elapsed_s, format_duration),
        "Error": shown(job.error, "{:+.0%}".format),
        "Predicted energy": _energy(job.energy_j, job.energy_scope),
        "Actual energy": _energy(job.actual_energy_j, job.actual_energy_scope),
        "Rescues": f"{job.rescues}, losing {format_duration(job.lost_s)}" if job.rescues else None,
    }


def _energy(joules: float | None, scope: str | None) -> str | None:
    return None if joules is None else f"{format_energy(joules)} ({scope})"
