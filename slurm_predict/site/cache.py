"""Slurm's answers, kept for a while so that a loop of submissions does not burden it."""

import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from slurm_predict.errors import SlurmError, SlurmSilence, SpredictError
from slurm_predict.records.codec import decode
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

T = TypeVar("T")
U = TypeVar("U")
_FORMAT = Format("cache", private=True)
_FAILURE_KEPT_S = 20
_RACE_S = 60  # an answer may be dated this much after `now`, if another process wrote it meanwhile


def cluster_key() -> str:
    """Identify the cluster by this host and its slurm.conf, since one home folder may serve several."""
    conf, changed = os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf"), 0
    with suppress(OSError):
        changed = os.stat(conf).st_mtime_ns
    # Either variable sends Slurm's commands to another controller.
    elsewhere = os.environ.get("SLURM_CONF_SERVER", "") + os.environ.get("SLURM_CLUSTERS", "")
    return f"{os.uname().nodename} {conf} {changed} {elsewhere}"


def cached(
    places: Places,
    name: str,
    kind: type[T],
    fetch: Callable[[], T],
    now: float,
    keep_s: float,
    about: Sequence[str] = (),
    stale_s: float = 0,
) -> T:
    """Call `fetch`, or repeat its recent result or SlurmError. A cache that cannot be used is ignored.

    If Slurm fails, a result that is younger than `stale_s` is used instead.
    """
    key = " ".join([cluster_key(), *about])
    stem = f"{name}-{zlib.crc32(os.uname().nodename.encode()):08x}"
    results, failures = (places.state / "cache" / f"{stem}{end}.json" for end in ("", "-failed"))

    def kept(path: Path, kept_kind: type[U], most_age_s: float) -> U | None:
        with suppress(OSError, SpredictError, ValueError, KeyError, TypeError):
            entry = _FORMAT.read(path)
            if most_age_s and entry["key"] == key and -_RACE_S < now - entry["time"] < most_age_s:
                return decode(kept_kind, entry["value"])
        return None

    def keep(path: Path, value: object) -> None:
        with suppress(SpredictError):
            _FORMAT.write(path, {"key": key, "time": now, "value": value})

    if (found := kept(results, kind, keep_s)) is not None:
        return found
    if failure := kept(failures, tuple[str, bool], min(keep_s, _FAILURE_KEPT_S)):
        message, was_silent = failure
        error = SlurmSilence(message) if was_silent else SlurmError(message)
    else:
        try:
            found = fetch()
            keep(results, found)
            return found
        except SlurmError as failed:
            error = failed
            keep(failures, (str(error), isinstance(error, SlurmSilence)))
    # When many submissions run at once, another may have stored an answer meanwhile.
    if (found := kept(results, kind, max(keep_s, stale_s))) is None:
        raise error
    return found
