"""Imported accounting, which only its owner can read.

A slice is one run of a job; a job that was requeued has several. Each file of `history/` holds ended slices
by column and never changes. Its name starts with the first and last of their end times, so a reader opens
only the period that it needs. Writers that race may store a slice twice, and readers count it once. When an
import adds values to stored slices, their file is replaced by a new one.
"""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from operator import attrgetter
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.records.accounted_job import AccountedJob, join_slices
from slurm_predict.site.atomic_files import Format, OnDamage, unique_name
from slurm_predict.site.places import Places

SEGMENT_ROWS = 20_000
_SMALL_ROWS = SEGMENT_ROWS // 4
_MOST_SMALL = 16  # once there are this many small files, they are merged
_ZONE_STEP_S = 900  # time zones differ by whole quarters of an hour
_ZONES_S = 2 * 86400  # the same dump, read in another time zone, moves by less than this
_SEGMENT = Format("history", private=True)
_PROGRESS = Format("history-progress", private=True)
_NAME = re.compile(r"(-?\d+)_(-?\d+)_(\d+)_[\w-]+\.json")
_FIELDS = dataclasses.fields(AccountedJob)
_values = attrgetter(*(field.name for field in _FIELDS))
_REPEATING = ("state", "user", "account", "name", "partition")  # their values are interned to save memory


class Segment(NamedTuple):
    first: int  # the earliest end time in the file
    last: int  # the latest
    rows: int
    path: Path


def history_folder(places: Places) -> Path:
    return places.data / "history"


def to_columns(rows: Sequence[AccountedJob]) -> dict[str, list[Any]]:
    return {field.name: [getattr(row, field.name) for row in rows] for field in _FIELDS}


def from_columns(columns: Any, path: Path, user: str | None = None) -> list[AccountedJob]:
    """Turn stored columns into slices. An unknown column is skipped, and a missing one gets its default."""
    try:
        count = len(columns["job_id"])
        for name in _REPEATING:
            columns[name] = list(map(intern, columns[name]))
        in_field_order = [columns.get(field.name) or repeat(field.default, count) for field in _FIELDS]
        rows: Iterable[Any] = zip(*in_field_order, strict=True)
        if user is not None:
            rows = compress(rows, map(user.__eq__, columns["user"]))
        return [AccountedJob(*row) for row in rows]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError("damaged: its columns are not those of jobs", path) from error


def segments(places: Places) -> list[Segment]:
    """List the history's files by their last end time. Raises InputError if they may not be read."""
    folder = history_folder(places)
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{error.strerror}; imported history is for the site's admin", folder) from error
    matches = filter(None, map(_NAME.fullmatch, names))
    found = (Segment(int(match[1]), int(match[2]), int(match[3]), folder / match[0]) for match in matches)
    return sorted(found, key=lambda segment: (segment.last, segment.path))


def read_segments(
    choose: Callable[[], Iterable[Segment]],
    seen: Collection[str] = (),
    *,
    user: str | None = None,
    on_damage: OnDamage = None,
) -> Iterator[tuple[str, list[AccountedJob]]]:
    """Yield the name and the slices of each file that `choose` returns, except those named in `seen`.

    `choose` is called again until it returns nothing new, since another process may merge files meanwhile.
    """
    done = set(seen)
    while fresh := [segment.path for segment in choose() if segment.path.name not in done]:
        for path in fresh:
            done.add(path.name)
            try:
                yield path.name, from_columns(_SEGMENT.read(path), path, user)
            except FileNotFoundError:
                continue
            except InputError as error:
                if on_damage:
                    on_damage(error)


def load_jobs(
    places: Places, since: float | None = None, *, most: int | None = None, on_damage: OnDamage = None
) -> list[AccountedJob]:
    """Load finished jobs in order of submission: those that ended from `since` on, or the `most` latest."""

    def choose() -> Iterator[Segment]:
        rows = 0
        for segment in reversed(segments(places)):
            if since is not None and segment.last < since:
                return
            if most and rows > 2 * most:  # a margin, since several rows may make one job
                return
            rows += segment.rows
            yield segment

    jobs = join_slices(row for _, rows in read_segments(choose, on_damage=on_damage) for row in rows)
    jobs = [job for job in jobs if job.finished and (since is None or _end(job) >= since)]
    return jobs[-most:] if most else jobs


class HistoryWriter:
    """Adds new slices to the site's history, and fills in values that the stored slices lack.

    Each batch is written as it comes, so an import that fails later keeps what it has added.
    """

    def __init__(self, places: Places, on_damage: OnDamage = None) -> None:
        self._places, self._on_damage = places, on_damage
        self._files: dict[str, list[AccountedJob]] = {}  # the stored files near the current batch in time
        self._damaged: set[str] = set()
        self.filled_in = 0

    def add(self, slices: Iterable[AccountedJob]) -> int:
        """Store the slices, and return how many of them were new."""
        added, rest = 0, iter(slices)
        met: set[int] = set()
        written: set[str] = set()
        while batch := list(islice(rest, SEGMENT_ROWS)):
            self._read(min(map(_end, batch)) - _ZONES_S, max(map(_end, batch)) + _ZONES_S, written)
            rows = {key: row for row in batch if (key := _identity(row)) not in met}
            met.update(rows)
            if new := self._fill_in(list(rows.values())):
                written.add(_write(self._places, new))
                added += len(new)
        return added

    def _read(self, first: float, last: float, left_out: set[str]) -> None:
        """Have in memory the stored files that overlap this period, and forget all others."""

        def choose() -> list[Segment]:
            return [s for s in segments(self._places) if s.first <= last and s.last >= first]

        def damaged(error: InputError) -> None:
            self._damaged.add(Path(str(error.file)).name)
            if self._on_damage:
                self._on_damage(error)

        wanted = [segment.path.name for segment in choose()]
        self._files = {name: self._files[name] for name in wanted if name in self._files}
        self._files |= read_segments(choose, {*self._files, *self._damaged, *left_out}, on_damage=damaged)

    def _fill_in(self, batch: list[AccountedJob]) -> list[AccountedJob]:
        """Add the batch's values to the stored slices that lack them, and return the rows that are new."""
        if not self._files:
            return batch
        pairs = _pairs(list(chain(*self._files.values())), batch)
        for name, rows in list(self._files.items()):
            fuller = [_fuller(row, pairs[id(row)]) if id(row) in pairs else row for row in rows]
            changed = [new for new, old in zip(fuller, rows, strict=True) if new is not old]
            if changed:
                self._files[_write(self._places, fuller)] = fuller
                del self._files[name]
                (history_folder(self._places) / name).unlink(missing_ok=True)
                self.filled_in += len(changed)
        known = set(map(id, pairs.values()))
        return [row for row in batch if id(row) not in known]


def without_repeats(dumps: Iterable[Iterable[AccountedJob]]) -> list[AccountedJob]:
    """The slices of several dumps, each once, as an import of them would store them."""
    known: list[AccountedJob] = []
    for rows in map(list, dumps):
        pairs = _pairs(known, rows)
        repeats = set(map(id, pairs.values()))
        known = [_fuller(row, pairs[id(row)]) if id(row) in pairs else row for row in known]
        known += [row for row in rows if id(row) not in repeats]
    return known


def _pairs(stored: Sequence[AccountedJob], batch: Sequence[AccountedJob]) -> dict[int, AccountedJob]:
    """Match stored rows with the batch's rows for the same slices. The keys are the `id()` of the stored
    rows.

    One dump may name an array task by JobID (27_3) and another by JobIDRaw (31). Neither id can be derived
    from the other, so such rows are matched one to one by their state, length and end.
    """
    stored_ids = {row.job_id for row in stored}
    by_id, by_run = defaultdict(list), defaultdict(list)
    for row in batch:
        if row.job_id in stored_ids:
            by_id[row.job_id].append(row)
        else:
            by_run[row.job_id.isdecimal(), row.state, row.elapsed_s, _end(row)].append(row)
    pairs: dict[int, AccountedJob] = {}
    for old in stored:
        if old.job_id in by_id:
            pairs |= {id(old): row for row in by_id[old.job_id] if _same_slice(old, row)}
        elif rows := by_run.get((not old.job_id.isdecimal(), old.state, old.elapsed_s, _end(old))):
            for at, row in enumerate(rows):
                names = ((old.user, row.user), (old.name, row.name))
                if all(ours == theirs for ours, theirs in names if ours and theirs):
                    pairs[id(old)] = rows.pop(at)
                    break
    return pairs


def _same_slice(old: AccountedJob, row: AccountedJob) -> bool:
    """Tell whether two rows with one job id are the same run. One equal time is enough to say so."""
    shifts_s = ((old.submit or 0) - (row.submit or 0), _end(old) - _end(row))
    differ_by_zone = all(abs(shift) < _ZONES_S and shift % _ZONE_STEP_S == 0 for shift in shifts_s)
    at_one_time = 0 in shifts_s or differ_by_zone  # a dump without Submit or End has only one true time
    return at_one_time and (old.state, old.elapsed_s) == (row.state, row.elapsed_s)


def _fuller(old: AccountedJob, row: AccountedJob) -> AccountedJob:
    """Fill the empty values of `old` from `row`. Returns `old` itself if that changes nothing."""
    pairs = zip(_values(old), _values(row), strict=True)
    values = [new if kept in (None, "") else kept for kept, new in pairs]
    return old if tuple(values) == _values(old) else AccountedJob(*values)


def _end(row: AccountedJob) -> float:
    return row.end or row.submit or 0


def _identity(row: AccountedJob) -> int:
    """Hash a slice so that it gets the same number in whichever time zone its dump was read."""
    times = ((row.submit or 0) % _ZONE_STEP_S, _end(row) % _ZONE_STEP_S)
    return hash((row.job_id, row.user, row.state, row.elapsed_s, *times))


def _write(places: Places, rows: Sequence[AccountedJob]) -> str:
    name = f"{min(map(_end, rows)):.0f}_{max(map(_end, rows)):.0f}_{len(rows)}_{unique_name()}.json"
    _SEGMENT.write(history_folder(places) / name, to_columns(rows))
    return name


def merge_small_files(places: Places) -> None:
    """Merge the small files that frequent imports leave, and only then remove them."""
    small = [segment for segment in segments(places) if segment.rows < _SMALL_ROWS]
    if len(small) < _MOST_SMALL:
        return
    found = dict(read_segments(lambda: small))
    distinct = {_identity(row): row for row in chain(*found.values())}
    rows = sorted(distinct.values(), key=_end)
    with suppress(SpredictError, OSError):  # on a full disk they stay as they are
        for at in range(0, len(rows), SEGMENT_ROWS):
            _write(places, rows[at : at + SEGMENT_ROWS])
        for name in found:
            (history_folder(places) / name).unlink(missing_ok=True)


def imported_until(places: Places) -> float | None:
    """Return the time up to which live accounting has been imported, or None if that is not known."""
    with suppress(FileNotFoundError, InputError, LookupError, TypeError, ValueError):
        return float(_PROGRESS.read(history_folder(places) / "progress.json")["until"])
    return None


def note_imported(places: Places, until: float) -> None:
    _PROGRESS.write(history_folder(places) / "progress.json", {"until": until})
