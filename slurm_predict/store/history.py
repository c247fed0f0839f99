"""Imported accounting, which only its owner can read.

A file of `history/` holds ended slices by column and never changes. Its name starts with the first
and last of their end times, so a reader opens only the period that it needs. Writers that race may
store a slice twice; readers count it once. A file whose slices gain values gives way to a new one.
"""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from operator import attrgetter, is_not
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.records.accounting import AccountedJob, join_slices
from slurm_predict.store.files import Format, unique_name
from slurm_predict.store.places import Places

SEGMENT_ROWS = 20_000
_SMALL_ROWS, _MOST_SMALL = SEGMENT_ROWS // 4, 16
_ZONES_S = 2 * 86400  # the same dump, read in another time zone, moves by less than this
_SEGMENT = Format("history", private=True)
_PROGRESS = Format("history-progress", private=True)
_NAME = re.compile(r"(-?\d+)_(-?\d+)_(\d+)_[\w-]+\.json")
_FIELDS = dataclasses.fields(AccountedJob)
_values = attrgetter(*(field.name for field in _FIELDS))
_REPEATING = ("state", "user", "account", "name", "partition")

OnDamage = Callable[[InputError], None]


class Segment(NamedTuple):
    first: int
    last: int
    rows: int
    path: Path


def history_folder(places: Places) -> Path:
    return places.data / "history"


def to_columns(rows: Sequence[AccountedJob]) -> dict[str, list[Any]]:
    return {field.name: [getattr(row, field.name) for row in rows] for field in _FIELDS}


def from_columns(columns: Any, path: Path, user: str | None = None) -> list[AccountedJob]:
    """A column that a later release adds is skipped, and one that it finds absent has its default."""
    try:
        count = len(columns["job_id"])
        for name in _REPEATING:
            columns[name] = list(map(intern, columns[name]))
        rows: Iterable[Any] = zip(
            *(columns.get(f.name) or repeat(f.default, count) for f in _FIELDS), strict=True
        )
        if user is not None:
            rows = compress(rows, map(user.__eq__, columns["user"]))
        return [AccountedJob(*row) for row in rows]
    except (LookupError, TypeError, ValueError) as error:
        raise InputError("damaged: its columns are not those of jobs", path) from error


def segments(places: Places) -> list[Segment]:
    """By their last end time. Raises InputError for a user who may not read them."""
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
    on_damage: OnDamage | None = None,
) -> Iterator[tuple[str, list[AccountedJob]]]:
    """The name and slices of each chosen file that is not among the `seen`.

    The choice is made again until it shows nothing new, since small files may be merged meanwhile.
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
    places: Places, since: float | None = None, *, most: int | None = None, on_damage: OnDamage | None = None
) -> list[AccountedJob]:
    """Finished jobs in the order of submission: those that ended from `since` on, or the `most` latest."""

    def choose() -> Iterator[Segment]:
        rows = 0
        for segment in reversed(segments(places)):
            if (since is not None and segment.last < since) or (most and rows > 2 * most):
                return
            rows += segment.rows
            yield segment

    jobs = join_slices(row for _, rows in read_segments(choose, on_damage=on_damage) for row in rows)
    jobs = [job for job in jobs if job.finished and (since is None or _end(job) >= since)]
    return jobs[-most:] if most else jobs


class HistoryWriter:
    """Adds the slices that the site does not have, and fills in what those that it has lack.

    What `add` has written stays, whatever follows.
    """

    def __init__(self, places: Places, on_damage: OnDamage | None = None) -> None:
        self._places, self._on_damage = places, on_damage
        self._files: dict[str, list[AccountedJob]] = {}  # those of the period at hand
        self._damaged: set[str] = set()
        self.filled_in = 0

    def add(self, slices: Iterable[AccountedJob]) -> int:
        """The number of new ones."""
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
        def choose() -> list[Segment]:
            return [s for s in segments(self._places) if s.first <= last and s.last >= first]

        def damaged(error: InputError) -> None:
            self._damaged.add(Path(str(error.file)).name)
            if self._on_damage:
                self._on_damage(error)

        self._files = {name: self._files[name] for s in choose() if (name := s.path.name) in self._files}
        self._files |= read_segments(choose, {*self._files, *self._damaged, *left_out}, on_damage=damaged)

    def _fill_in(self, batch: list[AccountedJob]) -> list[AccountedJob]:
        """Returns the rows that are of no stored slice."""
        if not self._files:
            return batch
        pairs = _pairs(list(chain(*self._files.values())), batch)
        for name, rows in list(self._files.items()):
            fuller = [_fuller(row, pairs[id(row)]) if id(row) in pairs else row for row in rows]
            if count := sum(map(is_not, fuller, rows)):
                self._files[_write(self._places, fuller)] = fuller
                del self._files[name]
                (history_folder(self._places) / name).unlink(missing_ok=True)
                self.filled_in += count
        known = set(map(id, pairs.values()))
        return [row for row in batch if id(row) not in known]


def _pairs(stored: Sequence[AccountedJob], batch: Sequence[AccountedJob]) -> dict[int, AccountedJob]:
    """By the `id` of a stored row, the batch's row of the same slice. Either may lack columns.

    JobIDRaw gives a task or component a plain number that says nothing of its JobID, so such
    rows are paired one to one by how they ran.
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
                if all(a == b for a, b in ((old.user, row.user), (old.name, row.name)) if a and b):
                    pairs[id(old)] = rows.pop(at)
                    break
    return pairs


def _same_slice(old: AccountedJob, row: AccountedJob) -> bool:
    """Of one job id. In a dump without Submit or End, one of the two times is a stand-in."""
    shifts_s = ((old.submit or 0) - (row.submit or 0), _end(old) - _end(row))
    at_one_time = 0 in shifts_s or all(abs(s) < _ZONES_S and not s % 900 for s in shifts_s)
    return at_one_time and (old.state, old.elapsed_s) == (row.state, row.elapsed_s)


def _fuller(old: AccountedJob, row: AccountedJob) -> AccountedJob:
    """`old` itself if `row` adds nothing to it."""
    values = [b if a in (None, "") else a for a, b in zip(_values(old), _values(row), strict=True)]
    return old if tuple(values) == _values(old) else AccountedJob(*values)


def _end(row: AccountedJob) -> float:
    return row.end or row.submit or 0


def _identity(row: AccountedJob) -> int:
    """Time zones differ by whole quarters of an hour, so this is the same in all of them."""
    return hash((row.job_id, row.user, row.state, row.elapsed_s, (row.submit or 0) % 900, _end(row) % 900))


def _write(places: Places, rows: Sequence[AccountedJob]) -> str:
    name = f"{min(map(_end, rows)):.0f}_{max(map(_end, rows)):.0f}_{len(rows)}_{unique_name()}.json"
    _SEGMENT.write(history_folder(places) / name, to_columns(rows))
    return name


def merge_small_files(places: Places) -> None:
    """Frequent imports leave many. They go only once their slices are in other files."""
    small = [segment for segment in segments(places) if segment.rows < _SMALL_ROWS]
    if len(small) < _MOST_SMALL:
        return
    found = dict(read_segments(lambda: small))
    rows = sorted({_identity(row): row for rows in found.values() for row in rows}.values(), key=_end)
    with suppress(SpredictError, OSError):  # on a full disk they stay as they are
        for at in range(0, len(rows), SEGMENT_ROWS):
            _write(places, rows[at : at + SEGMENT_ROWS])
        for name in found:
            (history_folder(places) / name).unlink(missing_ok=True)


def imported_until(places: Places) -> float | None:
    """The time up to which live accounting has been read. Damage only makes it be read again."""
    with suppress(FileNotFoundError, InputError, LookupError, TypeError, ValueError):
        return float(_PROGRESS.read(history_folder(places) / "progress.json")["until"])
    return None


def note_imported(places: Places, until: float) -> None:
    _PROGRESS.write(history_folder(places) / "progress.json", {"until": until})
