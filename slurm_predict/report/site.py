"""The admin's report on the whole site. It names accounts, and no user or job."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from slurm_predict.errors import SpredictError
from slurm_predict.model.samples import grouped
from slurm_predict.predict.site import Site
from slurm_predict.records.accounting import AccountedJob
from slurm_predict.report.accuracy import accuracy, accuracy_figure, drift, judged
from slurm_predict.report.limits import limits
from slurm_predict.report.page import Bar, BarChart, Figure, Page, PageTable, Section
from slurm_predict.store.history import load_jobs
from slurm_predict.store.job_energy import load_job_energy
from slurm_predict.store.service import load_outcomes
from slurm_predict.units import JOULES_PER_KWH, format_energy, significant

_MOST_BARS, _MOST_ROWS = 10, 100
_UNMATCHED = AccountedJob("", "", account="(not in accounting)", partition="(not in accounting)")


def site_page(site: Site, now: float, days: int) -> Page:
    since = max(now - days * 86400, 0)
    outcomes = load_outcomes(site.places, since)
    known = [*load_jobs(site.places, since), *(job for outcome in outcomes for job in outcome.jobs)]
    jobs = list({(job.job_id, job.submit): job for job in known}.values())
    if not jobs:
        raise SpredictError(
            f"no job of the last {days} days is known to you; the report is for the admin, after "
            "`spredict import sacct` or with `spredict serve` running, and --days looks further back"
        )
    gpu_energy_j = load_job_energy(site.places, since)
    results = judged(outcomes, gpu_energy_j)
    limit_figures, limit_section = limits(outcomes)
    drift_figure, drift_section = drift(results, outcomes)
    energy_figure, energy_section = _energy(jobs, gpu_energy_j, site)
    period = " to ".join(f"{datetime.fromtimestamp(time):%Y-%m-%d}" for time in (since, now))
    return Page(
        "The site",
        f"{period}: {len(jobs):,} ended jobs, and {len(outcomes):,} submissions that the service saw",
        (accuracy_figure(results), *limit_figures, energy_figure, drift_figure),
        (accuracy(results), limit_section, energy_section, drift_section),
    )


def _energy(
    jobs: Sequence[AccountedJob], gpu_energy_j: Mapping[str, float], site: Site
) -> tuple[Figure, Section]:
    """The two scopes overlap, so they are never added."""
    title = "Energy by partition and account"
    scopes = {
        "GPU": [(job, joules) for job in jobs if (joules := gpu_energy_j.get(job.job_id))],
        "Node": [(job, job.energy_j) for job in jobs if job.energy_j],
    }
    # An epilog may know an array task only by a number that sacct does not print.
    ids = {job.job_id for job in jobs}
    scopes["GPU"] += [(_UNMATCHED, joules) for job_id, joules in gpu_energy_j.items() if job_id not in ids]
    scopes = {scope: metered for scope, metered in scopes.items() if metered}
    if not scopes:
        note = "No job's energy is known. The epilog records GPUs', and Slurm's energy plugins whole nodes'."
        return Figure("Energy", "not measured"), Section(title, (note,))
    charts, tables, notes = [], [], []
    for scope, metered in scopes.items():
        meter = "the epilog" if scope == "GPU" else "Slurm, which charges each job its whole nodes"
        notes.append(f"{scope} energy of {len(metered):,} jobs, as measured by {meter}.")
        for field in ("partition", "account"):
            totals = _totals(metered, field)
            bars = tuple(Bar(name, kwh, significant(kwh)) for name, _, kwh in _largest(totals, _MOST_BARS))
            charts.append(BarChart(f"{scope} energy by {field}", "kWh", bars))
            price, co2 = site.settings.price_per_kwh, site.settings.co2_g_per_kwh
            rows = [
                (
                    name,
                    f"{count:,}",
                    significant(kwh),
                    None if price is None else f"{kwh * price:,.2f} {site.settings.currency}".rstrip(),
                    None if co2 is None else significant(kwh * co2 / 1000),
                )
                for name, count, kwh in _largest(totals, _MOST_ROWS)
            ]
            if field == "account":
                tables.append(
                    PageTable.of(charts[-1].title, ("Account", "Jobs", "kWh", "Cost", "kg CO2"), rows)
                )
    scope, metered = max(scopes.items(), key=lambda item: len(item[1]))
    figure = Figure(f"{scope} energy", format_energy(sum(j for _, j in metered)), f"of {len(metered):,} jobs")
    return figure, Section(title, tuple(notes), tuple(charts), tuple(tables))


Total = tuple[str, int, float]  # a name, its jobs and their kWh


def _totals(metered: Sequence[tuple[AccountedJob, float]], field: str) -> list[Total]:
    groups = grouped(metered, lambda entry: getattr(entry[0], field) or "(none)")
    totals = [(name, len(own), sum(j for _, j in own) / JOULES_PER_KWH) for name, own in groups.items()]
    return sorted(totals, key=lambda total: -total[2])


def _largest(totals: list[Total], most: int) -> list[Total]:
    if len(totals) <= most:
        return totals
    rest = totals[most - 1 :]
    return [*totals[: most - 1], (f"{len(rest):,} others", sum(t[1] for t in rest), sum(t[2] for t in rest))]
