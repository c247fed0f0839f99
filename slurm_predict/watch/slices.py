"""The watcher's record of each start of a job: `runs/meterings/RUN/slice-NAME.json` in the state folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from slurm_predict.errors import InputError
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format
from slurm_predict.watch.follower import Course

_SLICE = Format("slice", private=True)
_LATE_LIMIT = Format("late-limit", private=True)
CLOCKS_AGREE_S = 60  # between the node that submits and the node that runs


@frozen
class Rescue:
    """A restart with a longer limit: on a forecast, as the last resort, or for the next of several slices."""

    kind: Literal["early", "last resort", "next slice"]
    after_s: float  # how long the job had run
    from_s: float
    to_s: float
    resumes: bool = False  # the job was expected to go on from a checkpoint


@frozen
class Slice:
    """One start of a job. Times are Unix times."""

    name: str
    start: float
    seen: float  # when this was written
    finished: bool = False  # the watcher saw the script end
    first_progress: float | None = None  # of all its trainings; what came before is start-up
    course: Course | None = None  # of its latest training; what comes after `course.last` is the tail
    rescue: Rescue | None = None
    extended_to_s: float | None = None  # the limit that Slurm let the running job have
    warning: str | None = None  # as it stands in the job's output
    obstacle: str | None = None  # why the job could not have been rescued, though it was meant to be
    crashed: bool = False  # a program of the script ended in an error, whatever the script's exit status
    code: Mapping[str, str] = field(default_factory=dict)  # digests of the user's modules that were loaded
    host_memory_mib: float | None = None  # the peak on the job's first node, without page cache


def save_slice(run_folder: Path, record: Slice) -> None:
    _SLICE.write(run_folder / f"slice-{record.name}.json", record)


def load_slices(run_folder: Path, submitted: float = 0) -> list[Slice]:
    """Oldest first. `submitted` keeps out an older job that had the same id."""
    slices = _SLICE.read_all_sound(run_folder.glob("slice-*.json"), Slice)
    own = [each for each in slices if each.start >= submitted - CLOCKS_AGREE_S]
    return sorted(own, key=lambda each: each.start)


def lost_slices(slices: Sequence[Slice]) -> list[Slice]:
    """The first slices, whose work was done again because the job restarted from the top."""
    lost = 0
    for at, (each, following) in enumerate(zip_longest(slices, slices[1:]), 1):
        if _was_done_again(each, following):
            lost = at
    return list(slices[:lost])


def _was_done_again(record: Slice, following: Slice | None) -> bool:
    """The work that the next start found left shows that. Failing it, what was expected of the job counts."""
    before, after = _work_at_start(record), following and _work_at_start(following)
    if before and after and record.course:
        done, kept = record.course.done - record.course.began_at, before - after
        # Two starts from the top may first show somewhat different counts.
        if abs(kept) <= done / 4:
            return True
        if 0 < kept <= 2 * done:
            return False
    return record.rescue is not None and not record.rescue.resumes


def lost_s(slices: Sequence[Slice]) -> float:
    """The time that restarts from the top have cost."""
    return sum(each.rescue.after_s if each.rescue else each.seen - each.start for each in lost_slices(slices))


def work_left(record: Slice) -> int | None:
    """The count that its training had still to do when the slice ended."""
    course = record.course
    return course.total - course.done if course and course.total else None


def _work_at_start(record: Slice) -> int | None:
    course = record.course
    return course.total - course.began_at if course and course.total else None


def save_late_limit(meterings: Path, job_id: str, limit_s: float, submitted: float) -> None:
    """Tell a waiting job's watcher that spredict, and not the user, has changed its limit."""
    _LATE_LIMIT.write(meterings / job_id / "limit.json", {"limit_s": limit_s, "submitted": submitted})


def load_late_limit(meterings: Path, job_id: str, submitted: float) -> float | None:
    with suppress(FileNotFoundError, InputError):
        note = _LATE_LIMIT.read(meterings / job_id / "limit.json")
        if note["submitted"] >= submitted - CLOCKS_AGREE_S:
            return float(note["limit_s"])
    return None
