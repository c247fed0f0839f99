"""What Python source says of its own settings: options and their defaults, records, and constants."""

import ast
from collections.abc import Callable, Iterator

from slurm_predict.script import limits
from slurm_predict.script.program.facts import (
    CONFIG,
    CONSTANT,
    DEFAULT,
    INSTANCE,
    Fact,
    Key,
    key_of,
    tokens,
    typed,
)
from slurm_predict.script.program.flags import Declared
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.source import Function, Scope, Spot, dotted
from slurm_predict.script.program.values import (
    Evaluator,
    Made,
    argument,
    call_of,
    defaults,
    entries,
    holds_settings,
    is_plain,
)
from slurm_predict.script.text import UNKNOWN

_STORES = {"store_true": True, "store_false": False}
_RUNNERS = (
    "fire.Fire",
    "Fire",
    "typer.run",
    "CLI",
    "jsonargparse.CLI",
    "auto_cli",
    "tyro.cli",
    "argh.dispatch_command",
)
_RECORD_NAMES = {
    "config",
    "cfg",
    "args",
    "arguments",
    "options",
    "params",
    "hyperparameters",
    "hparams",
    "settings",
}


def declared_options(code: Evaluator) -> list[Declared]:
    found: list[Declared] = []
    changed: dict[str, Declared] = {}
    for spot in sorted(code.program.spots, key=lambda spot: spot.node.lineno):
        last = spot.name.rpartition(".")[2]
        if last in ("add_argument", "add_option") or spot.name in ("click.option", "click.argument"):
            found += _option(spot, code)
        elif last.startswith("DEFINE_"):
            name, default = (
                code.single(argument(call_of(spot), k, at), spot.scope)
                for at, k in enumerate(("name", "default"))
            )
            found.append(Declared(str(name), (f"--{name}",), _plain(default), spot.scope.origin(spot.node)))
        elif last == "set_defaults":
            for name, node in entries(call_of(spot)).items():
                changed[name] = Declared(
                    name, (), _plain(code.single(node, spot.scope)), spot.scope.origin(node)
                )
        elif spot.name in _RUNNERS or last == "command":
            function = (
                spot.scope if last == "command" else code.single(argument(call_of(spot), None, 0), spot.scope)
            )
            found += _signature(function, code) if isinstance(function, Scope) else ()
    return [
        option._replace(default=new.default, origin=new.origin)
        if (new := changed.get(option.name))
        else option
        for option in found
    ]


def _plain(value: object) -> object:
    return value if is_plain(value) else UNKNOWN


def _option(spot: Spot, code: Evaluator) -> Iterator[Declared]:
    call, scope = call_of(spot), spot.scope
    words = [
        node.value for node in call.args if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    if not words:
        return
    given = entries(call)

    def text(keyword: str) -> str:
        node = given.get(keyword)
        return str(node.value) if isinstance(node, ast.Constant) else dotted(node)

    if spot.name.startswith("click."):
        code.entry_points.add(scope)
    flags = tuple(word.partition("/")[0] for word in words if word.startswith("-"))
    names = [word for word in words if not word.startswith("-")] + [
        flag for flag in flags if flag.startswith("--")
    ]
    name = (text("dest") or [*names, *flags][0]).lstrip("-").replace("-", "_")
    action, default = (
        text("action"),
        _plain(code.single(given["default"], scope)) if "default" in given else None,
    )
    is_pair = action.endswith("BooleanOptionalAction") or any("/" in word for word in words)
    const: tuple[object, ...] = ()
    if action in _STORES or is_pair or text("is_flag") == "True":
        const = (_STORES.get(action, True),)
        default = default if "default" in given else not const[0]
    elif action == "store_const":
        const = (_plain(code.single(given.get("const"), scope)),)
    default = typed(default) if isinstance(default, str) else default
    origin = scope.origin(given.get("default", call))
    option = Declared(
        name, flags, default, origin, const, text("help"), text("type") == "bool" and "click" not in spot.name
    )
    yield option
    if is_pair and flags:
        opposites = tuple(
            word.partition("/")[2].strip() or f"--no-{word[2:]}" for word in words if word[:2] == "--"
        )
        yield option._replace(flags=opposites or flags, const=(False,))


def _signature(scope: Scope, code: Evaluator) -> Iterator[Declared]:
    if not isinstance(scope.node, Function):
        return
    code.entry_points.add(scope)
    for name, node in defaults(scope.node).items():
        wrapped = argument(node, "default", 0) if isinstance(node, ast.Call) else node  # typer.Option(8)
        value = _plain(code.single(wrapped, scope.module)) if node else None
        yield Declared(
            name, (f"--{name}", f"--{name.replace('_', '-')}"), value, scope.origin(node or scope.node)
        )


def record_defaults(code: Evaluator, is_wanted: Callable[[str], bool], has_config: bool) -> Iterator[Fact]:
    """The fields of dataclasses and of classes such as `Config`, and what their instances are given."""
    for scope in code.program.scopes:
        if not isinstance(scope.node, ast.ClassDef):
            continue
        is_dataclass = any("dataclass" in dotted(getattr(d, "func", d)) for d in scope.node.decorator_list)
        if not (is_dataclass or tokens(scope.name) & _RECORD_NAMES):
            continue
        made = [spot for spot in code.program.calls.get(scope.name, ()) if code.runs(spot) is not False]
        # Where a record is filled from elsewhere, its defaults say nothing.
        if any(call_of(spot).args or ("" in entries(call_of(spot)) and not has_config) for spot in made):
            continue
        owner = "_".join(sorted(tokens(scope.name)))
        for name in filter(is_wanted, list(scope.bindings)):
            yield from _facts((owner, name.lower()), code.named(name, scope), DEFAULT)
        for spot in made:
            for name, node in entries(call_of(spot)).items():
                if is_wanted(name):
                    yield from _facts((owner, name.lower()), code.of(node, spot.scope), INSTANCE)


def _facts(key: Key, values: list[Fact], rank: int) -> Iterator[Fact]:
    return (Fact(key, _plain(fact.value), fact.origin, rank) for fact in values)


def constants(code: Evaluator, is_wanted: Callable[[str], bool]) -> Iterator[Fact]:
    """Names at the top of the main module, or of a module of settings, that the program uses."""
    program = code.program
    for module in program.modules:
        stem = module.document.path.rpartition("/")[2]
        if module is not program.main and not tokens(stem) & {*_RECORD_NAMES, "constants"}:
            continue
        for name in [name for name in module.bindings if name in program.uses]:
            if is_wanted(name):
                values = [fact for fact in code.named(name, module) if is_plain(fact.value)]
                is_object = name.lower() in (
                    "model",
                    "net",
                    "network",
                    "optimizer",
                    "dataset",
                    "batch",
                    "epoch",
                )
                if values and (not is_object or all(isinstance(fact.value, str) for fact in values)):
                    yield from _facts(key_of(name), code.named(name, module), CONSTANT)
            elif holds_settings(name) or tokens(name) & _RECORD_NAMES:
                table: Table = {}
                for fact in code.named(name, module)[:1]:
                    flatten(fact, ("_".join(sorted(tokens(name))),), code, table)
                yield from (fact._replace(rank=CONSTANT) for key, fact in table.items() if is_wanted(key[-1]))


def flatten(fact: Fact, key: Key, code: Evaluator, table: Table) -> None:
    limits.check(len(key), limits.NESTING, "levels in a configuration")
    if not isinstance(fact.value, Made):
        table[key] = Fact(key, _plain(fact.value), fact.origin, CONFIG)
        return
    for name, node in entries(fact.value.node).items():
        values = code.of(node, fact.value.scope)
        inner = values[0] if len(values) == 1 else values[0]._replace(value=UNKNOWN)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Call):  # Detectron2's L(Class)(...)
            inner = inner._replace(value=Made(node, fact.value.scope))
        if name or isinstance(inner.value, Made):
            flatten(inner, (*key, *key_of(name)) if name else key, code, table)


def config_table(code: Evaluator) -> Table:
    """A configuration written in Python: its module's names, or what its `get_config` fills in."""
    module = code.program.main
    scope = module.children.get("get_config", module)
    table: Table = {}
    targets = sorted(scope.bindings.items(), key=lambda item: item[1][-1].line if item[1] else 0)
    for target, bindings in targets:
        key = key_of(target)[scope is not module or target.startswith("_base_.") :]
        values = code.assigned(reversed(bindings), list)
        if key and values:
            for old in [old for old in table if old[: len(key)] == key]:
                del table[old]
            flatten(values[0] if len(values) == 1 else values[0]._replace(value=UNKNOWN), key, code, table)
    for spot in scope.spots:
        owner, _, method = spot.name.rpartition(".")
        if method in ("update", "merge") and owner:
            for given in (spot.node, *call_of(spot).args):
                made = Made(given, scope) if isinstance(given, ast.Call | ast.Dict) else UNKNOWN
                flatten(
                    Fact((), made, scope.origin(given), CONFIG),
                    key_of(owner.removeprefix("_base_.")),
                    code,
                    table,
                )
    # MMEngine's `with read_base(): from ..base import *`
    starred = [(level, full) for level, full in module.imports.values() if level and full.endswith(".*")]
    if parents := ["../" * (level - 1) + full[:-2].replace(".", "/") + ".py" for level, full in starred]:
        table["_base_",] = Fact(("_base_",), parents, module.document.origin, CONFIG)
    return table
