"""Frozen dataclasses that cost little to define.

`dataclass(frozen=True)` compiles six methods for each class, which was a fifth of a whole `predict`.
These classes share one set of methods; `dataclasses.fields` and `replace` work on them as usual.
The `replace` here is for what slurmctld waits for: the standard one was a quarter of a prediction.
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


if TYPE_CHECKING:  # mypy checks the names given to this one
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
    kind.__doc__ = kind.__doc__ or kind.__name__  # or dataclass would work one out
    made: Any = dataclasses.dataclass(kind, init=False, repr=False, eq=False)
    fields = dataclasses.fields(made)
    defaults = {field.name: field.default for field in fields}
    makers = {f.name: f.default_factory for f in fields if f.default_factory is not dataclasses.MISSING}
    required = set(required_fields(made))
    all_of, hashed = attrgetter(*defaults), attrgetter(*(f.name for f in fields if f.hash is not False))
    check = getattr(kind, "__post_init__", None)

    def completed(args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(defaults, args, strict=False), **named) if args else named
        values = defaults | given
        if len(values) > len(defaults) or len(given) < len(args) + len(named) or not required <= given.keys():
            wrong = sorted((required - given.keys()) | (given.keys() - defaults))
            raise TypeError(
                f"{kind.__name__}() lacks or does not take: {', '.join(wrong) or 'so many values'}"
            )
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

    made.__init__, made.__eq__, made.__setattr__, made.__delattr__ = init, equals, refuse, refuse
    made.__hash__ = lambda self: hash(hashed(self))
    made.__repr__ = lambda self: (
        f"{kind.__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in defaults)})"
    )
    return kind
