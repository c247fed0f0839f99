"""Gathers the settings that a run is given in flags, files and source, in their order of precedence."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slurm_predict.script.knowledge import FIXED, Knowledge
from slurm_predict.script.program import declarations
from slurm_predict.script.program.configs import Configs, References, overlay, under
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, FORCED, Fact, Invocation, Key, key_of
from slurm_predict.script.program.flags import read_arguments, with_files
from slurm_predict.script.program.formats import ENDINGS, Table, ending_of
from slurm_predict.script.program.hydra import Composition
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.module_index import Spot, argument, dotted, entries
from slurm_predict.script.program.possible_values import Holder
from slurm_predict.script.program.tracing import Evaluator, holds_settings
from slurm_predict.script.text import UNKNOWN, Arg, tokens, typed

Names = Mapping[str, frozenset[str]]
_HYDRA_FLAGS = {"config_path": "path", "cp": "path", "config_name": "name", "cn": "name", "config_dir": "dir"}


class Gathered:
    """The facts of one run. Those ranked below `floor` may be overridden by something that was not read."""

    def __init__(self, configs: Configs, program: LocalProgram | None, knowledge: Knowledge) -> None:
        self.configs, self.names, self.kind_of = configs, knowledge.names, knowledge.kind_of
        self.call = call = configs.call
        self.facts: list[Fact] = []
        self.table: Table = {}
        self.groups: list[Fact] = []  # the option chosen in each of Hydra's groups
        self.launcher_file: list[Fact] = []  # all of it, while `facts` has only what the program is told
        self.floor = 0
        self.joined = ""  # one of the answers of `_how_joined`
        self.options: Table = {}
        self._loaded: set[str] = set()  # the options that have named a file
        self.code = Evaluator(program, call, self.setting) if program else None
        self.declared = declarations.declared_options(self.code) if self.code else []
        own = declarations.own_arguments(self.code) if self.code else None
        args = with_files(call.args if own is None else own, call.files)
        self.arguments = read_arguments(list(args), self.declared)
        if self.code and declarations.drops_other_flags(self.code):
            names = {key_of(name.lstrip("-")) for each in self.declared for name in (each.name, *each.flags)}
            self.arguments.facts[:] = [fact for fact in self.arguments.facts if fact.key in names]
        flags = {fact.key: fact for fact in self.arguments.facts}
        defaults = [Fact(key_of(o.name), o.default, o.origin, DEFAULT) for o in self.declared]
        defaults = [fact for fact in defaults if fact.key not in flags]
        self.options = {fact.key: fact for fact in defaults} | flags
        self._launcher_settings()
        self._configuration(flags, defaults)
        self._join(flags, defaults)
        if self.code:
            self.facts += declarations.record_defaults(self.code, bool(self.table))
            self.facts += declarations.constants(self.code, knowledge.may_have_a_role)
            assigned = list(declarations.assigned_beside_merges(self.code, knowledge.may_have_a_role))
            replaced = {(fact.key, fact.rank) for fact in assigned}
            self.facts = [fact for fact in self.facts if (fact.key, fact.rank) not in replaced] + assigned

    def _launcher_settings(self) -> None:
        """Add the settings given to a launcher such as accelerate. They reach the program as defaults."""
        given = {key_of(name): arg for name, arg in self.call.launcher_settings}
        for key, arg in given.items():
            if key == ("config_file",):
                table = self.configs.load(arg.text) or {}
                self.facts += [
                    fact._replace(rank=DEFAULT)
                    for fact in table.values()
                    if fact.key[-1] in FIXED["launcher_keys"] and fact.key[-1:] not in given
                ]
                self.launcher_file += table.values()
                self.configs.missing = False
            elif key[0].endswith("_file"):
                self._load(key[0], arg.text)
            else:
                self.facts.append(Fact(key, typed(arg.text), arg.place.of(arg.text), DEFAULT))

    def _configuration(self, flags: Table, defaults: list[Fact]) -> None:
        """Load the configuration into `table`, and remove from `flags` those that it uses up or overrides."""
        if start := _hydra_start(self.call, self.code, flags):
            folders, name = start
            composition = Composition(self.configs, folders, self.arguments.overrides)
            self.table = composition.compose(name)
            for group, entry in composition.chosen.items():
                flags.pop(key_of(group), None)
                self.groups.append(Fact(key_of(group.replace("/", ".")), entry.option, entry.origin, CONFIG))
            return
        options = [*defaults, *self.arguments.facts]
        named = _named_files(options, self.arguments.operands, self.names)
        for name, option in {name: option for option, name in named}.items():
            before = dict(self.table)
            self._load(option, name)
            if [arg.text for arg in self.arguments.operands[:1]] == ["fit"]:
                # Lightning's command line is read in order, so a file goes over the flags before it.
                at = next((at for at, fact in enumerate(options) if fact.value == name), 0)
                for fact in options[:at]:
                    if flags.get(fact.key) is fact and self.table.get(fact.key) != before.get(fact.key):
                        del flags[fact.key]
        if not self.table and self.code:
            for option, name in dict.fromkeys(_opened_files(self.code, self.names)):
                self._load(option, name)
        inner = self.table.get(("deepspeed",))
        if inner and str(inner.value).endswith(".json"):
            self._load("deepspeed", inner.value)

    def _load(self, option: str, name: str) -> None:
        files, missing = self.call.files, self.configs.missing
        folders = [os.path.dirname(self.call.source.path)] if self.call.source else []
        folders += map(files.path, sorted(self.names["config_folders"]))
        if files.mode(name):
            folders = []
        table = self.configs.load(name, *folders) or {}
        if tokens(option) & {*FIXED["deepspeed"]} or any(key[0] in FIXED["deepspeed_keys"] for key in table):
            # DeepSpeed's file is as binding as a flag. If it is missing, it hides neither model nor length.
            own = under(("deepspeed",), table).values()
            self.facts += [fact._replace(rank=FLAG) for fact in own if fact.value != "auto"]
            self.configs.missing = missing
        else:
            is_a_further_file = bool(self.table) and not self._loaded.isdisjoint((option, "c", "config"))
            if not table and is_a_further_file and not tokens(option) & self.names["not_settings"]:
                self.configs.overridden = True
            self._loaded.add(option)
            overlay(self.table, table)

    def _find_how_joined(self, code: Evaluator) -> None:
        ways = ((_how_joined(spot), spot) for spot in code.program.spots)
        self.joined = next((way for way, spot in ways if way and code.runs(spot) is not False), "")
        if not self.table:
            updates = filter(_takes_a_table, code.program.called("update"))
            if any(code.runs(spot) is not False for spot in updates):
                self.configs.missing = True
        elif not self.joined:
            operations = (place.value for scope in code.program.scopes for place in scope.operations)
            self.joined = next(filter(None, map(_how_merged, operations)), "")

    def _join(self, flags: Table, defaults: list[Fact]) -> None:
        """Rank the configuration, the flags and the defaults as the source does, and set the floor."""
        if self.code:
            self._find_how_joined(self.code)
        is_file_lost = self.configs.missing and self.joined in ("over", "maybe")
        if self.joined in ("defaults", "over", "maybe"):
            self.configs.missing |= not self.table  # the options are joined with a table that was not found
            self.table |= self._from_sections()
        effective = dict(self.table)
        overlay(effective, flags)
        kept = {key: fact for key, fact in effective.items() if key not in flags}
        if self.joined in ("over", "maybe"):
            rank = FORCED if self.joined == "over" else FLAG
            kept = {key: fact._replace(rank=rank) for key, fact in self.table.items()}
        elif self.joined == "under":
            defaults = [fact._replace(rank=FLAG) for fact in defaults if fact.value is not None]
        references = References(effective, self.call)
        self.table = {key: references.resolved(fact) for key, fact in kept.items()}
        self.facts += [*self.table.values(), *map(references.resolved, flags.values()), *defaults]
        if is_file_lost:
            self.floor = FORCED
        elif self.arguments.open_ended or self.configs.overridden:
            self.floor = FLAG
        elif self.configs.missing:
            self.floor = CONFIG
        rewritten = _rewritten(self.code, self.names) if self.code else 0
        if rewritten > CONFIG or not self.table:
            self.floor = max(self.floor, rewritten)

    def _from_sections(self) -> Table:
        """The values of options that the file gives only inside sections. They must agree to be known."""
        nested: dict[Key, list[Fact]] = {key_of(option.name): [] for option in self.declared}
        for key, fact in self.table.items():
            if key[-1:] in nested and not tokens(" ".join(key[:-1])) & self.names["elsewhere"]:
                nested[key[-1:]].append(fact)
        sections = {key[:1] for key in self.table}
        found = {}
        for key, facts in nested.items():
            if facts and key not in sections:
                agree = all(fact.value == facts[0].value for fact in facts)
                found[key] = facts[0]._replace(key=key, value=facts[0].value if agree else UNKNOWN)
        return found

    def data_classes(self) -> tuple[str, ...]:
        """The classes that the configuration names for its data. Their source may divide the batch size."""
        named = (f for key, f in self.table.items() if key[1:] in (("_target_",), ("class_path",)))
        return tuple(fact.value for fact in named if "data" in fact.key[0] and isinstance(fact.value, str))

    def setting(self, source: str, key: Key) -> list[Any]:
        """The values that the source may find when it looks `key` up in its options or its configuration."""
        # A field of a record is filed under the record's name.
        found = [f for f in self.facts if f.key == key or (f.rank < CONFIG and f.key[1:] == key)]
        if not found and key in self.options:  # `facts` is not filled until the files are loaded
            return [self.options[key]]
        if not self.joined and key in self.table:
            if source == "config":
                found = [self.table[key]]
            elif source == "args" and (option := self.options.get(key)) and option.value is not None:
                return [option, self.table[key]]  # either may win, since no join was seen
        if not found and any(fact.key[: len(key)] == key for fact in self.facts):
            return [Holder(source, key)]
        if not found and source == "either":  # the holder may be one section of the configuration
            found = [fact for fact in self.facts if fact.key[-len(key) :] == key]
            found = found if len({fact.key for fact in found}) == 1 else []
        if not found:
            return [] if source == "config" and self.table and not self.floor else [UNKNOWN]
        best = max(fact.rank for fact in found)
        return [fact for fact in found if fact.rank == best] if best >= self.floor else [UNKNOWN]


def _named_files(options: Sequence[Fact], operands: Sequence[Arg], names: Names) -> Iterator[tuple[str, str]]:
    """The configuration files that the arguments name, as pairs of an option's name and a path."""
    has_other_arguments = bool(options) or len(operands) > 1
    for arg in operands:
        is_likely_data = arg.text.endswith(".json") and has_other_arguments
        if (ending_of(arg.text) and not is_likely_data) or arg.text.endswith(FIXED["other_formats"]):
            yield "config", arg.text
    for fact in options:
        if str(fact.value).endswith((".gin", ".jsonnet")):
            yield "config", str(fact.value)
        option, labels = fact.key[-1], tokens(fact.key[-1])
        # `--model.config` configures only a part, but torchtitan's `--job.config_file` configures the whole.
        is_of_a_part = fact.key[:-1] not in ((), ("job",))
        if is_of_a_part or not labels & names["config"] or labels & names["elsewhere"]:
            continue
        for name in fact.value if isinstance(fact.value, list) else [fact.value]:
            if not isinstance(name, str) or (name.endswith(".json") and labels & names["not_settings"]):
                continue
            if ending_of(name):
                yield option, name
            elif name and option in FIXED["always_a_file"]:
                yield option, name if re.search(r"\.[a-zA-Z]{2,7}$", name) else f"{name}.yaml"


def _opened_files(code: Evaluator, names: Names) -> Iterator[tuple[str, str]]:
    """The configuration files that the source opens itself, in the same form as `_named_files`."""
    for spot in code.program.spots:
        if not spot.name.endswith(FIXED["openers"]) or spot.loops:
            continue
        name = code.single(spot.argument(None, 0), spot.scope)
        is_read = str(getattr(spot.argument("mode", 1), "value", "r")).startswith("r")
        if isinstance(name, str) and name.endswith(ENDINGS) and is_read and code.runs(spot) is not False:
            labels = tokens(os.path.splitext(name)[0])
            if (not name.endswith(".json") or labels & names["config"]) and UNKNOWN not in name:
                yield "config", name


def _hydra_start(call: Invocation, code: Evaluator | None, flags: Table) -> tuple[list[str], str] | None:
    """For a Hydra program, return its configuration folders and the name of its first file."""
    mains = code.program.called("main") if code else ()
    spot = next((spot for spot in mains if spot.name == "hydra.main"), None)
    given = {what: str(flags[flag,].value) for flag, what in _HYDRA_FLAGS.items() if (flag,) in flags}
    if spot is None and not ("name" in given and len(given) > 1):
        return None
    below_root = ""  # "conf" in `config_path=str(ROOT / "conf")`
    for at, what in enumerate(("path", "name")):
        if spot and code and (node := spot.argument(f"config_{what}", at)):
            given.setdefault(what, str(code.single(node, spot.scope) or ""))
            texts = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            if what == "path" and len(texts) == 1:
                below_root = str(texts[0])
    home = os.path.dirname(spot.scope.document.path if spot else call.files.path(call.name))
    folders = [call.files.path(given.get("path", "."), home)]
    if below_root and UNKNOWN in given["path"]:
        roots = dict.fromkeys((call.files.cwd, home, os.path.dirname(home)))
        found = [call.files.path(below_root, root) for root in roots if call.files.mode(below_root, root)]
        if len(found) == 1:
            folders = found
    if "dir" in given:
        folders.append(call.files.path(given["dir"]))
    return folders, given.get("name", "")


def _how_joined(spot: Spot) -> str:
    """How this call or loop joins a configuration file with the options, or "" if it does not.

    "defaults"   the file gives the options' defaults
    "by option"  the same, but only a file that an option names can do so
    "over"       the file overrides the options
    "maybe"      the file overrides them under a condition that is not understood
    "under"      every option that has a value overrides the file
    """
    if isinstance(spot.node, ast.For):
        items = spot.node.iter
        is_over_options = isinstance(items, ast.Call) and _is_options(getattr(items.func, "value", None))
        return "under" if is_over_options and any(map(_fills_a_table, ast.walk(spot.node))) else ""
    last, first = spot.name.rpartition(".")[2], argument(spot.node, None, 0)
    if spot.name.startswith("configargparse."):
        return "by option"
    if last == "set_defaults" and any(item.arg is None for item in spot.node.keywords):
        return "defaults"
    if last == "update" and _is_options(getattr(spot.node.func, "value", None)):
        is_written_out = isinstance(first, ast.Dict) or (first is None and "" not in entries(spot.node))
        return "" if is_written_out else "over"
    if last == "update" and _is_options(first) and holds_settings(spot.name.rpartition(".")[0]):
        return "" if "wandb" in spot.name else "under"
    if last != "setattr" or not spot.loops or not dotted(first).endswith(("args", "opt")):
        return ""
    test = spot.guards[-1][0]
    text = "hasattr" if test is None else ast.unparse(test)
    if "argv" in text or "default" in text:
        return "defaults"
    if "getattr" in text and text.endswith("is None"):
        return "under"
    return "over" if text.startswith("hasattr") and " and " not in text else "maybe"


def _how_merged(node: ast.expr | None) -> str:
    """Like `_how_joined`, for `{**vars(args), **table}` and `vars(args) | table` in either order."""
    parts: list[ast.expr] = []
    if isinstance(node, ast.Dict):
        parts = [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        parts = [node.left, node.right]
    if len(parts) < 2:
        return ""
    if _is_options(parts[-1]):
        return "under"
    return "over" if _is_options(parts[-2]) else ""


def _rewritten(code: Evaluator, names: Names) -> int:
    """The lowest rank that can be believed, given how the source changes its parsed options."""
    floor, program = 0, code.program
    for spot in program.called("parse_args", "parse_known_args"):
        if spot.argument("namespace", 1):
            floor = max(floor, CONFIG)
        for later in spot.scope.bindings.get(spot.target, ()):
            if later.line <= spot.node.lineno or code.runs(later) is False:
                continue
            called = getattr(later.value, "func", None)
            if isinstance(later.value, ast.Subscript) or dotted(called) in ("torch.load", "pickle.load"):
                if dotted(later.value) != f"{spot.target}.":  # `args = args[0]` replaces nothing
                    floor = FORCED
            elif tokens(dotted(called)) & names["rewrites"] and code.single(called, later.scope) == UNKNOWN:
                floor = max(floor, CONFIG)
    for target, binding in program.stores.get("", ()):  # as in `vars(args)[key] = value`
        in_main = binding.scope.module is program.main
        if target in ("args.", "opt.") and in_main and code.runs(binding) is not False:
            return max(floor, CONFIG)
    return floor


def _takes_a_table(spot: Spot) -> bool:
    """Whether this is `config.update(other)`, where `other` is neither a literal nor the options."""
    first = spot.argument(None, 0)
    is_other = first is not None and not isinstance(first, ast.Dict) and not _is_options(first)
    return is_other and spot.name.lower() in ("config.update", "cfg.update", "hparams.update")


def _is_options(node: ast.AST | None) -> bool:
    """Whether this is the parsed options as a dict: `vars(args)` or `args.__dict__`."""
    if isinstance(node, ast.Call) and dotted(node.func) == "vars":
        return dotted(argument(node, None, 0)) != "self"
    return dotted(node).endswith(".__dict__") and dotted(node) != "self.__dict__"


def _fills_a_table(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and dotted(node.func) == "setattr":
        return holds_settings(dotted(argument(node, None, 0)))
    is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_store and holds_settings(dotted(node).rstrip("."))
