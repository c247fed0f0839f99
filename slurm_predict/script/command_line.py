"""sbatch's command line: its options, read as getopt reads them, and the script that it names."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_predict.digests import file_text
from slurm_predict.errors import InputError
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Origin, Submission
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.script import limits
from slurm_predict.script.text import shared_length

_SBATCH = shipped_words("slurm.toml", "sbatch")
_SAME_AS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "ntasks-per-tres": "ntasks-per-gpu"}

VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _SBATCH["with_a_variable"]}
VARIABLES |= shipped_table("slurm.toml")["sbatch_variables"]
COMMAND_LINE = Origin("command line")
_WRAPPED = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{}\n"


class OptionWord(NamedTuple):
    text: str
    origin: Origin


class Option(NamedTuple):
    name: str
    value: str
    origin: Origin


class OptionTable:
    """`tiers` are tried in turn for an abbreviation, so that a newer option spoils no older one's."""

    def __init__(self, *tiers: Sequence[str]) -> None:
        self.tiers: list[list[str]] = []
        self.kinds: dict[str, str] = {}
        self.letters: dict[str, str] = {}
        for tier in tiers:
            self.tiers.append([])
            for entry in tier:
                name, _, letter = entry.rstrip("=?").partition("/")
                self.tiers[-1].append(name)
                self.kinds[name] = entry[-1] if entry[-1] in "=?" else ""
                if letter:
                    self.letters[letter] = name

    def meanings(self, written: str) -> list[str]:
        if written in self.kinds:
            return [written]
        for tier in self.tiers:
            if found := [name for name in tier if name.startswith(written)]:
                return found
        return []

    def split(self, word: str) -> tuple[list[tuple[str, str]], bool | None]:
        """The options in a word, and whether the last takes the next word; None if nobody can say."""
        if word.startswith("--"):
            written, equals, value = word[2:].partition("=")
            names = self.meanings(written)
            if len(names) != 1:
                return [(written, value)], False if equals else None
            return [(names[0], value)], self.kinds[names[0]] == "=" and not equals
        found: list[tuple[str, str]] = []
        for at, letter in enumerate(word[1:], 2):
            name = self.letters.get(letter)
            if name is None:
                return [*found, (f"-{letter}", word[at:])], False if word[at:] else None
            if self.kinds[name]:
                return [*found, (name, word[at:])], self.kinds[name] == "=" and not word[at:]
            found.append((name, ""))
        return found, False

    def read(self, words: Sequence[OptionWord]) -> Iterator[Option]:
        """Every word must be an option or its value. One that is not in the table keeps its spelling."""
        at = 0
        while at < len(words):
            text, origin = words[at]
            at += 1
            if text == "--" and at == len(words):
                return
            if not is_option(text):
                raise refusal(f"{text!r} is not an option, nor the value of one", origin)
            found, takes_next = self.split(text)
            if takes_next is None:
                takes_next = at < len(words) and not is_option(words[at].text)
            if takes_next:
                if at == len(words):
                    raise refusal(f"{text} needs a value", origin)
                found[-1] = (found[-1][0], words[at].text)
                at += 1
            for name, value in found:
                yield Option(_SAME_AS.get(name, name), value, origin)


SBATCH = OptionTable(_SBATCH["in_22_05"], _SBATCH["up_to_26_05"], _SBATCH["pyxis"])


def is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--")


def refusal(cause: str, origin: Origin) -> InputError:
    return InputError(f"sbatch would refuse this: {cause}", origin.place, origin.line)


def from_variables(env: Mapping[str, str]) -> list[Option]:
    return [Option(name, env[key], Origin(key)) for key, name in VARIABLES.items() if key in env]


def check_spelling(option: Option) -> None:
    """A name that is not listed may be a plugin's or a later release's, unless it is plainly a slip."""
    name = option.name
    if name in SBATCH.kinds or name.startswith("-"):
        return
    if meanings := SBATCH.meanings(name):
        raise refusal(f"--{name} is ambiguous: --{', --'.join(meanings[:6])}", option.origin)
    for known in SBATCH.tiers[0]:
        if len(known) > 3 and _one_slip_apart(name.lower().replace("_", "-"), known):
            raise refusal(f"there is no option --{name}; did you mean --{known}?", option.origin)


def _one_slip_apart(a: str, b: str) -> bool:
    """Whether one letter was added, changed or left out, or two neighbours were swapped."""
    same = shared_length(a, b)
    a, b = a[same:], b[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]


def option_words(args: Sequence[str], at: int, cwd: Path = Path()) -> int:
    """How many words the option or `:` at `args[at]` takes; 0 at the script's name."""
    if at >= len(args) or (at and args[at - 1] == "--"):
        return 0
    if args[at] in (":", "--"):
        return 1
    if not is_option(args[at]):
        return 0
    if at + 1 == len(args):
        return 1
    takes_next = SBATCH.split(args[at])[1]
    if takes_next is None:  # a plugin's option: what follows is its value, unless that is the script
        following = args[at + 1]
        if at + 2 == len(args) and following.endswith((".sh", ".sbatch", ".slurm")):
            return 1
        is_script = file_text(cwd / following).startswith("#!")
        takes_next = not (following.startswith("-") or following == ":" or is_script)
    return 2 if takes_next else 1


def components(options: Sequence[str]) -> list[list[Option]]:
    """The options of each component of the job; `:` separates them."""
    parts: list[list[OptionWord]] = [[]]
    is_value = False
    for text in options:
        if text == ":" and not is_value:
            parts.append([])
            continue
        parts[-1].append(OptionWord(text, COMMAND_LINE))
        is_value = not is_value and is_option(text) and bool(SBATCH.split(text)[1])
    return [list(SBATCH.read(words)) for words in parts]


def load_submission(
    args: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    hints: Sequence[str],
    read_stdin: Callable[[], bytes],
) -> Submission:
    """Standard input is read only where sbatch would read it, and a pipe named as the script never."""
    at = 0
    while count := option_words(args, at, cwd):
        at += count
    options, rest = tuple(args[:at]), tuple(args[at:])
    given = {option.name: option.value for part in components(options) for option in part}
    if unnamed := [hint for hint in hints if "=" not in hint]:
        raise InputError(f"--set takes NAME=VALUE, not {unnamed[0]!r}")
    if asked := given.keys() & {"help", "usage", "version"}:
        raise InputError(f"--{min(asked)} submits no job")
    if "wrap" in given and rest:
        raise refusal("--wrap takes no script or script arguments", COMMAND_LINE)
    if "wrap" in given:
        script = os.fsencode(_WRAPPED.format(given["wrap"]))
    else:
        script = _read_script(rest[0], cwd, env) if rest else read_stdin()
    stated = {name: value for name, _, value in (hint.partition("=") for hint in hints)}
    return Submission(options, rest[0] if rest else None, rest[1:], script, cwd, env, stated)


def with_options(submission: Submission, options: Sequence[str]) -> Submission:
    """They go last, since the last use of an option wins."""
    own = submission.options
    end = len(own) - (own[-1:] == ("--",))
    return replace(submission, options=(*own[:end], *options, *own[end:]))


def _read_script(name: str, cwd: Path, env: Mapping[str, str]) -> bytes:
    folders = [] if name.startswith((".", "/")) else env.get("PATH", "").split(":")
    found = (path for folder in ["", *folders] if os.path.exists(path := cwd / folder / name))
    path = next(found, cwd / name)
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # what we took from a pipe, sbatch would miss
            raise InputError("not a regular file, so it is left unread", name)
        with path.open("rb") as file:
            return file.read(limits.SCRIPT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error), name) from error
