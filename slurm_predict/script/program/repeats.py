"""Whether a place in the source is come to more than once."""

import ast

from slurm_predict.script.program.facts import tokens
from slurm_predict.script.program.reach import SKIPPED, Reach
from slurm_predict.script.program.source import Spot, dotted


def is_repeated(reach: Reach, spot: Spot, depth: int = 0) -> bool:
    callers = _callers(reach, spot, depth)
    looped = [caller for caller in callers if is_repeated(reach, caller, depth + 1)]
    in_turn = [caller.scope for caller in callers if reach.is_sure(caller)]
    return (
        bool(_loops(reach, spot))
        or 0 < len(looped) == len(callers)
        or any(map(reach.is_sure, looped))
        or len(set(in_turn)) < len(in_turn)
    )


def is_in_a_series(reach: Reach, spot: Spot, words: frozenset[str], depth: int = 0) -> bool:
    """It runs under a loop with one of these words in its head."""
    heads = [
        part for loop in _loops(reach, spot) if isinstance(loop, ast.For) for part in (loop.target, loop.iter)
    ]
    if any(tokens(dotted(node)) & words for head in heads for node in ast.walk(head)):
        return reach(spot) != SKIPPED
    return any(is_in_a_series(reach, caller, words, depth + 1) for caller in _callers(reach, spot, depth))


def _callers(reach: Reach, spot: Spot, depth: int) -> list[Spot]:
    return reach.code.callers(spot.scope) if depth < 3 and spot.scope.parent else []


def _loops(reach: Reach, spot: Spot) -> list[ast.AST]:
    """Those around it, but for any that is known to turn once."""

    def turns_once(items: ast.expr | None) -> bool:
        if isinstance(items, ast.Call) and dotted(items.func) == "range" and len(items.args) == 1:
            return bool(reach.code.single(items.args[0], spot.scope) == 1)
        value = reach.code.single(items, spot.scope)
        return isinstance(value, list) and len(value) == 1

    return [loop for loop in spot.loops if not turns_once(getattr(loop, "iter", None))]
