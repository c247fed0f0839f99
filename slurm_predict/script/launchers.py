"""A launcher's own options, and the command that it runs."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_predict.resources import shipped_table
from slurm_predict.script.knowledge import FILE, FIXED, Lists
from slurm_predict.script.text import UNKNOWN, Arg

SHELLS = FIXED["shells"]
_PYTHON = re.compile(r"(?:i?python|pypy)[\d.]*")
COUNTS = FIXED["counts"]
_OPTION_ROLES = (*COUNTS, "chdir", "mounts", "env", "image", "unset", "valued")


_COMMON_ROLES: dict[str, str] = shipped_table(FILE)["fixed_options"]

Option = tuple[str, str, Arg]  # role, name and value


class Launched(NamedTuple):
    options: list[Option]
    command: list[Arg]
    is_module: bool


def is_python(text: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(text)))


def is_program(text: str, launchers: Mapping[str, Lists]) -> bool:
    """Whether a word looks like an interpreter, a launcher or a script. No file is opened."""
    name = os.path.basename(text)
    is_launcher = name in launchers or f"{name}.launch" in launchers or f"{name}.exec" in launchers
    return "=" not in text and (
        is_python(text) or name in SHELLS or is_launcher or name.endswith((".py", ".sh"))
    )


def find_launcher(args: Sequence[Arg], launchers: Mapping[str, Lists]) -> tuple[str, list[Arg]] | None:
    """The launcher's name in the table, and the words after it. Options may stand before a subcommand."""
    name = os.path.basename(args[0].text)
    at = next((at for at, arg in enumerate(args) if at and not arg.text.startswith("-")), 0)
    if at and f"{name}.{args[at].text}" in launchers:
        return f"{name}.{args[at].text}", list(args[at + 1 :])
    return (name, list(args[1:])) if name in launchers else None


def components(args: Sequence[Arg]) -> list[list[Arg]]:
    """srun and mpirun start several commands side by side, with `:` between them."""
    groups = itertools.groupby(args, lambda arg: arg.text == ":")
    return [list(group) for is_colon, group in groups if not is_colon]


def launched(entry: Lists, args: Sequence[Arg], launchers: Mapping[str, Lists]) -> Launched:
    """An option that is not listed takes a value, unless what follows looks like the command."""
    roles = _COMMON_ROLES | {
        name: role for role in (*_OPTION_ROLES, "settings", "clean", "module") for name in entry.get(role, ())
    }
    switches = {*entry.get("switches", ()), *entry.get("clean", ()), *entry.get("module", ())}
    options: list[Option] = []
    rest, operands = list(reversed(args)), len(entry.get("operands", ()))
    while rest:
        text, place = arg = rest.pop()
        if text.startswith("-"):
            name, equals, value = text.lstrip("-").partition("=")
            name = name.replace("_", "-")
            if name not in roles and re.match(r"-[a-zA-Z][0-9{%@]", text) and name not in switches:
                name, equals, value = name[0], "=", text[2:]
            if name and not equals and name not in switches:
                value_count = 2 if name in entry.get("pairs", ()) else 1
                for _ in range(value_count):
                    if rest and (name in roles or _is_value(rest[-1].text, launchers, operands > 0)):
                        value, place = rest.pop()
            options.append((roles.get(name, ""), name, Arg(value, place)))
        elif re.match(r"\w+=", text):
            options.append(("env", "", arg))
        elif text == UNKNOWN and any(is_program(later.text, launchers) for later in rest) and not operands:
            options.append(("unknown", "", arg))
        elif operands:
            operands -= 1
        else:
            rest.append(arg)
            break
    return Launched(options, rest[::-1], any(role == "module" for role, _, _ in options))


def _is_value(text: str, launchers: Mapping[str, Lists], image_follows: bool) -> bool:
    is_image = image_follows and (text.endswith((".sif", ".simg")) or text.startswith("docker://"))
    return not (text.startswith("-") or is_image or is_program(text, launchers))
