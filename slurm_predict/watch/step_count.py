"""How far a program has come, from the hook's reports or from its own progress lines."""

from collections.abc import Sequence
from pathlib import Path

from slurm_predict.measure.usage import Progress, total
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen
from slurm_predict.watch.hook_files import read_reports
from slurm_predict.watch.hook_report import HookReport
from slurm_predict.watch.metering_files import steps_folder


@frozen
class StepCount:
    done: int  # over all trainings and slices
    total: int | None  # to the end of the latest training
    kind: StepsKind | None
    first: float  # Unix time of the first step
    last: float
    stepping_s: float  # from each training's first step to its last
    step_time_s: float | None  # of the latest training, with its validation and checkpoints
    samples: int | None = None
    data_wait_s: float | None = None
    fingerprint: Fingerprint | None = None  # of the latest training


def hooked_steps(run_folder: Path, start: float, end: float) -> StepCount | None:
    """The steps of the processes that started in that window."""
    reports = read_reports(steps_folder(run_folder))
    return count_steps([report for report in reports if start <= report.started <= end])


def count_steps(all_ranks: Sequence[HookReport]) -> StepCount | None:
    reports = [
        (report, report.first_step, report.last_step)
        for report in all_ranks
        if report.rank == 0 and report.first_step and report.last_step
    ]
    if not reports:
        return None
    done = sum(report.steps for report, _, _ in reports)
    latest, first, last = max(reports, key=lambda entry: entry[2])
    forecast = latest.forecast
    return StepCount(
        done,
        done + max(forecast.total_steps - latest.steps, 0) if forecast else None,
        forecast.kind if forecast else None,
        min(first for _, first, _ in reports),
        last,
        sum(last - first for _, first, last in reports),
        (last - first) / (latest.steps - 1) if latest.steps > 1 else None,
        None if (samples := total(report.samples for report, _, _ in reports)) is None else int(samples),
        total(report.data_wait_s for report, _, _ in reports),
        latest.fingerprint,
    )


def printed_steps(progress: Sequence[Progress]) -> StepCount | None:
    points = [(line.time, line.step) for line in progress if line.time and line.step]
    if not points:
        return None
    (first, before), (last, done), planned = points[0], points[-1], progress[-1].total_steps
    step_time_s = (last - first) / (done - before) if done > before and last > first else None
    # The first line may come many steps in.
    first -= (step_time_s or 0) * (before - 1)
    return StepCount(done, planned, "exact" if planned else None, first, last, last - first, step_time_s)
