"""Reads jobs from `sacct -P` text with a header. It may have any delimiter, and any columns in any order."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from sys import intern

from slurm_predict.errors import InputError
from slurm_predict.records.accounted_job import ACTIVE_STATES, ENDED_STATES, AccountedJob
from slurm_predict.records.frozen import replace
from slurm_predict.resources import shipped_words
from slurm_predict.slurm.sacct_rows import HOW_TO_DUMP, DumpHeader, read_rows
from slurm_predict.units import parse_duration, parse_mib

MOST_ARRAY_TASKS = 100_000
MOST_BAD_AT_FIRST = 2000  # if this many rows are bad before any is good, the whole table is refused
_LONGEST_S = 20 * 366 * 86400
_CLOCK_CHANGE_S = 3600  # local times run backwards once a year

_COLUMNS = shipped_words("slurm.toml", "sacct_columns")  # for each cell that `_job` takes, in order
_USED = {name for names in _COLUMNS.values() for name in names}
# What a dump must have, and the sets of columns that can each provide it.
_NEEDED = {
    "State": ({"state"},),
    "Submit or Start": ({"submit"}, {"eligible"}, {"start"}),
    "Elapsed": ({"elapsed"}, {"elapsedraw"}, {"start", "end"}),
}
_UNKNOWN = {"", "unknown", "none", "invalid", "partition_limit", "n/a"}
_JOB_ID = re.compile(r"\d+(?:[_+]\d+)?|(\d+)_\[([\d,:-]+)(?:%\d+)?\]", re.ASCII)
_STEP_ID = re.compile(r"\d+(?:[_+]\d+|_\[.*\])?\.\S+", re.ASCII)
_GPUS = re.compile(r"(?:gres[/:])?gpu(?::([^=]+?))?[=:](\d+)(?:\(.*)?", re.ASCII)


def read_slices(
    lines: Iterable[str], file: str, on_bad: Callable[[InputError], None]
) -> Iterator[tuple[DumpHeader, AccountedJob]]:
    """Yield a record for each row of a job or an array task, with its header. Job steps are skipped.

    A bad row is passed to `on_bad`. InputError is raised only if the text is not a sacct table at all.
    """
    any_good = False
    for count, (number, layout, cells) in enumerate(read_rows(lines, _USED, file), 1):
        pick = _picker(layout, file)
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            job_id = cells[layout.id_column].strip()
            if "." in job_id and _STEP_ID.fullmatch(job_id):
                any_good = True
                continue
            cells.append("")  # stands for every absent column
            tasks = _task_ids(job_id)
            job = _job(*map(str.strip, pick(cells)))
        except (ValueError, OverflowError) as error:
            cause = str(error)[:200]
            if count >= MOST_BAD_AT_FIRST and not any_good:
                raise InputError(f"{cause}; every row before it is bad too", file, number) from None
            on_bad(InputError(cause, file, number))
            continue
        any_good = True
        if tasks:
            yield from ((layout, replace(job, job_id=task)) for task in tasks)
        else:
            yield layout, job


@lru_cache(maxsize=1)
def _picker(layout: DumpHeader, file: str) -> Callable[[list[str]], tuple[str, ...]]:
    """Make a function that picks a row's cells as _COLUMNS orders them, and cell -1 for absent ones."""
    present = set(layout.names)
    if lacking := [what for what, ways in _NEEDED.items() if not any(way <= present for way in ways)]:
        raise InputError(f"the header has no column {', nor '.join(lacking)}; {HOW_TO_DUMP}", file)
    places = [[layout.names.index(name) for name in names if name in present] for names in _COLUMNS.values()]
    return itemgetter(*(found[0] if found else -1 for found in places))


def _job(*cells: str) -> AccountedJob:
    job_id, state, user, account, name, partition = cells[:6]
    submit, start, end, elapsed, raw, limit, energy, *resources = cells[6:]
    submitted, started, ended = _time(submit, "Submit"), _time(start, "Start"), _time(end, "End")
    elapsed_s = _amount(raw, "ElapsedRaw") if raw else _duration(elapsed, "Elapsed")
    if started is not None and ended is not None:
        if ended < started - _CLOCK_CHANGE_S:
            raise ValueError(f"End {end} is before Start {start}")
        if elapsed_s is None:
            elapsed_s = max(ended - started, 0)
    if elapsed_s is not None and elapsed_s > _LONGEST_S:
        raise ValueError(f"Elapsed {raw or elapsed!r} is longer than any job runs")
    state = _state(state)
    if state in ENDED_STATES:
        if submitted is None and started is None:
            raise ValueError("the job has neither a Submit nor a Start time")
        if elapsed_s is None:
            raise ValueError("the job has ended, but has no Elapsed time")
        if ended is None and started is not None:
            ended = started + elapsed_s
    energy_j = _amount(energy, "ConsumedEnergy")
    return AccountedJob(
        job_id, state, intern(user), intern(account), intern(name), intern(partition),
        started if submitted is None else submitted, started, ended, elapsed_s,
        _duration(limit, "Timelimit") or None,
        *_resources(*resources),
        # Without an energy plugin Slurm prints 0, and after a failed reading its marker for "no value".
        energy_j if energy_j and energy_j < 1e15 else None,
    )  # fmt: skip


def _task_ids(job_id: str) -> list[str]:
    """List the ids of the tasks in a row such as `31_[1-9:2,20%4]`. The row of a single job gives none."""
    match = _JOB_ID.fullmatch(job_id)
    if not match:
        raise ValueError(f"JobID {job_id!r} is not a job's id")
    if not match[2]:
        return []
    tasks: list[str] = []
    for piece in match[2].split(","):
        span = re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", piece)
        indices = range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1)) if span else range(0)
        if not 0 < len(indices) <= MOST_ARRAY_TASKS - len(tasks):
            raise ValueError(f"JobID {job_id!r} is not an array of 1 to {MOST_ARRAY_TASKS:,} tasks")
        tasks += (f"{match[1]}_{index}" for index in indices)
    return tasks


@lru_cache(maxsize=1024)
def _state(text: str) -> str:
    word = text.upper().partition(" BY ")[0].rstrip("+")
    if word not in ENDED_STATES and word not in ACTIVE_STATES:
        raise ValueError(f"State {text!r} is not one of Slurm's job states")
    return intern(word)


def _time(text: str, column: str) -> float | None:
    """Read a Unix time or an ISO time. One without a zone is local, as sacct prints it."""
    try:
        if 9 <= len(text) <= 10 and text.isdigit():
            return float(text)
        if len(text) > 10:
            return datetime.fromisoformat(text.replace("/", "-")).timestamp()
    except ValueError:
        pass
    if text.lower() in _UNKNOWN:
        return None
    raise ValueError(f"{column} {text!r} is not a time such as 2025-01-31T14:00:00; unset SLURM_TIME_FORMAT")


@lru_cache(maxsize=4096)
def _duration(text: str, column: str) -> float | None:
    if text.lower() in _UNKNOWN:
        return None
    try:
        # A bare number is minutes in a limit, but seconds in an elapsed time.
        return float(text if column == "Elapsed" and text.isdigit() else parse_duration(text))
    except ValueError:
        raise ValueError(f"{column} {text!r} is not a duration such as 1-02:30:00") from None


def _amount(text: str, column: str, base: int = 1000) -> float | None:
    """Read a number that sacct may have abbreviated, such as `1.50K`."""
    if text.lower() in _UNKNOWN:
        return None
    power = "KMGTP".find(text[-1].upper()) + 1
    try:
        amount = float(text[:-1].replace(",", ".") if power else text) * float(base**power)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"{column} {text!r} is not a number of zero or more")
    return amount


@lru_cache(maxsize=16384)
def _resources(
    requested: str, allocated: str, cpus: str, nodes: str, memory: str, gres: str
) -> tuple[int | None, int | None, float | None, int | None, str | None]:
    """Return CPUs, nodes, memory in MiB, GPUs and GPU type. A value that cannot be read is unknown."""
    asked, got = (dict(re.findall(r"([^,=]+)=([^,]*)", text.lower())) for text in (requested, allocated))
    cpu_count = _count(asked.get("cpu", ""), cpus, got.get("cpu", ""))
    node_count = _count(got.get("node", ""), nodes, asked.get("node", ""))
    # Old releases end ReqMem with `c` if it is for each CPU, and with `n` if it is for each node.
    copies = {"c": cpu_count, "n": node_count}.get(memory[-1:], 1) or 0
    req_mem_mib = _mib(memory.rstrip("cn")) * copies
    memory_mib = _mib(asked.get("mem", "")) or req_mem_mib or _mib(got.get("mem", "")) or None
    gpus, gpu_type = _gpus(allocated or requested)
    if not gpus:
        gpus, gpu_type = _gpus(gres)
        gpus *= node_count or 1  # the columns of old releases count per node
    knows_gpus = gpus or asked or got  # a list of resources that names no GPU means that there were none
    return cpu_count, node_count, memory_mib, gpus if knows_gpus else None, gpu_type


def _count(*texts: str) -> int | None:
    """Return the first of the texts that is a count above zero."""
    for text in texts:
        try:
            if count := round(_amount(text, "", 1024) or 0):
                return count
        except ValueError:
            continue
    return None


def _mib(text: str) -> float:
    try:
        return parse_mib(text)
    except ValueError:
        return 0


def _gpus(text: str) -> tuple[int, str | None]:
    """Return the number and type of the GPUs in a list. `gres/gpu=2,gres/gpu:a100=2` is two, not four."""
    counts = {match[1]: int(match[2]) for part in text.lower().split(",") if (match := _GPUS.fullmatch(part))}
    total = counts.pop(None, None) or sum(counts.values())
    return total, next(iter(counts)) if len(counts) == 1 else None
