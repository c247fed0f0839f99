"""Whether a program trains, and if so the record of its training."""

import os
from dataclasses import replace
from typing import Any

from slurm_predict.records.job import Origin, Training
from slurm_predict.script.files import Document
from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.program import batches, restarts, settings
from slurm_predict.script.program.choice import Choice, Chooser
from slurm_predict.script.program.facts import CONFIG, FLAG, LIBRARY, Fact, key_of, tokens, typed
from slurm_predict.script.program.formats import Table
from slurm_predict.script.program.gather import Gathered
from slurm_predict.script.program.hydra import multirun
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.meanings import Vocabulary, frameworks_in_use
from slurm_predict.script.program.modules import Program
from slurm_predict.script.program.purpose import holds_commands, purpose
from slurm_predict.script.program.source import Scope, parse_module
from slurm_predict.script.program.uses import Uses
from slurm_predict.script.text import UNKNOWN, known, shown

_AS_NAMED = ("dataset", "samples", "optimizer", "input_size", "loader_workers")


class Judge:
    """Called with a program's run, it gives the kind of finding, and its trainings."""

    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge
        self.programs: dict[object, Program | None] = {}
        self.modules: dict[Document, Scope] = {}
        self.parsed: dict[Document, Table | None] = {}

    def __call__(self, call: Invocation) -> tuple[str, list[Training]]:
        runs, is_counted = multirun(call.args)
        verdicts = [self._judge(call._replace(args=args)) for args in runs]
        found = [training for _, training in verdicts if training]
        return verdicts[0][0], found if is_counted else [replace(t, repeats=None) for t in found]

    def _program(self, call: Invocation, targets: tuple[str, ...] = ()) -> Program | None:
        if call.source is None:
            return None
        key = (call.source, call.files.cwd, targets)
        if key not in self.programs:
            home = os.path.dirname(call.source.path) or call.files.cwd
            paths = [path for path in (call.variable("PYTHONPATH") or "").split(":") if path and known(path)]
            roots = dict.fromkeys(
                (
                    home,
                    call.files.cwd,
                    *map(call.files.path, paths),
                    os.path.dirname(home),
                    call.files.path("src"),
                )
            )
            try:
                if call.source not in self.modules:
                    self.modules[call.source] = parse_module(call.source, True, call.files.disk.budget)
                libraries = self.knowledge.names["libraries"]
                self.programs[key] = Program(
                    self.modules[call.source], call.files, list(roots), libraries, targets
                )
            except ValueError as error:
                call.files.disk.notes.append(f"{call.source.origin.place} was not read: {error}")
                self.programs[key] = None
        return self.programs[key]

    def _is_wanted(self, name: str) -> bool:
        return len(name) > 1 and name.lower() in self.knowledge.last_words

    def _judge(self, call: Invocation) -> tuple[str, Training | None]:
        call.files.disk.budget.spend(40 + len(call.args))
        program = self._program(call)
        notes = len(call.files.disk.notes)
        gathered = Gathered(call, program, self.knowledge, self._is_wanted, self.parsed)
        call.files.disk.budget.spend(len(gathered.facts) // 4 + (len(program.spots) // 8 if program else 0))
        choose = self._chooser(call, gathered)
        stated = batches.gpus_used(choose, call)
        allocated = call.gpus_per_node and call.nodes and call.gpus_per_node * call.nodes
        uses = None
        if gathered.code and (program := self._program(call, gathered.data_classes())):
            gathered.code.begin(program, stated.value if stated else allocated)
            choose.add_uses(uses := Uses(gathered.code, self.knowledge))
            stated = batches.gpus_used(choose, call)
        kind = purpose(call, choose, uses)
        if kind not in ("training", "likely", "hidden", "unlikely"):
            del call.files.disk.notes[notes:]
            return kind, None
        found = batches.batches(choose, call, uses, stated.value if stated else allocated)
        found |= settings.length(choose, uses, found["grad_accum"])
        found |= {
            "workload": settings.workload(choose, self._groups(choose)),
            "precision": settings.precision(choose, uses),
            "seq_len": choose("seq_len") or choose("token_limit"),
        }
        found |= {"gpus": stated, **{name: choose(name) for name in _AS_NAMED}}
        return kind.replace("unlikely", "work"), _record(
            call, choose, uses, {k: c for k, c in found.items() if c}, kind in ("training", "likely")
        )

    def _chooser(self, call: Invocation, gathered: Gathered) -> Chooser:
        program = gathered.code.program if gathered.code else None
        keys = {part for fact in gathered.facts for part in (fact.key[0], fact.key[-1])}
        keys.update(f"{fact.key[-1]}={fact.value}" for fact in gathered.arguments.facts)
        keys.update(program.main.bindings if program else ())
        imports = [
            full for module in (program.modules if program else ()) for _, full in module.imports.values()
        ]
        frameworks = frameworks_in_use(self.knowledge, os.path.basename(call.name), keys, imports)
        entries = (
            entry.partition("=") for framework in frameworks for entry in framework.lists.get("defaults", ())
        )
        origin = Origin("the framework's default")
        defaults = [Fact(key_of(name), typed(text), origin, LIBRARY) for name, _, text in entries]
        return Chooser(gathered, Vocabulary(self.knowledge, frameworks), defaults)

    def _groups(self, choose: Chooser) -> list[Choice]:
        chosen = [
            fact
            for fact in choose.gathered.groups
            if (choose.vocabulary.role(fact) or ("",))[0] == "workload"
        ]
        named = [
            fact for fact in chosen if choose.vocabulary.meaning("workload", fact, weak=True) == fact.value
        ]
        return [Choice(fact.value, fact.origin, CONFIG) for fact in named if fact.value]


def _record(
    call: Invocation, choose: Chooser, uses: Uses | None, found: dict[str, Choice], certain: bool
) -> Training:
    values: dict[str, Any] = {
        name: choice.value for name, choice in found.items() if choice.value is not None
    }
    origins = {name: found[name].origin for name in values}
    written = values.get("workload")
    values |= {"workload": written.lower()} if written else {}
    words = [arg.text for arg in call.args]
    for name in ("resumes", "stops_early"):
        facts = [fact for fact, _ in choose.named[name]]
        top = [
            fact for fact in facts if not any(o.key[-1] == fact.key[-1] and o.rank > fact.rank for o in facts)
        ]
        if signs := [
            fact
            for fact in (*top, *choose.used[name])
            if choose.vocabulary.meaning(name, fact) and _counts(fact)
        ]:
            values[name], origins[name] = True, signs[0].origin
            if name == "resumes":
                values["resumes_itself"] = any(restarts.names_its_latest(f.value, words) for f in signs)
    if uses and (stoppers := uses.calls("EarlyStopping", "EarlyStoppingCallback", "EarlyStopper")):
        values["stops_early"], origins["stops_early"] = True, stoppers[0].scope.origin(stoppers[0].node)
    modules = uses.code.program.modules if uses else []
    if any(restarts.resumes_unasked(module.document.text) for module in modules):
        values["resumes_unasked"] = True
        # The examples of Transformers look for their last checkpoint unless they are told to overwrite it.
        values.setdefault("resumes_itself", "--overwrite_output_dir" not in words)
    paths = [*(module.document.path for module in modules), *choose.gathered.configs.paths]
    paths += call.files.disk.consulted
    path = call.source.path if call.source else ""
    is_file = not path and not call.source and (call.name.endswith(".py") or "/" in call.name)
    path = call.files.on_host(call.files.path(call.name)) if is_file else path
    return Training(
        **values,
        model_parallel=batches.model_parallel(choose) or 1,
        repeats=1 if _trains_once(call, choose, uses, certain) else None,
        overridable=choose.gathered.arguments.overridable,
        origins=origins,
        conflicts={name: choice.rivals for name, choice in found.items() if choice.rivals},
        origin=call.origin,
        cwd=call.files.cwd if known(call.files.cwd) else None,
        program=path if path and known(path) else shown(call.name),
        arguments=tuple(arg.text if known(arg.text) else None for arg in call.args),
        files=tuple(
            path for path in dict.fromkeys(paths) if path and known(path) and path not in call.files.written
        ),
        container=call.container,
        certain=certain,
        workload_written=written,
        makes_folder=restarts.unguarded_mkdir(uses.code.program) if uses else None,
    )


def _trains_once(call: Invocation, choose: Chooser, uses: Uses | None, certain: bool) -> bool:
    keys = {fact.key[:2] for fact in choose.gathered.facts}
    if ("hydra", "sweeper") in keys and keys & {("m",), ("multirun",), ("hydra", "mode")}:
        return False
    several = None if uses and uses.phases else choose.by_name("several")
    if several and several.value != 1 and not choose.named["one_of_several"]:
        return False
    if not (uses and uses.phases) and _has_several_parts(choose):
        return False
    if uses:
        return uses.trains_once() and not uses.values.get("several")
    return certain or not holds_commands(call)


def _has_several_parts(choose: Chooser) -> bool:
    """A list stands where one training takes one value, or two phases each have their length."""
    once = (fact for role in ("seed", "learning_rate", "workload") for fact, _ in choose.named[role])
    if any(isinstance(fact.value, list) and fact.value[1:] and fact.rank == FLAG for fact in once):
        return True
    sections = {
        fact.key[:-1] for role in ("epochs", "steps") for fact, _ in choose.named[role] if fact.key[1:]
    }
    return sum(bool(tokens(" ".join(key)) & choose.vocabulary.names["phases"]) for key in sections) > 1


def _counts(fact: Fact) -> bool:
    """A scheduler's patience stops nothing, and a share of 1.0 of the batches is all of them."""
    return not (fact.key[-1] == "limit_train_batches" and fact.value == 1.0) and (
        fact.value != UNKNOWN or fact.rank >= CONFIG
    )
