"""All that one run of a program is told, in the program's own order of precedence."""

import ast
import os
from collections.abc import Callable
from typing import Any

from slurm_predict.script.files import Document
from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.program.configs import Configs, References, overlay, under
from slurm_predict.script.program.declarations import (
    config_table,
    constants,
    declared_options,
    record_defaults,
)
from slurm_predict.script.program.facts import CONFIG, DEFAULT, FLAG, FORCED, Fact, Key, key_of, tokens, typed
from slurm_predict.script.program.flags import read_arguments
from slurm_predict.script.program.formats import ENDINGS, Table
from slurm_predict.script.program.hydra import Composition
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.source import Program, dotted, parse_module
from slurm_predict.script.program.values import Evaluator, Holder, argument, call_of, holds_settings
from slurm_predict.script.text import UNKNOWN

_DEEPSPEED_KEYS = ("zero_optimization", "train_micro_batch_size_per_gpu", "steps_per_print")
_NOT_SETTINGS = {
    "model",
    "tokenizer",
    "data",
    "dataset",
    "accelerate",
    "fsdp",
    "peft",
    "lora",
    "file",
    "path",
}
_LOADERS = ("open", "OmegaConf.load", "Config.fromfile", "merge_from_file")


class Gathered:
    """`facts` are all that was found; `floor` is the least rank that nothing unread can have overridden."""

    def __init__(
        self,
        call: Invocation,
        program: Program | None,
        knowledge: Knowledge,
        is_wanted: Callable[[str], bool],
        parsed: dict[Document, Table | None],
    ) -> None:
        self.call, self.knowledge = call, knowledge
        self.configs = Configs(call.files, knowledge.names["inherits"], self._python_table, parsed)
        self.facts: list[Fact] = []
        self.table: Table = {}
        self.floor, self.merge = FORCED + 1, ""  # until all is gathered, the source can look nothing up
        self.code = Evaluator(program, call, self.setting) if program else None
        self.declared = declared_options(self.code) if self.code else []
        self.arguments = read_arguments(call.args, self.declared)
        flags = {fact.key: fact for fact in self.arguments.facts}
        defaults = [Fact(key_of(o.name), o.default, o.origin, DEFAULT) for o in self.declared]
        self.options = {fact.key: fact for fact in reversed(defaults)} | flags
        self.groups: list[Fact] = []  # Hydra's choices
        self.is_hydra = self._hydra(flags)
        self._files()
        self.merge = self._how_merged()
        self._apply(flags, defaults)
        self.floor = FLAG if self.arguments.open_ended else CONFIG if self.configs.missing else 0
        if self.code:
            self.facts += record_defaults(self.code, is_wanted, bool(self.table))
            self.facts += constants(self.code, is_wanted)

    def _python_table(self, document: Document, inherited: Table) -> Table:
        module = parse_module(document, False, self.call.files.disk.budget)

        def from_base(source: str, key: Key) -> list[Any]:
            return [UNKNOWN]

        files = self.call.files._replace(cwd="/" + UNKNOWN)
        return config_table(Evaluator(Program(module, files, [], frozenset()), self.call, from_base))

    def _hydra(self, flags: Table) -> bool:
        spots = self.code.program.calls.get("main", ()) if self.code else ()
        spot = next((spot for spot in spots if spot.name == "hydra.main"), None)
        typed_ = {
            name: flags[key,].value
            for name in ("path", "name", "dir")
            for key in (f"config_{name}", f"c{name[0]}")
            if (key,) in flags
        }
        if spot is None and not ("name" in typed_ and typed_.keys() & {"path", "dir"}):
            return False
        given = dict(typed_)
        for at, name in enumerate(("path", "name")):
            if spot and self.code and (node := argument(call_of(spot), f"config_{name}", at)):
                given.setdefault(name, self.code.single(node, spot.scope))
        home = os.path.dirname(spot.scope.document.path if spot else self.call.files.path(self.call.name))
        folders = [self.call.files.path(str(given.get("path") or "."), home)]
        folders += [self.call.files.path(str(given["dir"]))] if "dir" in given else []
        composition = Composition(self.configs, folders, self.arguments.overrides)
        self.table = composition.compose(str(given.get("name") or ""))
        for group, entry in composition.chosen.items():
            flags.pop(key_of(group), None)
            self.groups.append(Fact(key_of(group.replace("/", ".")), entry.option, entry.origin, CONFIG))
        return True

    def _files(self) -> None:
        words = self.knowledge.names["config"]
        named = [f for f in (*self.options.values(),) if f.rank < FLAG] + self.arguments.facts
        named += [
            Fact(key_of(name), arg.text, arg.place.origin, FLAG) for name, arg in self.call.launcher_settings
        ]
        wanted = [
            (Fact(("config",), arg.text, arg.place.origin, FLAG), False) for arg in self.arguments.operands
        ]
        wanted += [(fact, True) for fact in named if tokens(fact.key[-1]) & words and len(fact.key) == 1]
        launchers = {arg.text for _, arg in self.call.launcher_settings}
        seen = set()
        for fact, is_named in wanted:
            name = fact.value
            if (
                not isinstance(name, str)
                or name in seen
                or (self.is_hydra and fact.key[0].startswith(("config_", "c")))
            ):
                continue
            seen.add(name)
            is_config = fact.key[-1] in ("config", "cfg", "config_file", "config_path", "cfg_file", "conf")
            if name.endswith((*ENDINGS, ".py")) and (
                is_named or not name.endswith(".json") or len(self.call.args) == 1
            ):
                self._file(fact, name in launchers)
            elif is_named and is_config and name and name not in launchers:
                self._file(fact._replace(value=f"{name}.yaml"), False)
        if not self.table and self.code:
            self._files_in_source(self.code)
        inner = self.table.get(("deepspeed",))
        if inner and isinstance(inner.value, str) and inner.value.endswith(".json"):
            self._file(inner, False)

    def _files_in_source(self, code: Evaluator) -> None:
        for spot in code.program.spots:
            first = argument(call_of(spot), None, 0)
            if spot.name.endswith(_LOADERS) and first and len(call_of(spot).args) + len(spot.loops) <= 2:
                name, mode = (
                    code.single(first, spot.scope),
                    getattr(argument(call_of(spot), "mode", 1), "value", "r"),
                )
                is_config = isinstance(name, str) and (
                    name.endswith((".yaml", ".yml"))
                    or (name.endswith(ENDINGS) and tokens(name) & self.knowledge.names["config"] - {"json"})
                )
                if is_config and str(mode).startswith("r") and code.runs(spot) is not False:
                    self._file(Fact(("config",), name, spot.scope.origin(first), DEFAULT), False)

    def _file(self, fact: Fact, is_launchers: bool) -> None:
        labels = tokens(fact.key[-1])
        if labels & self.knowledge.names["elsewhere"] or (
            labels & _NOT_SETTINGS - {"file", "path"} and fact.value.endswith(".json")
        ):
            return
        if (
            not labels & {"config", "cfg", "conf"}
            and labels & {"file", "path", "json"}
            and fact.value.endswith(".json")
            and not labels & {"deepspeed", "ds"}
        ):
            return
        missing = self.configs.missing
        home = (
            [os.path.dirname(self.call.source.path)]
            if self.call.source and not self.call.files.mode(fact.value)
            else []
        )
        table = self.configs.load(fact.value, *home) or {}
        if labels & {"deepspeed", "ds"} or any(key[0] in _DEEPSPEED_KEYS for key in table):
            # DeepSpeed's file binds as a flag does, and says nothing of the model or the length.
            self.facts += [
                f._replace(rank=FLAG) for f in under(("deepspeed",), table).values() if f.value != "auto"
            ]
            self.configs.missing = missing
        elif is_launchers:
            self.facts += [
                f._replace(rank=DEFAULT)
                for key, f in table.items()
                if key in (("mixed_precision",), ("num_processes",))
                and key[0].replace("_", "-") not in dict(self.call.launcher_settings)
            ]
            self.configs.missing = missing
        else:
            overlay(self.table, table)

    def _how_merged(self) -> str:
        """How the source joins its file and its options: the file as `defaults`, `over` or `under` them, or `maybe` over."""
        for spot in self.code.program.spots if self.code and self.table else ():
            call = call_of(spot)
            owner, _, last = spot.name.rpartition(".")
            receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
            is_vars = isinstance(receiver, ast.Call) and dotted(receiver.func) == "vars"
            first = argument(call, None, 0)
            if last == "set_defaults" and any(item.arg is None for item in call.keywords):
                return "defaults"
            if (last == "setattr" and dotted(first).endswith(("args", "opt")) and spot.loops) or (
                last == "update" and (is_vars or owner.endswith("args.__dict__"))
            ):
                return "maybe" if spot.guards[-1:] not in ((), ((None, True),)) and spot.loops else "over"
            if (
                last == "update"
                and holds_settings(owner)
                and isinstance(first, ast.Call)
                and dotted(first.func) == "vars"
            ):
                return "under"
        return ""

    def _apply(self, flags: Table, defaults: list[Fact]) -> None:
        if self.merge in ("over", "maybe"):
            rank = FORCED if self.merge == "over" else FLAG
            self.table = {key: fact._replace(rank=rank) for key, fact in self.table.items()}
        elif self.merge == "under":
            defaults = [fact._replace(rank=FLAG) for fact in defaults if fact.key not in flags]
        effective = dict(self.table)
        overlay(effective, flags)
        references = References(effective, self.call.variable, self.call.files.disk.budget)
        kept = (
            self.table
            if self.merge in ("over", "maybe")
            else {k: f for k, f in effective.items() if k not in flags}
        )
        self.table = {key: references.resolved(fact) for key, fact in kept.items()}
        self.facts += [*self.table.values(), *map(references.resolved, flags.values())]
        self.facts += [fact for fact in defaults if fact.key not in flags]
        for name, arg in self.call.launcher_settings:
            self.facts.append(Fact(key_of(name), typed(arg.text), arg.place.of(name), DEFAULT))

    def setting(self, source: str, key: Key) -> list[Any]:
        """What the source finds when it looks `key` up."""
        found = [
            fact
            for fact in self.facts
            if fact.key == key or (len(key) == 1 and fact.rank < CONFIG and fact.key[1:] == key)
        ]
        if source == "args" and not self.merge and key in self.options:
            found = [fact for fact in found if fact.rank != CONFIG]
            if key in self.table and self.options[key].rank < FLAG:  # they may be joined in a way not seen
                return [UNKNOWN]
        elif source == "config" and not self.merge and key in self.table:
            found = [self.table[key]]
        if not found:
            if any(fact.key[: len(key)] == key for fact in self.facts):
                return [Holder(source, key)]
            return [] if source == "config" and self.table and not self.floor else [UNKNOWN]
        best = max(fact.rank for fact in found)
        return [fact for fact in found if fact.rank == best] if best >= self.floor else [UNKNOWN]
