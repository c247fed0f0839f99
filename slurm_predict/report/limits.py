"""What the service's limits cost in timeouts and saved in hours, and what they would have in shadow."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from scipy.stats import poisson

from slurm_predict.model.samples import grouped
from slurm_predict.records.service import DecisionOutcome
from slurm_predict.report.page import Figure, Plot, Section, Series, Table
from slurm_predict.units import significant

_MOST_POINTS = 300
_SIGNIFICANCE = 0.05


class Shortened(NamedTuple):
    """The jobs of one submission whose limit was shortened, or would have been."""

    time: float
    mode: str
    applied: bool
    jobs: int
    killed: int
    allowed: float  # the timeouts that the stated risk allows for
    excess_h: float  # requested and not used, without spredict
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
            # The guard may have raised an applied limit since.
            limit_s = (job.time_limit_s or ours_s) if decision.applied else ours_s
            cut = job.state == "TIMEOUT" if decision.applied else used_s > limit_s and not decision.guarded
            killed += cut and not decision.applied
            excess_s += max((full_s or 0) - used_s, 0)
            removed_s += 0 if cut else max((full_s or 0) - max(limit_s, used_s), 0)
        allowed = len(started) * (decision.risk or 0)
        yield Shortened(
            decision.time,
            decision.mode,
            decision.applied,
            len(started),
            killed,
            allowed,
            excess_s / 3600,
            removed_s / 3600,
        )


def limits(outcomes: Sequence[DecisionOutcome]) -> tuple[tuple[Figure, ...], Section]:
    title = "Timeouts caused and hours removed"
    found = sorted(shortened(outcomes))
    if not found:
        return (), Section(title, ("The service has shortened no limit in this period, nor proposed to.",))
    real = [one for one in found if one.applied]
    shown, would = (real, "") if real else (found, ", if applied")
    jobs, killed, allowed, excess_h, removed_h = _totals(shown)
    too_many = poisson.sf(killed - 1, allowed) < _SIGNIFICANCE
    figures = (
        Figure(
            f"Timeouts caused{would}",
            f"{killed:,.0f}",
            f"{killed / jobs:.1%} of {jobs:,.0f} jobs; the stated risk is {allowed / jobs:.1%}",
            "bad" if too_many else "good",
        ),
        Figure(
            f"Over-request removed{would}",
            f"{significant(removed_h)} h",
            f"{removed_h / excess_h:.0%} of these jobs' unused time" if excess_h else "",
        ),
    )

    def running(label: str, field: str) -> Series:
        points = list(
            zip((one.time for one in shown), accumulate(getattr(one, field) for one in shown), strict=True)
        )
        kept = points[:: -(len(points) // _MOST_POINTS + 1)][::-1]
        return Series.of(label, kept, "dashed" if field in ("allowed", "excess_h") else "area")

    timeouts = (running("timeouts", "killed"), running("allowed by the stated risk", "allowed"))
    hours = (running("removed", "removed_h"), running("requested and unused", "excess_h"))
    charts = (
        Plot(f"Timeouts so far{would}", "", "jobs", timeouts, "date"),
        Plot(f"Over-requested time so far{would}", "", "job hours", hours, "date"),
    )
    by_mode = grouped(found, lambda one: one.mode + ", not applied" * (not one.applied))
    rows = ((mode, *map(significant, _totals(own))) for mode, own in sorted(by_mode.items()))
    header = ("Mode", "Jobs", "Timeouts", "Allowed by the risk", "Hours over-requested", "Hours removed")
    notes = ("Only jobs whose limit was shortened count, and one that timed out removes nothing.",)
    return figures, Section(title, notes, charts, (Table.of("By mode", header, rows),))


def _totals(found: Sequence[Shortened]) -> list[float]:
    return [sum(getattr(one, name) for one in found) for name in Shortened._fields[3:]]
