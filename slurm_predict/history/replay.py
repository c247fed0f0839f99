"""A log in the order in which it happened: each job is seen with only what had ended before it came."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from slurm_predict.history.fitting import Example
from slurm_predict.history.job_features import Case, TrackRecord, ask_of, known_at, timed_out
from slurm_predict.records.accounted_job import AccountedJob


def _in_turn(jobs: Sequence[AccountedJob]) -> Iterator[tuple[int, list[int]]]:
    """Yield each job's index, with those of the jobs that finished since the one before was submitted."""
    finished = sorted((at for at, job in enumerate(jobs) if job.finished), key=lambda at: known_at(jobs[at]))
    done = 0
    for at, job in enumerate(jobs):
        first = done
        while done < len(finished) and known_at(jobs[finished[done]]) < (job.submit or 0):
            done += 1
        yield at, finished[first:done]


def cases(jobs: Sequence[AccountedJob], *, with_requests: bool) -> Iterator[tuple[Case | None, list[int]]]:
    """Yield each job's evidence, with the indices of the jobs that finished since the previous submission.

    The jobs must be in the order of their submission.
    """
    tracks = defaultdict[str, TrackRecord](lambda: TrackRecord(with_requests=with_requests))
    tasks = Counter((job.job_id.partition("_")[0], job.submit) for job in jobs if "_" in job.job_id)
    last_asked, case = None, None
    for at, finished in _in_turn(jobs):
        for before in finished:
            tracks[jobs[before].user].add(jobs[before])
        job = jobs[at]
        size = tasks.get((job.job_id.partition("_")[0], job.submit), 1)
        question = (ask_of(job, with_request=with_requests), job.submit or 0, size)
        if last_asked != (job.user, question):  # the tasks of an array share one case
            last_asked, case = (job.user, question), tracks[job.user].case(*question)
        yield case, finished


def example(job: AccountedJob, case: Case | None) -> Example | None:
    """None for a job that teaches nothing: one that failed or was cancelled might have run for any time."""
    if case is None or not job.finished:
        return None
    out = timed_out(job, case.request_s)
    if not out and job.state != "COMPLETED":
        return None
    submit = job.submit or 0
    sitting = hash((job.user, submit // 86400, case.request_s))
    return Example(case, job.start or submit, max(job.elapsed_s or 0, 1), out, sitting)
