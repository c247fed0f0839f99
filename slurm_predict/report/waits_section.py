"""What planning with spredict's soft limits would do to the site's waits."""

from collections.abc import Sequence

from slurm_predict.learn.backtesting import answers_table, log_table, replay
from slurm_predict.learn.queue_replay import replay_queue
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.report.page import Bar, BarChart, Figure, PageTable, Section
from slurm_predict.site.settings import Settings
from slurm_predict.slurm.sacct_dump import Show
from slurm_predict.units import format_duration

_FEWEST_JOBS, _MOST_JOBS = 200, 40_000


def waits(jobs: Sequence[AccountedJob], settings: Settings, show: Show) -> tuple[Figure, Section]:
    """`jobs` have the limits that their users asked for."""
    title, label = "Waits in a replay of the queue", "Wait with soft limits"
    jobs = sorted(jobs, key=lambda job: job.submit or 0)[-_MOST_JOBS:]
    queue = None
    if len(jobs) >= _FEWEST_JOBS:
        answers, _ = replay(jobs, settings, policy="tighten", show=show)
        queue = replay_queue(log_table(jobs).join(answers_table(answers)))
    if queue is None:
        why = f"a replay needs {_FEWEST_JOBS} jobs that ran with a time limit"
        return Figure(label, "unknown", why), Section(title, (f"Unknown: {why}.",))
    requests, _, ours, _ = queue.scores
    if requests.wait_s:
        change = ours.wait_s / requests.wait_s - 1
        detail = f"{format_duration(ours.wait_s)} instead of {format_duration(requests.wait_s)}, in a replay"
        figure = Figure(label, f"{change:+.0%}", detail, "good" if change < 0 else "plain")
    else:
        figure = Figure(label, "no gain", "no job waits in the replay")
    note = (
        f"The latest {queue.jobs:,} jobs are queued again with backfilling on {queue.cpus:,} CPUs, and the "
        "later half is scored. Limits come from each user's earlier jobs. Priorities and GPUs play no part."
    )
    bars = tuple(Bar(each.plan, each.wait_s / 3600, format_duration(each.wait_s)) for each in queue.scores)
    table = PageTable.of("By what the scheduler plans with", *queue.table())
    return figure, Section(title, (note,), (BarChart("Mean wait", "hours", bars),), (table,))
