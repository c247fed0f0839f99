"""Calling the user's own functions in a rehearsal."""

from __future__ import annotations

import ast
import functools
import inspect
import types
from typing import Any

from .expressions import Expressions
from .relevance import Relevance
from .shadow import ShadowState
from .source import Function, Program
from .values import UNKNOWN, attempt

UNPACKED = "*"  # among keywords: something unknown was unpacked, so all further parameters are unknown
_MOST_WRAPPERS = 8


class Functions(Expressions):
    """A subclass runs their bodies."""

    def __init__(self, state: ShadowState, program: Program, relevance: Relevance) -> None:
        super().__init__(state)
        self.program, self.relevance = program, relevance

    def enter(self, function: Function, values: dict[str, Any], module: dict[str, Any]) -> Any:
        raise NotImplementedError

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        for arg in node.args:
            value = self.value(arg.value if isinstance(arg, ast.Starred) else arg)
            if isinstance(arg, ast.Starred) and type(value) not in (tuple, list):
                keywords[UNPACKED] = UNKNOWN
            elif not keywords:
                args += value if isinstance(arg, ast.Starred) else [value]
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
    signature: ast.arguments = function.node.args  # type: ignore[attr-defined]
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    values: dict[str, Any] = {}
    if UNPACKED not in keywords:
        literals = [each.value if isinstance(each, ast.Constant) else UNKNOWN for each in signature.defaults]
        values.update(zip(reversed(names), reversed((real.__defaults__ or ()) if real else literals)))
        values.update((real and real.__kwdefaults__) or {})
        if signature.vararg:
            values[signature.vararg.arg] = tuple(args[len(names) :])
        if signature.kwarg:
            named = {*names, *(each.arg for each in signature.kwonlyargs)}
            values[signature.kwarg.arg] = {key: each for key, each in keywords.items() if key not in named}
    return {**values, **dict(zip(names, args)), **keywords}
