"""Versioned files that are written whole and renamed into place.

No locks are taken, since Lustre and NFS may lack them. A writer that must not overwrite
another's work takes a `unique_name`. Temporary files start with a dot and end in `.tmp`.
"""

import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.records.codec import Mismatch, decode, encode
from slurm_predict.records.frozen import frozen

T = TypeVar("T")
OnDamage = Callable[[InputError], None] | None


def unique_name() -> str:
    """Return a file name that no other writer will take. Such names sort by the time they were made."""
    return f"{time.time_ns():020}-{os.urandom(6).hex()}"


def make_folder(folder: Path, *, private: bool = False) -> None:
    """Create a folder and its parents. Unless it is `private`, others can read it whatever the umask."""
    if folder.is_dir():
        return
    make_folder(folder.parent, private=False)
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
        if not private:
            parents_group_rights = folder.parent.stat().st_mode & 0o070
            folder.chmod(folder.stat().st_mode | 0o755 | parents_group_rights)


def write_whole(path: Path, data: bytes, *, private: bool = False) -> None:
    """Write a file so that a reader sees either the old content or the new, even after a crash."""
    temporary = path.with_name(f".{unique_name()}.tmp")
    try:
        make_folder(path.parent, private=private)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), 0o600 if private else 0o644)
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise SpredictError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@frozen
class Format:
    """A kind of JSON file: `{"format": NAME, "version": N, "data": ...}`."""

    name: str
    version: int = 1
    private: bool = False
    upgrade: Callable[[Any, int], Any] | None = None  # makes today's data from that of an earlier version

    def dump(self, data: object) -> bytes:
        """Return the file's bytes for `data`, which is a record or plain values."""
        document = {"format": self.name, "version": self.version, "data": data}
        return json.dumps(document, separators=(",", ":"), default=encode).encode()

    def write(self, path: Path, data: object) -> None:
        write_whole(path, self.dump(data), private=self.private)

    def read(self, path: Path) -> Any:
        """Return the plain values. Raises FileNotFoundError, or InputError for an unusable file."""
        try:
            return self.parse(path.read_bytes(), path)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise InputError(error.strerror or str(error), path) from error

    def parse(self, text: bytes, path: Path) -> Any:
        try:
            document = json.loads(text)
            name, version, data = document["format"], document["version"], document["data"]
            if name != self.name:
                raise InputError(f"holds {name!r}, not {self.name!r}", path)
            if version > self.version:
                raise InputError(f"written by a newer spredict (format {version}); upgrade", path)
            return self.upgrade(data, version) if self.upgrade and version < self.version else data
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"damaged: not a whole {self.name} file", path) from error

    def read_record(self, path: Path, kind: type[T]) -> T:
        try:
            return decode(kind, self.read(path))
        except Mismatch as error:
            raise InputError(f"damaged: {error}", path) from error

    def read_if_sound(self, path: Path, kind: type[T], on_damage: OnDamage = None) -> T | None:
        """Return None if the file is absent or unusable. `on_damage` is told of one that is unusable."""
        try:
            return self.read_record(path, kind)
        except FileNotFoundError:
            return None
        except InputError as error:
            if on_damage:
                on_damage(error)
            return None

    def read_all_sound(self, paths: Iterable[Path], kind: type[T], on_damage: OnDamage = None) -> list[T]:
        return [record for path in paths if (record := self.read_if_sound(path, kind, on_damage)) is not None]
