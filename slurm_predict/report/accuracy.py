"""How well the service's estimates held, and where they have begun to drift."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from scipy.stats import mannwhitneyu

from slurm_predict.model.samples import grouped
from slurm_predict.records.interval import Interval
from slurm_predict.records.service import Decision, DecisionOutcome
from slurm_predict.report.page import Bar, Bars, Figure, Plot, Section, Series, Table

_MOST_DOTS = 1200
_LEAST_JOBS, _DRIFT, _SIGNIFICANCE = 8, 1.15, 0.01


class Judged(NamedTuple):
    decision: Decision
    said: Interval
    actual: float
    whole: bool  # False for a timeout, whose runtime is only a lower bound
    energy_j: float | None

    @property
    def ratio(self) -> float:
        return self.actual / self.said.value


def judged(outcomes: Iterable[DecisionOutcome], gpu_energy_j: Mapping[str, float]) -> list[Judged]:
    """A timeout counts only where it proves the interval wrong; failed and cancelled jobs prove nothing."""
    found = []
    for outcome in outcomes:
        decision, job = outcome.decision, outcome.longest
        said = decision.runtime_s
        if not said or not said.value or decision.lower_bound or not job.elapsed_s:
            continue
        if job.state == "COMPLETED" or (job.state == "TIMEOUT" and job.elapsed_s > said.high):
            by_scope = {"gpu": gpu_energy_j.get(job.job_id), "node": job.energy_j}
            energy_j = by_scope.get(decision.energy_scope or "")
            found.append(Judged(decision, said, job.elapsed_s, job.state == "COMPLETED", energy_j))
    return found


def _error(jobs: Sequence[Judged]) -> float:
    return median(abs(1 / job.ratio - 1) for job in jobs)


def _coverage(jobs: Sequence[Judged]) -> float:
    return sum(job.said.low <= job.actual <= job.said.high for job in jobs) / len(jobs)


def accuracy_figure(jobs: Sequence[Judged]) -> Figure:
    if not jobs:
        return Figure("Median error", "unknown", "no predicted job has completed")
    return Figure("Median error", f"{_error(jobs):.0%}", f"{_coverage(jobs):.0%} within the 90% interval")


def accuracy(jobs: Sequence[Judged]) -> Section:
    title = "Error and coverage by source"
    if not jobs:
        return Section(title, ("No job that the service predicted has completed in this period.",))
    by_source = dict(sorted(grouped(jobs, lambda job: str(job.decision.source)).items()))
    stride = len(jobs) // _MOST_DOTS + 1
    dots = [
        Series.of(source, ((job.said.value / 3600, job.actual / 3600) for job in own[::stride]), "points")
        for source, own in by_source.items()
    ]
    ends = [edge(job.said.value for job in jobs) / 3600 for edge in (min, max)]
    exact = Series.of("exact", ((end, end) for end in ends), "dashed")
    bars = tuple(
        Bar(source, 100 * _coverage(own), f"{_coverage(own):.0%}") for source, own in by_source.items()
    )
    rows = []
    for source, own in by_source.items():
        energies = [
            abs(job.decision.energy_j.value / job.energy_j - 1)
            for job in own
            if job.decision.energy_j and job.energy_j and job.whole
        ]
        rows.append(
            (
                source,
                f"{len(own):,}",
                f"{_error(own):.0%}",
                f"{median(job.ratio for job in own):.2f}",
                f"{_coverage(own):.0%}",
                f"{median(energies):.0%} ({len(energies):,} jobs)" if energies else None,
            )
        )
    header = (
        "Source",
        "Jobs",
        "Median error",
        "Actual / predicted",
        "Within interval",
        "Median energy error",
    )
    return Section(
        title,
        ("Completed jobs, and timeouts that outlasted their interval. Lower bounds are left out.",),
        (
            Plot("Runtime", "predicted hours", "actual hours", (*dots, exact), "log", "log"),
            Bars("Jobs within the 90% interval", "% of the jobs", bars, 90, "as stated"),
        ),
        (Table.of("By source", header, rows),),
    )


def drift(jobs: Sequence[Judged], outcomes: Sequence[DecisionOutcome]) -> tuple[Figure, Section]:
    swept = sorted((job for job in jobs if job.decision.source == "sweep"), key=lambda job: job.decision.time)
    by_gpu = dict(sorted(grouped(swept, lambda job: job.decision.gpu or "unknown").items()))
    rows = [row for gpu, own in by_gpu.items() for row in _drifts(gpu, own)]
    rough = grouped(
        (o for o in outcomes if o.decision.source == "datasheet"), lambda o: o.decision.gpu or "unknown"
    )
    rows += [
        (
            gpu,
            ", ".join(sorted({o.decision.workload or "?" for o in own})[:5]),
            f"{len(own):,} jobs had only a datasheet",
        )
        for gpu, own in sorted(rough.items())
        if len(own) >= _LEAST_JOBS
    ]
    stride = len(swept) // _MOST_DOTS + 1
    series = [
        Series.of(gpu, ((job.decision.time, job.ratio) for job in own[::stride]), "points")
        for gpu, own in by_gpu.items()
    ]
    if swept:
        series.append(Series.of("exact", ((job.decision.time, 1) for job in (swept[0], swept[-1])), "dashed"))
    plot = Plot("Jobs predicted from sweeps", "", "actual / predicted runtime", tuple(series), "date", "log")
    note = (
        f"A drift is a change of {_DRIFT - 1:.0%} or more in the latest third of a GPU type's jobs, "
        f"away from the prediction and significant at {_SIGNIFICANCE:.0%} in a rank test."
    )
    tables = (Table.of("Worth a new sweep", ("GPU", "Workload", "Why"), rows),) * bool(rows)
    section = Section("Drift", (note,), (plot,) * bool(swept), tables)
    if rows:
        return Figure(
            "New sweep", "advised", ", ".join(dict.fromkeys(row[0] for row in rows)), "bad"
        ), section
    if any(len(own) >= 2 * _LEAST_JOBS for own in by_gpu.values()):
        return Figure("New sweep", "not needed", "no drift was found", "good"), section
    return Figure("New sweep", "unknown", "too few jobs were predicted from sweeps"), section


def _drifts(gpu: str, jobs: Sequence[Judged]) -> Iterator[tuple[str, str, str]]:
    """Each workload alone. All together are judged against their own past, so that a new mix is no drift."""
    recent_from = len(jobs) - max(len(jobs) // 3, _LEAST_JOBS)
    pooled: tuple[list[float], list[float]] = ([], [])
    named = False
    for workload, own in sorted(
        grouped(enumerate(jobs), lambda pair: pair[1].decision.workload or "?").items()
    ):
        before = [job.ratio for at, job in own if at < recent_from]
        after = [job.ratio for at, job in own if at >= recent_from]
        if why := _moved(before, after):
            named = True
            yield gpu, workload, why
        if before and after and abs(math.log(median(after))) >= abs(math.log(median(before))):
            for ratios, pool in zip((before, after), pooled, strict=True):
                pool += [ratio / median(before) for ratio in ratios]
    if not named and (why := _moved(*pooled)):
        yield gpu, "all together", why


def _moved(before: Sequence[float], after: Sequence[float]) -> str | None:
    if min(len(before), len(after)) < _LEAST_JOBS:
        return None
    was, now = math.log(median(before)), math.log(median(after))
    if (
        abs(now - was) < math.log(_DRIFT)
        or abs(now) <= abs(was)
        or mannwhitneyu(before, after).pvalue > _SIGNIFICANCE
    ):
        return None
    return f"its latest {len(after):,} jobs ran {math.exp(now - was):.2f} times as long as those before"
