"""YAML, JSON, TOML and plain lines as flat tables from a key to its value and line."""

import json
import math
import os
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from slurm_predict.script import limits
from slurm_predict.script.files import Document
from slurm_predict.script.program.facts import CONFIG, Fact, Key
from slurm_predict.script.text import UNKNOWN, typed

Table = dict[Key, Fact]
ENDINGS = (".yaml", ".yml", ".json", ".toml")
PLAIN_ENDINGS = (".txt", ".ini")  # such a file is a configuration only if an option takes it as one
_ENTRY = r"-{0,2}([A-Za-z_][\w.-]*+)(?:(?:\s*+[=:]\s*+|\s++)([^{]*+))?"
_IN_PLACE_OF_UNKNOWN = "\ue000"  # no parser takes a NUL


def ending_of(name: str) -> str:
    """The file's ending if it is a format of configuration that can be read, or else ""."""
    ending = os.path.splitext(name)[1].lower()
    return ending if ending in (*ENDINGS, ".py") else ""


class Located:
    """A value of a parsed file, with the line of its key."""

    __slots__ = ("line", "value")

    def __init__(self, value: Any, line: int) -> None:
        self.value, self.line = value, line


def parse_table(document: Document, ending: str, budget: limits.Budget) -> Table:
    """Parse a configuration. Raises ValueError if it is not in the format that `ending` names."""
    text = re.sub("\0(?:\x01[0-9a-f.]*\x02|\x03)?", _IN_PLACE_OF_UNKNOWN, document.text)
    budget.spend(len(text) // 32)
    tree = _from_json(text) if ending == ".json" else None
    if ending == ".toml":
        tree = _with_lines(tomllib.loads(text.replace(_IN_PLACE_OF_UNKNOWN, "nan")), text, 0, 0)
    elif ending in PLAIN_ENDINGS:
        tree = _from_lines(text)
    table: Table = {}
    _flatten(tree or _from_yaml(text), (), document, table, budget)
    return table


def _from_lines(text: str) -> Located:
    """Parse lines of `name = value` or `--name value`, with any `[section]`, as configargparse does."""
    entries: dict[str, Located] = {}
    section = ""
    for number, written in enumerate(text.split("\n"), 1):
        line = re.split(r"(?:^|\s)[#;]", written, maxsplit=1)[0].strip()
        if line[:1] + line[-1:] == "[]":
            section = f"{line[1:-1]}."
        elif entry := re.fullmatch(_ENTRY, line):
            value = True if entry[2] is None else typed(entry[2])
            items = [Located(item, number) for item in value] if isinstance(value, list) else value
            entries[section + entry[1]] = Located(items, number)
        elif line:
            raise ValueError(f"line {number}: expected a name and a value")
    return Located(entries, 1)


def _from_json(text: str) -> Located | None:
    """Parse JSON with DeepSpeed's comments and trailing commas. After None, YAML's parser may succeed."""
    text = re.sub(r"(?<![^\s,{])//.*|,(?=\s{0,99}[]}])", "", text)
    try:
        return _with_lines(json.loads(text), text, 0, 0)
    except ValueError:
        return None


def _with_lines(value: Any, text: str, at: int, depth: int) -> Located:
    """Add the line numbers that JSON and TOML parsers drop, by searching for each key after its parent."""
    limits.check(depth, limits.NESTING, "levels in a configuration")
    line = text.count("\n", 0, at) + 1
    if isinstance(value, dict):
        limits.check(len(value) * len(text), 1 << 30, "keys times characters in a configuration")
        found = {key: _key_position(key, text, at) for key in value}
        value = {key: _with_lines(item, text, found[key], depth + 1) for key, item in value.items()}
    elif isinstance(value, list):
        value = [_with_lines(item, text, at, depth + 1) for item in value[:100]]
    return Located(value, line)


def _key_position(key: str, text: str, start: int) -> int:
    at = text.find(key, start + 1 if start else 0)
    for _ in range(50):
        before, after = text[max(0, at - 1) : at], text[at + len(key) : at + len(key) + 1]
        if at < 0 or (before in "\"'\n\t [.{" and after in "\"' =].\t"):
            break
        at = text.find(key, at + 1)
    return max(at, start)


def _from_yaml(text: str) -> Located:
    """Parse YAML from its events, so that it constructs no objects and its depth can be limited."""
    import yaml

    anchors: dict[str, Located] = {}
    open_: list[tuple[Located, list[Located]]] = [(Located([], 1), [])]  # collections, and their items so far
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            node = Located(None, getattr(event.start_mark, "line", 0) + 1)
            if isinstance(event, yaml.AliasEvent):
                open_[-1][1].append(anchors.get(event.anchor or "", Located(UNKNOWN, node.line)))
            elif isinstance(event, yaml.NodeEvent):
                anchors[event.anchor or ""] = node
                open_[-1][1].append(node)
            if isinstance(event, yaml.ScalarEvent):
                node.value = _scalar(event.value, event.style, event.tag, node.line)
            elif isinstance(event, yaml.CollectionStartEvent):
                open_.append((node, []))
                limits.check(len(open_), limits.NESTING, "levels in a configuration")
            elif isinstance(event, yaml.CollectionEndEvent):
                node, items = open_.pop()
                node.value = dict(_pairs(items)) if isinstance(event, yaml.MappingEndEvent) else items
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise ValueError(f"line {line}: {getattr(error, 'problem', None) or 'not YAML'}") from None
    return next(iter(open_[0][1]), Located({}, 1))


def _scalar(text: str, style: str | None, tag: str | None, line: int) -> Any:
    if tag:
        return text if tag.startswith("tag:yaml.org,2002:") else UNKNOWN
    if style:  # it is quoted, or a block of text
        return text
    value = typed(text or "~")
    return [Located(item, line) for item in value] if isinstance(value, list) else value


def _pairs(items: list[Located]) -> Iterator[tuple[str, Located]]:
    """A YAML mapping's entries. Those merged in with `<<` come first, so that its own override them."""
    pairs = list(zip(items[::2], items[1::2], strict=False))
    for merged in (value for key, value in pairs if key.value == "<<"):
        for source in reversed(merged.value) if isinstance(merged.value, list) else [merged]:
            if isinstance(source.value, dict):
                yield from source.value.items()
    for key, value in pairs:
        if key.value != "<<" and not isinstance(key.value, dict | list):
            yield str(key.value), value


def _flatten(node: Located, key: Key, document: Document, table: Table, budget: limits.Budget) -> None:
    """Put a tree into `table`. A list of plain values is one value; other lists get keys 0, 1 and so on."""
    budget.spend()
    limits.check(len(key), limits.NESTING, "levels in a configuration")
    value = node.value
    if isinstance(value, list) and any(isinstance(item.value, dict | list) for item in value):
        value = {str(at): item for at, item in enumerate(value)}
    if isinstance(value, dict):
        for name, item in value.items():
            parts = (name,) if key[:1] == ("defaults",) else name.lower().replace("-", "_").split(".")
            _flatten(item, (*key, *parts), document, table, budget)
    elif key:
        plain = [_plain(item.value) for item in value] if isinstance(value, list) else _plain(value)
        budget.spend(len(value) // 8 if isinstance(value, list) else 0)
        table[key] = Fact(key, plain, document.at(node.line), CONFIG)


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(_IN_PLACE_OF_UNKNOWN, UNKNOWN)
    is_number = isinstance(value, int | float) and not (isinstance(value, float) and math.isnan(value))
    return value if is_number or value is None else UNKNOWN
