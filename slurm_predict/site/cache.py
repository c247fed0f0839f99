"""Slurm's answers, kept for a while so that a loop of submissions does not burden it."""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from slurm_predict.errors import SlurmError, SpredictError
from slurm_predict.records.codec import decode
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

T = TypeVar("T")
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
) -> T:
    """Call `fetch`, or repeat its recent result or SlurmError. A cache that cannot be used is ignored."""
    key = " ".join([cluster_key(), *about])
    path = places.state / "cache" / f"{name}-{zlib.crc32(os.uname().nodename.encode()):08x}.json"

    def kept() -> T | SlurmError | None:
        with suppress(OSError, SpredictError, ValueError, KeyError, TypeError):
            entry = _FORMAT.read(path)
            age_s = now - entry["time"] if entry["key"] == key else math.inf
            if "value" in entry and -_RACE_S < age_s < keep_s:
                return decode(kind, entry["value"])
            if 0 <= age_s < min(keep_s, _FAILURE_KEPT_S):
                return SlurmError(entry["failure"])
        return None

    def keep(**outcome: object) -> None:
        with suppress(SpredictError):
            _FORMAT.write(path, {"key": key, "time": now, **outcome})

    found = kept() if keep_s else None
    if found is None:
        try:
            found = fetch()
            keep(value=found)
        except SlurmError as error:
            # When many submissions run at once, another may have stored an answer meanwhile.
            found = kept()
            if found is None:
                keep(failure=str(error))
                raise
    if isinstance(found, SlurmError):
        raise found
    return found
