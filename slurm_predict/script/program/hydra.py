"""Hydra's composition: the defaults list, config groups and packages."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.program.configs import Configs, overlay, under
from slurm_predict.script.program.facts import CONFIG, Fact, Key, key_of
from slurm_predict.script.program.flags import Override
from slurm_predict.script.program.formats import Table
from slurm_predict.script.text import UNKNOWN, Arg, tokens, typed


class Entry(NamedTuple):
    """One entry of a defaults list. Without a `group` it names a file, and `_self_` is the list's own."""

    group: str
    option: Any
    origin: Origin
    keywords: Sequence[str] = ()
    package: str | None = None


def _entries(table: Table) -> Iterator[Entry]:
    for key, fact in table.items():
        if key == ("defaults",) and isinstance(fact.value, list):
            yield from (_file_entry(str(name), fact.origin) for name in fact.value)
        elif key[0] == "defaults" and len(key) == 2:
            yield _file_entry(str(fact.value), fact.origin)
        elif key[0] == "defaults" and len(key) == 3:
            *keywords, target = key[2].split() or [""]
            group, at, package = target.partition("@")
            yield Entry(group, fact.value, fact.origin, keywords, package if at else None)


def _file_entry(text: str, origin: Origin) -> Entry:
    name, at, package = text.partition("@")
    return Entry("", name, origin, (), package if at else None)


class Composition:
    def __init__(self, configs: Configs, folders: list[str], overrides: Sequence[Override]) -> None:
        self.configs, self.folders, self.aside = configs, folders, configs.aside
        self.typed: dict[str, Entry] = {}  # the groups chosen on the command line
        for written, text, origin in overrides:
            group, at, package = written.lstrip("+~").partition("@")
            if "." not in group and any(configs.files.mode(group, folder) for folder in folders):
                option = text if text[:1].isdigit() else typed(text)
                if written.startswith("~"):
                    option = None
                self.typed[group] = Entry(group, option, origin, (), package if at else None)
        self.overridden: dict[str, Entry] = {}  # the groups chosen by `override` in a defaults list
        self.chosen: dict[str, Entry] = {}

    def compose(self, name: str) -> Table:
        """Build the configuration. A late `override` changes earlier choices, so it may take a few rounds."""
        table: Table = {}
        notes, missing = len(self.configs.files.disk.notes), self.configs.missing
        for _ in range(4):
            del self.configs.files.disk.notes[notes:]
            before, self.chosen, self.configs.missing = dict(self.overridden), {}, missing
            self.configs.overridden = False
            table = self._file(name, (), fixed=False, depth=0) if name else {}
            for group, entry in self.typed.items():
                if group not in self.chosen:
                    overlay(table, self._entry(entry, "", (), 0))
            if self.overridden == before:
                break
        return table

    def _file(self, name: str, package: Key, fixed: bool, depth: int, optional: bool = False) -> Table:
        """Load a file and its defaults into `package`. Its `@package` line may move it, unless `fixed`."""
        limits.check(depth, limits.NESTING // 2, "levels of Hydra's defaults, which may be a cycle")
        stem = name.removesuffix(".yaml").removesuffix(".yml")
        found = (self.configs.files.read(stem + end, f) for f in self.folders for end in (".yaml", ".yml"))
        document = next(filter(None, found), None)
        own = self.configs.table(document, ".yaml") if document else None
        if document is None or own is None:
            if not optional and not tokens(os.path.dirname(name)) & self.aside:
                self.configs.overridden = True
                self.configs.note(f"Hydra's configuration {stem} cannot be read")
            return {}
        header = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package\s+(\S+)", document.text[:2000])
        if header and not fixed:
            package = _package(header[1].replace("_group_", os.path.dirname(name).replace("/", ".")), ())
        entries = list(_entries(own))
        body = under(package, {key: fact for key, fact in own.items() if key[0] != "defaults"})
        table: Table = {}
        for entry in entries:
            if entry.option == "_self_":
                overlay(table, body)
            else:
                overlay(table, self._entry(entry, os.path.dirname(name), package, depth))
        if not any(entry.option == "_self_" for entry in entries):
            overlay(table, body)
        return table

    def _entry(self, entry: Entry, folder: str, parent: Key, depth: int) -> Table:
        self.configs.files.disk.budget.spend(4)
        written = entry.group or os.path.dirname(entry.option)
        group = os.path.normpath(os.path.join("/", folder, written)).strip("/")
        if "override" in entry.keywords:
            self.overridden[group] = entry
            return {}
        choice = entry
        if entry.group:
            choice = self.chosen[group] = self.typed.get(group) or self.overridden.get(group) or entry
        usual_package = written.strip("/").replace("/", ".")
        package = _package(usual_package if entry.package is None else entry.package, parent)
        table: Table = {}
        options = choice.option if isinstance(choice.option, list) else [choice.option]
        for option in (option for option in options if option is not None):
            if ("${" in str(option) or option == "???") and not tokens(group) & self.aside:
                self.configs.missing = self.configs.overridden = True
                return {package: Fact(package, UNKNOWN, choice.origin, CONFIG)} if package else {}
            name = os.path.join(group, str(option) if entry.group else os.path.basename(option))
            fixed, optional = entry.package is not None, "optional" in entry.keywords
            overlay(table, self._file(name, package, fixed, depth + 1, optional))
        return table


def _package(text: str, parent: Key) -> Key:
    parts = tuple(part for part in key_of(text) if part not in ("", "_here_", "_name_"))
    return parts[1:] if parts[:1] == ("_global_",) else parent + parts


def multirun(args: Sequence[Arg]) -> tuple[list[list[Arg]], bool]:
    """Expand `--multirun` into the arguments of each run, and say whether the number of runs is known."""
    is_multirun = any(arg.text in ("-m", "--multirun", "hydra.mode=MULTIRUN") for arg in args)
    if not is_multirun or not any("=" in arg.text and arg.text[0] != "-" for arg in args):
        return [list(args)], True
    # The switch goes last, where no override can be taken for its value.
    axes = [_axis(arg) for arg in sorted(args, key=lambda arg: arg.text in ("-m", "--multirun"))]
    limits.check(math.prod(map(len, axes)), limits.LOOP_TURNS, "runs in one sweep")
    is_counted = all(axis[0].text.partition("=")[2] != UNKNOWN for axis in axes)
    return [list(run) for run in itertools.product(*axes)], is_counted


def _axis(arg: Arg) -> list[Arg]:
    """Split one swept argument into its values: `lr=1,2` gives `lr=1` and `lr=2`."""
    name, equals, text = arg.text.partition("=")
    if not equals or name.startswith("-"):
        return [arg]
    if span := re.fullmatch(r"range\((\d{1,4}), ?(\d{1,4})(?:, ?([1-9]\d{0,3}))?\)", text):
        text = ",".join(map(str, range(int(span[1]), int(span[2]), int(span[3] or 1))))
    text = text[7:-1] if text.startswith("choice(") else text
    if re.match(r"(?:range|glob|interval|sort|shuffle|tag|int|float)\(", text):
        return [Arg(f"{name}={UNKNOWN}", arg.place)]
    values, depth = [""], 0
    for part in re.findall(r"""'[^']*'|"[^"]*"|[^][{}(),'"]+|.""", text):
        if part in ("[", "{", "("):
            depth += 1
        elif part in ("]", "}", ")"):
            depth -= 1
        if part == "," and not depth:
            values.append("")
        else:
            values[-1] += part
    return [Arg(f"{name}={value.strip()}", arg.place) for value in values]
