"""From the steps that were timed to the time of the whole training."""

import math
from itertools import accumulate, count

from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Training
from slurm_predict.runs.probe_record import ProbedPace
from slurm_predict.units import format_duration
from slurm_predict.watch.hook_report import Forecast, HookReport
from slurm_predict.watch.pace import pace_of

_WARM_UP = 0.1  # of the steps that were seen
_COMPILING_STEPS = 4
_FASTEST_STEP_S = 1e-6
# The rest is judgement, on the side of caution.
_DRIFT = 0.15  # of the logarithm of step time, between a minute and the hours that follow
_VALIDATION_BATCH = Interval(0.35, 0.1, 1)  # in training passes: it has no backward pass, but may be larger
_UNSEEN_PAUSES, _UNSEEN_CHECKPOINTS = 0.25, 0.08  # of the time ahead; with no pause seen, and with some
_OTHER_STEP = Interval(1, 0.5, 3)  # of a later phase, which may train more of the model


def pace(report: HookReport) -> ProbedPace:
    """The report must have two steps or more."""
    elapsed_s = (report.last_step or 0) - (report.first_step or 0)
    gaps = list(report.gaps_s) or [elapsed_s / (report.steps - 1)]
    elapsed_s = sum(report.gaps_s) or elapsed_s
    total = _total(report)
    pauses_seen, validated, ahead = _pauses(report, total)

    # The pauses are taken to be the longest gaps. The first few are long for other reasons.
    warm_up = math.ceil(_WARM_UP * len(gaps))
    longest = sorted(range(min(warm_up, _COMPILING_STEPS), len(gaps)), key=gaps.__getitem__, reverse=True)
    paused = set(longest[: min(pauses_seen, len(gaps) // 2)])
    steady = [gap for at, gap in enumerate(gaps) if at >= warm_up and at not in paused] or gaps
    points = list(zip(accumulate(steady, initial=0.0), count()))
    # A clock that is too coarse for the steps shows no pace.
    now = pace_of(points, is_warm=True)
    step_s, noise = (now.step_s, now.noise) if now else (_FASTEST_STEP_S, _DRIFT)
    paused_s = max(0.0, sum(gaps[at] - step_s for at in paused))

    left = total.total_steps - report.steps
    other = min(left, total.other_steps)
    step = Interval.around(step_s, math.exp(math.hypot(_DRIFT, noise)))
    stepping_s = step * (left - other) + step * _OTHER_STEP * other
    pass_s = step_s * report.steps / max(report.backwards, report.steps)
    if validated and paused:
        batch_s = min(paused_s / validated, _VALIDATION_BATCH.high * pass_s)
        validating_s = Interval.around(batch_s, 1.3) * ahead.validation_batches
    else:
        batch_s, validating_s = 0.0, _VALIDATION_BATCH * pass_s * ahead.validation_batches
    restarting_s = Interval.around((paused_s - batch_s * validated) / max(1, pauses_seen), 1.5) * ahead.pauses
    unseen = _UNSEEN_CHECKPOINTS if paused else _UNSEEN_PAUSES
    ahead_s = stepping_s + validating_s + restarting_s + Interval(0, 0, unseen * stepping_s.value)

    working = [f"{report.steps:,} steps were timed; {left:,} more at {format_duration(step_s)} each"]
    if paused:
        between_s = validating_s.value + restarting_s.value
        working.append(f"+ {format_duration(between_s)} between epochs, judging by {pauses_seen} seen")
    elif left:
        allowance = f"up to {unseen:.0%}"
        if ahead.validation_batches:
            batches = f"{ahead.validation_batches:,} validation batches"
            allowance = f"{format_duration(validating_s.value)} for {batches}, and {allowance}"
        working.append(f"no epoch's end was seen: + {allowance}")
    wait_share = min(1.0, report.data_wait_s / elapsed_s) if report.data_wait_s and elapsed_s else None
    return ProbedPace(
        steps_seen=report.steps,
        step_s=step_s,
        pause_s=paused_s / pauses_seen if paused else None,
        training_s=Interval.around(elapsed_s, math.exp(_DRIFT)) + ahead_s,
        total_steps=total.total_steps,
        kind=total.kind,
        reason=total.reason,
        data_wait_share=wait_share,
        working=tuple(working),
    )


def unseen_validation(training: Training, pace: ProbedPace) -> str | None:
    """Validation that is more than a forward pass may take any time, unless the probe got to see it."""
    sign = training.departures.get("costly_validation")
    is_ahead = pace.pause_s is None and pace.steps_seen < pace.total_steps
    return f"validation with {sign}" if sign and is_ahead else None


def _total(report: HookReport) -> Forecast:
    total = report.forecast or Forecast(report.steps, report.steps, "at_least", "its loops could not be read")
    # Unless the total is exact, the data may have decided the end, and the real run may end elsewhere.
    if report.state == "finished" and total.kind == "exact":
        return Forecast(report.steps, report.steps, "exact", "it ended within the probe")
    return total


def _pauses(report: HookReport, total: Forecast) -> tuple[int, int, Forecast]:
    """The pauses and validation batches that were seen, and those that are ahead."""
    first = next((each for each in report.forecasts if each.total_steps == total.total_steps), total)
    share = (total.total_steps - report.steps) / max(1, total.total_steps - total.at_step)
    pauses, batches = math.ceil(total.pauses * share), math.ceil(total.validation_batches * share)
    ahead = replace(total, pauses=pauses, validation_batches=batches)
    return max(0, first.pauses - pauses), max(0, first.validation_batches - batches), ahead
