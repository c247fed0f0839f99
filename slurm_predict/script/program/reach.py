"""Whether a run of a program, with its settings, gets to a place in its source, and how often."""

import ast
import math
from collections.abc import Iterator

from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import CONFIG
from slurm_predict.script.program.module_index import LOOPED, Binding, Function, Scope, Spot, dotted
from slurm_predict.script.program.tracing import Evaluator, holds_settings, may_call
from slurm_predict.script.text import tokens

# How surely a run gets to a place. IDLE means that the source never calls its function; a framework may.
IDLE, SKIPPED, POSSIBLE, SURE = range(4)
_MOST_CALLS = 12  # the longest chain of calls that is followed from the top of a module


class Reach:
    def __init__(self, code: Evaluator) -> None:
        self.code = code
        self._entered: dict[Scope, int] = {}
        self._ends: dict[Scope, float] = {}

    def __call__(self, place: Spot | Binding, depth: int = 0) -> int:
        """How surely the run gets to `place`, assuming that every loop turns at least once."""
        entered = self._enters(place.scope, depth)
        if entered <= SKIPPED:
            return entered
        line = place.node.lineno if isinstance(place, Spot) else place.line
        if place.scope not in self._ends:
            self._ends[place.scope] = self._end(place.scope)
        guards = tuple(guard for guard in place.guards if guard != LOOPED)
        if line > self._ends[place.scope]:
            return SKIPPED
        runs = self.code.runs(place._replace(guards=guards))
        if runs is None:
            return POSSIBLE
        return entered if runs else SKIPPED

    def is_sure(self, place: Spot | Binding) -> bool:
        """Whether `place` runs whenever its function does, not counting loops and exception handlers."""
        tests = tuple((test, wanted) for test, wanted in place.guards if test is not None)
        return bool(self.code.runs(place._replace(guards=tests)))

    def _end(self, scope: Scope) -> float:
        """The first line at which a function or module is sure to return or exit."""
        returns = [end for end in scope.returns if end.guards and self.code.runs(end)]
        ends = [getattr(end.value, "end_lineno", None) or end.line for end in returns]
        exits = (spot for spot in scope.spots if spot.name in FIXED["exits"])
        ends += [spot.node.lineno for spot in exits if self._is_asked_for(spot)]
        return min(ends, default=math.inf)

    def _is_asked_for(self, exit_: Spot) -> bool:
        """Whether a flag or a file leads to this exit. One that only defaults lead to is an error's exit."""
        tests = (fact for test, _ in exit_.guards for fact in self.code.of(test, exit_.scope))
        return bool(self.code.runs(exit_)) and any(fact.rank >= CONFIG for fact in tests)

    def _enters(self, scope: Scope, depth: int) -> int:
        if scope.parent is None:
            return SURE
        if depth > _MOST_CALLS or not isinstance(scope.node, Function) or scope in self.code.entry_points:
            return POSSIBLE
        if scope not in self._entered:
            self._entered[scope] = IDLE  # so that a recursive call does not count as a way in
            self._entered[scope] = max(self._ways_in(scope, scope.parent, depth + 1), default=IDLE)
        return self._entered[scope]

    def _ways_in(self, scope: Scope, parent: Scope, depth: int) -> Iterator[int]:
        """How surely the run gets to each place that calls the function, or hands it on."""
        program, is_method = self.code.program, isinstance(parent.node, ast.ClassDef)
        name = parent.name if scope.name == "__init__" else scope.name
        is_attribute = is_method and name == scope.name
        aliases = {alias for (_, alias), link in program.links.items() if link == (scope.module, name)}
        for spot in program.called(*{name, *aliases}):
            if may_call(spot, scope):
                yield self(spot, depth)
        # Code that is handed the function as a value may call it.
        handed = [read for read in program.reads(f".{name}") if not _is_a_setting(name, read)]
        if not is_attribute:
            for alias in {name, *aliases}:
                handed += [read for read in program.reads(alias) if not _is_a_variable(alias, read.scope)]
        yield from (min(POSSIBLE, self(read, depth)) for read in handed)
        is_decorated = isinstance(scope.node, Function) and scope.node.decorator_list
        if is_decorated and not is_method and not program.calls.get(name):
            yield POSSIBLE

    def is_repeated(self, spot: Spot, depth: int = 0) -> bool:
        """Whether a place is in a loop, or in a function that is called in a loop or twice in a row."""
        callers = self._callers(spot, depth)
        repeated = [caller for caller in callers if self.is_repeated(caller, depth + 1)]
        sure_scopes = [caller.scope for caller in callers if self.is_sure(caller)]
        is_called_twice = len(set(sure_scopes)) < len(sure_scopes)
        if self._loops(spot) or (callers and len(repeated) == len(callers)):
            return True
        return any(map(self.is_sure, repeated)) or is_called_twice

    def is_in_a_series(self, spot: Spot, words: frozenset[str], depth: int = 0) -> bool:
        """Whether a place runs under a loop with one of `words` in its head, such as `for fold in folds`."""
        loops = [loop for loop in self._loops(spot) if isinstance(loop, ast.For)]
        heads = [head for loop in loops for head in (loop.target, loop.iter)]
        if any(tokens(dotted(node)) & words for head in heads for node in ast.walk(head)):
            return self(spot) != SKIPPED
        return any(self.is_in_a_series(caller, words, depth + 1) for caller in self._callers(spot, depth))

    def _callers(self, spot: Spot, depth: int) -> list[Spot]:
        return self.code.callers(spot.scope) if depth < 3 and spot.scope.parent else []

    def _loops(self, spot: Spot) -> list[ast.AST]:
        """The loops around a place, except those that are known to turn only once."""
        return [loop for loop in spot.loops if not self._turns_once(getattr(loop, "iter", None), spot.scope)]

    def _turns_once(self, items: ast.expr | None, scope: Scope) -> bool:
        if isinstance(items, ast.Call) and dotted(items.func) == "range" and len(items.args) == 1:
            return bool(self.code.single(items.args[0], scope) == 1)
        value = self.code.single(items, scope)
        return isinstance(value, list) and len(value) == 1


def _is_a_variable(name: str, scope: Scope) -> bool:
    parameters = scope.node.args.args if isinstance(scope.node, Function) else []
    return name in scope.bindings or any(parameter.arg == name for parameter in parameters)


def _is_a_setting(name: str, read: Binding) -> bool:
    """Whether `.name` is read only from settings: `args.train` is not the function `train`."""
    nodes = ast.walk(read.value) if read.value else ()
    owners = (node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == name)
    return all(holds_settings(dotted(owner)) for owner in owners)
