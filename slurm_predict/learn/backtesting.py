"""What the `history` source would have answered on a log, retrained as the log grows."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from slurm_predict.csvfiles import write_table
from slurm_predict.errors import InputError
from slurm_predict.history.archive import without_repeats
from slurm_predict.history.fitting import Example, Fitted, cases, example, fit
from slurm_predict.history.importing import BadRows
from slurm_predict.history.job_features import Case, request_of
from slurm_predict.history.publishing import MOST_JOBS, imported_jobs
from slurm_predict.limit.ceiling import Ceiling
from slurm_predict.limit.policy import decide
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
                for at, _ in tasks:
                    found[at] = Replayed(estimate.runtime_s, limit.limit_s if limit.apply else None)
        show(waiting[-1][0], len(jobs))
    return answers[False], answers.get(True)


def predictions_table(jobs: Sequence[AccountedJob], answers: Sequence[Replayed]) -> str:
    rows = []
    for job, (runtime_s, limit_s) in zip(jobs, answers, strict=True):
        rows.append((job.job_id, round(runtime_s.value) if runtime_s else None, limit_s))
    return write_table(("job_id", "runtime_s", "limit_s"), rows)


def _batches(
    jobs: Sequence[AccountedJob], *, with_requests: bool
) -> Iterator[tuple[Fitted, list[tuple[int, Case]]]]:
    """Yield each model in turn, with the index and case of the jobs submitted while it was in force."""
    running: dict[int, Case] = {}
    examples = deque[Example](maxlen=MOST_JOBS)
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
            due = min(seen * _GROWTH, seen + MOST_JOBS / 2)
        if case and (request_of(jobs[at].time_limit_s) or not with_requests):
            running[at] = case
            if fitted:
                waiting.append((at, case))
    if fitted and waiting:
        yield fitted, waiting
