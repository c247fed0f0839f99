"""Text of which parts may be unknown, and the place where it was written.

An unknown part is a NUL, which no script can hold, so it spreads through quoting, splitting and an
inner shell by itself. A part that is one of a few known texts carries them along, in hexadecimal.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits

UNKNOWN = "\0"
SOMETHING = "\0\x03"  # unknown, but not empty
_CHOICE = "\0\x01([0-9a-f.]*)\x02"
_SPELLINGS = {"true": True, "false": False, "none": None, "null": None, "~": None}
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]{0,24}\.?\d{0,24}|\.\d{1,24})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Place(NamedTuple):
    """`written` is the word as it stands at `origin`. It may run over many lines."""

    origin: Origin
    written: str = ""
    branches: "tuple[Arg, ...]" = ()  # the texts that it stands for, where paths have met

    def of(self, *texts: str) -> Origin:
        """The line that holds the first of `texts` to be found."""
        if self.origin.line is None or "\n" not in self.written:
            return self.origin
        at = next((at for text in texts if (at := self.written.rfind(text)) >= 0), 0)
        return Origin(self.origin.place, self.origin.line + self.written.count("\n", 0, at))


class Arg(NamedTuple):
    text: str
    place: Place


def known(value: object) -> bool:
    """False for a text with an unknown part, and for a list that holds one."""
    if isinstance(value, str):
        return UNKNOWN not in value
    return not isinstance(value, list | tuple) or all(map(known, value))


def has_choices(text: str) -> bool:
    return "\0\x01" in text


def is_empty(text: str) -> bool | None:
    if known(text):
        return not text
    return None if any(not choice.replace(UNKNOWN, "") for choice in choices(text)) else False


def shown(text: str) -> str:
    return re.sub(_CHOICE, "?", text).replace(SOMETHING, "?").replace(UNKNOWN, "?")


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the start that the two have in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a is not b and a != b), min(len(one), len(other)))


def one_of(texts: Iterable[str]) -> str:
    """A text that stands for any of these. The words that they all start with stay known."""
    distinct = list(dict.fromkeys(texts))
    if len(distinct) == 1:
        return distinct[0]
    shared = distinct[0][: shared_length(min(distinct), max(distinct))]
    if not all(text[len(shared) : len(shared) + 1].isspace() or text == shared for text in distinct):
        shared = shared[: shared.rfind(" ") + 1]
    rests = dict.fromkeys(rest for text in distinct for rest in choices(text[len(shared) :]))
    if len(rests) > limits.CHOICES or sum(map(len, rests)) > limits.CHOICE_LENGTH:
        return shared + UNKNOWN
    return f"{shared}\0\x01{'.'.join(rest.encode(errors='surrogatepass').hex() for rest in rests)}\x02"


def merged_arg(one: Arg, other: Arg) -> Arg:
    branches = tuple(branch for arg in (one, other) for branch in arg.place.branches or (arg,))
    return Arg(one_of((one.text, other.text)), one.place._replace(branches=branches[: limits.CHOICES]))


def _decoded(marked: str) -> list[str]:
    try:
        return [bytes.fromhex(text).decode(errors="surrogatepass") for text in marked.split(".")]
    except ValueError:  # a script's own control characters, next to an unknown part
        return [UNKNOWN]


def choices(text: str) -> list[str]:
    """All that the text may be."""
    if not has_choices(text):
        return [text]
    parts = [_decoded(part) if at % 2 else [part] for at, part in enumerate(re.split(_CHOICE, text))]
    found = ["".join(each) for each in itertools.islice(itertools.product(*parts), limits.CHOICES + 1)]
    return found if len(found) <= limits.CHOICES else [re.sub(_CHOICE, UNKNOWN, text)]


def variants(args: Sequence[Arg]) -> Iterator[list[Arg]]:
    """The command with each choice made in turn, the other choices being left at their first."""
    open_ = {
        m[0]: _decoded(m[1]) for arg in args if has_choices(arg.text) for m in re.finditer(_CHOICE, arg.text)
    }
    first = {mark: texts[0] for mark, texts in open_.items()}
    for made in [first, *(first | {mark: text} for mark, texts in open_.items() for text in texts[1:])]:
        yield [word for arg in args for word in _chosen(arg, made)]


def _chosen(arg: Arg, made: dict[str, str]) -> list[Arg]:
    if not has_choices(arg.text):
        return [arg]
    text = re.sub(_CHOICE, lambda match: made[match[0]], arg.text)
    is_quoted = len(arg.text.split()) > 1
    return [Arg(word, _place_of(word, arg.place)) for word in ([text] if is_quoted else text.split())]


def _place_of(word: str, place: Place) -> Place:
    ends = (branch for branch in place.branches if any(word.endswith(w) for w in branch.text.split()))
    return next(ends, Arg(word, place)).place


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
    if not known(value):
        return None
    if isinstance(value, str):
        return value.lower() not in ("", "0", "no", "n", "off", "false", "f", "none")
    return value != -1 and bool(value)
