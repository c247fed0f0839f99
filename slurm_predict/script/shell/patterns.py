"""Brace expansion, the patterns of `case`, `[[` and `${name#pattern}`, and regular expressions."""

import itertools
import math
import re
from collections.abc import Iterator

from slurm_predict.resources import shipped_table
from slurm_predict.script import limits
from slurm_predict.script.knowledge import FILE
from slurm_predict.script.shell.lexer import Part, Parts
from slurm_predict.script.text import known

_CLASSES: dict[str, str] = shipped_table(FILE)["fixed_classes"]
_LONGEST_FOR_A_REGEX = 1000
_PATTERN_TOKEN = r"(?s)\[[!^]?\]?(?:\[:\w+:\]|[^]]){0,99}+\]|\\.|."  # a bracket, an escape or a character
_STAR = "\0"  # stands for `*` among the steps of a pattern, whose own text has no NUL
_OPENING_BRACE = Part("text", "{", False)
_RANGE = r"(-?\d{1,18}|[a-zA-Z])\.\.(-?\d{1,18}|[a-zA-Z])(?:\.\.(-?\d{1,18}))?"


class Pattern:
    """A shell pattern, as a regular expression that backtracks over its last `*` alone."""

    def __init__(self, pieces: list[tuple[str, bool]], budget: limits.Budget) -> None:
        """Each piece is a text, with whether it was quoted. Quoted text matches only itself."""
        self.budget = budget
        self.steps: list[str] = []  # an expression for each character, or _STAR
        for text, quoted in pieces:
            budget.spend(len(text) // 8)
            self.steps += map(re.escape, text) if quoted else map(_step, re.findall(_PATTERN_TOKEN, text))

    def _regex(self, text: str, last_star: str = ".*", backwards: bool = False) -> re.Pattern[str]:
        """The stars before the last take as little as they can, which never spoils a match."""
        self.budget.spend(len(text) * len(self.steps) // 256)
        steps = self.steps[::-1] if backwards else self.steps
        first, *runs = "".join(steps).split(_STAR)
        inner = "".join(f"(?>.*?{run})" for run in runs[:-1])
        return re.compile(first + inner + (last_star + runs[-1] if runs else ""), re.DOTALL)

    def matches(self, text: str) -> bool | None:
        if known(text):
            return bool(self._regex(text).fullmatch(text))
        return True if self.steps == [_STAR] else None  # only `*` is sure to match unknown text

    def stripped(self, text: str, operator: str, new: str = "") -> str:
        """Remove a match from one end of the text, as #, ##, % and %% do, and put `new` in its place."""
        backwards = operator[0] == "%"
        regex = self._regex(text, ".*" if len(operator) == 2 else ".*?", backwards)
        if not (match := regex.match(text[::-1] if backwards else text)):
            return text
        return text[: len(text) - match.end()] + new if backwards else new + text[match.end() :]

    def replaced(self, text: str, operator: str, new: str) -> str:
        """Replace matches in the text with `new`, as the operators /, //, /# and /% do."""
        if operator in ("/#", "/%"):
            return self.stripped(text, operator[1] * 2, new)
        if not text:
            return new if self.steps and self.matches("") else ""
        searched = len(text) if _STAR in self.steps else 0  # from each place at which a match may start
        self.budget.spend(len(text) * (1 + len(new) // 64 + searched // 64) // 8)
        count = 1 if operator == "/" else 0
        return self._regex(text).sub(lambda match: new if match[0] else "", text, count=count)


def search(regex: str, line: str, budget: limits.Budget) -> re.Match[str] | None:
    """Search with a POSIX regular expression. Raises ValueError if Python would misread it or be slow."""
    regex = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], "[["), regex)
    bare = re.sub(r"\\[\WsSwWbt]", "x", regex)
    is_unsupported = re.search(r"\)[*+{]|\[[\[:]|\(\?|[*+?][?+]|\\|&&|\|\||~~|\[[^]]*--", bare)
    if is_unsupported or "\\<" in regex or "\\>" in regex:
        raise ValueError(regex)
    start = re.match(r"\^?((?:[\w :=#-](?![*+?{]))*)", regex)  # the text that every match begins with
    steps = len(line) // 1024
    if not start or "|" in regex or start[1] in line:
        repeats = sum(map(bare.count, "*+{"))
        ways = sum(map(bare.count, "?|"))  # each of these doubles the ways in which it may match
        if len(line) > _LONGEST_FOR_A_REGEX or repeats + ways > 12:
            raise ValueError(line)
        steps = 1 + (math.comb(len(line) + repeats + 1, repeats + 1) << ways) // 1000
        if steps > budget.steps // 50:
            raise ValueError(line)
    budget.spend(steps)
    return re.search(regex, line)


def _step(token: str) -> str:
    """The regular expression for one token of a pattern."""
    if token in ("*", "?"):
        return _STAR if token == "*" else "."
    if len(token) < 3:
        return re.escape(token[-1])
    negated = token[1] in "!^"
    listed = token[2:-1] if negated else token[1:-1]
    members = re.findall(r"(?s)\[:(\w+):\]|(.)(?:-(.))?", listed)
    ranges = "".join(
        _CLASSES.get(name, "") if name else f"{re.escape(low)}-{re.escape(max(low, high))}"
        for name, low, high in members
    )
    if not ranges:
        return "(?!)"  # matches nothing
    return f"[^{ranges}]" if negated else f"[{ranges}]"


def brace_expanded(parts: Parts, budget: limits.Budget) -> list[Parts]:
    """The words that `a{b,c}` or `{1..3}` stands for."""
    if not any(part.kind == "text" and not part.quoted and "{" in part.text for part in parts):
        return [parts]
    atoms: list[Part] = []
    for part in parts:
        if part.kind == "text" and not part.quoted:
            atoms += [Part("text", text, False) for text in re.split("([{},])", part.text) if text]
        else:
            atoms.append(part)
    words = list(itertools.islice(_expanded(tuple(atoms), budget, 0), limits.WORDS + 1))
    limits.check(len(words), limits.WORDS, "words from one expansion")
    return words


def _expanded(atoms: Parts, budget: limits.Budget, depth: int) -> Iterator[Parts]:
    limits.check(depth, limits.NESTING, "braces in one word")
    for start, atom in enumerate(atoms):
        if atom == _OPENING_BRACE:
            budget.spend(1 + len(atoms) // 16)
            end, choices = _brace(atoms, start)
            for choice in choices:
                for rest in _expanded(choice + atoms[end + 1 :], budget, depth + 1):
                    yield atoms[:start] + rest
            if choices:
                return
    yield atoms


def _brace(atoms: Parts, start: int) -> tuple[int, list[Parts]]:
    """Where the brace at `start` closes, and its alternatives. It has none if it is only a character."""
    depth, cuts = 0, [start]
    for at in range(start, len(atoms)):
        text = atoms[at].text if atoms[at].kind == "text" and not atoms[at].quoted else ""
        if text == "{":
            depth += 1
        elif text == "}":
            depth -= 1
        if depth == 0 or (depth == 1 and text == ","):
            cuts.append(at)
        if depth == 0 and len(cuts) > 2:
            return at, [atoms[a + 1 : b] for a, b in itertools.pairwise(cuts)]
        if depth == 0:
            is_plain = at == start + 2 and not atoms[at - 1].quoted
            texts = _sequence(atoms[at - 1].text) if is_plain else []
            return at, [(Part("text", text, False),) for text in texts]
    return start, []


def _sequence(text: str) -> list[str]:
    """The values of a range such as `1..9..2` or `a..e`. There are none if the text is no range."""
    match = re.fullmatch(_RANGE, text, re.ASCII)
    if not match or match[1].isalpha() != match[2].isalpha():
        return []
    first, last = (ord(end) if end.isalpha() else int(end) for end in (match[1], match[2]))
    sign = 1 if last >= first else -1
    numbers = range(first, last + sign, sign * (abs(int(match[3] or 1)) or 1))
    limits.check(len(numbers), limits.WORDS, "words from one expansion")
    padded = any(re.match(r"-?0\d", end) for end in (match[1], match[2]))
    width = max(len(match[1]), len(match[2])) if padded else 0
    return [chr(n) if match[1].isalpha() else str(n).zfill(width) for n in numbers]
