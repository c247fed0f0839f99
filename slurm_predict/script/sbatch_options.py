"""sbatch's options, and getopt's way of reading them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_predict.errors import InputError
from slurm_predict.records.job import Origin
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.script.text import shared_length

_SBATCH = shipped_words("slurm.toml", "sbatch")
_SAME_AS = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "ntasks-per-tres": "ntasks-per-gpu"}

VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _SBATCH["with_a_variable"]}
VARIABLES |= shipped_table("slurm.toml")["sbatch_variables"]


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
    if VARIABLES.keys().isdisjoint(env):
        return []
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
