"""Which statements can bear on the number of steps."""

from __future__ import annotations

import ast
import builtins

from .call_graph import CallGraph, Facts
from .carriers import Carriers
from .source import Function, Program, header, last_name, statements
from .spelling import PATTERNS, WORDS, is_property, may_optimize, may_train_elsewhere

_LEAVE = (ast.Break, ast.Return)


class Relevance(CallGraph):
    """`site` is the call that takes the step."""

    def __init__(
        self, program: Program, carriers: Carriers, running: list[tuple[Function, ast.stmt]], site: ast.Call
    ) -> None:
        super().__init__(program, [function for function, _ in running] + carriers.training)
        self._site = site
        # Elsewhere, what is loaded by a computed name is taken to be a model or a data set.
        near = (f for f in self._of if any(f.file == each.file for each, _ in running))
        made = (call for function in near for call in self._calls_of(function))
        self.suspects = carriers.suspects | {call for call in made if self._loads(call)}
        # Fields that change out of the rehearsal's sight: on a signal, or as a model counts its own calls.
        forwards = statements(node for each in program.named.get("forward", ()) for node in each.body)
        counted = (node.target for node in forwards if isinstance(node, ast.AugAssign))
        self.volatile = self.fields_written(self._handlers)
        self.volatile |= {target.attr for target in counted if isinstance(target, ast.Attribute)}
        seeds = {node for _, node in running} | {f.node for f in self._facts.values() if self._may_step(f)}
        self._stepping = self._spread(seeds)
        self._training = self._likely_stepping(seeds, {function for function, _ in running})
        self._yielding = {up.node for facts in self._facts.values() if facts.yields for up in facts.upward}
        self._retried = {name for facts in self._facts.values() for name in self._retries(facts)}
        leaving = {node for node, facts in self._facts.items() if self._leaves(facts)}
        self._exiting, self._likely_exiting = self._spread(leaving), self._spread(leaving, self._named)
        self.validating = self._validation_loops()
        self.sizing = self._sizing()
        self.wanted: set[Function] = set()  # whose result is needed
        self.made: set[str] = set()  # the trainers' classes, if the rehearsal may have to make one
        self.kept = self._keep(self._past(running))

    def steps(self, node: ast.stmt | Function) -> bool:
        if isinstance(node, Function):
            return any(statement in self._stepping for statement in node.body)
        return node in self._stepping

    def trains(self, function: Function) -> bool:
        """Whether it is likely to take steps, where `steps` also admits far-fetched chains of calls."""
        return any(statement in self._training for statement in function.body)

    def exits(self, function: Function) -> bool:
        return any(statement in self._likely_exiting for statement in function.body)

    def counts(self, node: ast.stmt | Function) -> bool:
        """Whether leaving it early changes a number of steps or of batches."""
        if isinstance(node, Function):
            return self.trains(node) or node.is_generator
        return node in self._training or node in self._yielding

    def enters(self, function: Function) -> bool:
        return function in self.wanted or any(node in self.kept for node in function.body)

    def keeps_its_place(self, generator: Function) -> bool:
        """Whether a generator's conditions read fields that it writes, so that its passes may differ."""
        steering = (f for f in self._of[generator] if isinstance(f.node, (ast.For, ast.While, ast.If)))
        return not self.fields_written([generator]).isdisjoint(name for f in steering for name in f.reads)

    def rewritten(self, loop: ast.For) -> set[str]:
        """Names that the loop's body assigns itself."""
        parts = (part for node in statements(loop.body) for part in header(node))
        return {last_name(part) for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)}

    def _loads(self, call: ast.Call) -> bool:
        evaluates = getattr(call.func, "id", "") == "eval" and not self._named[call]
        return evaluates or last_name(call.func) in ("import_module", "__import__")

    def _sizing(self) -> set[str]:
        """The names on which the length of a loader may depend."""
        names, functions = set(WORDS["sizing"]), list(self._program.named.get("__len__", ()))
        for function in functions:
            reads = {name for facts in self._of[function] for name in facts.reads} - names
            names |= reads
            named = (f for name in reads for f in self._program.named.get(name, ()))
            functions += [f for f in named if f.owner and is_property(f.node)]
            functions += [f for c in self._calls_of(function) for f in self._named[c] if f.name in reads]
        return names - {"self", "len"}

    def _may_step(self, facts: Facts) -> bool:
        if self._site in facts.calls or not self.suspects.isdisjoint(header(facts.node)):
            return True
        return any(may_optimize(call) or may_train_elsewhere(call) for call in facts.calls)

    def _likely_stepping(self, seeds: set[ast.stmt], running: set[Function]) -> set[ast.stmt]:
        """In a large program any function reaches any other through values, so only whole trainings count."""
        by_name = self._spread(seeds, self._named)
        loops: set[ast.stmt] = {node for node in by_name if isinstance(node, (ast.For, ast.While))}
        reaching = self._spread(loops, self._named)
        whole = {self._facts[node].function for node in reaching} - running
        callees = {call: [*named, *whole.intersection(held)] for call, (named, held) in self._found.items()}
        return self._spread(seeds, callees)

    def _validation_loops(self) -> set[ast.stmt]:
        """The innermost loops that run a model, or go over held-out data, and take no step."""
        loops: set[ast.stmt] = set()
        for facts in self._facts.values():
            is_named = isinstance(facts.node, ast.For) and any(map(PATTERNS["held_out"].search, facts.reads))
            if is_named or any(PATTERNS["model"].search(last_name(call.func)) for call in facts.calls):
                loop = next((up.node for up in facts.upward if isinstance(up.node, ast.For)), None)
                if loop and loop not in self._stepping and (is_named or not self._samples_text(loop)):
                    loops.add(loop)
        return loops

    def _samples_text(self, loop: ast.stmt) -> bool:
        """Whether the loop generates text token by token, which costs far less than validating."""
        made = (call for node in statements([loop]) for call in self._facts[node].calls)
        return any(last_name(call.func) == "multinomial" for call in made)

    def _leaves(self, facts: Facts) -> bool:
        node = facts.node
        if isinstance(node, ast.Raise):
            return self.ends_on_purpose(node) or self.is_retried(node)
        return any(last_name(call.func) in WORDS["exits"] for call in facts.calls)

    def _retries(self, facts: Facts) -> set[str]:
        """The exceptions on which a `try` around a training starts it over."""
        node = facts.node
        if not isinstance(node, ast.Try) or self._training.isdisjoint(node.body):
            return set()
        loop = next((up.node for up in facts.upward if isinstance(up.node, (ast.For, ast.While))), None)
        on_success = (*node.body, *node.orelse, *getattr(loop, "body", ()))
        repeats = isinstance(loop, ast.While) or (loop and any(isinstance(n, _LEAVE) for n in on_success))
        return {
            name
            for handler in node.handlers
            if (repeats and not isinstance(handler.body[-1], (*_LEAVE, ast.Raise)))
            or not self._training.isdisjoint(handler.body)
            for name in caught_names(handler)
        }

    def is_retried(self, node: ast.Raise) -> bool:
        return bool(node.exc) and not self._retried.isdisjoint((raised_name(node), "Exception"))

    def ends_on_purpose(self, node: ast.Raise) -> bool:
        name = raised_name(node)
        if not hasattr(builtins, name):
            return name in self.caught or bool(PATTERNS["stops_on_purpose"].search(name))
        is_caught = name in self.caught and not name.endswith("Error")
        return is_caught or name in ("SystemExit", "KeyboardInterrupt")

    def _past(self, running: list[tuple[Function, ast.stmt]]) -> set[Facts]:
        """The statements that will not run again, except those that made a running loop's iterator."""
        past: set[Facts] = set()
        for function, node in reversed(running):
            callers = [call for call, callees in self._callees.items() if function in callees]
            if function.parent and (len(callers) > 1 or function in self._indirect):
                break
            loops = [up for up in self._facts[node].upward if isinstance(up.node, (ast.For, ast.While))]
            line, iterated = (loops[-1].node if loops else node).lineno, {n for up in loops for n in up.reads}
            earlier = (f for f in self._of[function] if 0 < (f.node.end_lineno or 0) < line)
            past.update(facts for facts in earlier if iterated.isdisjoint(facts.writes))
            if loops:
                break
        return past

    def _keep(self, past: set[Facts]) -> set[ast.stmt]:
        everything = [facts for facts in self._facts.values() if facts not in past]
        seeds = self._stepping | self.validating | self._exiting
        kept: set[ast.stmt] = set()
        trainers = self._program.family({f.owner for f in self._of if f.owner and self.trains(f)})
        names = {"__iter__", "__len__", *self.sizing}
        while seeds:
            kept |= self._spread(seeds)
            for facts in (self._facts[node] for node in kept):
                only_backward = isinstance(facts.node, ast.Expr) and "backward" in facts.reads
                only_returns = isinstance(facts.node, ast.Return) and not facts.calls
                if not only_backward and (not only_returns or facts.function in self.wanted):
                    names |= facts.reads
                    if not isinstance(facts.node, ast.Expr) or facts.yields:
                        self.wanted.update(f for call in facts.calls for f in self._callees[call])
            self.wanted.update(f for f in self._of if f.name in names and _is_read_as_value(f))
            if not names.isdisjoint(trainers):
                self.made = trainers
            entered = {self._facts[node].function for node in kept}
            others = (facts for facts in everything if facts.node not in kept)
            seeds = {facts.node for facts in others if self._matters(facts, names, kept, entered)}
        return kept

    def _matters(self, facts: Facts, names: set[str], kept: set[ast.stmt], entered: set[Function]) -> bool:
        if isinstance(facts.node, (ast.Break, ast.Continue)):
            return any(up.node in kept for up in facts.upward if isinstance(up.node, (ast.For, ast.While)))
        if isinstance(facts.node, ast.Return) or facts.yields:
            return facts.function in self.wanted or facts.function in entered
        if facts.function.name == "__init__" and facts.function.owner not in self.made:
            return not names.isdisjoint(facts.foreign)
        if facts.changes_an_alias:
            return True
        # A function's own variables matter only if something else in it does.
        in_use = facts.function in entered or facts.function in self.wanted
        written = facts.writes if in_use else facts.fields | (facts.writes - facts.function.study())
        return not names.isdisjoint(written)


def caught_names(handler: ast.ExceptHandler) -> set[str]:
    return {last_name(part) for part in ast.walk(handler.type or ast.Name("Exception"))}


def raised_name(node: ast.Raise) -> str:
    return last_name(getattr(node.exc, "func", node.exc) or ast.Pass())


def _is_read_as_value(function: Function) -> bool:
    return function.name.startswith("__") or is_property(function.node)
