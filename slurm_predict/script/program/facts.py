"""Named values, wherever a program gets them from."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script.text import known

Key = tuple[str, ...]

# A fact's rank tells where its value comes from. A higher rank overrides a lower one.
LITERAL, LIBRARY, CONSTANT, DEFAULT, INSTANCE, CONFIG, FLAG, FORCED = range(8)

_SPELLINGS = {"true": True, "false": False, "none": None, "null": None, "~": None}
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]{0,24}\.?\d{0,24}|\.\d{1,24})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Fact(NamedTuple):
    """A named value from a flag, a file or the source. An unknown value is text that contains UNKNOWN."""

    key: Key
    value: Any
    origin: Origin
    rank: int


def is_known(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    return not isinstance(value, str) or known(value)


def key_of(name: str) -> Key:
    return tuple(name.lower().replace("-", "_").split("."))


@lru_cache(maxsize=4096)
def tokens(name: str) -> frozenset[str]:
    """Split a name into lower-case words: `valLoader_v2` gives val, loader and v."""
    return frozenset(word.lower() for word in _WORD.findall(name[:500]))


def typed(text: str) -> Any:
    """Convert text as a program would: to a number, a bool, None or a flat list, or else leave it text."""
    if _NUMBER.fullmatch(text):
        plain = text.replace("_", "")
        return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
    if text[:1] + text[-1:] in ("[]", "()") and not re.search(r"[][(){}]", text[1:-1]):
        return [typed(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    return _SPELLINGS.get(text.lower(), text)


def truth(value: object) -> bool | None:
    if not is_known(value):
        return None
    if isinstance(value, str):
        return value.lower() not in ("", "0", "no", "n", "off", "false", "f", "none")
    return value != -1 and bool(value)
