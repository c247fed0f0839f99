"""Configuration files with what they inherit, and references from one key to another."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from slurm_predict.script import limits
from slurm_predict.script.files import Document, Files
from slurm_predict.script.program.facts import Fact, Key, key_of, truth, typed
from slurm_predict.script.program.formats import PLAIN_ENDINGS, Table, ending_of, parse_table
from slurm_predict.script.text import UNKNOWN, shown

_REFERENCE = r"\$\{([^${}]*)\}"
_REPLACES = ("_delete_", "_overwrite_")


def overlay(base: Table, over: Mapping[Key, Fact]) -> None:
    """Lay `over` on `base`. A plain value, or a table marked `_delete_`, replaces a table of its name."""
    replaced = {key[:-1] for key, fact in over.items() if key[-1] in _REPLACES and truth(fact.value)}
    for key in list(base):
        if any(key[:n] in replaced or key[:n] in over for n in range(1, len(key))):
            del base[key]
    for key in over:
        for length in range(1, len(key)):
            base.pop(key[:length], None)
    base.update(over)


def under(prefix: Key, table: Mapping[Key, Fact]) -> Table:
    return {prefix + key: fact._replace(key=prefix + key) for key, fact in table.items()}


class Configs:
    """Loads one program's configuration files, and keeps track of those that cannot be read."""

    def __init__(
        self,
        files: Files,
        inherits: frozenset[str],
        python_table: Callable[[Document], Table],
        parsed: dict[Document, Table | None],
    ) -> None:
        self.files, self.inherits, self.python_table, self.parsed = files, inherits, python_table, parsed
        self.paths: list[str] = []
        self.missing = False  # the program will read a file that cannot be read here
        self.overridden = False  # a missing file overrides those that were read
        self._open: list[str] = []

    def note(self, text: str) -> None:
        self.missing = True
        if self.files.disk.allowed:
            self.files.disk.notes.append(shown(text))

    def table(self, document: Document, ending: str) -> Table | None:
        """Parse one file, without what it inherits. The result is None if it cannot be parsed."""
        self.paths.append(document.path)
        if document not in self.parsed:
            try:
                is_python = ending == ".py"
                budget = self.files.disk.budget
                table = self.python_table(document) if is_python else parse_table(document, ending, budget)
            except (ValueError, RecursionError) as error:
                self.note(f"{document.origin.place} cannot be parsed: {str(error)[:100]}")
                table = None
            self.parsed[document] = table
        table = self.parsed[document]
        self.files.disk.budget.spend(len(table or ()) // 8)
        if table is None:
            self.missing = True
        return table

    def load(self, name: str, *folders: str) -> Table | None:
        """Find a file in `folders` or the working folder, and merge it over the files that it inherits."""
        found = (self.files.read(name, folder) for folder in (*folders, self.files.cwd))
        ending = name[-4:].lower() if name.lower().endswith(PLAIN_ENDINGS) else ending_of(name)
        if not ending or (document := next(filter(None, found), None)) is None:
            self.note(f"the configuration {name} cannot be read")
            return None
        if document.path in self._open:
            raise limits.LimitReached(f"{document.origin.place} inherits from itself in a cycle")
        limits.check(len(self._open), limits.NESTING, "levels of inherited configurations")
        if (own := self.table(document, ending)) is None:
            return None
        self._open.append(document.path)
        merged: Table = {}
        for parent in self._parents(own):
            overlay(merged, self.load(parent, os.path.dirname(document.path)) or {})
        self._open.pop()
        settings = {key: fact for key, fact in own.items() if len(key) > 1 or key[0] not in self.inherits}
        overlay(merged, settings)
        return merged

    def _parents(self, table: Table) -> list[str]:
        names: list[Any] = []
        for key in sorted({*self.inherits, "defaults"}):
            if fact := table.get((key,)):
                names += fact.value if isinstance(fact.value, list) else [fact.value]
        texts = [name for name in names if isinstance(name, str)]
        return [name for name in texts if ending_of(name) or name.endswith(UNKNOWN)]


class References:
    """Resolves OmegaConf's `${a.b}`, `${.sibling}`, `oc.env` and `oc.decode`. Other resolvers are unknown."""

    def __init__(
        self, table: Mapping[Key, Fact], variable: Callable[[str], str | None], budget: limits.Budget
    ) -> None:
        self.table, self.variable, self.budget = table, variable, budget

    def resolved(self, fact: Fact, depth: int = 0) -> Fact:
        text = fact.value
        if text == "???":
            return fact._replace(value=UNKNOWN)
        while isinstance(text, str) and "${" in text:
            self.budget.spend(1 + len(text) // 64)
            match = re.search(_REFERENCE, text)
            depth += 1
            if not match or depth > limits.NESTING // 4:
                return fact._replace(value=UNKNOWN)
            target = self._target(match[1].strip(), fact, depth)
            if match[0] == text:
                return target._replace(key=fact.key, rank=max(fact.rank, target.rank))
            text = text.replace(match[0], str(target.value))
        return fact._replace(value=text)

    def _target(self, name: str, holder: Fact, depth: int) -> Fact:
        value: Any = UNKNOWN
        if name.startswith(("oc.env:", "env:")):
            variable, comma, default = name.partition(":")[2].partition(",")
            text = self.variable(variable.strip())
            if text is not None:
                value = typed(text)
            elif comma:
                value = typed(default.strip())
        elif name.startswith("oc.decode:"):
            value = typed(name.partition(":")[2].strip())
        elif ":" not in name:
            levels = len(name) - len(name.lstrip("."))
            parent = holder.key[:-levels] if levels else ()
            key = parent + key_of(name[levels:])
            if key in self.table:
                return self.resolved(self.table[key], depth)
        return holder._replace(value=value)
