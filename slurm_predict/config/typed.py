"""A TOML file typed by hand -> a record, or an error that names the line."""

import re
from pathlib import Path
from typing import Any, TypeVar

from slurm_predict.errors import InputError
from slurm_predict.records.codec import Mismatch, decode
from slurm_predict.textfiles import MOST_TOML_BYTES, parse_toml, read_text

T = TypeVar("T")


def read_record(kind: type[T], path: Path) -> T:
    return read_checked(kind, path)[0]


def read_checked(kind: type[T], path: Path) -> tuple[T, dict[str, Any]]:
    """The record, and the table that it was made from."""
    text = read_text(path, MOST_TOML_BYTES)
    table = parse_toml(text, path)
    try:
        return decode(kind, table, typed_by_hand=True), table
    except Mismatch as error:
        raise InputError(str(error), path, line_of(text, error.keys)) from None


def line_of(text: str, keys: tuple[str, ...]) -> int | None:
    """tomllib keeps no positions, so look for each key after the one before it."""
    position, places = None, list[int]()
    for key in keys:
        if key.isdigit() and int(key) <= len(places):
            position = places[int(key) - 1]
            continue
        pattern = rf"""^[^#\n]*?(?<![\w-])["']?{re.escape(key)}["']?[ \t]*[=.\]]"""
        places = [
            m.start() for m in re.compile(pattern, re.MULTILINE | re.IGNORECASE).finditer(text, position or 0)
        ]
        position = next(
            (at for at in places if text[at:].lstrip("[ ").startswith(key)), places[0] if places else position
        )
    return None if position is None else text.count("\n", 0, position) + 1
