"""Whether a run gets to a place in the source more than once."""

import ast

from slurm_predict.script.program.facts import tokens
from slurm_predict.script.program.module_index import Spot, dotted
from slurm_predict.script.program.reach import SKIPPED, Reach


def is_repeated(reach: Reach, spot: Spot, depth: int = 0) -> bool:
    """Whether a place is in a loop, or in a function that is called in a loop or twice in a row."""
    callers = _callers(reach, spot, depth)
    repeated = [caller for caller in callers if is_repeated(reach, caller, depth + 1)]
    sure_scopes = [caller.scope for caller in callers if reach.is_sure(caller)]
    is_called_twice = len(set(sure_scopes)) < len(sure_scopes)
    if _loops(reach, spot) or (callers and len(repeated) == len(callers)):
        return True
    return any(map(reach.is_sure, repeated)) or is_called_twice


def is_in_a_series(reach: Reach, spot: Spot, words: frozenset[str], depth: int = 0) -> bool:
    """Whether a place runs under a loop with one of `words` in its head, such as `for fold in folds`."""
    for loop in _loops(reach, spot):
        if isinstance(loop, ast.For):
            head = (*ast.walk(loop.target), *ast.walk(loop.iter))
            if any(tokens(dotted(node)) & words for node in head):
                return reach(spot) != SKIPPED
    return any(is_in_a_series(reach, caller, words, depth + 1) for caller in _callers(reach, spot, depth))


def _callers(reach: Reach, spot: Spot, depth: int) -> list[Spot]:
    return reach.code.callers(spot.scope) if depth < 3 and spot.scope.parent else []


def _loops(reach: Reach, spot: Spot) -> list[ast.AST]:
    """The loops around a place, except those that are known to turn only once."""

    def turns_once(items: ast.expr | None) -> bool:
        if isinstance(items, ast.Call) and dotted(items.func) == "range" and len(items.args) == 1:
            return bool(reach.code.single(items.args[0], spot.scope) == 1)
        value = reach.code.single(items, spot.scope)
        return isinstance(value, list) and len(value) == 1

    return [loop for loop in spot.loops if not turns_once(getattr(loop, "iter", None))]
