"""Settings that a program copies or builds for each of its runs. Each result is a new object of our own."""

from __future__ import annotations

import argparse
import copy
import dataclasses
import types
from typing import Any

from .functions import Functions
from .object_kinds import is_a
from .shadow import SHUFFLED
from .values import ABSENT, MOST_LISTED, PLAIN, UNKNOWN, Items, attempt

_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_OWN_WAYS = frozenset({
    "__copy__", "__deepcopy__", "__del__", "__getstate__", "__new__", "__reduce__", "__reduce_ex__",
    "__setstate__", "__slots__",
})  # fmt: skip


class Copies(Functions):
    def items(self, value: Any) -> Items:
        raise NotImplementedError

    def settings_from(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """The result of a call that copies or builds settings, or ABSENT for any other call."""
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
        if self.state.changed(value) or self.state.was_set(value, SHUFFLED):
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
        """Of an OmegaConf tree: the rehearsal has not touched it, and no value follows another."""
        content = vars(node).get("_content", vars(node).get("_val"))
        parts = content.values() if type(content) is dict else content if type(content) is list else ()
        follows = type(content) is str and "${" in content
        touched = self.state.changed(node) or self.state.fields_set(node)
        return not follows and not touched and all(map(self._is_as_written, parts))


def _is_a_record(kind: Any) -> bool:
    if any(kind is each for each in _NAMESPACES):
        return True
    is_dataclass = type(kind) is type and "__dataclass_fields__" in vars(kind)
    return is_dataclass and all(_OWN_WAYS.isdisjoint(vars(each)) for each in kind.__mro__[:-1])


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
