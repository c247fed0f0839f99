"""The admin's report on the whole site. It names accounts, and no user or job."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import pandas as pd

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import load_jobs
from slurm_predict.history.recent_jobs import as_requested
from slurm_predict.learn.backtesting import answers_table, log_table, replay
from slurm_predict.learn.queue_replay import replay_queue
from slurm_predict.limit.service_files import load_outcomes, original_limits
from slurm_predict.predict.question import Site
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.report.accuracy import accuracy, drift, judged
from slurm_predict.report.limits_section import limits
from slurm_predict.report.page import Bar, BarChart, Figure, Page, PageTable, Section
from slurm_predict.runs.job_energy import load_job_energy
from slurm_predict.site.settings import Settings
from slurm_predict.slurm.sacct_dump import Show
from slurm_predict.units import JOULES_PER_KWH, format_duration, format_energy, significant

_MOST_BARS, _MOST_ROWS = 10, 100
_UNMATCHED = "(not in accounting)"
_METERS = {"GPU": "the epilog", "Node": "Slurm, which charges each job its whole nodes"}
_FEWEST_JOBS, _MOST_JOBS = 200, 40_000  # in a replay of the queue


def site_page(site: Site, now: float, days: int, show: Show = lambda done, total: None) -> Page:
    since = max(now - days * 86400, 0)
    outcomes = load_outcomes(site.places, since)
    known = [*load_jobs(site.places, since), *(job for outcome in outcomes for job in outcome.jobs)]
    jobs = list({(job.job_id, job.submit): job for job in known}.values())
    if not jobs:
        raise SpredictError(
            f"no job of the last {days} days is known to you; the report is for the admin, after "
            "`spredict import sacct` or with `spredict serve` running, and --days looks further back; "
            "`spredict report job` charts a job of your own"
        )
    gpu_energy_j = load_job_energy(site.places, since)
    results = judged(outcomes, gpu_energy_j)
    requested = list(as_requested(jobs, original_limits(site.places, since)))
    wait_figure, wait_section = _waits(requested, site.settings, show)
    error_figure, error_section = accuracy(results)
    limit_figures, limit_section = limits(outcomes)
    drift_figure, drift_section = drift(results, outcomes)
    energy_figure, energy_section = _energy(jobs, gpu_energy_j, site.settings)
    period = " to ".join(f"{datetime.fromtimestamp(time):%Y-%m-%d}" for time in (since, now))
    subtitle = f"{period}: {len(jobs):,} ended jobs, and {len(outcomes):,} submissions that the service saw"
    figures = (wait_figure, error_figure, *limit_figures, energy_figure, drift_figure)
    sections = (wait_section, error_section, limit_section, energy_section, drift_section)
    return Page("The site", subtitle, figures, sections)


def _energy(
    jobs: Sequence[AccountedJob], gpu_energy_j: Mapping[str, float], settings: Settings
) -> tuple[Figure, Section]:
    """A node's energy includes that of its GPUs, so the two scopes are shown apart and never added."""
    title = "Energy by partition and account"
    metered = _metered(jobs, gpu_energy_j)
    if metered.empty:
        note = "No job's energy is known. The epilog records GPUs', and Slurm's energy plugins whole nodes'."
        return Figure("Energy", "not measured"), Section(title, (note,))
    charts, tables, notes = [], [], []
    for scope, own in metered.groupby("scope"):
        notes.append(f"{scope} energy of {len(own):,} jobs, as measured by {_METERS[str(scope)]}.")
        for field in ("partition", "account"):
            bars = tuple(Bar(name, kwh, significant(kwh)) for name, _, kwh in _totals(own, field, _MOST_BARS))
            charts.append(BarChart(f"{scope} energy by {field}", "kWh", bars))
        rows = [_cells(*total, settings) for total in _totals(own, "account", _MOST_ROWS)]
        header = ("Account", "Jobs", "kWh", "Cost", "kg CO2")
        tables.append(PageTable.of(f"{scope} energy by account", header, rows))
    widest = metered.groupby("scope").size().idxmax()  # the headline is of the scope that covers more jobs
    joules = metered.joules[metered.scope == widest]
    figure = Figure(f"{widest} energy", format_energy(joules.sum()), f"of {len(joules):,} jobs")
    return figure, Section(title, tuple(notes), tuple(charts), tuple(tables))


def _metered(jobs: Sequence[AccountedJob], gpu_energy_j: Mapping[str, float]) -> pd.DataFrame:
    """A row for each job and each scope in which its energy is known."""
    rows = []
    for job in jobs:
        for scope, joules in (("GPU", gpu_energy_j.get(job.job_id)), ("Node", job.energy_j)):
            if joules:
                rows.append((scope, job.partition or "(none)", job.account or "(none)", joules))
    # An epilog may know an array task only by a number that sacct does not print.
    ids = {job.job_id for job in jobs}
    rows += [("GPU", _UNMATCHED, _UNMATCHED, j) for job_id, j in gpu_energy_j.items() if job_id not in ids]
    return pd.DataFrame(rows, columns=["scope", "partition", "account", "joules"])


def _totals(metered: pd.DataFrame, field: str, most: int) -> list[tuple[str, int, float]]:
    """Each name with its jobs and kWh, the largest first. The last of `most` entries sums up the rest."""
    totals = metered.groupby(field, sort=False).agg(jobs=("joules", "size"), kwh=("joules", "sum"))
    totals["kwh"] /= JOULES_PER_KWH
    totals = totals.sort_values("kwh", ascending=False, kind="stable")
    entries = list(totals.itertuples(name=None))
    if len(entries) <= most:
        return entries
    rest = totals.iloc[most - 1 :]
    return [*entries[: most - 1], (f"{len(rest):,} others", int(rest.jobs.sum()), float(rest.kwh.sum()))]


def _cells(name: str, jobs: int, kwh: float, settings: Settings) -> tuple[str | None, ...]:
    price, co2_g = settings.price_per_kwh, settings.co2_g_per_kwh
    cost = None if price is None else f"{kwh * price:,.2f} {settings.currency}".rstrip()
    co2_kg = None if co2_g is None else significant(kwh * co2_g / 1000)
    return name, f"{jobs:,}", significant(kwh), cost, co2_kg


def _waits(jobs: Sequence[AccountedJob], settings: Settings, show: Show) -> tuple[Figure, Section]:
    """What planning with soft limits would do to waits. `jobs` have the limits that their users asked for."""
    title, label = "Waits in a replay of the queue", "Wait with soft limits"
    jobs = sorted(jobs, key=lambda job: job.submit or 0)[-_MOST_JOBS:]
    queue = None
    if len(jobs) >= _FEWEST_JOBS:
        answers, _ = replay(jobs, settings, policy="tighten", show=show)
        queue = replay_queue(log_table(jobs).join(answers_table(answers)))
    if queue is None:
        why = f"a replay needs {_FEWEST_JOBS} jobs that ran with a time limit"
        return Figure(label, "unknown", why), Section(title, (f"Unknown: {why}.",))
    requests, _, ours, _ = queue.scores
    if requests.wait_s:
        change = ours.wait_s / requests.wait_s - 1
        detail = f"{format_duration(ours.wait_s)} instead of {format_duration(requests.wait_s)}, in a replay"
        figure = Figure(label, f"{change:+.0%}", detail, "good" if change < 0 else "plain")
    else:
        figure = Figure(label, "no gain", "no job waits in the replay")
    note = (
        f"The latest {queue.jobs:,} jobs are queued again with backfilling on {queue.cpus:,} CPUs, and the "
        "later half is scored. Limits come from each user's earlier jobs. Priorities and GPUs play no part."
    )
    bars = tuple(Bar(each.plan, each.wait_s / 3600, format_duration(each.wait_s)) for each in queue.scores)
    table = PageTable.of("By what the scheduler plans with", *queue.table())
    return figure, Section(title, (note,), (BarChart("Mean wait", "hours", bars),), (table,))
