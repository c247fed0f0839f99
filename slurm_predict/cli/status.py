"""`spredict status`."""

import time
from itertools import groupby
from pathlib import Path

import click

from slurm_predict.cli.declaring import ExampleCommand
from slurm_predict.cli.printing import json_option, print_json, say, tell
from slurm_predict.predict.question import Site
from slurm_predict.runs.standing import Status, forecast_log, statuses
from slurm_predict.slurm.client import SlurmClient, base_id
from slurm_predict.units import format_duration, format_energy, slurm_duration

_BOUNDS = {"at_most": "at most ", "at_least": "at least "}


@click.command(cls=ExampleCommand)
@json_option
@click.option("--log", type=click.Path(path_type=Path), metavar="FILE", help="Forecast from this log alone.")
@click.argument("job_id", required=False, metavar="[JOBID]")
def command(job_id: str | None, log: Path | None, as_json: bool) -> None:
    """Show a job's progress, the time left, the energy so far and any rescues.

    Without JOBID, all your submissions that have not ended.
    """
    if log and job_id:
        raise click.UsageError("give a JOBID or --log, not both")
    if log:
        _show_log(log, as_json)
        return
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


def _show_log(path: Path, as_json: bool) -> None:
    found = forecast_log(path)
    if as_json:
        print_json(found)
        return
    if found.steps is not None:
        say(_progress(found.unit, found.steps, found.total_steps, found.total_steps_kind))
    if found.runtime_s is not None and found.left_s is not None:
        whole = _span(found.runtime_s, found.runtime_low_s, found.runtime_high_s, found.total_steps_kind)
        say(f"{whole} from its first progress to its end, of which {format_duration(found.left_s)} are left")
    for missing in found.missing:
        say(f"no forecast without {missing}")


def _lines(status: Status, more: int) -> list[str]:
    lines, kind = [], status.total_steps_kind
    if status.steps is not None:
        lines.append(_progress(status.unit, status.steps, status.total_steps, kind))
    if status.left_s is not None and status.left_source == "steps":
        left = _span(status.left_s, status.left_low_s, status.left_high_s, kind)
        lines.append(f"{left} left, at its present pace")
    elif status.left_s is not None:
        lines.append(f"about {format_duration(status.left_s)} left, as predicted from {status.left_source}")
    if status.rescues:
        times = "once" if status.rescues == 1 else f"{status.rescues} times"
        lines.append(f"rescued {times}, which lost {format_duration(status.lost_s)}")
    if status.energy_j is not None:
        lines.append(f"energy: {format_energy(status.energy_j)} ({status.energy_scope})")
    elif status.not_measured:
        lines.append(f"energy not measured: {status.not_measured}")
    lines += [f"warning: {warning}" for warning in status.warnings]
    return [_heading(status, more), *(f"  {line}" for line in lines)]


def _heading(status: Status, more: int) -> str:
    text = f"job {status.job_id}"
    if more:
        text += f" and {more} more"
    if status.name:
        text += f" ({' '.join(status.name.split())})"
    text += f": {status.state.lower()}"
    if status.reason:
        text += f" ({status.reason})"
    if status.elapsed_s is not None:
        text += f", {format_duration(status.elapsed_s)}"
    if status.limit_s:
        text += f", limit {slurm_duration(status.limit_s)}"
    return text


def _progress(unit: str | None, done: int, total: int | None, kind: str | None) -> str:
    text = f"{'epoch' if unit == 'epoch' else 'step'} {done:,}"
    if total:
        text += f" of {_BOUNDS.get(kind or '', '')}{total:,}"
    if total and kind != "at_least":
        text += f" ({done / total:.0%})"
    return text


def _span(value_s: float, low_s: float | None, high_s: float | None, kind: str | None) -> str:
    if kind in _BOUNDS or low_s is None or high_s is None:
        return f"{_BOUNDS.get(kind or '', 'about ')}{format_duration(value_s)}"
    return f"about {format_duration(value_s)} (90%: {format_duration(low_s)} to {format_duration(high_s)})"
