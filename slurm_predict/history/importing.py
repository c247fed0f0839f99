"""Bringing accounting into the site's history, from a dump or from Slurm."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.history.archive import HistoryWriter, imported_until, merge_small_files, note_imported
from slurm_predict.history.job_features import WINDOW_S
from slurm_predict.records.accounted_job import ENDED_STATES, AccountedJob
from slurm_predict.site.places import Places
from slurm_predict.slurm.accounting import ended_slices, in_windows
from slurm_predict.slurm.sacct_dump import Show, read_dump

MOST_NAMED = 100  # only so many bad rows are described, though all are counted
FIRST_IMPORT_S = 3 * WINDOW_S
_LAG_S = 6 * 3600  # slurmctld holds records back while slurmdbd is away
_DAY_S = 86400
_QUERY_S = 120


@dataclass
class BadRows:
    count: int = 0
    named: list[str] = field(default_factory=list)  # the first ones, each with its file, line and cause

    def note(self, error: InputError) -> None:
        self.count += 1
        if len(self.named) < MOST_NAMED:
            self.named.append(str(error))

    def refuse_if_all(self, good: int) -> None:
        if self.count and not good:
            first = self.named[0]
            raise InputError(f"no job could be read, and {self.count:,} rows are bad; the first: {first}")


@dataclass
class Imported:
    """Counts are of rows: a requeued job has one for each time that it ran."""

    read: int = 0
    added: int = 0
    filled_in: int = 0  # rows that were known already, and gained a value
    unfinished: int = 0  # left for a later import
    bad_rows: int = 0
    problems: list[str] = field(default_factory=list)  # the first bad rows, and damaged files of the site


def import_dumps(places: Places, paths: Sequence[Path], show: Show = lambda done, total: None) -> Imported:
    """Import saved sacct output. If a file is no sacct table, raise InputError and store nothing."""
    result, bad = Imported(), BadRows()
    dumps = []
    for path in paths:
        parts = read_dump(path, bad.note, show)
        first_part = list(islice(parts, 1))  # starting it checks the header, before anything is stored
        dumps.append(chain(first_part, parts))
    writer = _writer(places, result)
    for part in chain.from_iterable(dumps):
        result.added += writer.add(_ended(part, result))
    bad.refuse_if_all(result.read)
    return _finish(places, result, bad, writer)


def import_live(
    places: Places,
    now: float,
    since: float | None = None,
    show: Show = lambda done, total: None,
    ask: Callable[..., list[AccountedJob]] = ended_slices,
) -> Imported:
    """Import from Slurm, starting at `since` or else where the last import stopped or was interrupted."""
    result, bad, until = Imported(), BadRows(), imported_until(places)
    writer = _writer(places, result)
    resume = now - FIRST_IMPORT_S if until is None else min(until, now) - _LAG_S
    first = stored = min(resume if since is None else since, now)
    rows: list[AccountedJob] = []
    for end, found in in_windows(first, now, _DAY_S, partial(ask, timeout_s=_QUERY_S, on_bad=bad.note)):
        rows += found
        if end < min(stored + _DAY_S / 2, now):  # narrow windows must not leave thousands of files
            continue
        result.added += writer.add(_ended(rows, result))
        # If this import began after the last one stopped, moving the mark on would hide the gap.
        if until is None or first <= until < end:
            until = end
            note_imported(places, until)
        stored, rows = end, []
        show(end - first, now - first)
    return _finish(places, result, bad, writer)


def _writer(places: Places, result: Imported) -> HistoryWriter:
    return HistoryWriter(places, lambda error: result.problems.append(f"left out {error}"))


def _ended(rows: Iterable[AccountedJob], result: Imported) -> Iterator[AccountedJob]:
    for row in rows:
        result.read += 1
        if row.state in ENDED_STATES:
            yield row
        else:
            result.unfinished += 1


def _finish(places: Places, result: Imported, bad: BadRows, writer: HistoryWriter) -> Imported:
    merge_small_files(places)
    result.bad_rows, result.filled_in = bad.count, writer.filled_in
    result.problems += bad.named
    return result
