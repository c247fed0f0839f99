"""A shipped table of facts, with a site's own entries over it.

A shipped table has one entry to a line, so a look-up parses one line and not the file.
An entry is a record, or the name of another entry.
"""

import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from slurm_predict.catalog.names import squashed
from slurm_predict.errors import InputError, nearest
from slurm_predict.records.codec import Mismatch, decode, line_of, read_record
from slurm_predict.resources import shipped
from slurm_predict.textfiles import MOST_TOML_BYTES, read_text

T = TypeVar("T")
_LARGEST = 1e15


def require_positive(record: object) -> None:
    """Refuse a record in which any number is zero, negative or absurdly large."""
    for name, value in vars(record).items():
        if type(value) in (int, float) and not 0 < value < _LARGEST:
            raise Mismatch(f"must be more than 0 and less than {_LARGEST:g}", (name,))


class FactTable(Generic[T]):
    def __init__(self, file: str, kind: type[T], site_dir: Path | None) -> None:
        self._file, self._kind = file, kind
        self._site_file = None if site_dir is None else site_dir / file

    @cached_property
    def _lines(self) -> dict[str, str]:
        text = shipped("site_config", self._file).read_text(encoding="utf-8")
        # Each entry's name, and the TOML to the right of its equals sign.
        return dict(re.findall(r'^"?([\w.-]+)"? *= (.*)', text, re.MULTILINE))

    @cached_property
    def _own(self) -> dict[str, T | str]:
        """Load the site's entries, checking that names are distinct and aliases lead to a record."""
        if self._site_file is None or not self._site_file.exists():
            return {}
        kind: Any = self._kind
        either: Any = str | kind
        own: dict[str, T | str] = read_record(dict[str, either], self._site_file)
        names = {squashed(name): name for name in (*self._lines, *own)}
        first = {squashed(name): name for name in reversed(own)}
        for name, entry in own.items():
            if first[squashed(name)] != name:
                cause = f"the same name as {first[squashed(name)]}"
            elif isinstance(entry, str) and squashed(entry) not in names:
                cause = f"no entry is {entry!r}; {nearest(entry, names.values())}"
            elif self._follow(name, names, own) is None:
                cause = "the names go round in a circle"
            else:
                continue
            line = line_of(read_text(self._site_file, MOST_TOML_BYTES), (name,))
            raise InputError(f"{name}: {cause}", self._site_file, line)
        return own

    @cached_property
    def _names(self) -> dict[str, str]:
        return {squashed(name): name for name in (*self._lines, *self._own)}

    def names(self) -> list[str]:
        """List the site's names, and then the shipped ones in the order of their file."""
        return [*self._own, *(name for name in self._lines if name not in self._own)]

    def is_own(self, name: str) -> bool:
        return name in self._own

    def alias(self, name: str) -> str | None:
        """Return the name that this entry stands for, or None if the entry is a record."""
        return self._alias(name, self._own)

    def find(self, name: str) -> str | None:
        """Return the name of the record that `name` means, in any spelling and through any aliases."""
        return self._follow(name, self._names, self._own)

    def record(self, name: str) -> T:
        """Return a record by its exact name, as `find` gives it."""
        entry = self._own.get(name)
        if entry is None or isinstance(entry, str):
            return decode(self._kind, tomllib.loads(f"entry = {self._lines[name]}")["entry"])
        return entry

    def _alias(self, name: str, own: Mapping[str, T | str]) -> str | None:
        if name in own:
            entry = own[name]
            return entry if isinstance(entry, str) else None
        toml = self._lines[name]
        return toml.split('"')[1] if toml.startswith('"') else None

    def _follow(self, name: str, names: Mapping[str, str], own: Mapping[str, T | str]) -> str | None:
        """Follow aliases to a record's name. Returns None for an unknown name or a circle of aliases."""
        for _ in range(len(own) + 2):
            found = names.get(squashed(name))
            if found is None or (other := self._alias(found, own)) is None:
                return found
            name = other
        return None
