"""How well the service's estimates held, and where they have begun to drift."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

import pandas as pd
from scipy.stats import mannwhitneyu

from slurm_predict.records.decisions import DecisionOutcome
from slurm_predict.report.page import Bar, BarChart, Figure, PageTable, Plot, PlotSeries, Section

_MOST_DOTS = 1200
_LEAST_JOBS, _DRIFT, _SIGNIFICANCE = 8, 1.15, 0.01
_HEADER = ("Source", "Jobs", "Median error", "Actual / predicted", "Within interval", "Median energy error")


def judged(outcomes: Iterable[DecisionOutcome], gpu_energy_j: Mapping[str, float]) -> pd.DataFrame:
    """A row for each estimate that its job put to the test.

    A timeout counts only where it proves the interval wrong. Failed and cancelled jobs prove nothing.
    """
    rows = []
    for outcome in outcomes:
        decision, job = outcome.decision, outcome.longest
        said = decision.runtime_s
        if not said or not said.value or decision.lower_bound or not job.elapsed_s:
            continue
        completed = job.state == "COMPLETED"
        if not completed and not (job.state == "TIMEOUT" and job.elapsed_s > said.high):
            continue
        by_scope = {"gpu": gpu_energy_j.get(job.job_id), "node": job.energy_j}
        energy_j, energy_error = by_scope.get(decision.energy_scope or ""), math.nan
        if completed and energy_j and decision.energy_j:
            energy_error = abs(decision.energy_j.value / energy_j - 1)
        row = {
            "time": decision.time,
            "source": str(decision.source),
            "gpu": decision.gpu or "unknown",
            "workload": decision.workload or "?",
            "predicted_h": said.value / 3600,
            "actual_h": job.elapsed_s / 3600,
            "ratio": job.elapsed_s / said.value,
            "error": abs(said.value / job.elapsed_s - 1),
            "inside": said.low <= job.elapsed_s <= said.high,
            "energy_error": energy_error,
        }
        rows.append(row)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["time", "source", "gpu"])


def accuracy(jobs: pd.DataFrame) -> tuple[Figure, Section]:
    title = "Error and coverage by source"
    if jobs.empty:
        figure = Figure("Median error", "unknown", "no predicted job has completed")
        return figure, Section(title, ("No job that the service predicted has completed in this period.",))
    within = f"{jobs.inside.mean():.0%} within the 90% interval"
    figure = Figure("Median error", f"{jobs.error.median():.0%}", within)
    stride = len(jobs) // _MOST_DOTS + 1
    dots, bars, rows = [], [], []
    for name, own in jobs.groupby("source"):
        source, shown, coverage = str(name), own.iloc[::stride], float(own.inside.mean())
        dots.append(PlotSeries.of_columns(source, shown.predicted_h, shown.actual_h, "points"))
        bars.append(Bar(source, 100 * coverage, f"{coverage:.0%}"))
        metered = own.energy_error.dropna()
        energy = f"{metered.median():.0%} ({len(metered):,} jobs)" if len(metered) else None
        error, ratio = f"{own.error.median():.0%}", f"{own.ratio.median():.2f}"
        rows.append((source, f"{len(own):,}", error, ratio, f"{coverage:.0%}", energy))
    ends_h = (min(jobs.predicted_h), max(jobs.predicted_h))
    exact = PlotSeries("exact", ends_h, ends_h, "dashed")
    note = "Completed jobs, and timeouts that outlasted their interval. Lower bounds are left out."
    plot = Plot("Runtime", "predicted hours", "actual hours", (*dots, exact), "log", "log")
    chart = BarChart("Jobs within the 90% interval", "% of the jobs", tuple(bars), 90, "as stated")
    return figure, Section(title, (note,), (plot, chart), (PageTable.of("By source", _HEADER, rows),))


def drift(jobs: pd.DataFrame, outcomes: Sequence[DecisionOutcome]) -> tuple[Figure, Section]:
    """Whether a new sweep is advised, and the evidence for that."""
    swept = jobs[jobs.source == "sweep"].sort_values("time", kind="stable")
    stride = len(swept) // _MOST_DOTS + 1
    dots, reasons = [], list[tuple[str, str, str]]()
    for gpu, own in swept.groupby("gpu"):
        shown = own.iloc[::stride]
        dots.append(PlotSeries.of_columns(str(gpu), shown.time, shown.ratio, "points"))
        reasons += _drifts(str(gpu), own)
    reasons += _never_swept(outcomes)
    charts = []
    if dots:
        series = (*dots, PlotSeries("exact", (min(swept.time), max(swept.time)), (1, 1), "dashed"))
        title = "Jobs predicted from sweeps"
        charts.append(Plot(title, "", "actual / predicted runtime", series, "date", "log"))
    note = (
        f"A drift is a change of {_DRIFT - 1:.0%} or more in the latest third of a GPU type's jobs, "
        f"away from the prediction and significant at {_SIGNIFICANCE:.0%} in a rank test."
    )
    tables = []
    if reasons:
        tables.append(PageTable.of("Worth a new sweep", ("GPU", "Workload", "Why"), reasons))
        verdict = Figure("New sweep", "advised", ", ".join(dict.fromkeys(row[0] for row in reasons)), "bad")
    elif (swept.gpu.value_counts() >= 2 * _LEAST_JOBS).any():
        verdict = Figure("New sweep", "not needed", "no drift was found", "good")
    else:
        verdict = Figure("New sweep", "unknown", "too few jobs were predicted from sweeps")
    return verdict, Section("Drift", (note,), tuple(charts), tuple(tables))


def _never_swept(outcomes: Sequence[DecisionOutcome]) -> Iterator[tuple[str, str, str]]:
    """The GPU types on which many jobs had nothing better than a datasheet's estimate."""
    rough = [outcome.decision for outcome in outcomes if outcome.decision.source == "datasheet"]
    jobs = pd.DataFrame([(d.gpu or "unknown", d.workload or "?") for d in rough], columns=["gpu", "workload"])
    for gpu, workloads in jobs.groupby("gpu").workload:
        if len(workloads) >= _LEAST_JOBS:
            names = ", ".join(sorted(set(workloads))[:5])
            yield str(gpu), names, f"{len(workloads):,} jobs had only a datasheet"


def _drifts(gpu: str, jobs: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """The workloads whose latest jobs on this GPU type have drifted. `jobs` are in the order of time.

    If none has drifted alone, they are tested together. Each is then divided by its own earlier
    median, so that a new mix of workloads does not look like a drift.
    """
    latest = jobs.index[-max(len(jobs) // 3, _LEAST_JOBS) :]
    pooled_before, pooled_after = list[float](), list[float]()
    any_alone = False
    for workload, own in jobs.groupby("workload"):
        is_late = own.index.isin(latest)
        before, after = own.ratio[~is_late], own.ratio[is_late]
        if why := _moved(before.tolist(), after.tolist()):
            any_alone = True
            yield gpu, str(workload), why
        if len(before) and len(after) and abs(math.log(after.median())) >= abs(math.log(before.median())):
            pooled_before.extend(before / before.median())
            pooled_after.extend(after / before.median())
    if not any_alone and (why := _moved(pooled_before, pooled_after)):
        yield gpu, "all together", why


def _moved(before: Sequence[float], after: Sequence[float]) -> str | None:
    """Describe the change in the ratios of actual to predicted runtime, if it amounts to a drift."""
    if min(len(before), len(after)) < _LEAST_JOBS:
        return None
    was, now = math.log(median(before)), math.log(median(after))
    grew_worse = abs(now - was) >= math.log(_DRIFT) and abs(now) > abs(was)
    if not grew_worse or mannwhitneyu(before, after).pvalue > _SIGNIFICANCE:
        return None
    return f"its latest {len(after):,} jobs ran {math.exp(now - was):.2f} times as long as those before"
