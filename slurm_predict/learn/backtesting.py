"""What the `history` source would have answered on a log, retrained as the log grows."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from slurm_predict.errors import InputError
from slurm_predict.history.archive import without_repeats
from slurm_predict.history.fitting import MOST_LEARNT, Fitted, fit, imported_jobs
from slurm_predict.history.importing import BadRows
from slurm_predict.history.job_features import Case, Example, cases, example, known_at, request_of, timed_out
from slurm_predict.limit.ceiling import Ceiling
from slurm_predict.limit.policy import decide, planning_s
from slurm_predict.predict.question import Site
from slurm_predict.predict.sources.from_history import estimate_from
from slurm_predict.records.accounted_job import AccountedJob, join_slices
from slurm_predict.records.estimate import Cover, Policy
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job, Request, Submission
from slurm_predict.site.settings import Settings
from slurm_predict.slurm.sacct_dump import Show, read_dump

_GROWTH = 1.2  # the model is trained again once the examples have grown by this factor
_MOST_WAITING = 5000
_NO_SCRIPT = Submission((), None, (), b"", Path(), {})
# A log does not show the partitions' defaults. With one that no job fits in, every bound becomes a limit.
_CEILING = Ceiling(default_s=1, otherwise_s=1)


class Replayed(NamedTuple):
    """What one job would have been told. None means that there was no answer."""

    runtime_s: Interval | None = None
    limit_s: float | None = None
    soft_limit_s: float | None = None


def read_log(path: Path | None, show: Show) -> tuple[list[AccountedJob], BadRows]:
    """A dump's jobs, or else the site's, in the order of submission."""
    bad = BadRows()
    if path:
        jobs = join_slices(without_repeats(read_dump(path, bad.note, show)))
    else:
        jobs = imported_jobs(Site.open().places, None, bad.note)
    bad.refuse_if_all(len(jobs))
    if not jobs:
        cause = "holds no job" if path else "no history: give a FILE, or run `spredict import sacct`"
        raise InputError(cause, path)
    return jobs, bad


def replay(
    jobs: Sequence[AccountedJob],
    settings: Settings,
    *,
    policy: Policy,
    guard: bool = False,
    show: Show = lambda done, total: None,
) -> tuple[list[Replayed], list[Replayed] | None]:
    """Each job's answer, and if `guard` is set its answer under the guard too. `fill` hides all requests."""
    answers = {guarded: [Replayed()] * len(jobs) for guarded in {False, guard}}
    for fitted, waiting in _batches(jobs, with_requests=policy != "fill"):
        # The tasks of an array share one case, which is answered once.
        arrays = [list(tasks) for _, tasks in groupby(waiting, key=lambda pair: id(pair[1]))]
        asked = [tasks[0][1] for tasks in arrays]
        for tasks, case, outlook in zip(arrays, asked, fitted.outlooks(asked), strict=True):
            job = Job(_NO_SCRIPT, Request(time_limit_s=int(case.request_s) if case.request_s else None))
            for guarded, found in answers.items():
                estimate = estimate_from(case, outlook.answer(settings.risk, guarded=guarded))
                limit = decide(job, [estimate], _CEILING, settings, policy=policy, cover=Cover(guard=guarded))
                soft_s = planning_s(estimate)
                if soft_s and job.request.time_limit_s:
                    soft_s = min(soft_s, job.request.time_limit_s)
                for at, _ in tasks:
                    found[at] = Replayed(estimate.runtime_s, limit.limit_s if limit.apply else None, soft_s)
        show(waiting[-1][0], len(jobs))
    return answers[False], answers.get(True)


def log_table(jobs: Sequence[AccountedJob]) -> pd.DataFrame:
    columns = {
        "user": [job.user for job in jobs],
        "submit": [float(job.submit or 0) for job in jobs],
        "start": [float(job.start or job.submit or 0) for job in jobs],
        "known_at": [float(known_at(job)) for job in jobs],
        "request_s": pd.Series([request_of(job.time_limit_s) for job in jobs], dtype=float),
        "elapsed_s": [max(job.elapsed_s or 0, 1) for job in jobs],
        "cpus": [job.cpus or 1 for job in jobs],
        "ran": [job.finished and bool(job.elapsed_s or job.state == "COMPLETED") for job in jobs],
        "completed": [job.state == "COMPLETED" for job in jobs],
        "timed_out": [timed_out(job, request_of(job.time_limit_s)) for job in jobs],
    }
    return pd.DataFrame(columns)


def answers_table(answers: Sequence[Replayed]) -> pd.DataFrame:
    """A row for each job, with NaN where there was no answer."""
    rows = [(s.value, s.low, s.high, *limits) if s else (None, None, None, *limits) for s, *limits in answers]
    return pd.DataFrame(
        rows, columns=["runtime_s", "low_s", "high_s", "limit_s", "soft_limit_s"], dtype=float
    )


def predictions_table(jobs: Sequence[AccountedJob], answers: Sequence[Replayed]) -> str:
    table = answers_table(answers)[["runtime_s", "limit_s", "soft_limit_s"]].round().astype("Int64")
    return table.set_axis([job.job_id for job in jobs]).to_csv(index_label="job_id")


def _batches(
    jobs: Sequence[AccountedJob], *, with_requests: bool
) -> Iterator[tuple[Fitted, list[tuple[int, Case]]]]:
    """Yield each model in turn, with the index and case of the jobs submitted while it was in force."""
    running: dict[int, Case] = {}
    examples = deque[Example](maxlen=MOST_LEARNT)
    waiting: list[tuple[int, Case]] = []
    fitted, seen, due = None, 0, 0.0
    for at, (case, finished) in enumerate(cases(jobs, with_requests=with_requests)):
        for before in finished:
            if found := example(jobs[before], running.pop(before, None)):
                examples.append(found)
                seen += 1
        if fitted and waiting and (seen > due or len(waiting) >= _MOST_WAITING):
            yield fitted, waiting
            waiting = []
        if seen > due:
            fitted = fit(examples, jobs[at].submit or 0) or fitted
            due = min(seen * _GROWTH, seen + MOST_LEARNT / 2)
        if case and (request_of(jobs[at].time_limit_s) or not with_requests):
            running[at] = case
            if fitted:
                waiting.append((at, case))
    if fitted and waiting:
        yield fitted, waiting
