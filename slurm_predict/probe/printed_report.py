"""A counter in the job's output, put as the hook would have reported it."""

from itertools import pairwise

from slurm_predict.records.estimate import StepsKind
from slurm_predict.watch.counters import Series
from slurm_predict.watch.hook_report import Forecast, HookReport
from slurm_predict.watch.plan import Outline
from slurm_predict.watch.printed import printed_total

MOST_GAPS = 100_000


def as_report(series: Series, outline: Outline) -> HookReport:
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
