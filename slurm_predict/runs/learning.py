"""Joining noted submissions with accounting."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from slurm_predict.errors import SpredictError
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.runs.run_record import RunEntry, entries, load_runs
from slurm_predict.site.cache import cached
from slurm_predict.site.installation import Installation, current_user
from slurm_predict.slurm.client import base_id

_PAUSE_S = 5  # submissions closer together than this are a loop
_CLOCKS_AGREE_S = 600
_SAME_SUBMISSION_S = 86400  # a later job with the same id is another, perhaps on another cluster
_ACCOUNTING_LAG_S = 600
_GIVE_UP_S = 90 * 86400


def settle(site: Installation, now: float, timeout_s: float) -> None:
    """Learn from the jobs that have ended, if that is due. A failure leaves them for the next time.

    A loop of submissions asks accounting once for each `cache_s`; a person who comes back later is
    never answered from more than a few seconds ago.
    """
    if not (pending := entries(site.places, "pending")) or timeout_s <= 0:
        return
    in_loop = now - pending[-1].submitted < _PAUSE_S
    keep_s = site.settings.cache_s if in_loop else min(site.settings.cache_s, _PAUSE_S)
    with suppress(SpredictError, OSError):
        cached(site.places, "runs", int, lambda: len(join(site, pending, now, timeout_s)), now, keep_s)


def join(
    site: Installation, pending: Sequence[RunEntry], now: float, timeout_s: float
) -> dict[str, list[AccountedJob]]:
    """One query. Stores those that have ended, and returns the others' tasks by job id."""
    from slurm_predict.runs.outcomes import store_ended
    from slurm_predict.slurm.accounting import jobs_by_id

    deadline = time.monotonic() + timeout_s
    since = min(entry.submitted for entry in pending) - _CLOCKS_AGREE_S
    found, user = defaultdict(list), current_user()
    for job in jobs_by_id((entry.job_id for entry in pending), since=since, timeout_s=timeout_s):
        if job.user == user:
            found[base_id(job.job_id)].append(job)
    unfinished = {}
    for count, entry in enumerate(reversed(pending)):  # the latest matter most, should time run out
        tasks = [job for job in found[entry.job_id] if _is_the_submission(job, entry)]
        over = all(task.finished for task in tasks) if tasks else now - entry.submitted > _GIVE_UP_S
        in_time = count == 0 or time.monotonic() < deadline
        for run in load_runs([entry]) if over and in_time else ():
            # Accounting may not have heard of an array's last tasks yet.
            quiet_s = now - max((task.end or 0 for task in tasks), default=0)
            if len(tasks) >= (run.array_tasks or 1) or quiet_s > _ACCOUNTING_LAG_S:
                store_ended(run, tasks, site)
                break
        else:
            unfinished[entry.job_id] = tasks
    return unfinished


def _is_the_submission(job: AccountedJob, entry: RunEntry) -> bool:
    return job.submit is None or -_CLOCKS_AGREE_S < job.submit - entry.submitted < _SAME_SUBMISSION_S
