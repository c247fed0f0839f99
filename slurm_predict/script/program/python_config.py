"""Configurations written in Python, as flat tables."""

import ast

from slurm_predict.script import limits
from slurm_predict.script.program.facts import CONFIG, Fact, Key, key_of
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.possible_values import Made, plain
from slurm_predict.script.program.syntax_trees import entries
from slurm_predict.script.program.tracing import Evaluator
from slurm_predict.script.text import UNKNOWN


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


def config_table(code: Evaluator) -> Table:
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
