"""Command lines as words, for comparing them. What the words mean is the business of `script`."""

import re
from collections.abc import Iterator, Sequence


def as_number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def settings_in(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Name and value, of `--name value`, `name=value` and, without a name, of any other word."""
    at = 0
    while at < len(words):
        word, following = words[at], words[at + 1 : at + 2]
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name):
            yield name, value
        elif _is_flag(word) and following and not _is_flag(following[0]) and "=" not in following[0]:
            yield word, following[0]
            at += 1
        else:
            yield "", word
        at += 1


def _is_flag(word: str) -> bool:
    return word.startswith("-") and as_number(word) is None


def in_any_order(words: list[str]) -> list[str]:
    """Flags may be reordered, unless one is repeated and so overrides itself."""
    names = [word.partition("=")[0] for word in words]
    if len(set(names)) < len(names):
        return words
    return [word for word in words if not word.startswith("-")] + sorted(
        w for w in words if w.startswith("-")
    )
