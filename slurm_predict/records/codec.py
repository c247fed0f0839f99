"""Records to and from the plain values of JSON and TOML, checked against their annotations.

The annotations are read from `dataclasses.fields`, so modules that define records must not
use `from __future__ import annotations`.
"""

import dataclasses
import math
import re
import types
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from slurm_predict.errors import InputError, nearest
from slurm_predict.records.frozen import required_fields
from slurm_predict.textfiles import MOST_TOML_BYTES, parse_toml, read_text

T = TypeVar("T")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}
_PLAIN = frozenset((bool, int, float, str, types.NoneType))


class Mismatch(ValueError):
    """A value does not fit its record. `keys` is the path to the value; tables in a list count from 1."""

    def __init__(self, cause: str, keys: tuple[str, ...] = ()) -> None:
        self.cause, self.keys = cause, keys
        super().__init__(f"{'.'.join(keys)}: {cause}" if keys else cause)


def fields_of(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    fields: dict[str, dataclasses.Field[Any]] = kind.__dataclass_fields__
    return fields


def encode(value: Any) -> Any:
    """Turn a record into plain values: records become dicts, tuples become lists and paths become text."""
    if type(value) in _PLAIN:
        return value
    if dataclasses.is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in fields_of(type(value))}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def decode(kind: type[T], value: object, *, typed_by_hand: bool = False) -> T:
    """Build a record. A record's `__post_init__` may raise `Mismatch(cause, (field,))` too.

    In what was `typed_by_hand`, names may have any letter case and an unknown one is refused.
    In stored data an unknown name is skipped, so that a later release can add fields.
    """
    return cast(T, _decode(kind, value, (), typed_by_hand))


@cache
def _shape(kind: Any) -> tuple[set[type], Any, tuple[Any, ...]]:
    """Return the types that an annotation accepts without a further check, its origin and its arguments."""
    origin, args = get_origin(kind), get_args(kind)
    optional = origin in (Union, types.UnionType) and len(args) == 2 and types.NoneType in args
    return {bool, int, str, types.NoneType} & set(args if optional else (kind,)), origin, args


def _decode(kind: Any, value: Any, keys: tuple[str, ...], by_hand: bool) -> Any:
    as_is, origin, args = _shape(kind)
    if kind is Any or type(value) in as_is:
        return value
    if origin in (Union, types.UnionType):
        return _either(args, value, keys, by_hand)
    if origin is Literal:
        word = value.lower() if by_hand and isinstance(value, str) else value
        if word not in args:
            raise Mismatch(f"{value!r} is not valid; {nearest(str(value), map(str, args))}", keys)
        return word
    if origin is tuple:
        return _tuple(args, value, keys, by_hand)
    if origin is None and not dataclasses.is_dataclass(kind):
        return _scalar(kind, value, keys)
    if not isinstance(value, dict):
        raise Mismatch(f"expected a table, not {value!r}", keys)
    if origin is None:
        return _record(kind, value, keys, by_hand)
    return {key: _decode(args[1], item, (*keys, key), by_hand) for key, item in value.items()}


def _tuple(kinds: tuple[Any, ...], value: Any, keys: tuple[str, ...], by_hand: bool) -> tuple[Any, ...]:
    items = value
    if by_hand and not isinstance(value, list):
        items = [value]  # people write `nodes = 2` for `nodes = [2]`
    has_any_length = kinds[-1] is ...
    if not isinstance(items, list) or not (has_any_length or len(items) == len(kinds)):
        raise Mismatch(f"expected a list, not {value!r}", keys)
    if has_any_length:
        kinds = kinds[:1] * len(items)
    return tuple(
        _decode(kind, item, (*keys, str(number)) if isinstance(item, dict) else keys, by_hand)
        for number, (kind, item) in enumerate(zip(kinds, items, strict=True), 1)
    )


def _either(kinds: tuple[Any, ...], value: Any, keys: tuple[str, ...], by_hand: bool) -> Any:
    """Decode a value as the first type of a union that fits it."""
    if value is None and types.NoneType in kinds:
        return None
    *others, last = (kind for kind in kinds if kind is not types.NoneType)
    for kind in others:
        with suppress(Mismatch):
            return _decode(kind, value, keys, by_hand)
    return _decode(last, value, keys, by_hand)


def _scalar(kind: type, value: Any, keys: tuple[str, ...]) -> Any:
    if kind is float and type(value) in (int, float) and not math.isnan(value):
        return float(value)
    if kind is Path and isinstance(value, str):
        return Path(value)
    if type(value) is not kind or kind is float:
        raise Mismatch(f"expected {_KINDS[kind]}, not {value!r}", keys)
    return value


def _record(kind: Any, table: dict[str, Any], keys: tuple[str, ...], by_hand: bool) -> Any:
    fields = fields_of(kind)
    values: dict[str, Any] = {}
    for key, item in table.items():
        name = key.lower().replace("-", "_") if by_hand else key
        if name in values:
            raise Mismatch("given twice", (*keys, key))
        if name in fields:
            values[name] = _decode(fields[name].type, item, (*keys, key), by_hand)
        elif by_hand:
            raise Mismatch(f"unknown name; {nearest(name, fields)}", (*keys, key))
    for name in required_fields(kind):
        if name not in values:
            raise Mismatch(f"{name} is missing", keys)
    try:
        return kind(**values)
    except Mismatch as error:
        raise Mismatch(error.cause, keys + error.keys) from None


def read_record(kind: type[T], path: Path) -> T:
    """Read a hand-written TOML file, or raise an error that names the line."""
    return read_checked(kind, path)[0]


def read_checked(kind: type[T], path: Path) -> tuple[T, dict[str, Any]]:
    """Return both the record and the parsed TOML table that it was made from."""
    text = read_text(path, MOST_TOML_BYTES)
    table = parse_toml(text, path)
    try:
        return decode(kind, table, typed_by_hand=True), table
    except Mismatch as error:
        raise InputError(str(error), path, line_of(text, error.keys)) from None


def line_of(text: str, keys: tuple[str, ...]) -> int | None:
    """Find the line of a nested key, which tomllib does not keep, by searching for each part in turn."""
    position = None
    occurrences: list[int] = []
    for key in keys:
        if key.isdigit() and int(key) <= len(occurrences):  # "2" after "grid" is the second [[grid]]
            position = occurrences[int(key) - 1]
            continue
        pattern = rf"""^[^#\n]*?(?<![\w-])["']?{re.escape(key)}["']?[ \t]*[=.\]]"""
        matches = re.compile(pattern, re.MULTILINE | re.IGNORECASE).finditer(text, position or 0)
        occurrences = [match.start() for match in matches]
        if occurrences:
            starting_a_line = (at for at in occurrences if text[at:].lstrip("[ ").startswith(key))
            position = next(starting_a_line, occurrences[0])
    return None if position is None else text.count("\n", 0, position) + 1
