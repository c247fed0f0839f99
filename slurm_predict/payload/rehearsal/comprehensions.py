"""Comprehensions in a rehearsal: they build grids and tables of loaders, and some are training loops."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import FrameType
from typing import Any, Union

from .calls import Calls
from .shadow import NoBound
from .skipping import Skipper
from .source import end_of_call, header, spans, variables
from .spelling import WORDS
from .values import MOST_LISTED, PLAIN, UNKNOWN, Items, simplified

Comprehension = Union[ast.ListComp, ast.DictComp, ast.GeneratorExp]
_Live = Mapping[str, Any]  # the variables of a comprehension that is under way
FRAME_NAMES = {ast.ListComp: "<listcomp>", ast.DictComp: "<dictcomp>", ast.GeneratorExp: "<genexpr>"}


class _Uncounted(Exception):
    pass


class Comprehensions(Calls):
    running: tuple[Comprehension, _Live] | None = None  # in the statement being resumed

    def _ListComp(self, node: Comprehension) -> Any:
        live = self.running[1] if self.running and self.running[0] is node else None
        if self.resumed and live is None:  # it may have run already
            return self.opaque(node)
        if live is not None:
            self.running = None
        scope, found = self.state.scopes[-1], []  # type: ignore[var-annotated]
        outer, scope.inner = scope.inner, dict(scope.inner)
        try:
            count = self._turns(node, node.generators, live, found)
        except _Uncounted:
            if live is not None:
                raise NoBound(f"the length of the loop at {self.place(node)} is not known") from None
            return self.opaque(node)
        finally:
            scope.inner = outer
        if live is not None or not count:
            return UNKNOWN
        if isinstance(node, ast.DictComp):
            is_known = count == len(found) and all(type(key) in PLAIN for key, _ in found)
            return dict(found) if is_known else UNKNOWN
        return found if count == len(found) and any(each is not UNKNOWN for each in found) else Items(count)

    _DictComp = _ListComp

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        """A generator expression is followed only where it is certain to be read to its end."""
        reads_all = getattr(node.func, "id", "") in WORDS["reads_it_all"] and not node.keywords
        if reads_all and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
            return [self._ListComp(node.args[0])], {}
        return super().arguments(node)

    def _turns(
        self, node: Comprehension, clauses: list[ast.comprehension], live: _Live | None, found: list[Any]
    ) -> int:
        """Returns the number of elements. Those that were not skipped over go to `found`."""
        if not clauses:
            is_table = isinstance(node, ast.DictComp)
            found.append((self.value(node.key), self.value(node.value)) if is_table else self.value(node.elt))  # type: ignore[union-attr]
            return 1
        clause, *deeper = clauses
        resumed, self.resumed = self.resumed, None
        items = self.items(self.value(clause.iter) if live is None else self.recall(clause.iter))
        self.resumed = resumed
        index = 0 if live is None else items.find(_current(clause.target, live))
        if index is None or type(items.length) is not int or items.ceiling:
            raise _Uncounted
        is_plain = not clause.ifs and not deeper
        if items.length > MOST_LISTED and not (items.steady and is_plain):
            raise _Uncounted
        self.fixed(items.length)
        count, skipper = 0, Skipper(self.state)
        while index < items.length:
            self.state.spend()
            self._bind(clause.target, items.item(index))
            if live is not None or all(map(self._passes, clause.ifs)):
                count += self._turns(node, deeper, live, found)
            if live is not None and self.resumed:
                raise _Uncounted  # the call that is under way was not met
            skipped = int(skipper.skip(items.length - index - 1)) if items.steady and is_plain else 0
            live, count, index = None, count + skipped, index + 1 + skipped
        if items.source is not None and self.state.changed(items.source):
            raise _Uncounted
        return count

    def _passes(self, condition: ast.expr) -> bool:
        truth = self.test(condition)
        if truth is None:
            raise _Uncounted
        return truth

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.state.scopes[-1].inner[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, each in zip(target.elts, self.unpacked(value, target.elts)):
                self._bind(part, each)
        else:
            raise _Uncounted


def under_way(
    statement: ast.stmt, frame: FrameType, own_frame: FrameType | None, live: dict[str, Any]
) -> tuple[Comprehension, _Live] | None:
    """The comprehension that `frame` is in, and its variables.

    From Python 3.12 only a generator expression has its `own_frame`. The variables of the others hide those
    of the function in `live`, and are taken out of it.
    """
    found = [p for p in header(statement) if isinstance(p, (ast.ListComp, ast.DictComp, ast.GeneratorExp))]
    if own_frame:
        code, live = own_frame.f_code, variables(own_frame)
        found = [n for n in found if (FRAME_NAMES[type(n)], n.lineno) == (code.co_name, code.co_firstlineno)]
        found = [node for node in found if _targets(node).issubset(live)]
        return (found[0], live) if len(found) == 1 else None
    place = end_of_call(frame)
    found = [node for node in found if place and spans(node, place)]
    if len(found) != 1 or not place or live is frame.f_globals:
        return None
    (node,) = found
    if any(spans(part, place) for clause in node.generators for part in (clause.iter, *clause.ifs)):
        return None
    return node, {name: live.pop(name, UNKNOWN) for name in _targets(node)}


def _targets(node: Comprehension) -> set[str]:
    parts = (part for clause in node.generators for part in ast.walk(clause.target))
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _current(target: ast.expr, live: _Live) -> Any:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(_current(part, live) for part in target.elts)
    return simplified(live.get(getattr(target, "id", ""), UNKNOWN))
