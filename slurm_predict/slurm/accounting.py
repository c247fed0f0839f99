"""Questions to live accounting. They go through pyslurm or sacct, and raise SlurmError on failure."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from slurm_predict.errors import InputError, SlurmError
from slurm_predict.records.accounted_job import ENDED_STATES, AccountedJob, join_slices
from slurm_predict.records.frozen import replace
from slurm_predict.slurm import pyslurm_backend
from slurm_predict.slurm.calling import PATIENCE_S, query_env, run
from slurm_predict.slurm.sacct import read_slices

# State comes after JobName, so that a line break in a job's name can be told from the end of its row.
_FIELDS = (
    "JobID,User,Account,Partition,Submit,Start,End,ElapsedRaw,Timelimit,ConsumedEnergyRaw,ReqTRES,AllocTRES,"
    "JobName,State"
)
_MOST_IDS = 5000  # in one argument, which Linux limits to 128 KiB
# sacct hides what lies after its end time, and the controller's clock may be ahead of ours.
_AHEAD_S = 30 * 86400
# Errors that a shorter period may mend: what to divide the period by, and the shortest that is tried.
# The first is the refusal of a site with MaxQueryTimeRange, which queries by job id are exempt from.
_TOO_MUCH = {"oo wide": (2, 15), "too large": (4, 900), "did not answer": (4, 900)}

OnBad = Callable[[InputError], None]


def jobs_by_id(job_ids: Iterable[str], *, since: float, timeout_s: float = PATIENCE_S) -> list[AccountedJob]:
    """Look up jobs in any state. The id of an array or a heterogeneous job gives all its tasks or components.

    `since` is a time before they were submitted; it keeps out older jobs that had the same ids.
    """
    ids, deadline = sorted(set(job_ids)), time.monotonic() + timeout_s
    slices: list[AccountedJob] = []
    for at in range(0, len(ids), _MOST_IDS):
        slices += _slices(since, time.time() + _AHEAD_S, deadline, ids=ids[at : at + _MOST_IDS])
    return join_slices(map(_ended_when_whole, slices))


def _ended_when_whole(row: AccountedJob) -> AccountedJob:
    """Treat a slice as still completing until accounting has its whole record.

    The end of a very short job can arrive first, as a row with no partition or limit. Only a query by id
    shows such a row, since a query by time selects on `Eligible`, which the row also lacks.
    """
    if row.state in ENDED_STATES and not row.partition:
        return replace(row, state="COMPLETING")
    return row


def ended_slices(
    start: float,
    end: float,
    *,
    user: str | None = None,
    timeout_s: float = PATIENCE_S,
    on_bad: OnBad | None = None,
) -> list[AccountedJob]:
    """Return the slices that ended in a period, of one user or of all. `join_slices` makes jobs of them."""
    rows = _slices(start, end, time.monotonic() + timeout_s, user=user, on_bad=on_bad)
    return [row for row in rows if row.state in ENDED_STATES and start <= (row.end or start) <= end]


def in_windows(
    origin: float, goal: float, window_s: float, ask: Callable[[float, float], list[AccountedJob]]
) -> Iterator[tuple[float, list[AccountedJob]]]:
    """Ask about a period piece by piece, forwards or backwards, in pieces as long as accounting allows.

    Yields the time that has been reached, and the slices of the last piece.
    """
    while origin != goal:
        reached = min(origin + window_s, goal) if origin < goal else max(origin - window_s, goal)
        try:
            rows = ask(min(origin, reached), max(origin, reached))
        except SlurmError as error:
            remedies = [remedy for words, remedy in _TOO_MUCH.items() if words in str(error)]
            if not remedies:
                raise
            parts, least_s = remedies[0]
            window_s = abs(reached - origin) / parts
            if window_s < least_s:
                raise
        else:
            yield reached, rows
            origin = reached


def _slices(
    start: float,
    end: float,
    deadline: float,
    *,
    ids: Sequence[str] = (),
    user: str | None = None,
    on_bad: OnBad | None = None,
) -> list[AccountedJob]:
    def left_s() -> float:
        return max(deadline - time.monotonic(), 0.01)

    whole: list[AccountedJob] = []
    if found := pyslurm_backend.jobs(start, end, left_s(), ids=ids, user=user):
        in_one_piece, requeued_ids = found
        if not requeued_ids:
            return in_one_piece
        # pyslurm hides the slices of a requeued job, so sacct is asked about just those jobs.
        if len(requeued_ids) <= _MOST_IDS:
            whole, ids = in_one_piece, requeued_ids
    # The delimiter is random, so that nobody can forge a row by putting it in a job's name.
    delimiter = f"~{os.urandom(5).hex()}~"
    first, last = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(t, 86400))) for t in (start, end + 1))
    argv = ["sacct", "--parsable2", "--allocations", "--duplicates", f"--delimiter={delimiter}"]
    argv += [f"--format={_FIELDS}", f"--starttime={first}", f"--endtime={last}"]
    argv.append(f"--user={user}" if user else "--allusers")
    if ids:
        argv.append(f"--jobs={','.join(ids)}")
    # UTC has no daylight saving, so no hour occurs twice. SLURM_BITSTR_LEN=0 stops sacct from
    # cutting a long list of array tasks short.
    env = query_env() | {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    lines = run(argv, timeout_s=left_s(), env=env).split("\n")
    try:
        return whole + [row for _, row in read_slices(lines, "sacct", on_bad or (lambda error: None))]
    except InputError as error:
        raise SlurmError(f"sacct printed no table of jobs: {lines[0][:200]!r}") from error
