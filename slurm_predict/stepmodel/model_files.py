"""Published step models. Each is an immutable file, and the one with the last name is in force.

A file's first line is `{"format", "version", "data": [[offset, size, crc32], ...]}`, which locates
its buckets. A bucket is a line of JSON that holds the sections whose names hash to it, so one
prediction reads two or three buckets however large the model is.
"""

import json
import os
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.site.atomic_files import Format, write_whole
from slurm_predict.site.places import Places

FORMAT = Format("step-model")
KEPT = 5
BUCKET_BYTES = 16 << 10
REMEDY = "run `spredict train`, or `spredict train --restore`"


class StoredModel(Mapping[str, Any]):
    """A model's sections, read on demand. The file stays open, so pruning cannot take it away."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        head = self._file.readline(16 << 20)
        self._start = len(head)
        self._index = FORMAT.parse(head, path)
        self._buckets: dict[int, dict[str, Any]] = {}
        try:
            last_bucket = self._index[-1]
            expected_size = self._start + last_bucket[0] + last_bucket[1]  # its offset and its size
            whole = expected_size == os.fstat(self._file.fileno()).st_size
        except (LookupError, TypeError):
            whole = False
        if not whole:
            raise InputError(f"damaged: cut short or changed; {REMEDY}", path)

    def __getitem__(self, name: str) -> Any:
        return self._bucket(_bucket_of(name, len(self._index)))[name]

    def __iter__(self) -> Iterator[str]:
        return (name for at in range(len(self._index)) for name in self._bucket(at))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _bucket(self, at: int) -> dict[str, Any]:
        if at not in self._buckets:
            offset, size, crc = self._index[at]
            data = os.pread(self._file.fileno(), size, self._start + offset)
            if zlib.crc32(data) != crc:
                raise InputError(f"damaged: its checksum is wrong; {REMEDY}", self.path)
            self._buckets[at] = json.loads(data)
        return self._buckets[at]


def _bucket_of(name: str, buckets: int) -> int:
    return zlib.crc32(name.encode(errors="backslashreplace")) % buckets


def _folder(places: Places) -> Path:
    return places.data / "models" / "steps"


def step_model_files(places: Places) -> list[Path]:
    """List the published models, oldest first. The last one is in force."""
    try:
        names = os.listdir(_folder(places))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(error.strerror or str(error), _folder(places)) from error
    return [_folder(places) / name for name in sorted(names) if name.endswith(".model") and name[0].isdigit()]


def load_step_model(places: Places) -> StoredModel | None:
    """Open the model in force, if there is one. Raises InputError if it is damaged or too new."""
    for path in reversed(step_model_files(places)):
        try:
            return StoredModel(path)
        except FileNotFoundError:  # withdrawn since the listing
            continue
        except OSError as error:
            raise InputError(error.strerror or str(error), path) from error
    return None


def new_model_name(places: Places, now_ns: int) -> str:
    """Return a name that sorts after every published one, even if another machine's clock is ahead.

    Take the name before reading the measurements. Then, if two trainings overlap, the one that read later
    ends up in force.
    """
    stamps = [path.name.partition("-")[0] for path in step_model_files(places)]
    latest = max((int(stamp) for stamp in stamps if stamp.isdecimal()), default=0)
    return f"{max(now_ns, latest + 1):020}-{os.urandom(6).hex()}"


def publish_step_model(places: Places, name: str, sections: Mapping[str, Any]) -> Path:
    texts = {
        key: json.dumps(value, separators=(",", ":"), allow_nan=False) for key, value in sections.items()
    }
    total_bytes = sum(len(text) for text in texts.values())
    buckets: list[list[str]] = [[] for _ in range(total_bytes // BUCKET_BYTES + 1)]
    for key, text in texts.items():
        buckets[_bucket_of(key, len(buckets))].append(f"{json.dumps(key)}:{text}")
    lines = [("{" + ",".join(bucket) + "}\n").encode() for bucket in buckets]
    index, offset = [], 0
    for line in lines:
        index.append((offset, len(line), zlib.crc32(line)))
        offset += len(line)
    path = _folder(places) / f"{name}.model"
    write_whole(path, b"".join([FORMAT.dump(index), b"\n", *lines]))
    for old in step_model_files(places)[:-KEPT]:
        with suppress(OSError):
            old.unlink()
    return path


def withdraw_step_model(path: Path) -> None:
    """Take a model out of force by renaming its file to `.withdrawn`. Nothing is deleted."""
    try:
        with suppress(FileNotFoundError):
            path.rename(path.with_suffix(".withdrawn"))
    except OSError as error:
        raise SpredictError(f"cannot withdraw {path}: {error.strerror or error}") from error
