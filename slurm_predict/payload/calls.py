"""Calls in a rehearsal: those that take a step, the user's functions, and the little that is known of others."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

from .expressions import Expressions
from .iterables import LIBRARY, items_of, length_of
from .passes import Passes
from .relevance import EXITS, READ_ONLY, Relevance, may_optimize, may_train_elsewhere
from .source import Function, Program, last_name
from .state import OTHER_STEPS, PAUSES, STEPS, NoBound, State
from .values import ABSENT, PLAIN, UNKNOWN, Fresh, Items, is_a, is_array, is_number, package_of

PAUSED, SYNCING, LAST_BATCH, _BACKWARDS, _STRAY = (
    (0, name) for name in ("paused", "sync", "last", "back", "stray")
)
_ROUNDING: dict[str, Callable[..., Any]] = {
    "int": int,
    "round": round,
    "ceil": math.ceil,
    "floor": math.floor,
}
_GIVE_SETTINGS = frozenset({"get_rank", "get_world_size", "is_initialized", "is_available", "device_count"})
_HOLD_SETTINGS = ("accelerate", "torch.distributed", "omegaconf")


class Seen:
    """What the hook knows of the running program."""

    def __init__(self, steps: int, optimizer: Any = None) -> None:
        self.steps = steps
        self.optimizer = optimizer  # whose steps are counted; None where backward passes are
        self.companions: set[tuple[str, int]] = set()  # the lines at which other optimizers step
        self.backwards = steps
        self.passes = Passes()


class Exit(Exception):
    """The program ends here."""

    def __init__(self, failure: bool) -> None:
        self.failure = failure


class Calls(Expressions):
    """A subclass runs the bodies of functions."""

    def __init__(
        self, state: State, program: Program, relevance: Relevance, seen: Seen, site: ast.Call
    ) -> None:
        super().__init__(state)
        self.program, self.relevance, self.seen, self.site = program, relevance, seen, site
        self.in_progress: set[ast.Call] = set()  # calls of the statement being resumed that may have begun
        self.resumed: tuple[Function | None, Any] | None = None  # the one that had, and its result
        self.whole_training = False  # the site is a framework's `fit`
        self.certain_site = True  # every call of the site is known to be one step

    def enter(self, function: Function, values: dict[str, Any], closure: dict[str, Any], module: Any) -> Any:
        raise NotImplementedError

    def place(self, node: ast.AST) -> str:
        return f"{self.state.scopes[-1].function.file.rpartition('/')[2]}:{getattr(node, 'lineno', 0)}"

    def opaque(self, node: ast.AST) -> Any:
        for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
            if call is self.site or may_optimize(call):
                raise NoBound(f"steps are taken inside an expression at {self.place(call)}")
            self._unfollowed(call, self.relevance.callees(call))
        return UNKNOWN

    def items(self, value: Any) -> Items:
        if type(value) in (list, dict, set) and self.state.changed(value):
            return Items(None)
        own = type(value) is not Items and self._own(self.attribute(value, "__iter__"))
        if own and own[0].is_generator:
            generated = self.invoke(self.attribute(value, "__iter__"), [], {})
            if type(generated) is Items and generated.length is not None:
                return generated
        return items_of(value, self.seen.passes)

    def _Call(self, node: ast.Call) -> Any:
        self.state.spend()
        name, owner = last_name(node.func), UNKNOWN
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value)
            callee = self.attribute(owner, name)
        else:
            callee = self.value(node.func)
        if type(callee) is Fresh:
            callee = self.attribute(callee, "__call__")
        if self.resumed and (node.end_lineno or 0) < min(call.lineno for call in self.in_progress or [node]):
            return UNKNOWN  # an earlier part of the statement that is being resumed
        args, keywords = self._arguments(node)
        own = self._own(callee)
        if (
            node in self.in_progress
            and self.resumed
            and self._is_resumed(node, own, [*args, *keywords.values()])
        ):
            result, self.resumed = self.resumed[1], None
            if node is self.site and not self.whole_training:
                self._is_counted(node, owner, args)
            return result
        if node is self.site or (not own and may_optimize(node)):
            self._optimize(node, owner, args)
        elif own:
            return self.invoke(callee, args, keywords)
        elif name in EXITS and (owner is UNKNOWN or inspect.ismodule(owner)):
            raise Exit(failure=bool(args) and args[0] is not UNKNOWN and args[0] not in (0, None))
        else:
            result = self._library(callee, owner, name, args, keywords)
            if result is not ABSENT:
                return result
            self._foreign(node, callee, owner, [*args, *keywords.values()])
        if name not in READ_ONLY and self._can_change(owner):
            self.state.change(owner)
        is_own_class = inspect.isclass(callee) and any(self._own(each) for each in vars(callee).values())
        return Fresh(callee) if is_own_class and callee.__mro__[1:] == (object,) else UNKNOWN

    def _arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        """Unpacking what is not known leaves the key "*", which makes all further parameters unknown."""
        args: list[Any] = []
        keywords: dict[str, Any] = {}
        for arg in node.args:
            value = self.value(arg.value if isinstance(arg, ast.Starred) else arg)
            if isinstance(arg, ast.Starred) and type(value) not in (tuple, list):
                keywords["*"] = UNKNOWN
            elif not keywords:
                args += value if isinstance(arg, ast.Starred) else [value]
        for keyword in node.keywords:
            value = self.value(keyword.value)
            spread = type(value) is dict and not self.state.changed(value)
            keywords.update(
                {keyword.arg: value} if keyword.arg else {key: self.element(value, key) for key in value} if spread
                else {"*": UNKNOWN}
            )  # fmt: skip
        return args, keywords

    def _is_resumed(self, node: ast.Call, own: tuple[Function, Any] | None, values: list[Any]) -> bool:
        inner = self.resumed[0] if self.resumed else None
        if inner is None:
            return node is self.site
        if own:
            return own[0] is inner
        handed_over = any((found := self._own(value)) and found[0] is inner for value in values)
        return last_name(node.func) == (inner.owner if inner.name == "__init__" else inner.name) or (
            handed_over and last_name(node.func) in ("spawn", "run", "Fire", "launch", "start_processes")
        )

    def _own(self, callee: Any) -> tuple[Function, Any] | None:
        """The user's function that a call would run, and the real function object if there is one."""
        if type(callee) is Function:
            return callee, None
        for _ in range(8):
            if type(callee) is types.MethodType:
                callee = callee.__func__
            elif type(callee) is functools.partial:
                callee = callee.func
            elif type(callee) is types.FunctionType:
                function = self.program.of_code(callee.__code__)
                if function:
                    return (function, callee) if self.relevance.knows(function) else None
                callee = vars(callee).get("__wrapped__")
            elif callee is UNKNOWN or not callable(callee) or inspect.isclass(callee):
                break
            else:
                callee = inspect.getattr_static(type(callee), "__call__", None)
        return None

    def invoke(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        own = self._own(callee)
        if own is None or not self.relevance.enters(own[0]):
            return UNKNOWN
        if type(callee) is functools.partial:
            return self.invoke(callee.func, [*callee.args, *args], {**callee.keywords, **keywords})
        if type(callee) not in (Function, types.FunctionType):
            args = [callee.__self__ if type(callee) is types.MethodType else callee, *args]
        function, real = own
        signature: ast.arguments = function.node.args  # type: ignore[attr-defined]
        names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        values: dict[str, Any] = {}
        if "*" not in keywords:
            defaults = real.__defaults__ or () if real else [_literal(each) for each in signature.defaults]
            values.update(zip(reversed(names), reversed(defaults)), **(real and real.__kwdefaults__) or {})
            if signature.vararg:
                values[signature.vararg.arg] = tuple(args[len(names) :])
            if signature.kwarg:
                named = {*names, *(each.arg for each in signature.kwonlyargs)}
                values[signature.kwarg.arg] = {
                    key: each for key, each in keywords.items() if key not in named
                }
        values.update(zip(names, args), **keywords)
        if real is None:
            return self.enter(function, values, {}, self.state.scopes[-1].module)
        cells = zip(real.__code__.co_freevars, real.__closure__ or ())
        return self.enter(function, values, {name: _content(cell) for name, cell in cells}, real.__globals__)

    def _is_counted(self, node: ast.Call, owner: Any, args: list[Any]) -> bool:
        optimizer = self.seen.optimizer
        if optimizer is None:
            return node is self.site
        for value in (owner, *args[:1]):  # the optimizer, or a scaler that is given it
            if is_a(value, "accelerate", "AcceleratedOptimizer"):
                return vars(value)["optimizer"] is optimizer and self.state.store.get(SYNCING, True) is True
            if is_a(value, "torch", "Optimizer") and (
                value is optimizer or node is not self.site or self._shared()
            ):
                return value is optimizer and last_name(node.func) != "backward"
        self.certain_site &= node is not self.site or (owner is UNKNOWN and node not in self.in_progress)
        return node is self.site

    def _shared(self) -> bool:
        """Whether optimizers may share the site, as in `for o in optimizers: o.step()`."""
        line = (self.state.scopes[-1].function.file, self.site.lineno)
        return line in self.seen.companions or self.seen.steps == 1

    def _optimize(self, node: ast.Call, owner: Any, args: list[Any]) -> None:
        store = self.state.store
        if node is self.site and self.whole_training:
            raise NoBound(f"{self.place(node)} trains again")
        if self._is_counted(node, owner, args):
            store[STEPS] += 1
            store[OTHER_STEPS] += node is not self.site
            store[PAUSES] += store.get(PAUSED) is True
            store.update({PAUSED: False, _BACKWARDS: 0, _STRAY: 0})
            return
        if last_name(node.func) == "backward":
            key, most = _BACKWARDS, 2 * self.seen.backwards // self.seen.steps + 2
        elif (self.state.scopes[-1].function.file, node.lineno) in self.seen.companions or node is self.site:
            return
        elif owner is UNKNOWN or any(is_a(value, "torch", "Optimizer") for value in (owner, *args[:1])):
            key, most = _STRAY, 3
        else:
            return
        count = store.get(key, 0)
        store[key] = count = 1 if count is UNKNOWN else count + 1
        if self.compare(ast.Gt(), count, most) or self.whole_training:
            raise NoBound(f"more training follows at {self.place(node)}")

    def _foreign(self, node: ast.Call, callee: Any, owner: Any, values: list[Any]) -> None:
        """A call that is not followed: of a library, of a class, or of something that does not exist yet."""
        code = (
            getattr(callee, "__code__", None)
            if type(callee) in (types.FunctionType, types.MethodType)
            else None
        )
        if code and self.program.of_code(code):
            self.state.may_stop(f"what {self.place(node)} calls was not foreseen")
        candidates = [found[0] for value in values if (found := self._own(value))]
        if callee is UNKNOWN or callee is ABSENT or inspect.isclass(callee):
            is_method = isinstance(node.func, ast.Attribute) and not inspect.isclass(callee)
            is_mode = last_name(node.func) in ("train", "eval") and not may_train_elsewhere(node)
            named = self.relevance.callees(node)
            candidates += [
                f
                for f in named
                if not is_mode and (f.owner or not is_method or f.name != last_name(node.func))
            ]
        if (
            not (is_a(owner, "torch", "Module") and last_name(node.func) == "train")
            and package_of(callee) != "sklearn"
        ):
            self._unfollowed(node, candidates)
        if last_name(node.func) == "setattr" and values:
            self.state.change(values[0])

    def _unfollowed(self, node: ast.Call, candidates: list[Function]) -> None:
        if may_train_elsewhere(node) or any(map(self.relevance.steps, candidates)):
            raise NoBound(f"more training may follow at {self.place(node)}")
        if any(map(self.relevance.exits, candidates)):
            self.state.may_stop(f"{self.place(node)} may end the program")
        for name in self.relevance.fields_written(candidates):
            self.state.forget_field(name)

    def _can_change(self, owner: Any) -> bool:
        if owner is UNKNOWN or type(owner) in (*PLAIN, tuple, range, Items) or inspect.ismodule(owner):
            return False
        return not str(type(owner).__module__).startswith(_HOLD_SETTINGS) and not is_a(
            owner, "torch", "DataLoader"
        )

    def _library(self, callee: Any, owner: Any, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        """ABSENT for a call of which nothing is known."""
        if "*" in keywords:
            return ABSENT
        if type(owner) is Items or is_array(owner):
            return self._array_method(owner, name, args)
        if is_a(owner, "sklearn", "_BaseKFold", "BaseShuffleSplit") and name == "split":
            return Items(owner.n_splits)
        if name == "get" and args and owner is not UNKNOWN:
            found = self.element(owner, args[0])
            return (*args, None)[1] if found is ABSENT else found
        if type(owner) is dict and name in ("items", "keys", "values"):
            pairs = {key: self.element(owner, key) for key in owner if not self.state.changed(owner)}
            return list(getattr(pairs, name)()) or UNKNOWN
        if not (inspect.isroutine(callee) or inspect.isclass(callee)):
            return ABSENT
        package = package_of(callee) if callee.__module__ else "numpy" if name == "permutation" else ""
        key = (package or ("torch" if inspect.ismodule(owner) else ""), getattr(callee, "__name__", ""))
        if key in LIBRARY:
            iterated, result = LIBRARY[key]
            try:
                return result(*map(self.items, args[:iterated]), *args[iterated:], **keywords)
            except (TypeError, ValueError, ZeroDivisionError):
                return UNKNOWN
        if key[0] == "torch" and key[1] in _GIVE_SETTINGS and not args:
            return _attempt(callee)
        return (
            self._builtin(key[1], args)
            if key[0] in ("builtins", "math", "numpy") and not keywords
            else ABSENT
        )

    def _array_method(self, owner: Any, name: str, args: list[Any]) -> Any:
        if name == "size" and all(type(arg) is int for arg in args):
            shape = self.attribute(owner, "shape")
            return self.element(shape, args[0]) if args else shape
        if name == "split" and len(args) == 1:
            return LIBRARY["torch", "split"][1](self.items(owner), args[0])
        return owner if name in ("to", "cuda", "cpu", "tolist", "copy", "clone", "contiguous") else UNKNOWN

    def _builtin(self, name: str, args: list[Any]) -> Any:
        if name == "len" and len(args) == 1:
            return self._length(args[0])
        if name in ("getattr", "hasattr") and len(args) > 1 and type(args[1]) is str:
            found = self.attribute(args[0], args[1])
            if name == "hasattr":
                return UNKNOWN if found is UNKNOWN else found is not ABSENT
            return (*args, UNKNOWN)[2] if found is ABSENT else found
        if (
            name == "isinstance"
            and len(args) == 2
            and args[0] is not UNKNOWN
            and type(args[0]) not in (Items, Fresh)
        ):
            return _attempt(lambda: issubclass(type(args[0]), args[1]))
        if not args or not all(
            is_number(arg) or (type(arg) is str and name in ("int", "float")) for arg in args
        ):
            return ABSENT
        if name in ("min", "max") and len(args) > 1:
            op = ast.Lt() if name == "min" else ast.Gt()
            return functools.reduce(lambda best, each: each if self.compare(op, each, best) else best, args)
        if name in ("float", "bool") or (name == "int" and type(args[0]) is int):
            return (
                self.truth(args[0])
                if name == "bool"
                else _attempt(lambda: {"float": float, "int": int}[name](args[0]))
            )
        self.fixed(*args)
        return _attempt(lambda: _ROUNDING[name](*args))

    def _length(self, value: Any) -> Any:
        if type(value) is Items:
            return value.length if type(value.length) is int and not value.ceiling else UNKNOWN
        changed = self.state.changed(value) and not is_array(value)
        length = None if value is UNKNOWN or changed else length_of(value)
        return UNKNOWN if length is None else length


def _attempt(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception:
        return UNKNOWN


def _literal(node: ast.expr) -> Any:
    return node.value if isinstance(node, ast.Constant) else UNKNOWN


def _content(cell: types.CellType) -> Any:
    return _attempt(lambda: cell.cell_contents)
