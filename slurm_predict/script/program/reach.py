"""Whether a run of a program, with the settings that it is given, gets to a place in its source."""

import ast
import math
from collections.abc import Iterator

from slurm_predict.script.program.facts import CONFIG
from slurm_predict.script.program.source import LOOPED, Binding, Function, Scope, Spot, dotted
from slurm_predict.script.program.values import Evaluator, holds_settings, may_call

# IDLE is in a function that the source never calls, though a framework may.
IDLE, SKIPPED, POSSIBLE, SURE = range(4)
_OUTCOMES = {False: SKIPPED, None: POSSIBLE, True: SURE}
_EXITS = ("exit", "quit", "sys.exit", "os._exit")
_MOST_CALLS = 12  # between the top of a module and the place


class Reach:
    def __init__(self, code: Evaluator) -> None:
        self.code = code
        self._entered: dict[Scope, int] = {}
        self._ends: dict[Scope, float] = {}

    def __call__(self, place: Spot | Binding, depth: int = 0) -> int:
        """Loops are taken to turn."""
        entered = self._enters(place.scope, depth)
        if entered <= SKIPPED:
            return entered
        line = place.node.lineno if isinstance(place, Spot) else place.line
        if place.scope not in self._ends:
            self._ends[place.scope] = self._end(place.scope)
        guards = tuple(guard for guard in place.guards if guard != LOOPED)
        runs = line <= self._ends[place.scope] and self.code.runs(place._replace(guards=guards))
        return min(entered, _OUTCOMES[runs])

    def is_sure(self, place: Spot | Binding) -> bool:
        """Loops aside, it runs if its function does."""
        return bool(self.code.runs(place._replace(guards=tuple(g for g in place.guards if g[0] is not None))))

    def _end(self, scope: Scope) -> float:
        """The first line at which it surely returns or exits."""
        ends = [
            getattr(end.value, "end_lineno", None) or end.line
            for end in scope.returns
            if end.guards and self.code.runs(end)
        ]
        exits = [spot.node.lineno for spot in scope.spots if spot.name in _EXITS and self._is_asked_for(spot)]
        return min((*ends, *exits), default=math.inf)

    def _is_asked_for(self, exit_: Spot) -> bool:
        """An exit that only defaults lead to is an error's, which the run must avoid in some unseen way."""
        tests = (fact for test, _ in exit_.guards for fact in self.code.of(test, exit_.scope))
        return bool(self.code.runs(exit_)) and any(fact.rank >= CONFIG for fact in tests)

    def _enters(self, scope: Scope, depth: int) -> int:
        if scope.parent is None:
            return SURE
        if depth > _MOST_CALLS or not isinstance(scope.node, Function) or scope in self.code.entry_points:
            return POSSIBLE
        if scope not in self._entered:
            self._entered[scope] = IDLE  # a call from within itself is no way in
            self._entered[scope] = max(self._ways_in(scope, scope.parent, depth + 1), default=IDLE)
        return self._entered[scope]

    def _ways_in(self, scope: Scope, parent: Scope, depth: int) -> Iterator[int]:
        program, is_method = self.code.program, isinstance(parent.node, ast.ClassDef)
        name = parent.name if scope.name == "__init__" else scope.name
        is_attribute = is_method and name == scope.name
        aliases = {alias for (_, alias), link in program.links.items() if link == (scope.module, name)}
        for spot in (spot for alias in {name, *aliases} for spot in program.calls.get(alias, ())):
            if may_call(spot, scope):
                yield self(spot, depth)
        # Whoever is handed it may call it.
        handed = [read for read in program.reads(f".{name}") if not _is_a_setting(name, read)]
        for alias in () if is_attribute else {name, *aliases}:
            handed += [read for read in program.reads(alias) if not _is_a_variable(alias, read.scope)]
        yield from (min(POSSIBLE, self(read, depth)) for read in handed)
        is_decorated = isinstance(scope.node, Function) and scope.node.decorator_list
        if is_decorated and not is_method and not program.calls.get(name):
            yield POSSIBLE


def _is_a_variable(name: str, scope: Scope) -> bool:
    parameters = scope.node.args.args if isinstance(scope.node, Function) else []
    return name in scope.bindings or any(parameter.arg == name for parameter in parameters)


def _is_a_setting(name: str, read: Binding) -> bool:
    """`args.train` is not the function of that name."""
    nodes = ast.walk(read.value) if read.value else ()
    return all(
        holds_settings(dotted(n.value)) for n in nodes if isinstance(n, ast.Attribute) and n.attr == name
    )
