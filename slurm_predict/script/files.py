"""The only door to the user's files: regular text files, within the limits, or none at all."""

import fnmatch
import itertools
import os
import stat
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.text import known
from slurm_predict.textfiles import decode_text

_MOST_CONSULTED = 16
_origin = lru_cache(maxsize=256)(Origin)  # each word of a line asks for it


class Document(NamedTuple):
    text: str
    path: str
    origin: Origin  # of its first line

    def at(self, line: int) -> Origin:
        return _origin(self.origin.place, self.origin.line and self.origin.line + line - 1)


class Disk:
    """With `allowed` false nothing is opened or looked at."""

    def __init__(self, home: str, allowed: bool) -> None:
        self.home, self.allowed = home, allowed
        self.notes: list[str] = []
        self.consulted: dict[str, None] = {}  # files from which commands have taken values, in order
        self.budget = limits.Budget(limits.STEPS if allowed else limits.STEPS_WITHOUT_FILES)
        self.absent: set[str] = set()  # paths that were looked for and not found
        self.assumed_folders: Container[str] = ()  # those that an earlier start of the job has made
        self._read: dict[str, Document | None] = {}
        self._files = self._bytes = 0

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a further evaluation of a script, which has a budget of its own and leaves no trace."""
        before = self.budget.steps, list(self.notes), dict(self.consulted), self.assumed_folders
        self.budget.steps = self.budget.granted
        try:
            yield
        finally:
            self.budget.steps, self.notes, self.consulted, self.assumed_folders = before

    def mode(self, path: str) -> int:
        """The file's type and permissions, or 0 if it is not there."""
        self.budget.spend()
        if path in self.assumed_folders:
            return stat.S_IFDIR
        try:
            return os.stat(path).st_mode if self.allowed else 0
        except (OSError, ValueError):
            self.absent.add(path)
            return 0

    def names(self, folder: str) -> list[str]:
        if not stat.S_ISDIR(self.mode(folder)):
            return []
        try:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in itertools.islice(entries, limits.WORDS + 1)]
        except OSError:
            return []
        self.budget.spend(len(names) // 10)
        return sorted(names) if len(names) <= limits.WORDS else []

    def read(self, path: str) -> Document | None:
        if path not in self._read:
            name = path.removeprefix(self.home.rstrip("/") + "/")
            try:
                text = self._text(path)
            except (OSError, limits.LimitReached) as error:
                self.notes.append(f"{name} was not read: {getattr(error, 'strerror', None) or error}")
                text = None
            self._read[path] = None if text is None else Document(text, path, Origin(name, 1))
        return self._read[path]

    def _text(self, path: str) -> str | None:
        mode = self.mode(path)
        if not mode or stat.S_ISDIR(mode):
            return None
        if not stat.S_ISREG(mode):
            raise OSError("it is not a regular file")
        self._files += 1
        limits.check(self._files, limits.FILES, "files")
        limits.check(self._bytes, limits.ALL_BYTES, "bytes in all")
        # It may have become a FIFO since, and that must not block.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb", buffering=0) as file:
            data = file.read(limits.FILE_BYTES + 1) or b""
        self._bytes += len(data)
        if "\0" in (text := decode_text(data)):
            raise OSError("it is a binary file, or text that needs saving as UTF-8")
        limits.check(len(data), limits.FILE_BYTES, "bytes")
        return text


class Files(NamedTuple):
    """The files as a command will see them: from its folder, after what the script has written."""

    disk: Disk
    cwd: str
    written: Mapping[str, Document | None]  # None for one changed in a way that is not known
    mounts: tuple[tuple[str, str], ...] = ()  # a container's folders, and the host's
    stale: frozenset[str] = frozenset()  # patterns for what is no longer as the disk has it

    def path(self, name: str, folder: str | None = None) -> str:
        """A name that starts with an unknown part is taken to be absolute."""
        return os.path.normpath(os.path.join((folder or self.cwd) if known(name[:1]) else "/", name))

    def located(self, name: str, folder: str | None = None) -> str:
        """The path outside any container, and before any staging."""
        path = self.path(name, folder)
        for inside, outside in self.mounts:
            if path == inside or path.startswith(inside + "/"):
                return outside + path[len(inside) :]
        return path

    def is_on_disk(self, path: str) -> bool:
        """Whether the path will be as the disk shows it now, present or absent, when the command runs."""
        self.disk.budget.spend(len(self.stale) // 2)
        return known(path) and not any(lies_in(path, pattern) for pattern in self.stale)

    def read(self, name: str, folder: str | None = None) -> Document | None:
        path = self.located(name, folder)
        if path in self.written:
            return self.written[path]
        return self.disk.read(path) if self.is_on_disk(path) else None

    def mode(self, name: str, folder: str | None = None) -> int:
        path = self.located(name, folder)
        if path in self.written:
            return stat.S_IFREG if self.written[path] else 0
        return self.disk.mode(path) if self.is_on_disk(path) else 0

    def consult(self, name: str) -> None:
        """Notes a file that the script takes values from, so that later trainings count it as their input."""
        if self.disk.allowed and len(self.disk.consulted) < _MOST_CONSULTED and stat.S_ISREG(self.mode(name)):
            self.disk.consulted[self.located(name)] = None

    def names(self, folder: str) -> list[str]:
        path = self.located(folder)
        self.disk.budget.spend(len(self.written) // 16)
        own = (os.path.basename(file) for file in self.written if os.path.dirname(file) == path)
        return sorted({*(self.disk.names(path) if known(path) else ()), *own})

    def glob(self, pattern: str) -> list[str]:
        """The names that match the pattern. The list is also empty if it is not known what will match."""
        whole = self.located(pattern)
        if not self.disk.allowed or not known(whole) or any(_may_meet(whole, old) for old in self.stale):
            return []
        found = ["/" if pattern.startswith("/") else ""]
        for part in filter(None, pattern.split("/")):
            if is_pattern(part):
                found = [
                    os.path.join(start, name)
                    for start in found
                    for name in fnmatch.filter(self.names(start), part)
                    if part.startswith(".") or not name.startswith(".")
                ]
            else:
                found = [os.path.join(start, part) for start in found]
            limits.check(len(found), limits.WORDS, "matching files")
        if any(not self.written.get(self.located(name), True) for name in found):
            return []
        if pattern.endswith("/"):
            return [f"{name}/" for name in found if stat.S_ISDIR(self.mode(name))]
        return [name for name in found if self.mode(name)]


def lies_in(path: str, pattern: str) -> bool:
    """Whether the pattern matches the path, or a folder above it."""
    names, parts = path.split("/"), pattern.rstrip("/").split("/")
    return len(names) >= len(parts) and all(map(_matches, names, parts))


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or (is_pattern(pattern) and fnmatch.fnmatchcase(name, pattern))


def _may_meet(one: str, other: str) -> bool:
    pairs = zip(one.split("/"), other.rstrip("/").split("/"), strict=False)
    return all(_matches(a, b) or _matches(b, a) for a, b in pairs)
