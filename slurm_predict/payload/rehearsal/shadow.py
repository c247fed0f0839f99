"""The variables of a rehearsal. Writes go here; the program's own objects are only ever read."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from typing import Any

from .source import Function, Program
from .values import ABSENT, UNKNOWN, Fresh, element, same, simplified

Store = dict[tuple[int, Any], Any]  # by the owner's id and a name
_COUNTERS, _ANY_OWNER = 0, 1
_CHANGED, _GROWN = object(), object()
SHUFFLED = "<shuffled>"  # a field of a list whose order is not known


def flag(name: str) -> tuple[int, str]:
    """The key of something that belongs to the rehearsal itself."""
    return _COUNTERS, name


def is_flag(key: tuple[int, Any]) -> bool:
    return key[0] == _COUNTERS


COUNTERS = [flag(name) for name in ("steps", "other steps", "pauses", "validation batches", "items yielded")]
STEPS, OTHER_STEPS, PAUSES, VALIDATED, YIELDED = COUNTERS


class NoBound(Exception):
    """The rehearsal cannot go on: more steps may follow than were counted."""


class ShadowScope:
    def __init__(self, function: Function, live: Mapping[str, Any], module: dict[str, Any]) -> None:
        self.function, self.live, self.module = function, live, module
        self.key = id(module) if function.parent is None else id(self)
        self.inner: dict[str, Any] = {}  # the variables of the comprehensions under way


class ShadowState:
    def __init__(self, budget: int, program: Program) -> None:
        self.store: Store = dict.fromkeys(COUNTERS, 0)
        self.scopes: list[ShadowScope] = []
        # What each decision depended on, for skipping.py: (modulus, number), where modulus 0
        # means that the number's sign was used, and None its very value.
        self.decisions: list[tuple[int | None, float]] = []
        self.budget, self._program = budget, program
        self.sure: int | None = None  # the steps that had been counted when training might first have ended
        self.doubt = ""
        self._alive: dict[int, Any] = {}  # so that no id is used twice

    def spend(self) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise NoBound("its loops are too irregular to count to their end")
        if self.budget % 32 == 0:
            self._program.check_deadline()

    def may_stop(self, why: str) -> None:
        if self.sure is None:
            self.sure, self.doubt = self.store[STEPS], why

    def _home(self, name: str) -> ShadowScope | None:
        """The innermost running function that owns the name; None for a global or a finished closure's."""
        function: Function | None = self.scopes[-1].function
        while function and function.parent and not function.binds(name):
            function = function.parent
        return next((s for s in reversed(self.scopes) if s.function is function and function.parent), None)

    def variable(self, name: str) -> Any:
        here, home = self.scopes[-1], self._home(name)
        if name in here.inner:
            return here.inner[name]
        if home:
            key = (home.key, name)
            return self.store[key] if key in self.store else simplified(home.live.get(name, UNKNOWN))
        found = self.field(here.module, name)
        for table in (here.live, here.module, vars(builtins)):
            if found is ABSENT:
                found = simplified(table.get(name, ABSENT))
        return UNKNOWN if found is ABSENT else found

    def set_variable(self, name: str, value: Any) -> None:
        home = self._home(name)
        self.store[home.key if home else id(self.scopes[-1].module), name] = value

    def field(self, owner: Any, name: Any) -> Any:
        """An attribute or an element as the rehearsal has left it; ABSENT if the real one holds."""
        key = (id(owner), name)
        if key in self.store:
            return self.store[key]
        return UNKNOWN if (_ANY_OWNER, name) in self.store or (id(owner), _CHANGED) in self.store else ABSENT

    def set_field(self, owner: Any, name: Any, value: Any) -> None:
        if type(owner) is Fresh:
            return
        if owner is not UNKNOWN:
            self._alive[id(owner)] = owner
            self.store[id(owner), name] = value
        elif isinstance(name, str):
            self.forget_field(name)

    def forget_field(self, name: str) -> None:
        """Makes the field of that name unknown in every object."""
        running = {scope.key for scope in self.scopes if scope.function.parent}
        for owner in [owner for owner, field in self.store if field == name and owner > _ANY_OWNER]:
            if owner not in running:
                del self.store[owner, name]
        self.store[_ANY_OWNER, name] = True

    def change(self, owner: Any) -> None:
        """Makes all of an object's fields unknown, since code that was not followed may have set them."""
        for key in [key for key in self.store if key[0] == id(owner)]:
            self.store[key] = UNKNOWN
        self.set_field(owner, _CHANGED, True)

    def set_element(self, table: Any, key: str, value: Any) -> None:
        """After a new key, the values of the others are still known, but the whole is not."""
        if table is not UNKNOWN and element(table, key) is ABSENT:
            self.set_field(table, _GROWN, True)
        self.set_field(table, key, value)

    def fields_set(self, owner: Any) -> list[str]:
        return [name for key, name in self.store if key == id(owner) and type(name) is str]

    def was_set(self, owner: Any, name: str) -> bool:
        return (id(owner), name) in self.store

    def changed(self, owner: Any) -> bool:
        return (id(owner), _CHANGED) in self.store or (id(owner), _GROWN) in self.store

    def disturbed(self, owner: Any) -> bool:
        """Whether it may no longer hold the same items in the same order."""
        return self.changed(owner) or self.was_set(owner, SHUFFLED)

    def leave(self) -> None:
        scope = self.scopes.pop()
        if scope.function.parent:
            self.store = {key: value for key, value in self.store.items() if key[0] != scope.key}

    def blend(self, other: Store) -> None:
        """Keep only what holds in both."""
        for key in {*self.store, *other}.difference(COUNTERS):
            if not same(self.store.get(key, ABSENT), other.get(key, ABSENT)):
                self.store[key] = True if key[0] == _ANY_OWNER or key[1] is _CHANGED else UNKNOWN
