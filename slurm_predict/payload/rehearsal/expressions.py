"""Expressions of a rehearsal. Whatever would need the program's data or its code to run is UNKNOWN."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable
from typing import Any

from .relevance import Relevance
from .shadow import SHUFFLED, ShadowState
from .source import Function, Program, last_name, whole_of
from .spelling import PATTERNS
from .values import (
    ABSENT,
    PLAIN,
    UNKNOWN,
    Fresh,
    Items,
    attempt,
    attribute,
    element,
    inherited_method,
    is_a,
    is_array,
    is_number,
    parts_of,
    same,
)

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_,
}  # fmt: skip
_ORDER: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_NAMES = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.Load)
_CONTAINERS = (list, tuple, dict, set, frozenset, range, str)
UNPACKED = "*"  # among keywords: something unknown was unpacked, so all further parameters are unknown
_MOST_WRAPPERS = 8


class Expressions:
    """A subclass supplies calls, the bodies of functions, and the hidden work of what cannot be evaluated."""

    def __init__(self, state: ShadowState, program: Program, relevance: Relevance) -> None:
        self.state, self.program, self.relevance = state, program, relevance

    def enter(self, function: Function, values: dict[str, Any], module: dict[str, Any]) -> Any:
        raise NotImplementedError

    def opaque(self, node: ast.AST) -> Any:
        raise NotImplementedError

    def perhaps(self, evaluate: Callable[[ast.AST], Any], node: ast.AST) -> Any:
        """An operand that the data may cause to be skipped."""
        raise NotImplementedError

    def value(self, node: ast.AST) -> Any:
        return getattr(self, f"_{type(node).__name__}", self.opaque)(node)

    def test(self, node: ast.AST) -> bool | None:
        """Unlike a value, a truth may be known when an operand is not: `x and False`."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            truth = self.test(node.operand)
            return None if truth is None else not truth
        if not isinstance(node, ast.BoolOp):
            return self.truth(self.value(node))
        decisive, doubtful = isinstance(node.op, ast.Or), False
        for operand in node.values:
            truth = self.perhaps(self.test, operand) if doubtful else self.test(operand)
            if truth is decisive:
                return decisive
            doubtful |= truth is None
        return None if doubtful else not decisive

    def truth(self, value: Any) -> bool | None:
        if type(value) in (int, float):
            self.state.decisions.append((0, value))
        if type(value) in PLAIN:
            return bool(value)
        if value is UNKNOWN or type(value) in (Items, Fresh):
            return None
        if type(value) in _CONTAINERS:
            return None if self.state.changed(value) else bool(value)
        asks = any(inspect.getattr_static(type(value), name, None) for name in ("__bool__", "__len__"))
        return None if asks and not is_a(value, "torch", "DataLoader") else True

    def fixed(self, *values: Any) -> None:
        """Notes that a result depends on these very numbers, so no iteration that changes them is skipped."""
        self.state.decisions += [(None, value) for value in values if is_number(value)]

    def attribute(self, owner: Any, name: str) -> Any:
        """An attribute as the rehearsal has left it, or ABSENT if the object has none of that name."""
        if owner is UNKNOWN or name == "param_groups":  # a scheduler changes them from outside
            return UNKNOWN
        if type(owner) is Items:
            return (owner.length, *[UNKNOWN] * 4) if name == "shape" and owner.length is not None else UNKNOWN
        if name == "__dict__" and (self.state.fields_set(owner) or self.state.changed(owner)):
            return UNKNOWN
        if type(owner) is super:
            return inherited_method(owner, name)
        if type(owner) is Fresh:
            method = inspect.getattr_static(owner.kind, name, None)
            return types.MethodType(method, owner) if type(method) is types.FunctionType else UNKNOWN
        shadow = self.state.field(vars(owner) if inspect.ismodule(owner) else owner, name)
        is_forgotten = shadow is UNKNOWN and not self.state.was_set(owner, name)
        if is_forgotten and type(inspect.getattr_static(type(owner), name, None)) is types.FunctionType:
            shadow = ABSENT  # a write to some `state["step"]` leaves a scheduler's `step` as it is
        if shadow is not ABSENT and not (shadow is UNKNOWN and self.state.changed(owner)):
            return shadow
        found = attribute(owner, name)
        if found is False and PATTERNS["stop_flag"].fullmatch(name):
            return UNKNOWN
        if type(found) is property:
            return self.invoke(types.MethodType(found.fget or print, owner), [], {})
        survives_a_change = inspect.isroutine(found) or name in ("shape", "dataset")
        return found if shadow is ABSENT or survives_a_change else UNKNOWN

    def element(self, owner: Any, key: Any) -> Any:
        if type(owner) in _CONTAINERS:
            self.fixed(key)
        if type(owner) is list and self.state.was_set(owner, SHUFFLED):
            return UNKNOWN
        if type(key) is slice and not is_array(owner) and self.state.changed(owner):
            return UNKNOWN
        shadow = self.state.field(owner, key) if type(key) in PLAIN and not is_array(owner) else ABSENT
        return element(owner, key) if shadow is ABSENT else shadow

    def assign(self, target: ast.AST, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.state.set_variable(target.id, value)
        elif isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            self.state.set_field(vars(owner) if inspect.ismodule(owner) else owner, target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            function = self.state.scopes[-1].function
            if last_name(target.value) == "__dict__":
                owner = UNKNOWN
            if owner is UNKNOWN and getattr(target.value, "id", "") in function.tables - function.aliases:
                return  # a new table, which is none of those that are known
            if type(key) is str and (type(owner) is dict or element(owner, key) is not ABSENT):
                self.state.set_element(owner, key, value)
            else:
                self.alter(target.value, owner)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, each in zip(target.elts, self.unpacked(value, target.elts)):
                self.assign(part, each)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, UNKNOWN)

    def alter(self, node: ast.expr, value: Any) -> None:
        """Marks a container as changed. If it is unknown, so are the settings that it may be a part of."""
        self.state.change(value)
        origins = self.state.scopes[-1].function.origins
        sources = [node] if value is UNKNOWN else []
        for source in sources:
            is_plain = all(isinstance(each, _NAMES) for each in ast.walk(source))
            found = self.value(source) if is_plain and last_name(source) != "__dict__" else UNKNOWN
            self._spoil(found)
            if isinstance(source, ast.Name):  # a parameter that has since been moved down the tree
                self._spoil(self.state.scopes[-1].live.get(source.id))
            further = (whole_of(source), *origins.get(getattr(source, "id", ""), ()))
            sources += [each for each in further if found is UNKNOWN and each and each not in sources]

    def _spoil(self, settings: Any) -> None:
        waiting = [settings]
        seen = set()
        for each in waiting:
            if id(each) not in seen and (parts := parts_of(each)) is not None:
                seen.add(id(each))
                waiting += [*parts, *(self.state.field(each, name) for name in self.state.fields_set(each))]
                if each is not settings or type(each) is not list:  # a list of batches keeps its length
                    self.state.change(each)

    def unpacked(self, value: Any, targets: list[ast.expr]) -> list[Any]:
        fits = type(value) in (tuple, list) and len(value) == len(targets)
        return list(value) if fits and not self.state.disturbed(value) else [UNKNOWN] * len(targets)

    def arithmetic(self, op: ast.operator, left: Any, right: Any) -> Any:
        kind = type(op)
        if not (is_number(left) and is_number(right) and kind in _ARITHMETIC):
            return left + right if kind is ast.Add and type(left) is type(right) is str else UNKNOWN
        if kind in (ast.Mod, ast.FloorDiv) and type(left) is type(right) is int and right > 0:
            self.state.decisions.append((right, left))
        elif kind not in (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow):
            self.fixed(left, right)
        try:
            result = UNKNOWN if kind is ast.Pow and abs(right) > 64 else _ARITHMETIC[kind](left, right)
        except (ArithmeticError, TypeError):
            return UNKNOWN
        is_huge = type(result) is int and result.bit_length() > 256
        return result if is_number(result) and not is_huge else UNKNOWN

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> bool | None:
        if left is UNKNOWN or right is UNKNOWN:
            never = type(right) is float and right == math.inf and isinstance(op, (ast.Gt, ast.GtE))
            return False if never else None  # an infinite patience
        if isinstance(op, (ast.Is, ast.IsNot)):
            return (left is right) == isinstance(op, ast.Is)
        if isinstance(op, (ast.In, ast.NotIn)):
            found = self._contains(right, left)
            return None if found is None else found == isinstance(op, ast.In)
        if is_number(left) and is_number(right):
            self.state.decisions.append((0, left - right))
            return bool(_ORDER[type(op)](left, right))
        enums = is_a(left, "enum", "Enum") and type(left) is type(right)
        if isinstance(op, (ast.Eq, ast.NotEq)) and (enums or (type(left) in PLAIN and type(right) in PLAIN)):
            return same(left, right) == isinstance(op, ast.Eq)
        return None

    def _contains(self, container: Any, item: Any) -> bool | None:
        if type(container) is type(item) is str:
            return item in container
        if type(container) not in _CONTAINERS or self.state.changed(container) or len(container) > 1000:
            found = element(container, item) if is_a(container, "os", "_Environ") else UNKNOWN
            return None if found is UNKNOWN else found is not ABSENT
        matches = [self.compare(ast.Eq(), item, each) for each in container]
        if True in matches:
            return True
        return None if None in matches else False

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        parts = [self.value(part) for part in node.values]
        return "".join(parts) if all(type(part) is str for part in parts) else UNKNOWN

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        is_bare = node.conversion < 0 and not node.format_spec and not isinstance(node.value, ast.Call)
        value = self.value(node.value) if is_bare else self.opaque(node)
        if is_number(value) and self.state.scopes[-1].inner:  # a key; elsewhere it would hinder skipping
            self.fixed(value)
            return str(value)
        return value

    def _Name(self, node: ast.Name) -> Any:
        return self.state.variable(node.id)

    def _Attribute(self, node: ast.Attribute) -> Any:
        found = self.attribute(self.value(node.value), node.attr)
        return UNKNOWN if found is ABSENT else found

    def _Subscript(self, node: ast.Subscript) -> Any:
        found = self.element(self.value(node.value), self.value(node.slice))
        return UNKNOWN if found is ABSENT else found

    def _Slice(self, node: ast.Slice) -> Any:
        bounds = [None if part is None else self.value(part) for part in (node.lower, node.upper, node.step)]
        # A window that moves through the data is a batch, and its length is of no interest.
        moves = node.lower is not None and node.upper is not None
        if moves or not all(bound is None or type(bound) is int for bound in bounds):
            return UNKNOWN
        self.fixed(*bounds)
        return slice(*bounds)

    def _Tuple(self, node: ast.Tuple | ast.List) -> Any:
        values = tuple(self.value(part) for part in node.elts)
        return UNKNOWN if any(isinstance(part, ast.Starred) for part in node.elts) else values

    def _List(self, node: ast.List) -> Any:
        values = self._Tuple(node)
        # An empty list is about to be filled.
        return list(values) if values and values is not UNKNOWN else UNKNOWN

    def _Dict(self, node: ast.Dict) -> Any:
        pairs: list[tuple[Any, Any]] = []
        for key, part in zip(node.keys, node.values):
            value = self.value(part)
            if key is None and type(value) is dict and not self.state.changed(value):
                pairs += [(each, self.element(value, each)) for each in value]
            else:
                pairs.append((UNKNOWN if key is None else self.value(key), value))
        return dict(pairs) if pairs and all(type(key) in PLAIN for key, _ in pairs) else UNKNOWN

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.arithmetic(node.op, self.value(node.left), self.value(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            truth = self.test(node)
            return UNKNOWN if truth is None else truth
        operand = self.value(node.operand)
        return self.arithmetic(ast.Sub(), 0, operand) if isinstance(node.op, ast.USub) else UNKNOWN

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        doubtful, decisive = False, isinstance(node.op, ast.Or)
        for operand in node.values:
            value = self.perhaps(self.value, operand) if doubtful else self.value(operand)
            truth = self.truth(value)
            if truth is decisive:
                break
            doubtful |= truth is None and operand is not node.values[-1]
        return UNKNOWN if doubtful and value is not decisive else value

    def _Compare(self, node: ast.Compare) -> Any:
        values = [self.value(part) for part in (node.left, *node.comparators)]
        truths = [self.compare(*each) for each in zip(node.ops, values, values[1:])]
        if False in truths:
            return False
        return UNKNOWN if None in truths else True

    def _IfExp(self, node: ast.IfExp) -> Any:
        truth = self.test(node.test)
        return self.opaque(node) if truth is None else self.value(node.body if truth else node.orelse)

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.value(node.value)
        self.assign(node.target, value)
        return value

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        for arg in node.args:
            is_starred = isinstance(arg, ast.Starred)
            value = self.value(arg.value if isinstance(arg, ast.Starred) else arg)
            if is_starred and (type(value) not in (tuple, list) or self.state.disturbed(value)):
                keywords[UNPACKED] = UNKNOWN
            elif not keywords:
                args += value if is_starred else [value]
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif type(value) is dict and not self.state.changed(value):
                keywords.update({key: self.element(value, key) for key in value})
            else:
                keywords[UNPACKED] = UNKNOWN
        return args, keywords

    def own(self, callee: Any) -> Function | None:
        """The user's function that a call would run."""
        real = _unwrapped(callee, self.program)
        function = callee if type(callee) is Function else real and self.program.of_code(real.__code__)
        return function if function and self.relevance.knows(function) else None

    def is_unforeseen(self, callee: Any) -> bool:
        """Whether it is the user's, but was reached in a way that the source did not show."""
        return _unwrapped(callee, self.program) is not None and not self.own(callee)

    def invoke(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        function = self.own(callee)
        if function is None or not self.relevance.enters(function):
            return UNKNOWN
        if type(callee) is functools.partial:
            return self.invoke(callee.func, [*callee.args, *args], {**callee.keywords, **keywords})
        if type(callee) not in (Function, types.FunctionType):
            args = [callee.__self__ if type(callee) is types.MethodType else callee, *args]
        real = _unwrapped(callee, self.program)
        values = _bound(function, real, args, keywords)
        if real is None:  # it was defined during the rehearsal
            return self.enter(function, values, self.state.scopes[-1].module)
        cells = zip(real.__code__.co_freevars, real.__closure__ or ())
        closure = {name: attempt(getattr, cell, "cell_contents") for name, cell in cells}
        return self.enter(function, {**closure, **values}, real.__globals__)


def _unwrapped(callee: Any, program: Program) -> types.FunctionType | None:
    for _ in range(_MOST_WRAPPERS):
        if type(callee) is types.MethodType:
            callee = callee.__func__
        elif type(callee) is functools.partial:
            callee = callee.func
        elif type(callee) is types.FunctionType:
            if program.of_code(callee.__code__):
                return callee
            callee = vars(callee).get("__wrapped__")
        elif callable(callee) and not issubclass(type(callee), (type, types.WrapperDescriptorType)):
            callee = inspect.getattr_static(type(callee), "__call__", None)
        else:
            break
    return None


def _bound(function: Function, real: Any, args: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    signature, names = function.signature, function.positional
    values: dict[str, Any] = {}
    if UNPACKED not in keywords:
        literals = [each.value if isinstance(each, ast.Constant) else UNKNOWN for each in signature.defaults]
        values.update(zip(reversed(names), reversed((real.__defaults__ or ()) if real else literals)))
        values.update((real and real.__kwdefaults__) or {})
        if signature.vararg:
            values[signature.vararg.arg] = tuple(args[len(names) :])
        if signature.kwarg:
            values[signature.kwarg.arg] = {k: v for k, v in keywords.items() if k not in function.parameters}
    return {**values, **dict(zip(names, args)), **keywords}
