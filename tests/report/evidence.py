"""Simulated measurements, meterings and outcomes, for reports to be checked against."""

import random

from slurm_predict.measure.usage import Gpu, Metering, Progress, Span, Track
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.decisions import Decision, DecisionOutcome
from slurm_predict.records.estimate import Estimate
from slurm_predict.records.interval import Interval
from slurm_predict.runs.run_record import Observation, Run, Signature, save_run
from slurm_predict.runs.run_record import Outcome as Ending
from slurm_predict.site.places import meterings_folder
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.watch.metered import save_metering

NOW = 1_790_000_000
HOSTILE = "</svg><script>alert(1)</script><img src=//x.invalid> $\\frac{$ \x1b[2J 网络"


def measurements(workload="net", gpus=("A100", "V100")):
    """Half the power takes 1.25 times as long, and two GPUs take 1.1 times as long a step."""
    for slowness, gpu in enumerate(gpus, 1):
        for count, loss in ((1, 1), (2, 1.1)):
            for limit_w, capped in ((150, 1.25), (300, 1)):
                for batch in (10, 20, 40):
                    point = Point(workload, gpu, batch, gpus=count, power_limit_w=limit_w)
                    step_s = (0.01 + 0.001 * batch) * slowness * loss * capped
                    yield Measurement(point, step_s, power_w=limit_w * count)


def meter(
    site, job_id="7", length_s=600, busy=0.95, memory_busy=0.3, hot=range(200, 300), wait=0.0, first=20
):
    """Two GPUs at 200 W; the second is throttled while `hot`. After `first`, 5 steps of 32 a second."""

    def track(number):
        spans = []
        for at in range(0, length_s, 5):
            throttled = number == 1 and at in hot
            readings = (1000, busy * (at >= first), memory_busy, 8192, 60 + 25 * throttled, float(throttled))
            spans.append(Span(NOW + at, NOW + at + 5, *readings, ("temperature",) * throttled))
        return Track("n1", Gpu(f"GPU-{number}", "A100", 40960, 250), "counter", tuple(spans))

    progress = tuple(
        Progress(1 + 5 * at, samples=160 * at, data_wait_s=wait * at, time=NOW + first + at)
        for at in range(0, length_s - first, 10)
    )
    metering = Metering("i", "n1", "0", NOW, NOW + length_s, True, True, (track(0), track(1)), {}, progress)
    save_metering(meterings_folder(site.places, create=True) / job_id, metering)


def note(site, name="train", state="COMPLETED", scope="gpu"):
    predicted = Estimate(
        "sweep", Interval(660, 500, 800), energy_j=Interval.around(216e3, 1.2), energy_scope=scope
    )
    ending = Ending(state, 600, energy_j=240e3, energy_scope="gpu")
    seen = Observation(Signature("family"), "a100", 2)
    save_run(site.places, Run("7", name, NOW - 5, seen, predicted, 1200, outcome=ending))


def outcome(number, ratio=1.0, *, state="COMPLETED", limit_s=None, account="lab", node_j=None, **changes):
    """Predicted to take an hour, and given 2 hours instead of 10."""
    time = NOW - 80 * 86400 + number * 20_000
    fields = {"source": "sweep", "runtime_s": Interval.around(3600, 1.25), "gpu": "a100", "workload": "net"}
    fields |= {
        "risk": 0.01,
        "otherwise_s": 36_000,
        "limit_s": 7200,
        "applied": True,
        "mode": "fill",
    } | changes
    limit_s = limit_s or (7200 if fields["applied"] else 36_000)
    job = AccountedJob(
        str(number),
        state,
        "secret-user",
        account,
        "secret-name",
        "gpu",
        time,
        time,
        time + 9,
        3600 * ratio,
        limit_s,
        energy_j=node_j,
    )
    return DecisionOutcome(Decision(f"t{number}", time, "secret-user", **fields), (job,))


def series_of_jobs(before, after, count=90, **changes):
    """The last third run `after` times the prediction, and the others `before`."""
    noise = random.Random(1).lognormvariate
    return [
        outcome(n, (before if n < count * 2 // 3 else after) * noise(0, 0.08), **changes)
        for n in range(count)
    ]


def chart(page, title):
    return next(chart for section in page.sections for chart in section.charts if chart.title == title)


def table(page, title):
    return next(
        one.rows for section in page.sections for one in section.tables if one.title.startswith(title)
    )


def figures(page):
    return {figure.label: figure for figure in page.figures}


def notes(page):
    return " ".join(note for section in page.sections for note in section.notes)
