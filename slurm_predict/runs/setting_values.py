"""Named values in a program's arguments, its configuration files and the constants of its source."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_predict.digests import digest, meaningful_lines

MOST_VALUES = 300  # of one file; the rest of it is compared as text
_LITERAL = r"""[-+]?\.?\d[\w.+-]*|True|False|None|"[^"\n]*"|'[^'\n]*'"""
_CONSTANT = re.compile(rf"(?m)^[ \t]*([\w.]+)(?: *: *[\w\[\], |]+?)? *= *({_LITERAL}),? *(?:#.*)?$")
_FIELD = re.compile(rf"(?m)^[ \t]+(\w+): [\w\[\], |]+ = [\w.]*field\(\s*default=({_LITERAL})(?=\s*[,)])")
_OPTION = re.compile(
    rf"""(?:add_argument|option)\(\s*(?:["'](-\w+)["'],\s*)?["'](--?[\w.-]+)["'](?:,\s*["'](-\w+)["'])?"""
    rf"""(?:[^()]{{0,200}}?\bdefault *= *({_LITERAL})\s*[,)])?"""
)
# Names are stored as they are, so a key in Base64, which may end in `=` or `==`, must not pass for one.
_ASSIGNMENT = re.compile(r"(?s)([\w./@+-]+)=([^=].*)")
_PAIR = re.compile(
    r"""(?<![\w.+-])([\w.+-]+)["']?[ \t]*[=:][ \t]*"""
    r"""("[^"\n]*"|'[^'\n]*'|(?![="'])[^\s,{}()\[\]]+),?(?:[ \t]+#.*)?"""
)


class FileValues(NamedTuple):
    values: list[tuple[str, str]]  # name and value, in order
    aliases: dict[str, str]  # the long name of each short option
    rest: str  # a digest of all else in the file


def as_number(word: str) -> float | None:
    try:
        number = float(word)
    except ValueError:
        return None
    return number if number == 0 or 1e-100 < abs(number) < 1e100 else None


def in_arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Of `--name value`, `name=value` and `--switch`. Any other word is named by its position."""
    at = positions = 0
    while at < len(words):
        word, following = words[at], words[at + 1 : at + 2]
        if assignment := _ASSIGNMENT.fullmatch(word):
            yield assignment[1], assignment[2]
        elif not _is_flag(word):
            positions += 1
            yield f"argument {positions}", word
        elif following and not _is_flag(following[0]) and not _ASSIGNMENT.fullmatch(following[0]):
            yield word, following[0]
            at += 1
        else:
            yield word, "True"
        at += 1


def _is_flag(word: str) -> bool:
    return word.startswith("-") and as_number(word) is None


def in_source(text: str) -> FileValues:
    """The literals that Python source assigns to a name, or gives to an option or a field as its default."""
    values: list[tuple[str, str]] = []
    aliases = {}

    def option(match: re.Match[str]) -> str:
        if short := match[1] or match[3]:
            aliases[short] = match[2]
        if match[4] is None or len(values) >= MOST_VALUES:
            return match[0]
        values.append((match[2], match[4].strip("\"'")))
        return match[0][: match.start(4) - match.start()]

    lines = _take(_FIELD, _OPTION.sub(option, "\n".join(meaningful_lines(text))), values)
    rest = _take(_CONSTANT, "\n".join(lines), values)
    return FileValues(values, aliases, digest(rest))


def in_configuration(text: str) -> FileValues:
    """The `name: value` and `name = value` pairs of YAML, JSON, TOML and their like."""
    values: list[tuple[str, str]] = []
    rest = _take(_PAIR, "\n".join(meaningful_lines(text)), values)
    return FileValues(values, {}, digest(rest))


def _take(pattern: re.Pattern[str], text: str, values: list[tuple[str, str]]) -> list[str]:
    """Add the pattern's names and values to `values`, and return the lines that are left."""

    def take(match: re.Match[str]) -> str:
        if len(values) >= MOST_VALUES:
            return match[0]
        values.append((match[1], match[2].strip("\"'")))
        return ""

    return [line for line in pattern.sub(take, text).split("\n") if line.strip(" \t,\"'")]
