"""The few calls of builtins and libraries whose result a rehearsal can tell, such as copies of settings."""

from __future__ import annotations

import argparse
import ast
import copy
import dataclasses
import dis
import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

from ..passes import Passes
from .expressions import UNPACKED, Expressions
from .iterables import LIBRARY, folds, items_of, length_of
from .spelling import WORDS
from .values import (
    ABSENT,
    MOST_LISTED,
    PLAIN,
    UNKNOWN,
    Fresh,
    Items,
    attempt,
    is_a,
    is_array,
    is_number,
    package_of,
)

_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "int": int, "float": float, "round": round, "ceil": math.ceil, "floor": math.floor,
}  # fmt: skip
_DEPTH = 5
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


class Library(Expressions):
    passes: Passes

    def items(self, value: Any) -> Items:
        if self._is_resized(value):
            return Items(None)
        iterate = UNKNOWN if type(value) is Items else self.attribute(value, "__iter__")
        function = self.own(iterate)
        if function and function.is_generator:
            generated = self.invoke(iterate, [], {})
            if type(generated) is Items and generated.length is not None:
                return generated.take()
        items = items_of(value, self.passes)
        return items.but(source=value) if type(value) is Items and items.source is None else items

    def _is_resized(self, value: Any, depth: int = _DEPTH) -> bool:
        """Whether the rehearsal has touched a list, or something that gives a loader its length."""
        state, sizing = self.state, self.relevance.sizing
        if type(value) in (list, dict, set, Items):
            is_a_part = depth < _DEPTH
            return state.changed(value) or (is_a_part and any(state.was_set(value, name) for name in sizing))
        length = inspect.getattr_static(type(value), "__len__", None)
        if not depth or is_array(value) or (length is None and depth == _DEPTH):
            return False
        fields = attempt(object.__getattribute__, value, "__dict__")
        if type(fields) is not dict:
            return False
        parts = [fields[name] for name in {*sizing, *WORDS["holds_the_data"]}.intersection(fields)]
        if self.own(length) and inspect.isfunction(length):
            names = _globals_read(length)
            if any(state.was_set(length.__globals__, name) for name in names):
                return True
            parts += [length.__globals__[name] for name in names]
        was_set = any(state.was_set(value, name) for name in (*sizing, *WORDS["holds_the_data"]))
        return was_set or any(self._is_resized(part, depth - 1) for part in parts)

    def result_of(self, callee: Any, owner: Any, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        """ABSENT for a call of which nothing is known."""
        if type(owner) is dict and name == "update" and len(args) < 2 and UNPACKED not in keywords:
            return self._update(owner, self.table(args[0]) if args else {}, keywords)
        found = self._method(owner, name, [*args, *keywords.values()])
        is_class = issubclass(type(callee), type)
        is_plain = is_class or inspect.isroutine(callee) or is_a(callee, "numpy", "ufunc")
        if found is not ABSENT or UNPACKED in keywords or not is_plain:
            return found
        if (found := self._settings_from(callee, args, keywords)) is not ABSENT:
            return found
        # Some compiled functions do not say whose they are.
        package = package_of(callee) if getattr(callee, "__module__", None) else "numpy"
        name = getattr(callee, "__name__", "")
        if (package, name) in LIBRARY:
            iterated, result = LIBRARY[package, name]
            args = args or [keywords.pop(key) for key in ("dataset", "iterable") if key in keywords]
            found = attempt(result, *map(self.items, args[:iterated]), *args[iterated:], **keywords)
            is_iterator = type(found) is Items and is_class and hasattr(callee, "__next__")
            return found.but(once=True) if is_iterator else found
        is_splitter = package == "sklearn" and name.endswith("KFold")  # which only keeps its settings
        if is_splitter and all(type(each) in PLAIN for each in (*args, *keywords.values())):
            return attempt(callee, *args, **keywords)
        if (package, name) == ("sklearn", "ParameterGrid") and len(args) == 1:
            grid = attempt(callee, self.copied(args[0], {}))
            return list(grid) if 0 < (length_of(grid) or 0) <= MOST_LISTED else UNKNOWN
        gives_a_setting = package == "torch" and name in WORDS["gives_a_setting"] and not args
        if gives_a_setting or (package, name) == ("os", "getenv"):
            return attempt(callee, *args)
        if package not in ("builtins", "math", "numpy") or keywords:
            return ABSENT
        if name in ("min", "max") and len(args) == 1 and type(args[0]) in (list, tuple):
            args = [UNKNOWN] if self.state.changed(args[0]) else list(args[0])
        if args and type(args[0]) in (bool, int, float, str):
            return self._arithmetic(name, args)
        return self._builtin(name, args)

    def _update(self, table: dict[Any, Any], given: Any, keywords: dict[str, Any]) -> Any:
        if given is UNKNOWN or any(type(key) is not str for key in given):
            return ABSENT
        for key, value in {**given, **keywords}.items():
            self.state.set_element(table, key, value)
        return None

    def _method(self, owner: Any, name: str, args: list[Any]) -> Any:
        # A progress bar has an `update` too.
        if type(owner) is Items and name in WORDS["changes_a_container"] and name != "update":
            self.state.change(owner)
        if type(owner) in (dict, list) and name == "copy":
            return self.copied(owner)
        if type(owner) is Items and name == "copy":  # which may then grow apart from it
            return self.items(owner).but(source=None)
        if type(owner) is Items or is_array(owner):
            if name == "size" and all(type(arg) is int for arg in args):
                shape = self.attribute(owner, "shape")
                return self.element(shape, args[0]) if args else shape
            if name == "split" and len(args) == 1:
                return LIBRARY["torch", "split"][1](self.items(owner), args[0])
            return owner if name in WORDS["keeps_the_length"] else UNKNOWN
        if type(owner) is str and name in WORDS["reads_a_text"]:
            return attempt(getattr(owner, name), *args)
        if name == "split" and args and is_a(owner, "sklearn", "KFold", "StratifiedKFold"):
            return folds(owner.n_splits, self.items(args[0]))
        if name == "split" and is_a(owner, "sklearn", "_BaseKFold", "BaseShuffleSplit"):
            return Items(owner.n_splits)
        if name == "get" and args and owner is not UNKNOWN:
            found = self.element(owner, args[0])
            return (*args, None)[1] if found is ABSENT else found
        if type(owner) is dict and name in ("items", "keys", "values"):
            pairs = {key: self.element(owner, key) for key in owner if not self.state.changed(owner)}
            return list(getattr(pairs, name)()) or UNKNOWN
        return ABSENT

    def _builtin(self, name: str, args: list[Any]) -> Any:
        if name == "super":
            function, instance = self.state.scopes[-1].function, self.state.variable("self")
            kind = next((each for each in type(instance).__mro__ if each.__name__ == function.owner), None)
            return super(kind, instance) if kind else UNKNOWN
        if name == "next" and args and type(args[0]) is Items:
            args[0].take()
        if name == "len" and len(args) == 1:
            return self._length(args[0])
        if name in ("getattr", "hasattr") and len(args) > 1 and type(args[1]) is str:
            found = self.attribute(args[0], args[1])
            if name == "hasattr":
                return UNKNOWN if found is UNKNOWN else found is not ABSENT
            return (*args, UNKNOWN)[2] if found is ABSENT else found
        is_real = args and args[0] is not UNKNOWN and type(args[0]) not in (Items, Fresh)
        return attempt(issubclass, type(args[0]), *args[1:]) if name == "isinstance" and is_real else ABSENT

    def _arithmetic(self, name: str, args: list[Any]) -> Any:
        if name in ("min", "max") and len(args) > 1 and all(map(is_number, args)):
            op = ast.Lt() if name == "min" else ast.Gt()
            return functools.reduce(lambda best, each: each if self.compare(op, each, best) else best, args)
        if name == "divmod" and len(args) == 2:
            return self.arithmetic(ast.FloorDiv(), *args), self.arithmetic(ast.Mod(), *args)
        if name == "bool":
            return self.truth(args[0])
        if name not in _CONVERSIONS:
            return self._builtin(name, args)
        if name != "float" and type(args[0]) is float:
            self.fixed(args[0])
        return attempt(_CONVERSIONS[name], *args)

    def _length(self, value: Any) -> Any:
        if type(value) is Items:
            is_firm = type(value.length) is int and not value.ceiling and not self.state.changed(value)
            return value.length if is_firm else UNKNOWN
        changed = (self.state.changed(value) and not is_array(value)) or self._is_resized(value)
        length = None if value is UNKNOWN or changed else length_of(value)
        return UNKNOWN if length is None else length

    def _settings_from(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """The result of a call that copies or builds settings, as a new object of our own, or ABSENT."""
        if callee is dict:
            table = self.table(args[0]) if args else {}
            return UNKNOWN if table is UNKNOWN else {**table, **keywords} or UNKNOWN
        if (callee is copy.copy or callee is copy.deepcopy) and len(args) == 1:
            return self.copied(args[0], {} if callee is copy.deepcopy else None)
        if callee is dataclasses.replace and args and _only_stores(type(args[0])):
            other = self.copied(args[0])
            return other if other is UNKNOWN else _filled(type(other), {**vars(other), **keywords})
        if _only_stores(callee):
            fields = dataclasses.fields(callee)
            defaults = {f.name: UNKNOWN if f.default is dataclasses.MISSING else f.default for f in fields}
            by_place = (f.name for f in fields if getattr(f, "kw_only", False) is not True)
            return _filled(callee, {**defaults, **dict(zip(by_place, args)), **keywords})
        return _filled(callee, keywords) if any(callee is k for k in _NAMESPACES) and not args else ABSENT

    def table(self, source: Any) -> Any:
        """What `dict(source)` would give, or UNKNOWN."""
        if type(source) is dict:
            return self.copied(source)
        pairs = self.items(source) if type(source) in (Items, list, tuple) else Items(None)
        if type(pairs.length) is not int or pairs.ceiling or pairs.length > MOST_LISTED:
            return UNKNOWN
        found = [pairs.item(index) for index in range(pairs.length)]
        is_known = all(type(each) is tuple and len(each) == 2 and type(each[0]) in PLAIN for each in found)
        return dict(found) if is_known else UNKNOWN

    def copied(self, value: Any, made: dict[int, Any] | None = None) -> Any:
        """A deep copy keeps in `made` what it has copied, since two settings may share a part."""
        kind = type(value)
        if kind in (*PLAIN, range):
            return value
        if made and id(value) in made:
            return made[id(value)]
        if self.state.disturbed(value):
            return UNKNOWN
        self.state.spend()

        def part(each: Any) -> Any:
            return each if made is None else self.copied(each, made)

        other = UNKNOWN
        if made is not None:
            made[id(value)] = UNKNOWN  # for a part that leads back to the whole
        if kind is dict and len(value) <= MOST_LISTED:
            other = {key: part(self.element(value, key)) for key in value}
        elif kind in (list, tuple) and len(value) <= MOST_LISTED:
            other = kind(map(part, value))
        elif _is_a_record(kind):
            names = [*vars(value), *self.state.fields_set(value)]
            other = _filled(kind, {name: part(self.attribute(value, name)) for name in names})
        elif made is not None and is_a(value, "omegaconf", "DictConfig") and self._is_as_written(value):
            other = attempt(copy.deepcopy, value)
        if made is not None:
            made[id(value)] = other
        return other

    def _is_as_written(self, node: Any) -> bool:
        """Whether an OmegaConf tree is untouched by the rehearsal, and has no `${...}` reference."""
        content = vars(node).get("_content", vars(node).get("_val"))
        parts = content.values() if type(content) is dict else content if type(content) is list else ()
        follows = type(content) is str and "${" in content
        touched = self.state.changed(node) or self.state.fields_set(node)
        return not follows and not touched and all(map(self._is_as_written, parts))


def _is_a_record(kind: Any) -> bool:
    if any(kind is each for each in _NAMESPACES):
        return True
    is_dataclass = type(kind) is type and "__dataclass_fields__" in vars(kind)
    return is_dataclass and all(WORDS["own_ways"].isdisjoint(vars(each)) for each in kind.__mro__[:-1])


def _only_stores(kind: Any) -> bool:
    """A dataclass whose constructor does nothing but keep its arguments."""
    if not _is_a_record(kind) or kind in _NAMESPACES or hasattr(kind, "__post_init__"):
        return False
    is_generated = getattr(getattr(kind.__init__, "__code__", None), "co_filename", "") == "<string>"
    return is_generated and all(f.init for f in kind.__dataclass_fields__.values())


def _filled(kind: Any, fields: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    vars(instance).update(fields)
    return instance


@functools.lru_cache(maxsize=64)
def _globals_read(function: Any) -> list[str]:
    names = (each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL")
    return [name for name in names if name in function.__globals__]
