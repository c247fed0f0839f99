"""What Python source says of its own settings: options and their defaults, records, and constants."""

import ast
import re
from collections.abc import Callable, Iterator

from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.configs import flatten
from slurm_predict.script.program.facts import CONFIG, CONSTANT, DEFAULT, FORCED, INSTANCE, Fact, Key, key_of
from slurm_predict.script.program.flags import Declared
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.module_index import (
    LOOPED,
    Function,
    Scope,
    Spot,
    argument,
    defaults,
    dotted,
    entries,
    label,
)
from slurm_predict.script.program.possible_values import is_plain, plain
from slurm_predict.script.program.tracing import Evaluator, holds_settings
from slurm_predict.script.text import UNKNOWN, Arg, Place, tokens, typed

_STORES = {"store_true": True, "store_false": False}
_RECORD_NAMES = frozenset(FIXED["records"])
_MERGES = {"merge_from_file": DEFAULT, "merge_from_list": CONFIG}  # the rank of an assignment before the call
_OF_SETTINGS = {*_RECORD_NAMES, "parser", "opt", "opts", "flags"}


def declared_options(code: Evaluator) -> list[Declared]:
    """The options that the source declares with argparse, click, absl, Fire and their like."""
    found: list[Declared] = []
    changed: dict[str, Declared] = {}
    strangers = _strangers(code.program)
    spots = (spot for spot in code.program.spots if spot.scope not in strangers)
    for spot in sorted(spots, key=lambda spot: spot.node.lineno):
        last = spot.name.rpartition(".")[2]
        if last in ("add_argument", "add_option") or spot.name in ("click.option", "click.argument"):
            if _is_chosen(spot, code):
                found += _option(spot, code)
        elif last.startswith("DEFINE_"):
            name = code.single(spot.argument("name", 0), spot.scope)
            default = code.single(spot.argument("default", 1), spot.scope)
            option = Declared(str(name), (f"--{name}",), plain(default), spot.scope.origin(spot.node))
            found += [option, option._replace(flags=(f"--no{name}",), const=(False,))]
        elif last == "set_defaults" and _is_chosen(spot, code) and (runs := code.runs(spot)) is not False:
            for name, node in entries(spot.call).items():
                value = plain(code.single(node, spot.scope)) if runs else UNKNOWN
                changed[name] = Declared(name, (), value, spot.scope.origin(node))
        elif last == "command" and _is_chosen(spot, code):
            found += _signature(spot.scope, code)
        elif spot.name in FIXED["runners"]:
            function = code.single(spot.argument(None, 0), spot.scope)
            if isinstance(function, Scope):
                found += _signature(function, code)
    for at, option in enumerate(found):
        if new := changed.get(option.name):
            found[at] = option._replace(default=new.default, origin=new.origin)
    return found


def _strangers(program: LocalProgram) -> set[Scope]:
    """The modules whose options are ignored, since the main module has its own and imports none of theirs.

    Such options came along with borrowed code, and were meant for another program.
    """
    if not any(spot.scope.module is program.main for spot in program.calls.get("add_argument", ())):
        return set()
    sources = set()
    for (importer, name), (module, member) in program.links.items():
        may_be_settings = member in ("", "*") or member.isupper() or tokens(f"{name} {member}") & _OF_SETTINGS
        if importer is program.main and may_be_settings:
            sources.add(module)
    packages = {module for module in sources if module.document.path.endswith("__init__.py")}
    passed_on = {module for (importer, _), (module, _) in program.links.items() if importer in packages}
    return set(program.modules) - {program.main, *sources, *passed_on}


def own_arguments(code: Evaluator) -> list[Arg] | None:
    """The arguments that a program gives itself through `sys.argv` or its parser, as notebooks do."""
    args: list[Arg] | None = None

    def words(given: ast.List, scope: Scope) -> list[Arg]:
        return [Arg(str(plain(code.single(node, scope))), Place(scope.origin(given))) for node in given.elts]

    for binding in code.program.main.bindings.get("sys.argv", ()):
        if isinstance(binding.value, ast.List) and code.runs(binding):
            return words(binding.value, binding.scope)[1:]
        if isinstance(more := getattr(binding.value, "right", None), ast.List) and code.runs(binding):
            return [*code.call.args, *words(more, binding.scope)]
    for spot in code.program.called("parse_args", "parse_known_args"):
        match given := spot.argument("args", 0):
            case ast.List() if code.runs(spot):
                args = words(given, spot.scope)
            case ast.Call(ast.Attribute(whole, "split")) if dotted(whole) != "shlex" and code.runs(spot):
                text = str(plain(code.single(whole, spot.scope)))
                args = [Arg(word, Place(spot.scope.origin(given))) for word in text.split()]
            case _ if "." in spot.name:
                return None
    return args if "argv" not in code.program.uses else None


def drops_other_flags(code: Evaluator) -> bool:
    """Whether `parse_known_args` ignores what the source does not declare, and nothing else reads that."""
    program, calls = code.program, code.program.calls
    if len(calls.get("parse_known_args", ())) != 1 or program.uses & {"argv", "parse_args", "hydra"}:
        return False
    spot, made = calls["parse_known_args"][0], calls.get("ArgumentParser")
    parser = spot.name.rpartition(".")[0]
    is_handed_on = any(parser in map(dotted, other.call.args) for other in program.spots)
    is_spelt_out = all(isinstance(s.argument(None, 0), ast.Constant) for s in calls.get("add_argument", ()))
    # The names that the call's line assigns: the options, and perhaps the words that are left over.
    bound = [name for name, own in spot.scope.bindings.items() if spot.node.lineno in {b.line for b in own}]
    if not made or made[0].argument("parents") or is_handed_on or not is_spelt_out or not bound:
        return False
    leftovers = (read.value for name in bound[1:] for read in spot.scope.reads.get(name, ()))
    uses = (dotted(getattr(node, "func", node)) for node in leftovers)
    return all(use in bound or tokens(use) & {"print", "warn", "warning", "info"} for use in uses)


def _is_chosen(spot: Spot, code: Evaluator) -> bool:
    """Whether a declaration applies to this run. One for a subcommand that was not asked for does not."""
    commands = code.program.calls.get("command", ())
    own = [command for command in commands if command.scope is spot.scope and command.name != "click.command"]
    if own and len(commands) > 1:
        given = own[0].argument("name", 0)
        name = (label(given) if given else spot.scope.name).replace("_", "-")
        names = (name, re.sub("-(command|cmd)$", "", name), UNKNOWN)
        return any(arg.text.replace("_", "-") in names for arg in code.call.args)
    bindings = spot.scope.bindings.get(spot.name.rpartition(".")[0], ())
    made = next((b.value for b in reversed(bindings) if b.line <= spot.node.lineno), None)
    if not isinstance(made, ast.Call) or not dotted(made.func).endswith("add_parser") or not made.args:
        return True
    return any(arg.text in (label(made.args[0]), UNKNOWN) for arg in code.call.args)


def _option(spot: Spot, code: Evaluator) -> Iterator[Declared]:
    """Read one call of `add_argument` or `click.option`. A switch that has a `--no-` form yields both."""
    call, scope = spot.call, spot.scope
    words = [label(node) for node in call.args if isinstance(node, ast.Constant) and label(node)]
    if not words:
        return
    given = entries(call)

    def text(keyword: str) -> str:
        node = given.get(keyword)
        return str(node.value) if isinstance(node, ast.Constant) else dotted(node)

    if spot.name.startswith("click."):
        code.entry_points.add(scope)
    flags = tuple(word.partition("/")[0] for word in words if word.startswith("-"))
    bare_names = [word for word in words if not word.startswith("-")]
    long_flags = [flag for flag in flags if flag.startswith("--")]
    written = text("dest") or [*bare_names, *long_flags, *flags][0]
    name, action = written.lstrip("-").replace("-", "_"), text("action")
    default = plain(code.single(given["default"], scope)) if "default" in given else None
    is_pair = action.endswith("BooleanOptionalAction") or any("/" in word for word in words)
    const: tuple[object, ...] = ()
    if action in _STORES or is_pair or text("is_flag") == "True":
        const = (_STORES.get(action, True),)
        if "default" not in given:
            default = not const[0]
    elif action == "store_const":
        const = (plain(code.single(given.get("const"), scope)),)
    if "envvar" in given:
        default = code.call.variable(text("envvar")) or default
    default = typed(default) if isinstance(default, str) else default
    origin = scope.origin(given.get("default", call))
    is_bool = text("type") == "bool" and "click" not in spot.name
    option = Declared(name, flags, default, origin, const, text("help"), is_bool)
    yield option._replace(takes_many=text("nargs") in ("+", "*"))
    if is_pair and flags:
        long_words = [word for word in words if word.startswith("--")]
        opposites = tuple(word.partition("/")[2].strip() or f"--no-{word[2:]}" for word in long_words)
        yield option._replace(flags=opposites or flags, const=(False,))


def _signature(scope: Scope, code: Evaluator) -> Iterator[Declared]:
    """Read a function's parameters as options, as Fire and Typer do."""
    if not isinstance(scope.node, Function):
        return
    code.entry_points.add(scope)
    for name, node in defaults(scope.node).items():
        wrapped = argument(node, "default", 0) if isinstance(node, ast.Call) else node  # typer.Option(8)
        value = plain(code.single(wrapped, scope.module)) if node else None
        flags = (f"--{name}", f"--{name.replace('_', '-')}")
        yield Declared(name, flags, value, scope.origin(node or scope.node))


def record_defaults(code: Evaluator, has_config: bool) -> Iterator[Fact]:
    """The fields of dataclasses and of classes such as `Config`, and what their instances are given."""
    for scope in code.program.scopes:
        if not isinstance(scope.node, ast.ClassDef):
            continue
        is_dataclass = any("dataclass" in dotted(getattr(d, "func", d)) for d in scope.node.decorator_list)
        if not (is_dataclass or tokens(scope.name) & _RECORD_NAMES):
            continue
        made = [spot for spot in code.program.calls.get(scope.name, ()) if code.runs(spot) is not False]
        # If a record is filled by position or by `**values`, any of its defaults may be replaced.
        if any(spot.call.args or ("" in entries(spot.call) and not has_config) for spot in made):
            continue
        owner = "_".join(sorted(tokens(scope.name)))
        for name in list(scope.bindings):
            yield from _facts((owner, name.lower()), code.named(name, scope), DEFAULT)
        for spot in made:
            for name, node in entries(spot.call).items():
                yield from _facts((owner, name.lower()), code.of(node, spot.scope), INSTANCE)


def assigned_beside_merges(code: Evaluator, is_wanted: Callable[[str], bool]) -> Iterator[Fact]:
    """Assignments such as yacs's `cfg.A.B = 1`, which lose only to files and options merged after them."""
    merges = code.program.called(*_MERGES)
    for scope, owner in dict.fromkeys((spot.scope, spot.name.rpartition(".")[0]) for spot in merges):
        for target, bindings in list(scope.bindings.items()):
            if not target.startswith(f"{owner}.") or not is_wanted(target.rpartition(".")[2]):
                continue
            may_run = [binding for binding in bindings if code.runs(binding) is not False]
            if not may_run:
                continue
            last = may_run[-1]
            later = (spot.name for spot in merges if spot.scope is scope and spot.node.lineno > last.line)
            rank = min((_MERGES[name.rpartition(".")[2]] for name in later), default=FORCED)
            values, key = code.of(last.value, scope), key_of(target.removeprefix(f"{owner}."))
            if code.runs(last):
                yield from _facts(key, values, rank)
            elif values[0].rank < DEFAULT and is_plain(values[0].value):
                yield Fact(key, UNKNOWN, values[0].origin, rank)


def _facts(key: Key, values: list[Fact], rank: int) -> Iterator[Fact]:
    return (Fact(key, plain(fact.value), fact.origin, rank) for fact in values)


def constants(code: Evaluator, is_wanted: Callable[[str], bool]) -> Iterator[Fact]:
    """The constants that the program uses from the top of its main module, or of a module of settings."""
    program = code.program
    yield from _nearby_constants(code, is_wanted)
    strangers = _strangers(program)
    for module in (module for module in program.modules if module not in strangers):
        stem = module.document.path.rpartition("/")[2]
        if module is not program.main and not tokens(stem) & {*_RECORD_NAMES, "constants"}:
            continue
        for target, bindings in list(module.bindings.items()):  # as in yacs's `_C.TRAIN.EPOCHS = 300`
            if module is not program.main and "." in target and is_wanted(target.rpartition(".")[2]):
                yield from _facts(key_of(target)[1:], code.assigned(reversed(bindings), list), CONSTANT)
        for name in [name for name in module.bindings if name in program.uses]:
            if is_wanted(name) and not holds_settings(name) and not _is_a_working_value(name, module):
                values = [fact for fact in code.named(name, module) if is_plain(fact.value)]
                is_object = name.lower() in FIXED["objects"]
                if values and (not is_object or all(isinstance(fact.value, str) for fact in values)):
                    yield from _facts(key_of(name), code.named(name, module), CONSTANT)
            elif holds_settings(name) or tokens(name) & _RECORD_NAMES:
                table: Table = {}
                words = tokens(name)
                owner = "deepspeed" if words & {*FIXED["deepspeed"]} else "_".join(sorted(words))
                for fact in code.named(name, module)[:1]:
                    flatten(fact, (owner,), code, table)
                yield from (fact._replace(rank=CONSTANT) for key, fact in table.items() if is_wanted(key[-1]))


def _is_a_working_value(name: str, scope: Scope) -> bool:
    """Whether a variable is counted up in a loop, or set only in loops, and so is no constant."""
    looped = [binding for binding in scope.bindings[name] if LOOPED in binding.guards]
    counts = any(isinstance(b.value, ast.BinOp) and dotted(b.value.left) == name for b in looped)
    return counts or len(looped) == len(scope.bindings[name])


def _nearby_constants(code: Evaluator, is_wanted: Callable[[str], bool]) -> Iterator[Fact]:
    """The constants that the main module imports by name, and the numbers set in its function `main`."""
    program = code.program
    main = program.main.children.get("main", program.main)
    for (module, name), (_, member) in program.links.items():
        if module is program.main and member.isupper() and name in program.uses and is_wanted(name):
            yield from _facts(key_of(name), code.named(name, module), CONSTANT)
    if main is program.main:
        return
    for name in list(main.bindings):
        is_constant = is_wanted(name) and name in main.uses and not _is_a_working_value(name, main)
        values = code.named(name, main) if is_constant else []
        if values and all(type(fact.value) is int and fact.rank == CONSTANT for fact in values):
            yield from _facts(key_of(name), values, CONSTANT)
