"""What the service's limits cost in timeouts and saved in hours, and what they would have in shadow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd
from scipy.stats import poisson

from slurm_predict.records.decisions import DecisionOutcome
from slurm_predict.report.page import Figure, PageTable, Plot, PlotSeries, Section
from slurm_predict.units import significant

_MOST_POINTS = 300
_SIGNIFICANCE = 0.05
_SUMMED = ["jobs", "killed", "allowed", "excess_h", "removed_h"]


class Shortened(NamedTuple):
    """The jobs of one submission whose limit was shortened, or would have been."""

    time: float
    mode: str
    applied: bool
    jobs: int
    killed: int
    allowed: float  # the timeouts that the stated risk allows for
    excess_h: float  # the hours that would have been requested and not used without spredict
    removed_h: float


def shortened(outcomes: Sequence[DecisionOutcome]) -> Iterator[Shortened]:
    for outcome in outcomes:
        decision = outcome.decision
        full_s, ours_s = decision.otherwise_s, decision.limit_s
        started = [job for job in outcome.jobs if job.elapsed_s]
        if not ours_s or not started or (full_s and ours_s >= full_s):
            continue
        killed, excess_s, removed_s = outcome.timeouts_caused, 0.0, 0.0
        for job in started:
            used_s = (job.elapsed_s or 0) / job.slices
            if decision.applied:
                limit_s = job.time_limit_s or ours_s  # the guard may have raised ours since
                cut_short = job.state == "TIMEOUT"
            else:
                limit_s = ours_s
                cut_short = used_s > limit_s and not decision.guarded
                if cut_short:
                    killed += 1
            excess_s += max((full_s or 0) - used_s, 0)
            if not cut_short:
                removed_s += max((full_s or 0) - max(limit_s, used_s), 0)
        allowed = len(started) * (decision.risk or 0)
        hours = (excess_s / 3600, removed_s / 3600)
        yield Shortened(decision.time, decision.mode, decision.applied, len(started), killed, allowed, *hours)


def limits(outcomes: Sequence[DecisionOutcome]) -> tuple[tuple[Figure, ...], Section]:
    title = "Timeouts caused and hours removed"
    found = pd.DataFrame(sorted(shortened(outcomes)))
    if found.empty:
        return (), Section(title, ("The service has shortened no limit in this period, nor proposed to.",))
    if found.applied.any():
        shown, would = found[found.applied], ""
    else:
        shown, would = found, ", if applied"
    jobs, killed, allowed, excess_h, removed_h = shown[_SUMMED].sum()
    too_many = poisson.sf(killed - 1, allowed) < _SIGNIFICANCE
    of_jobs = f"{killed / jobs:.1%} of {jobs:,.0f} jobs; the stated risk is {allowed / jobs:.1%}"
    of_unused = f"{removed_h / excess_h:.0%} of these jobs' unused time" if excess_h else ""
    figures = (
        Figure(f"Timeouts caused{would}", f"{killed:,.0f}", of_jobs, "bad" if too_many else "good"),
        Figure(f"Over-request removed{would}", f"{significant(removed_h)} h", of_unused),
    )
    # Thin the running totals out from the end, so that the final total is always drawn.
    stride = len(shown) // _MOST_POINTS + 1
    so_far = shown[_SUMMED].cumsum().assign(time=shown.time).iloc[::-stride].iloc[::-1]
    timeouts = (
        PlotSeries.of_columns("timeouts", so_far.time, so_far.killed, "area"),
        PlotSeries.of_columns("allowed by the stated risk", so_far.time, so_far.allowed, "dashed"),
    )
    hours = (
        PlotSeries.of_columns("removed", so_far.time, so_far.removed_h, "area"),
        PlotSeries.of_columns("requested and unused", so_far.time, so_far.excess_h, "dashed"),
    )
    charts = (
        Plot(f"Timeouts so far{would}", "", "jobs", timeouts, "date"),
        Plot(f"Over-requested time so far{would}", "", "job hours", hours, "date"),
    )
    modes = found["mode"].where(found.applied, found["mode"] + ", not applied")
    by_mode = found.groupby(modes)[_SUMMED].sum()
    rows = [(mode, *map(significant, totals)) for mode, *totals in by_mode.itertuples()]
    header = ("Mode", "Jobs", "Timeouts", "Allowed by the risk", "Hours over-requested", "Hours removed")
    notes = ("Only jobs whose limit was shortened count, and one that timed out removes nothing.",)
    return figures, Section(title, notes, charts, (PageTable.of("By mode", header, rows),))
