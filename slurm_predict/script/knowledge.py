"""`frameworks.toml`: what launchers and programs mean by their words."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from slurm_predict.errors import InputError, nearest
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.textfiles import MOST_TOML_BYTES, parse_toml, read_text

FILE = "frameworks.toml"
FIXED = shipped_words(FILE, "fixed")
SIGNS: dict[str, str] = shipped_table(FILE)["fixed_signs"]
Lists = Mapping[str, list[str]]
IRRELEVANT, OUTPUT, DATA, LENGTH = "irrelevant", "output", "data", "length"
_FIELD_OF_ROLE = {
    **{name: name for name in ("epochs", "steps", "batch_per_gpu", "grad_accum", "loader_workers")},
    **dict.fromkeys(("batch", "total_batch", "global_batch"), "batch_per_gpu"),
}
Roles = Mapping[str, tuple[str, bool]]  # by name: the role, and whether the name is a weak one


class Framework(NamedTuple):
    lists: Lists
    roles: Roles
    signs: list[set[str]]  # it is in use if a program has all the keys of one
    sign_names: frozenset[str]  # without any of these, no sign need be tried
    programs: tuple[str, ...]


class Knowledge(NamedTuple):
    roles: Roles
    last_words: frozenset[str]  # of every name that has a role, in any framework
    names: Mapping[str, frozenset[str]]
    commands: Mapping[str, frozenset[str]]
    launchers: Mapping[str, Lists]  # under each of their names
    frameworks: Sequence[Framework]
    calls: Lists
    pattern: str  # with a named group for each kind under `[patterns]`
    departures: tuple[tuple[str, str], ...]  # each kind, with the regular expression for its signs

    def kind_of(self, name: str) -> str | None:
        """What a flag, variable or key sets: a field of `Training`, IRRELEVANT, OUTPUT or DATA."""
        parts = name.strip("-+\"'").lower().replace("-", "_").split(".")
        for spelling in (".".join(parts[-2:]), parts[-1], "_".join(parts[-2:])):
            role, _ = self.roles.get(spelling, ("", False))
            if role in _FIELD_OF_ROLE and len(spelling) > 1:  # a letter means too many things
                return _FIELD_OF_ROLE[role]
        match = re.fullmatch(self.pattern, parts[-1]) or re.fullmatch(self.pattern, "_".join(parts[-2:]))
        return match.lastgroup if match else None

    def may_have_a_role(self, name: str) -> bool:
        return len(name) > 1 and name.lower() in self.last_words


def load_knowledge(site_dir: Path | None) -> Knowledge:
    if site_dir is not None and os.access(path := site_dir / FILE, os.F_OK):
        return _knowledge(read_text(path, MOST_TOML_BYTES), path)
    return _knowledge("", Path(FILE))


@lru_cache(maxsize=1)  # the service reads a script for every submission
def _knowledge(own_text: str, file: Path) -> Knowledge:
    shipped = {name: part for name, part in shipped_table(FILE).items() if not name.startswith("fixed")}
    table = _joined({}, shipped, file, ())
    if own := parse_toml(own_text, file):
        _check_names(own, table, file)
        table = _joined(table, own, file, ())
        try:
            re.compile(_pattern(table["patterns"]))
            re.compile("|".join(sign for signs in table["departures"].values() for sign in signs))
        except re.error as error:
            raise InputError(f"patterns: not a regular expression: {error.msg}", file) from None
    launchers, roles = table["launchers"].items(), _roles(table["words"])
    frameworks = list(map(_framework, table["frameworks"].values()))
    return Knowledge(
        roles,
        frozenset(name.rpartition(".")[2] for own in (roles, *(f.roles for f in frameworks)) for name in own),
        {name: frozenset(words) for name, words in table["names"].items()},
        {kind: frozenset(names) for kind, names in table["commands"].items()},
        {name: entry for first, entry in launchers for name in (first, *entry.get("also", ()))},
        frameworks,
        table["calls"],
        _pattern(table["patterns"]),
        tuple((kind, "|".join(signs)) for kind, signs in table["departures"].items()),
    )


def _pattern(patterns: Lists) -> str:
    groups = [f"(?P<{kind}>{'|'.join(names)})" for kind, names in patterns.items() if kind != "place"]
    return "|".join(groups).replace("<place>", f"({'|'.join(patterns['place'])})")


def _framework(entry: dict[str, Any]) -> Framework:
    signs = [set(sign.split("+")) for sign in entry.get("keys", ())]
    names = frozenset(key.partition("=")[0] for sign in signs for key in sign)
    return Framework(entry, _roles(entry.get("words", {})), signs, names, tuple(entry.get("programs", ())))


def _roles(words: Lists) -> Roles:
    return {name.lstrip("?"): (role, name[0] == "?") for role, names in words.items() for name in names[::-1]}


def _joined(base: dict[str, Any], over: dict[str, Any], file: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """Merges two tables. Each text in `over` is split into words, which go before those of `base`."""
    result = dict(base)
    for key, value in over.items():
        way = (*keys, key)
        is_own_words = len(way) == 3 and way[0] == "frameworks" and key == "words"
        is_table = keys in ((), ("launchers",), ("frameworks",)) or is_own_words
        words = value.split() if isinstance(value, str) else value
        if is_table and isinstance(value, dict):
            result[key] = _joined(base.get(key, {}), value, file, way)
        elif not is_table and isinstance(words, list) and all(isinstance(word, str) for word in words):
            result[key] = [*words, *base.get(key, ())]
        else:
            raise InputError(f"{'.'.join(way)}: expected {'a table' if is_table else 'words, as text'}", file)
    return result


def _check_names(own: dict[str, Any], table: dict[str, Any], file: Path) -> None:
    own = _joined({}, own, file, ())
    frameworks = own.get("frameworks", {}).values()
    checks: list[tuple[Any, Any]] = [(own, table)]
    parts = ("words", "names", "commands", "patterns", "departures")
    checks += [(own.get(part, {}), table[part]) for part in parts]
    for part in ("launchers", "frameworks"):
        valid = {key for entry in table[part].values() for key in entry}
        checks += [(entry, valid) for entry in own.get(part, {}).values()]
    rules = {rule for entry in table["frameworks"].values() for rule in entry.get("rules", ())}
    checks += [(entry.get("words", {}), table["words"]) for entry in frameworks]
    checks += [(entry.get("rules", ()), rules) for entry in frameworks]
    roles = [use.partition(":")[2] for uses in own.get("calls", {}).values() for use in uses if use != "*"]
    for given, names in (*checks, (roles, table["words"])):
        for name in given:
            if name not in names:
                raise InputError(f"{name}: unknown name; {nearest(name, names)}", file)
