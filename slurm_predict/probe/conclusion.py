"""What a trial showed, as the record that is stored."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from slurm_predict.measure.usage import Usage, combined, metered_fingerprint, peak
from slurm_predict.probe.scope import at_least, probed_training, whole_job
from slurm_predict.probe.timing import pace, unseen_validation
from slurm_predict.probe.trial import ENDED, TrialResult
from slurm_predict.probe.work_folder import NodeReport
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Training
from slurm_predict.runs.probe_record import Probe
from slurm_predict.watch.counters import Series
from slurm_predict.watch.hook_report import Forecast, HookReport
from slurm_predict.watch.plan import Outline, outline_of
from slurm_predict.watch.printed import printed_total

_BLOCKED_WRITES = ("Read-only file system", "Value too large for defined data type")
_DENIED = ("Permission denied", "Invalid cross-device link")
MOST_GAPS = 100_000


def concluded(
    probe: Probe, job: Job, seen: TrialResult, nodes: Sequence[NodeReport], code: Mapping[str, str]
) -> Probe:
    task = job.tasks[0]
    at = probed_training(task)
    training = Training() if at is None else task.trainings[at]
    notes = [note for node in nodes for note in node.notes]
    if training.container and not seen.hook_loaded:
        notes.append(f"the hook did not load in the {training.container} container, or no PyTorch ran there")
    if training.resumes:
        notes.append("the job may resume from a checkpoint: the steps are those that are left today")
    report = seen.report or (as_report(seen.series, outline_of(job, training)) if seen.series else None)
    probe = replace(probe, notes=tuple(dict.fromkeys(notes)))
    if report is None or seen.failed:
        return replace(probe, problem=_problem(probe, seen, stepped=report is not None))
    steps, total = report.steps, report.forecast
    if seen.report and seen.ending == ENDED:
        return replace(probe, problem=f"the program was killed after {steps:,} steps, perhaps for its memory")
    if report.state == "finished" and total and total.kind == "exact" and total.total_steps > steps:
        return replace(probe, problem=f"the program left after {steps:,} of {total.total_steps:,} steps")

    scope = whole_job(job, pace(report), report.program, reached=seen.reached)
    usage = _combined([node.training for node in nodes])
    unseen = unseen_validation(training, scope.pace)
    return replace(
        probe,
        startup_s=max(0.0, (report.first_step or seen.start) - seen.start),
        pace=at_least(scope.pace, f"{unseen} has not been timed") if unseen else scope.pace,
        trainings=scope.trainings,
        untimed=scope.untimed,
        lengths=report.loop_lengths,
        code=code,
        fingerprint=metered_fingerprint(report.fingerprint, usage),
        startup_usage=_combined([node.startup for node in nodes]),
        usage=usage,
        gpu_memory_mib=peak([usage.gpu_memory_mib if usage else None, report.gpu_memory_mib]),
    )


def _combined(usages: Sequence[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage]
    return combined(known) if len(known) == len(usages) else None


def _problem(probe: Probe, seen: TrialResult, *, stepped: bool) -> str:
    problem = seen.ending if stepped else f"no training step was seen before {seen.ending}"
    said = "\n".join((seen.ending, *seen.output))
    if probe.confinement == "overlay" and any(words in said for words in _BLOCKED_WRITES):
        problem += ". It wrote where the probe has no overlay: name that folder with `--set writes=FOLDER`"
    elif probe.confinement == "landlock" and any(words in said for words in _DENIED):
        problem += ". Here a probed job can write only in its working folder and $TMPDIR"
    elif not seen.failed:
        problem += ". If it did train, say how it prints progress: `--set 'progress=step (\\d+)/(\\d+)'`"
    return problem


def as_report(series: Series, outline: Outline) -> HookReport:
    """A counter in the job's output, put as the hook would have reported it."""
    (first_s, first), (last_s, steps) = series.points[0], series.points[-1]
    gaps_s = []
    if steps - first < MOST_GAPS:
        for (start_s, before), (end_s, after) in pairwise(series.points):
            gaps_s += [(end_s - start_s) / (after - before)] * (after - before)
    else:  # the first line may come many steps in
        first_s -= (last_s - first_s) / (steps - first) * (first - 1)
    return HookReport(
        "", 0, "training", first_s, last_s, steps=steps, first_step=first_s, last_step=last_s,
        forecast=_forecast(series, outline, steps), gaps_s=tuple(gaps_s),
        loop_lengths=tuple(filter(None, (series.epochs, series.length))),
    )  # fmt: skip


def _forecast(series: Series, outline: Outline, steps: int) -> Forecast:
    total = printed_total(series, outline)
    if total is None:
        return Forecast(steps, steps, "at_least", "its output shows no total")
    if total.more_may_follow:
        return Forecast(steps, steps, "at_least", total.more_may_follow)
    if series.length is None:
        return Forecast(steps, total.likely, "at_most", "the length that the job asks for")
    if series.style == "stated":
        kind: StepsKind = "at_most" if outline.stops_early else "exact"
        return Forecast(steps, total.likely, kind, "stated in its output")
    reason = "read from its output, which cannot show whether it stops early"
    return Forecast(steps, total.likely, "at_most", reason)
