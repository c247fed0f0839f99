"""The service's own records, which only its user can read, and its status.

`service/open/` holds decisions whose jobs have not ended, and `service/ended/` outcomes. A row is
written to its new file before its old one is removed, so it may be there twice, but never missing.
"""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from slurm_predict.errors import InputError
from slurm_predict.records.codec import Mismatch, decode
from slurm_predict.records.decisions import Decision, DecisionOutcome, ServiceStatus
from slurm_predict.site.atomic_files import Format, unique_name
from slurm_predict.site.places import Places

T = TypeVar("T")
_DECISIONS = Format("service-decisions", private=True)
_OUTCOMES = Format("service-outcomes", private=True)
_STATUS = Format("service-status")
_SMALL_BYTES = 1 << 20  # a file of outcomes is added to until it is this large, or its day is over
HEARTBEAT_S = 10  # the most between two writes of the status
_SILENT_S = 45


def service_folder(places: Places) -> Path:
    return places.data / "service"


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.json"))


def _name_at(unix_time: float) -> str:
    """The names of files that were written from this time on sort after this one."""
    return f"{int(unix_time * 1e9):020}"


def _read(form: Format, kind: type[T], paths: Iterable[Path]) -> dict[Path, list[T]]:
    """Read the rows of each file. A damaged file is not returned, so no caller will replace or remove it."""
    found = {}
    for path in paths:
        with suppress(FileNotFoundError, InputError, Mismatch, TypeError):
            found[path] = [decode(kind, row) for row in form.read(path)]
    return found


def _replace(form: Format, folder: Path, old: Iterable[Path], rows: Sequence[object]) -> None:
    """Write the rows to a new file, and only then remove the `old` files."""
    if rows:
        form.write(folder / f"{unique_name()}.json", rows)
    for path in old:
        path.unlink(missing_ok=True)


def add_decisions(places: Places, decisions: Sequence[Decision], replacing: Iterable[Path] = ()) -> None:
    _replace(_DECISIONS, service_folder(places) / "open", replacing, decisions)


def open_decisions(places: Places) -> tuple[list[Decision], list[Path]]:
    """Return the decisions that have no outcome yet, and the files that hold them."""
    found = _read(_DECISIONS, Decision, _files(service_folder(places) / "open"))
    by_ticket = {decision.ticket: decision for rows in found.values() for decision in rows}
    return list(by_ticket.values()), list(found)


def add_outcomes(places: Places, outcomes: Sequence[DecisionOutcome]) -> None:
    if not outcomes:
        return
    folder = service_folder(places) / "ended"
    small = []
    with suppress(FileNotFoundError):
        today = [path for path in _files(folder)[-1:] if path.name >= _name_at(time.time() // 86400 * 86400)]
        small = [path for path in today if path.stat().st_size < _SMALL_BYTES]
    earlier = _read(_OUTCOMES, DecisionOutcome, small)
    earlier_outcomes = [outcome for rows in earlier.values() for outcome in rows]
    _replace(_OUTCOMES, folder, earlier, [*earlier_outcomes, *outcomes])


def remove_outcomes(places: Places, before: float) -> None:
    for path in _files(service_folder(places) / "ended"):
        if path.name < _name_at(before):
            path.unlink(missing_ok=True)


def _written_since(folder: Path, since: float) -> list[DecisionOutcome]:
    seen: set[Path] = set()
    outcomes: dict[str, DecisionOutcome] = {}
    # The folder is listed until it shows nothing new, since the service may replace a file meanwhile.
    while fresh := [path for path in _files(folder) if path not in seen]:
        seen.update(fresh)
        recent = (path for path in fresh if path.name >= _name_at(since))
        for rows in _read(_OUTCOMES, DecisionOutcome, recent).values():
            outcomes |= {row.decision.ticket: row for row in rows if row.jobs}
    return sorted(outcomes.values(), key=lambda outcome: outcome.decision.time)


def load_outcomes(places: Places, since: float = 0) -> list[DecisionOutcome]:
    """Load the outcomes of decisions from `since` on, oldest first. Other users get an empty list."""
    outcomes = _written_since(service_folder(places) / "ended", since)
    return [outcome for outcome in outcomes if outcome.decision.time >= since]


def original_limits(places: Places, since: float) -> dict[str, float | None]:
    """Map the id of each job whose limit we set to the limit it would have had, or None if unlimited.

    Accounting knows only the limit that we set. `since` is a time before the jobs of interest ended.
    """
    # Decisions move from open to ended, so reading in that order cannot miss one.
    still_open, _ = open_decisions(places)
    folder = service_folder(places) / "ended"
    decisions = [*(outcome.decision for outcome in _written_since(folder, since)), *still_open]
    return {d.job_id: d.otherwise_s for d in decisions if d.applied and d.job_id}


def save_status(places: Places, status: ServiceStatus) -> None:
    _STATUS.write(service_folder(places) / "status.json", status)


def load_status(places: Places) -> ServiceStatus | None:
    """Return the service's last sign of life, or None if it has never run."""
    try:
        return _STATUS.read_record(service_folder(places) / "status.json", ServiceStatus)
    except FileNotFoundError:
        return None


def is_listening(socket_path: Path | str) -> bool:
    """Whether a process on this host listens there. Unlike connecting, this takes no rights."""
    try:
        rows = Path("/proc/net/unix").read_bytes().splitlines()
    except OSError:
        return os.path.exists(socket_path)
    return any(row.endswith(b" " + os.fsencode(socket_path)) and b" 00010000 " in row for row in rows)


def was_killed(status: ServiceStatus) -> bool:
    """Whether the service has ended without saying so. Only its own host can see that."""
    is_here = status.host == os.uname().nodename and status.socket != ""
    return status.running and is_here and not is_listening(status.socket)


def is_alive(status: ServiceStatus, now: float) -> bool:
    return status.running and now - status.time <= _SILENT_S and not was_killed(status)
