"""Configuration files, in Python too, with what they inherit, and references from one key to another."""

import ast
import os
import re
from collections.abc import Mapping
from typing import Any

from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.program.facts import CONFIG, Fact, Invocation, Key, key_of
from slurm_predict.script.program.formats import PLAIN_ENDINGS, Table, ending_of, parse_table
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.module_index import entries, parse_module
from slurm_predict.script.program.possible_values import Made, plain
from slurm_predict.script.program.tracing import Evaluator
from slurm_predict.script.text import UNKNOWN, shown, truth, typed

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

    def __init__(self, call: Invocation, knowledge: Knowledge, parsed: dict[Document, Table | None]) -> None:
        self.call, self.files, self.parsed = call, call.files, parsed
        self.inherits = knowledge.names["inherits"]
        self.aside = knowledge.names["elsewhere"]  # a part with one of these words is not the training's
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
                self.parsed[document] = self._parse(document, ending)
            except (ValueError, RecursionError) as error:
                self.note(f"{document.origin.place} cannot be parsed: {str(error)[:100]}")
                self.parsed[document] = None
        table = self.parsed[document]
        self.files.disk.budget.spend(len(table or ()) // 8)
        if table is None:
            self.missing = True
        return table

    def _parse(self, document: Document, ending: str) -> Table:
        budget = self.files.disk.budget
        if ending != ".py":
            return parse_table(document, ending, budget)
        without_files = self.call._replace(files=self.files._replace(disk=Disk("", allowed=False)))
        alone = LocalProgram(parse_module(document, False, budget), without_files, ())
        return _config_table(Evaluator(alone, self.call, lambda source, key: [UNKNOWN]))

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

    def __init__(self, table: Table, call: Invocation) -> None:
        self.table, self.variable, self.budget = table, call.variable, call.files.disk.budget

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


def _only(values: list[Fact]) -> Fact:
    """The one value in the list, or an unknown one if there are several."""
    return values[0] if len(values) == 1 else values[0]._replace(value=UNKNOWN)


def flatten(fact: Fact, key: Key, code: Evaluator, table: Table) -> None:
    """Put a value into `table` under `key`. A dict or a record goes in entry by entry."""
    limits.check(len(key), limits.NESTING, "levels in a configuration")
    if not isinstance(fact.value, Made):
        table[key] = Fact(key, plain(fact.value), fact.origin, CONFIG)
        return
    for name, node in entries(fact.value.node).items():
        inner = _only(code.of(node, fact.value.scope))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Call):  # Detectron2's L(Class)(...)
            inner = inner._replace(value=Made(node, fact.value.scope))
        if name or isinstance(inner.value, Made):
            flatten(inner, (*key, *key_of(name)) if name else key, code, table)


def _config_table(code: Evaluator) -> Table:
    """Read a configuration written in Python from its variables, or from what its `get_config` sets."""
    module = code.program.main
    scope = module.children.get("get_config", module)
    table: Table = {}
    targets = sorted(scope.bindings.items(), key=lambda item: item[1][-1].line if item[1] else 0)
    for target, bindings in targets:
        key = key_of(target)
        if scope is not module or target.startswith("_base_."):
            key = key[1:]  # without the `config.` or the `_base_.` in front
        values = code.assigned(reversed(bindings), list)
        if key and values:
            for old in [old for old in table if old[: len(key)] == key]:
                del table[old]
            flatten(_only(values), key, code, table)
    for spot in scope.spots:
        owner, _, method = spot.name.rpartition(".")
        if method in ("update", "merge") and owner:
            for given in (spot.node, *spot.call.args):
                made = Made(given, scope) if isinstance(given, ast.Call | ast.Dict) else UNKNOWN
                key = key_of(owner.removeprefix("_base_."))
                flatten(Fact((), made, scope.origin(given), CONFIG), key, code, table)
    # A relative import inherits a file, as in MMEngine's `from ..base import *`.
    parents = []
    for level, full in module.imports.values():
        if level and "." in full:
            parents.append("../" * (level - 1) + full.rpartition(".")[0].replace(".", "/") + ".py")
    if parents:
        table["_base_",] = Fact(("_base_",), list(dict.fromkeys(parents)), module.document.origin, CONFIG)
    return table
