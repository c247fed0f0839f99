"""Brace expansion, the patterns of `case`, `[[` and `${name#pattern}`, and regular expressions."""

import itertools
import math
import re
from collections.abc import Iterator

from slurm_predict.script import limits
from slurm_predict.script.shell.lexer import Part, Parts
from slurm_predict.script.text import known

_CLASSES = {
    "digit": "0-9",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "space": r"\s",
    "upper": "A-Z",
    "lower": "a-z",
    "blank": r" \t",
}
_LONGEST_FOR_A_REGEX = 1000
_RANGE = r"(-?\d{1,18}|[a-zA-Z])\.\.(-?\d{1,18}|[a-zA-Z])(?:\.\.(-?\d{1,18}))?"


class Pattern:
    """Matched by sets of positions, which unlike a regular expression cannot take for ever."""

    def __init__(self, pieces: list[tuple[str, bool]], budget: limits.Budget) -> None:
        """Each piece is text, and whether it was quoted."""
        self.budget = budget
        self.steps: list[str | re.Pattern[str] | None] = []  # None is `*`
        for text, quoted in pieces:
            budget.spend(len(text) // 8)
            tokens = text if quoted else re.findall(r"(?s)\[[!^]?\]?(?:\[:\w+:\]|[^]]){0,99}+\]|\\.|.", text)
            self.steps += [token if quoted else _step(token) for token in tokens]

    def ends(self, text: str, start: int = 0, backwards: bool = False) -> list[int]:
        """The positions at which a match from `start` can end, in order."""
        reached = [start]
        for step in reversed(self.steps) if backwards else self.steps:
            if not reached:
                break
            self.budget.spend(len(reached) // 32)
            if step is None:
                reached = list(range(reached[0], len(text) + 1))
            elif isinstance(step, str):
                reached = [at + 1 for at in reached if text[at : at + 1] == step]
            else:
                reached = [at + 1 for at in reached if step.match(text, at)]
        self.budget.spend(len(reached) // 32)
        return reached

    def matches(self, text: str) -> bool:
        return self.ends(text)[-1:] == [len(text)]

    def may_match(self, text: str) -> bool | None:
        return self.matches(text) if known(text) else self.steps == [None] or None

    def stripped(self, text: str, operator: str) -> str:
        """`operator` is #, ##, % or %%."""
        backwards = operator[0] == "%"
        ends = self.ends(text[::-1] if backwards else text, backwards=backwards) or [0]
        count = ends[-1 if len(operator) == 2 else 0]
        return text[: len(text) - count] if backwards else text[count:]

    def replaced(self, text: str, operator: str, new: str) -> str:
        """`operator` is /, //, /# or /%."""
        if operator == "/#":
            return new + self.stripped(text, "##") if self.ends(text) else text
        if operator == "/%":
            return self.stripped(text, "%%") + new if self.ends(text[::-1], backwards=True) else text
        if not text:
            return new if self.steps and self.matches("") else ""
        done, at = [], 0
        self.budget.spend(len(text) * (1 + len(new) // 64) // 8)
        while at < len(text):
            end = max(self.ends(text, at), default=at)
            done.append(new if end > at else text[at])
            if end > at and operator == "/":
                return "".join(done) + text[end:]
            at = max(end, at + 1)
        return "".join(done)


class Regex:
    """POSIX's. Raises ValueError for one that Python reads otherwise, or that might backtrack for ever."""

    def __init__(self, text: str, budget: limits.Budget) -> None:
        text = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], "[["), text)
        bare = re.sub(r"\\[\WsSwWbt]", "x", text)
        if (
            not known(text)
            or re.search(r"\)[*+{]|\[[\[:]|\(\?|[*+?][?+]|\\|&&|\|\||~~|\[[^]]*--", bare)
            or ("\\<" in text or "\\>" in text)
        ):
            raise ValueError(text)
        self.budget, self.repeats, self.ways = budget, sum(map(bare.count, "*+{")), sum(map(bare.count, "?|"))
        start = re.match(r"\^?((?:[\w :=#-](?![*+?{]))*)", text)
        self.start = start[1] if start and "|" not in text else ""  # of every match
        try:
            self.compiled = re.compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(text) from error

    def over(self, line: str) -> re.Pattern[str]:
        """To be used on this line, whose worst case is paid for first."""
        if self.start not in line:
            self.budget.spend(len(line) // 1024)
            return self.compiled
        if len(line) > _LONGEST_FOR_A_REGEX or self.repeats + self.ways > 12:
            raise ValueError(line)
        steps = 1 + (math.comb(len(line) + self.repeats + 1, self.repeats + 1) << self.ways) // 1000
        if steps > self.budget.steps // 50:
            raise ValueError(line)
        self.budget.spend(steps)
        return self.compiled


def _step(token: str) -> str | re.Pattern[str] | None:
    if token in ("*", "?"):
        return None if token == "*" else re.compile("(?s).")
    if len(token) < 3:
        return token[-1]
    negated = token[1] in "!^"
    members = re.findall(r"(?s)\[:(\w+):\]|(.)(?:-(.))?", token[1 + negated : -1])
    ranges = "".join(
        _CLASSES.get(name, "") if name else f"{re.escape(low)}-{re.escape(max(low, high))}"
        for name, low, high in members
    )
    return re.compile(f"[{'^' * negated}{ranges}]" if ranges else "(?!)")


def brace_expanded(parts: Parts, budget: limits.Budget) -> list[Parts]:
    if not any(part.kind == "text" and not part.quoted and "{" in part.text for part in parts):
        return [parts]
    atoms: list[Part] = []
    for part in parts:
        splits = part.kind == "text" and not part.quoted
        atoms += [Part("text", t, False) for t in re.split("([{},])", part.text) if t] if splits else [part]
    words = list(itertools.islice(_expanded(tuple(atoms), budget, 0), limits.WORDS + 1))
    limits.check(len(words), limits.WORDS, "words from one expansion")
    return words


def _expanded(atoms: Parts, budget: limits.Budget, depth: int) -> Iterator[Parts]:
    limits.check(depth, limits.NESTING, "braces in one word")
    for start, atom in enumerate(atoms):
        if atom == ("text", "{", False, "", None, "", (), None):
            budget.spend(1 + len(atoms) // 16)
            end, choices = _brace(atoms, start)
            for choice in choices:
                for rest in _expanded(choice + atoms[end + 1 :], budget, depth + 1):
                    yield atoms[:start] + rest
            if choices:
                return
    yield atoms


def _brace(atoms: Parts, start: int) -> tuple[int, list[Parts]]:
    """Where the brace closes, and what it stands for; nothing if it is a plain brace."""
    depth, cuts = 0, [start]
    for at in range(start, len(atoms)):
        text = atoms[at].text if atoms[at].kind == "text" and not atoms[at].quoted else ""
        depth += (text == "{") - (text == "}")
        if depth == 0 or (depth == 1 and text == ","):
            cuts.append(at)
        if depth == 0 and len(cuts) > 2:
            return at, [atoms[a + 1 : b] for a, b in itertools.pairwise(cuts)]
        if depth == 0:
            is_plain = at == start + 2 and not atoms[at - 1].quoted
            return at, [(Part("text", t, False),) for t in _sequence(atoms[at - 1].text * is_plain)]
    return start, []


def _sequence(text: str) -> list[str]:
    match = re.fullmatch(_RANGE, text, re.ASCII)
    if not match or match[1].isalpha() != match[2].isalpha():
        return []
    first, last = (ord(end) if end.isalpha() else int(end) for end in (match[1], match[2]))
    sign = 1 if last >= first else -1
    numbers = range(first, last + sign, sign * (abs(int(match[3] or 1)) or 1))
    limits.check(len(numbers), limits.WORDS, "words from one expansion")
    padded = any(re.match(r"-?0\d", end) for end in (match[1], match[2]))
    width = max(len(match[1]), len(match[2])) * padded
    return [chr(n) if match[1].isalpha() else str(n).zfill(width) for n in numbers]
