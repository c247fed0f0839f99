"""Whether a program trains, and if so the record of its training."""

import ast
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Origin, Training
from slurm_predict.resources import shipped_table
from slurm_predict.script.files import Document
from slurm_predict.script.knowledge import FILE, FIXED, Knowledge
from slurm_predict.script.program import training_settings
from slurm_predict.script.program.choice import Choice, Chooser, value_of
from slurm_predict.script.program.configs import Configs
from slurm_predict.script.program.departures import departures
from slurm_predict.script.program.facts import CONFIG, FLAG, LIBRARY, Fact, Invocation, key_of
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.hydra import multirun
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.meanings import Vocabulary, frameworks_in_use
from slurm_predict.script.program.module_index import Scope, argument, dotted, parse_module
from slurm_predict.script.program.purpose import Purpose, holds_commands
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN, known, shown, tokens, typed

_AS_NAMED = ("dataset", "samples", "optimizer", "input_size", "loader_workers")
_MOST_NAMES_FOLLOWED = 4


class Judge:
    """Called with one run of a program, it returns the kind of finding and the trainings that it starts."""

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.programs: dict[object, LocalProgram | None] = {}
        self.modules: dict[Document, Scope] = {}
        self.parsed: dict[Document, Table | None] = {}

    def __call__(self, call: Invocation) -> tuple[str, list[Training]]:
        runs, is_counted = multirun(call.args)
        verdicts = [self._judge(call._replace(args=args)) for args in runs]
        found = [training for _, training in verdicts if training]
        if not is_counted:
            found = [replace(training, repeats=None) for training in found]
        first_kind, _ = verdicts[0]
        return first_kind, found

    def _program(self, call: Invocation, targets: tuple[str, ...] = ()) -> LocalProgram | None:
        """Parse the program's source, once for each job. It is None if that cannot be read."""
        if call.source is None:
            return None
        key = (call.source, call.files.cwd, targets)
        if key not in self.programs:
            try:
                if call.source not in self.modules:
                    self.modules[call.source] = parse_module(call.source, True, call.files.disk.budget)
                libraries = self.knowledge.names["libraries"]
                self.programs[key] = LocalProgram(self.modules[call.source], call, libraries, *targets)
            except ValueError as error:
                call.files.disk.notes.append(f"{call.source.origin.place} was not read: {error}")
                self.programs[key] = None
        return self.programs[key]

    def _judge(self, call: Invocation) -> tuple[str, Training | None]:
        call.files.disk.budget.spend(40 + len(call.args))
        program = self._program(call)
        notes = len(call.files.disk.notes)
        gathered = Gathered(Configs(call, self.knowledge, self.parsed), program, self.knowledge)
        call.files.disk.budget.spend(len(gathered.facts) // 4 + (len(program.spots) // 8 if program else 0))
        choose = self._chooser(call, gathered)
        stated = training_settings.gpus_used(choose, call)
        allocated = call.gpus_per_node * call.nodes if call.gpus_per_node and call.nodes else None
        uses = None
        if gathered.code and (program := self._program(call, gathered.data_classes())):
            gathered.code.begin(program, stated.value if stated else allocated)
            uses = Uses(gathered.code, self.knowledge)
            choose.add_uses(uses)
            stated = training_settings.gpus_used(choose, call)
        kind = Purpose(choose).kind()
        if kind not in ("training", "likely", "hidden", "unlikely"):
            del call.files.disk.notes[notes:]
            return kind, None
        found = training_settings.batches(choose, stated.value if stated else allocated)
        found |= training_settings.length(choose, uses, found["grad_accum"])
        found["workload"] = training_settings.workload(choose)
        found["precision"] = training_settings.precision(choose)
        found["seq_len"] = choose("seq_len") or choose("token_limit")
        found |= {"gpus": stated, **{name: choose(name) for name in _AS_NAMED}}
        chosen = {name: choice for name, choice in found.items() if choice}
        training = _record(choose, chosen, certain=kind in ("training", "likely"))
        return "work" if kind == "unlikely" else kind, training

    def _chooser(self, call: Invocation, gathered: Gathered) -> Chooser:
        """Make a chooser that knows the words and the defaults of the frameworks that the program uses."""
        keys = {part for fact in gathered.facts for part in (fact.key[0], fact.key[-1])}
        keys.update(f"{fact.key[-1]}={fact.value}" for fact in gathered.arguments.facts)
        imports = []
        if gathered.code:
            program = gathered.code.program
            keys.update(program.main.bindings)
            imports = [full for module in program.modules for _, full in module.imports.values()]
        frameworks = frameworks_in_use(self.knowledge, os.path.basename(call.name), keys, imports)
        origin, defaults = Origin("the framework's default"), []
        for framework in frameworks:
            for entry in framework.lists.get("defaults", ()):
                name, _, text = entry.partition("=")
                defaults.append(Fact(key_of(name), typed(text), origin, LIBRARY))
        return Chooser(gathered, Vocabulary(self.knowledge, frameworks), defaults)


def _record(choose: Chooser, found: dict[str, Choice], certain: bool) -> Training:
    call, uses = choose.call, choose.uses
    values = {name: choice.value for name, choice in found.items() if choice.value is not None}
    origins = {name: found[name].origin for name in values}
    written = values.get("workload")
    if written:
        values["workload"] = written.lower()
    words = [arg.text for arg in call.args]
    for name in ("resumes", "stops_early"):
        if signs := _turned_on_by(choose, name):
            values[name], origins[name] = True, signs[0].origin
            if name == "resumes":
                values["resumes_itself"] = any(_names_its_latest(sign.value, words) for sign in signs)
    if uses and (stoppers := uses.calls("EarlyStopping", "EarlyStoppingCallback", "EarlyStopper")):
        values["stops_early"], origins["stops_early"] = True, stoppers[0].scope.origin(stoppers[0].node)
    modules = uses.code.program.modules if uses else []
    if any(_resumes_unasked(module.document.text) for module in modules):
        values["resumes_unasked"] = True
        # The examples of Transformers look for their last checkpoint unless they are told to overwrite it.
        values.setdefault("resumes_itself", "--overwrite_output_dir" not in words)
    paths = [*(module.document.path for module in modules), *choose.gathered.configs.paths]
    paths += call.files.disk.consulted
    files = [path for path in dict.fromkeys(paths) if path and known(path) and path not in call.files.written]
    limit = value_of(choose("epoch_limit"))  # a number of batches, or their share
    share = limit if isinstance(limit, float) else 1
    return Training(
        **values,
        epoch_passes=share * (value_of(choose("epoch_repeats")) or 1),
        epoch_batches=limit if isinstance(limit, int) else None,
        departures=departures(call, choose, uses, found.get("gpus")),
        model_parallel=training_settings.model_parallel(choose) or 1,
        repeats=1 if _trains_once(call, choose, uses, certain) else None,
        overridable=choose.gathered.arguments.overridable,
        origins=origins,
        conflicts={name: choice.rivals for name, choice in found.items() if choice.rivals},
        origin=call.origin,
        cwd=call.files.cwd if known(call.files.cwd) else None,
        program=_program_path(call),
        arguments=tuple(arg.text if known(arg.text) else None for arg in call.args),
        files=tuple(files),
        container=call.container,
        certain=certain,
        workload_written=written,
        makes_folder=_unguarded_mkdir(uses.code.program) if uses else None,
    )


def _program_path(call: Invocation) -> str:
    """The path of the program's file, or its name as written if it has no known file."""
    path = ""
    if call.source:
        path = call.source.path
    elif call.name.endswith(".py") or "/" in call.name:
        path = call.files.located(call.name)
    return path if path and known(path) else shown(call.name)


def _turned_on_by(choose: Chooser, role: str) -> list[Fact]:
    """The facts that turn a switch on, or may do so, and that no other of their name overrides."""
    by_rank = sorted((fact for fact, _ in choose.named[role]), key=lambda fact: fact.rank)
    top_rank = {fact.key[-1]: fact.rank for fact in by_rank}
    standing = [fact for fact, _ in choose.named[role] if fact.rank == top_rank[fact.key[-1]]]
    on = [fact for fact in (*standing, *choose.used[role]) if choose.vocabulary.meaning(role, fact)]
    # An unknown value is worth reporting only if a flag or a file gives it.
    return [fact for fact in on if fact.value != UNKNOWN or fact.rank >= CONFIG]


def _trains_once(call: Invocation, choose: Chooser, uses: Uses | None, certain: bool) -> bool:
    """False if the program may train several times: over a sweep, folds, seeds or phases."""
    keys = {fact.key[:2] for fact in choose.gathered.facts}
    if ("hydra", "sweeper") in keys and keys & {("m",), ("multirun",), ("hydra", "mode")}:
        return False
    if not (uses and uses.phases):  # the source shows no training loop, so go by the settings
        several = choose.by_name("several")
        if several and several.value != 1 and not choose.named["one_of_several"]:
            return False
        if _has_several_parts(choose):
            return False
    if uses:
        return uses.trains_once() and not uses.values.get("several")
    return certain or not holds_commands(call)


def _has_several_parts(choose: Chooser) -> bool:
    """Whether a flag lists several values where a training takes one, or two phases each have a length."""
    once = (fact for role in ("seed", "learning_rate", "workload") for fact, _ in choose.named[role])
    if any(isinstance(fact.value, list) and len(fact.value) > 1 and fact.rank == FLAG for fact in once):
        return True
    lengths = (*choose.named["epochs"], *choose.named["steps"])
    sections = {fact.key[:-1] for fact, _ in lengths if len(fact.key) > 1}
    words = choose.vocabulary.names["phases"]
    return len([section for section in sections if tokens(" ".join(section)) & words]) > 1


@lru_cache(maxsize=64)  # every turn of a loop asks about the same source
def _resumes_unasked(source: str) -> bool:
    """Whether the source looks for a checkpoint and loads it, without a setting that asks for that."""
    signs = {name for name, sign in shipped_table(FILE)["fixed_resuming"].items() if re.search(sign, source)}
    restores = signs >= {"loads", "takes_a_position", "looks_first"}
    return "finds_its_last" in signs or (restores and "asks_first" not in signs)


def _names_its_latest(value: object, arguments: Sequence[str]) -> bool:
    """Whether the value of a setting such as `--resume` follows the checkpoints that the run writes."""
    if not isinstance(value, str):
        return value == 1
    name = os.path.basename(value.rstrip("/"))
    if tokens(name) & set(FIXED["latest"]):
        return True
    # In `--output out --resume out/checkpoint.pth` the run overwrites the file that it starts from.
    given = [word.rpartition("=")[2].rstrip("/") for word in arguments]
    if "/" in value and os.path.dirname(value) in given and not re.search(r"\d", name):
        return True
    return given.count(value.rstrip("/")) > 1  # as in Megatron's `--save out --load out`


def _unguarded_mkdir(program: LocalProgram) -> Origin | None:
    """Where the main module makes a folder of a fixed name, and would raise if it were there already."""
    if "rmtree" in program.uses:
        return None
    for spot in program.called("mkdir", "makedirs"):
        call = spot.call
        if spot.scope.module != program.main or spot.guards or argument(call, "exist_ok", 2):
            continue
        if spot.name in ("os.mkdir", "os.makedirs"):
            path = argument(call, None, 0)
        elif isinstance(call.func, ast.Attribute) and not call.args:
            path = call.func.value
        else:
            continue
        if path and _is_fixed(path, spot.scope, program) and not _is_caught(call, spot.scope):
            return program.main.origin(call)
    return None


def _is_caught(call: ast.Call, scope: Scope) -> bool:
    handlers = (node for node in ast.walk(scope.node) if isinstance(node, ast.Try | ast.With))
    return any(node.lineno <= call.lineno <= (node.end_lineno or 0) for node in handlers)


def _is_fixed(path: ast.expr, scope: Scope, program: LocalProgram, depth: int = 0) -> bool:
    """Whether a path is built from constants and the program's arguments alone."""
    parts: Sequence[ast.expr | None]
    match path:
        case ast.Constant():
            return True
        case ast.Attribute(value=ast.Name(id="args"), attr=name):
            return not program.stores.get(name.lower())
        case ast.Name(id=name) if depth < _MOST_NAMES_FOLLOWED:
            bindings = scope.bindings.get(name) or scope.module.bindings.get(name, [])
            parts, depth = [binding.value for binding in bindings], depth + 1
        case ast.Call() if dotted(path.func) in ("Path", "pathlib.Path", "os.path.join", "str"):
            parts = path.args
        case ast.BinOp():
            parts = [path.left, path.right]
        case ast.JoinedStr():
            parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in path.values]
        case _:
            return False
    return bool(parts) and all(part and _is_fixed(part, scope, program, depth) for part in parts)
