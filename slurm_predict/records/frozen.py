"""Frozen dataclasses that cost little to define.

`dataclass(frozen=True)` compiles six methods for each class, which took a fifth of the time of `predict`.
These classes share one set of methods; `dataclasses.fields` and `replace` work on them as usual.
The `replace` here is quicker than the standard one, which took a quarter of the service's time per job.
"""

import dataclasses
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@cache
def required_fields(kind: Any) -> tuple[str, ...]:
    fields = dataclasses.fields(kind)
    return tuple(f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING)


if TYPE_CHECKING:  # mypy checks the field names only in calls of the standard `replace`
    from dataclasses import replace as replace
else:

    def replace(record, /, **changes):
        kind, values = type(record), getattr(record, "__dict__", {}) | changes
        if values.keys() != kind.__dataclass_fields__.keys() or hasattr(kind, "__post_init__"):
            return dataclasses.replace(record, **changes)
        made = object.__new__(kind)
        made.__dict__.update(values)
        return made


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(kind: type[T]) -> type[T]:
    kind.__doc__ = kind.__doc__ or kind.__name__  # otherwise `dataclass` spends time generating one
    made: Any = dataclasses.dataclass(kind, init=False, repr=False, eq=False)
    fields = dataclasses.fields(made)
    defaults = {field.name: field.default for field in fields}
    makers = {f.name: f.default_factory for f in fields if f.default_factory is not dataclasses.MISSING}
    required = set(required_fields(made))
    all_of = attrgetter(*defaults)
    hashed = attrgetter(*(field.name for field in fields if field.hash is not False))
    check = getattr(kind, "__post_init__", None)

    def completed(args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(defaults, args, strict=False), **named) if args else named
        values = defaults | given
        has_unknown_name = len(values) > len(defaults)
        has_surplus_value = len(given) < len(args) + len(named)
        if has_unknown_name or has_surplus_value or not required <= given.keys():
            wrong = ", ".join(sorted((required - given.keys()) | (given.keys() - defaults)))
            raise TypeError(f"{kind.__name__}() lacks or does not take: {wrong or 'so many values'}")
        for name, make in makers.items():
            if name not in given:
                values[name] = make()
        return values

    def init(self: Any, /, *args: Any, **named: Any) -> None:
        is_whole = not named and len(args) == len(defaults)
        self.__dict__.update(zip(defaults, args) if is_whole else completed(args, named))  # noqa: B905
        if check:
            check(self)

    def equals(self: Any, other: Any) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return all_of(self) == all_of(other)

    def refuse(self: Any, name: str, *_: Any) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")

    def represent(self: Any) -> str:
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in defaults)
        return f"{kind.__name__}({values})"

    made.__init__, made.__eq__, made.__repr__ = init, equals, represent
    made.__setattr__ = made.__delattr__ = refuse
    made.__hash__ = lambda self: hash(hashed(self))
    return kind
