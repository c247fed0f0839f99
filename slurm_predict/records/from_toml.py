"""Reads a hand-written TOML file into a record, or raises an error that names the line."""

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
