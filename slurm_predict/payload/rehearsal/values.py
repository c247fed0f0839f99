"""Looking at the program's objects without running its code, and stand-ins for what it has yet to make."""

from __future__ import annotations

import inspect
import math
import numbers
import types
from collections.abc import Callable
from typing import Any

from .spelling import WORDS

MOST_LISTED = 200  # a longer list is taken to hold data, whose values steer nothing
_MOST_SEARCHED = 20_000
_MAPPINGS = (("os", "_Environ"), ("omegaconf", "DictConfig"), ("wandb", "Config"))
PLAIN = (bool, int, float, str, type(None))
UNKNOWN: Any = object()
ABSENT: Any = object()
PERMUTATION: Any = object()  # as the `loader` of Items: they are indices into an array


def is_number(value: Any) -> bool:
    return type(value) in (int, float, bool)


def is_a(value: Any, package: str, *names: str) -> bool:
    """`isinstance` for a class of a package that may not be installed."""
    kinds = type(value).__mro__
    return any(kind.__name__ in names and str(kind.__module__).startswith(package) for kind in kinds)


def is_array(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray")


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).split(".")[0]


class Items:
    """What a `for` loop would be given. A length of None is unknown."""

    def __init__(
        self,
        length: float | None,
        item: Callable[[int], Any] = lambda index: UNKNOWN,
        find: Callable[[Any], int | None] = lambda value: None,
        *,
        steady: bool = True,
        ceiling: bool = False,
        loader: Any = None,
        once: bool = False,
    ) -> None:
        self.length, self.item = length, item
        self.find = find  # the index of a running loop, given the value of its variable
        self.steady = steady  # items are unknown, or grow by a constant
        self.ceiling = ceiling  # the length is only an upper bound
        self.loader = loader
        self.source: Any = None  # the list, which the loop's body may extend
        self.once = once  # an iterator, which a second loop would not find whole

    def take(self) -> Items:
        """Begin to iterate."""
        items = self.but(once=False)
        if self.once and self.length != math.inf:
            vars(self).update(vars(Items(None)))  # nothing is known of what is left
        return items

    def but(self, **changes: Any) -> Items:
        other = Items(None)
        vars(other).update(vars(self), **changes)
        return other


class Fresh:
    """Any instance that the program has yet to make of a class of its own. Only its methods are known."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


def simplified(value: Any) -> Any:
    """NumPy's scalars and OmegaConf's lists as Python's own."""
    kind = type(value)
    if package_of(kind) == "numpy" and issubclass(kind, numbers.Real):
        return value.item()
    return list(value) if is_a(value, "omegaconf", "ListConfig") else value


def parts_of(settings: Any) -> list[Any] | None:
    """The values directly inside a tree of settings, or None for any other object."""
    kind = type(settings)
    if issubclass(kind, dict):
        return list(dict.values(settings))[:MOST_LISTED]
    if kind in (list, tuple):
        return list(settings[:MOST_LISTED])
    is_record = hasattr(kind, "__dataclass_fields__") or is_a(settings, "", "Namespace", "SimpleNamespace")
    if is_a(settings, "omegaconf", "Container"):
        return parts_of(vars(settings)["_content"])
    return list(getattr(settings, "__dict__", {}).values()) if is_record else None


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if type(one) in (tuple, list):
        return len(one) == len(other) and all(map(same, one, other))
    if type(one) is dict:
        return same(list(one.items()), list(other.items()))
    if type(one) is Fresh:
        return one.kind is other.kind
    if type(one) is Items:
        return bool(one.length == other.length)
    return type(one) in (*PLAIN, range) and bool(one == other)


def attribute(owner: Any, name: str) -> Any:
    """ABSENT if there is none. A property of the user's is returned as such, unevaluated."""
    found: Any = inspect.getattr_static(owner, name, ABSENT)
    kind = type(found)
    if found is ABSENT:
        return _computed(owner, name)
    if kind is staticmethod:
        return found.__func__
    if kind is classmethod:
        return types.MethodType(found.__func__, owner if inspect.isclass(owner) else type(owner))
    if inspect.getattr_static(type(owner), name, ABSENT) is not found or not hasattr(kind, "__get__"):
        return simplified(found)
    if kind is property and package_of(found.fget) not in WORDS["safe_to_ask"]:
        return found
    if kind is property or package_of(kind) in ("builtins", "_collections", "collections"):
        return attempt(found.__get__, owner, type(owner))
    return UNKNOWN


def inherited_method(parent: Any, name: str) -> Any:
    """The method of that name on `parent`, which is a result of `super()`."""
    kinds = type(parent.__self__).__mro__
    later = kinds[kinds.index(parent.__thisclass__) + 1 :]
    found = next((vars(kind)[name] for kind in later if name in vars(kind)), None)
    return types.MethodType(found, parent.__self__) if type(found) is types.FunctionType else UNKNOWN


def _computed(owner: Any, name: str) -> Any:
    fallback = inspect.getattr_static(type(owner), "__getattr__", None)
    if fallback is None:
        return UNKNOWN if inspect.ismodule(owner) else ABSENT
    if package_of(fallback) in WORDS["safe_to_ask"]:
        return attempt(getattr, owner, name, ABSENT)
    return simplified(dict.get(owner, name, UNKNOWN)) if issubclass(type(owner), dict) else UNKNOWN


def attempt(call: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    try:
        return simplified(call(*args, **keywords))
    except Exception:
        return UNKNOWN


def element(owner: Any, key: Any) -> Any:
    """ABSENT for a key that a mapping lacks."""
    kind = type(owner)
    if kind is Items or is_array(owner):
        return _rows(owner, key)
    if type(key) not in (*PLAIN, slice):
        return UNKNOWN
    if issubclass(kind, dict):
        return attempt(dict.get, owner, key, ABSENT)
    if any(is_a(owner, package, name) for package, name in _MAPPINGS):
        return attempt(owner.get, key, ABSENT)
    for base in (list, tuple, str, range):
        if issubclass(kind, base):
            return attempt(base.__getitem__, owner, key)
    return UNKNOWN


def _rows(owner: Any, key: Any) -> Any:
    """Slices and permutations of an array keep a known length."""
    count = owner.length if type(owner) is Items else attempt(len, owner)
    if type(key) is slice and type(count) is int:
        return Items(len(range(count)[key]))
    return Items(key.length) if type(key) is Items and key.loader is PERMUTATION else UNKNOWN


def listed(values: list[Any]) -> Items:
    def find(value: Any) -> int | None:
        searched = values if len(values) <= _MOST_SEARCHED else ()
        matches = [index for index, each in enumerate(searched) if _matches(simplified(each), value)]
        return matches[0] if len(matches) == 1 else None

    if len(values) > MOST_LISTED:
        return Items(len(values), find=find)
    return Items(len(values), lambda index: simplified(values[index]), find, steady=False).but(source=values)


def _matches(item: Any, value: Any) -> bool:
    """An unpacked item is rebuilt from the loop's variables, of which some may have been reused."""
    if type(value) is tuple and type(item) in (tuple, list):
        return len(item) == len(value) and all(map(_matches, item, value))
    return value is UNKNOWN or same(item, value)


def counting(start: int, step: int, length: float) -> Items:
    def find(value: Any) -> int | None:
        if type(value) is not int or not step:
            return None
        index, rest = divmod(value - start, step)
        return index if not rest and 0 <= index < length else None

    return Items(length, lambda index: start + index * step, find)


ENDLESS = Items(math.inf)
