"""The report on one of the user's jobs."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from slurm_predict.errors import SpredictError
from slurm_predict.predict.question import Site
from slurm_predict.records.interval import Interval
from slurm_predict.report.course import CourseCharts, bottleneck
from slurm_predict.report.page import Bar, BarChart, Figure, Page, PageTable, Section
from slurm_predict.runs.learning import settle
from slurm_predict.runs.run_record import Outcome, Run, entries, find_run
from slurm_predict.site.places import metered_ids, meterings_folder
from slurm_predict.slurm.client import base_id
from slurm_predict.units import JOULES_PER_KWH, format_duration, format_energy, significant
from slurm_predict.watch.metered import Metered, load_metered
from slurm_predict.watch.wording import metered_lines

_ACCOUNTING_WAIT_S = 10
_CLOCKS_AGREE_S = 60
_HOW_TO_RECORD = "`spredict submit --record` and `spredict run` record a job"


def latest_job(site: Site) -> str:
    """The id of the user's last job that was metered or has ended, or else of the last one submitted."""
    times = {entry.job_id: entry.submitted for entry in entries(site.places, "ended")}
    for name in metered_ids(site.places):
        with suppress(OSError):
            times[name] = (meterings_folder(site.places) / name).stat().st_mtime
    times = times or {entry.job_id: entry.submitted for entry in entries(site.places, "pending")}
    if not times:
        raise SpredictError(f"you have no job to report on; {_HOW_TO_RECORD}")
    return max(times, key=times.__getitem__)


def job_page(site: Site, job_id: str, now: float) -> Page:
    if not re.fullmatch(r"\d+([_+]\d+)?", job_id):
        raise SpredictError(f"{job_id!r} is not a job id such as 4711 or 4711_3")
    settle(site, now, _ACCOUNTING_WAIT_S)
    run = find_run(site.places, job_id)
    since = run.submitted - _CLOCKS_AGREE_S if run else 0
    names = [name for name in metered_ids(site.places) if job_id in (name, base_id(name))]
    parts = {name: found for name in names if (found := load_metered(site.places, name, since=since))}
    # An array's prediction is that of its longest task.
    shown_id = max(parts, key=lambda name: parts[name].usage.elapsed_s, default=job_id)
    metered = parts.get(shown_id)
    if metered is None and (run is None or job_id != run.job_id):
        raise SpredictError(f"nothing is recorded of job {job_id}; {_HOW_TO_RECORD}")

    actual = _actual(run.outcome if run and job_id == run.job_id else None, metered)
    sections = [_against_prediction(run, actual)]
    figures = list(_figures(actual, metered, site))
    if metered:
        verdict, reasons = bottleneck(metered)
        figures.append(Figure("Bound by", verdict, reasons[0]))
        charts = CourseCharts(metered).plots()
        facts = (line.split(": ", 1) for line in metered_lines(metered))
        rows = [(what[0].upper() + what[1:], text) for what, text in facts]
        table = PageTable.of("In all", ("What", "Measured"), rows)
        sections.append(Section("Over the run", reasons[1:], charts, (table,)))
        about = f"Started {datetime.fromtimestamp(metered.start):%Y-%m-%d %H:%M}"
    else:
        sections.append(Section("Over the run", (f"This job was not recorded. {_HOW_TO_RECORD}.",)))
        about = f"Submitted {datetime.fromtimestamp(run.submitted if run else now):%Y-%m-%d %H:%M}"
    if len(parts) > 1:
        about += f", the longest of {len(parts)} recorded tasks"
    title = f"Job {shown_id}" + (f": {run.name}" if run and run.name else "")
    return Page(title, about, tuple(figures), tuple(sections))


def _actual(outcome: Outcome | None, metered: Metered | None) -> Outcome:
    """How the job turned out: by accounting if that knows, and otherwise by the meter."""
    if metered is None or (outcome and outcome.elapsed_s is not None):
        return outcome or Outcome("NOT_ENDED")
    usage = metered.usage
    return Outcome(
        "ENDED" if metered.finished else "NOT_ENDED",
        usage.elapsed_s,
        energy_j=usage.energy_j,
        energy_scope=usage.energy_scope,
        energy_method=usage.energy_method,
        steps=metered.steps.done if metered.steps else None,
        gpu_memory_mib=usage.gpu_memory_mib,
    )


def _figures(actual: Outcome, metered: Metered | None, site: Site) -> Iterator[Figure]:
    state = actual.state.lower().replace("_", " ")
    failed = actual.state not in ("COMPLETED", "ENDED", "NOT_ENDED", "UNKNOWN")
    elapsed = "unknown" if actual.elapsed_s is None else format_duration(actual.elapsed_s)
    yield Figure("Time", elapsed, state, "bad" if failed else "plain")
    if actual.energy_j is None:
        yield Figure("Energy", "not measured")
    else:
        settings, kwh = site.settings, actual.energy_j / JOULES_PER_KWH
        details = [f"scope {actual.energy_scope}"]
        if settings.price_per_kwh is not None:
            details.append(f"costs {kwh * settings.price_per_kwh:,.2f} {settings.currency}".rstrip())
        if settings.co2_g_per_kwh is not None:
            details.append(f"{significant(kwh * settings.co2_g_per_kwh / 1000)} kg CO2")
        yield Figure("Energy", format_energy(actual.energy_j), ", ".join(details))
    if metered and metered.steps and metered.steps.step_time_s:
        yield Figure("Step", format_duration(metered.steps.step_time_s), f"{metered.steps.done:,} steps")


def _against_prediction(run: Run | None, actual: Outcome) -> Section:
    title = "Predicted and actual"
    if run is None:
        return Section(title, ("It did not go through `spredict submit`, so there is no prediction.",))
    if run.predicted.runtime_s is None:
        return Section(title, ("Its runtime was unknown at submission, so there is no prediction.",))
    said, whole = run.predicted, actual.state in ("COMPLETED", "ENDED")
    same_scope = said.energy_scope == actual.energy_scope
    quantities: list[tuple[str, Interval | None, float | None, Callable[[float], str]]] = [
        ("Time", said.runtime_s, actual.elapsed_s, format_duration),
        ("Energy", said.energy_j, actual.energy_j if same_scope else None, format_energy),
        ("GPU memory", said.gpu_memory_mib, actual.gpu_memory_mib, lambda mib: f"{mib / 1024:.1f} GiB"),
    ]
    rows, bars = [], []
    for name, predicted, value, write in quantities:
        if predicted and predicted.value:
            text = f"{write(predicted.value)} ({write(predicted.low)} to {write(predicted.high)})"
            error = f"{predicted.value / value - 1:+.0%}" if value and whole else None
            rows.append((name, text, None if value is None else write(value), error))
            if value is not None:
                share, low, high = (100 * n / predicted.value for n in (value, predicted.low, predicted.high))
                bars.append(Bar(name, share, write(value), low, high))
    as_what = ", as a lower bound" if said.lower_bound else ""
    notes = [f"Predicted from source `{said.source}`{as_what}."]
    if run.limit_s:
        notes.append(f"The time limit was {format_duration(run.limit_s)}.")
    if not whole:
        notes.append("The job has not run to its end, so there is no error to give.")
    if said.energy_j and actual.energy_j and not same_scope:
        scopes = f"scope {said.energy_scope}, but measured for {actual.energy_scope}"
        notes.append(f"Energy was predicted for {scopes}.")
    heading = "Actual, and the predicted 90% interval"
    chart = BarChart(heading, "% of the prediction", tuple(bars), 100, "predicted")
    table = PageTable.of("In numbers", ("Quantity", "Predicted (90%)", "Actual", "Error"), rows)
    return Section(title, (" ".join(notes),), (chart,) if bars else (), (table,))
