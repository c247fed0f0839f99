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
_OPENING_BRACE = Part("text", "{", False)
_RANGE = r"(-?\d{1,18}|[a-zA-Z])\.\.(-?\d{1,18}|[a-zA-Z])(?:\.\.(-?\d{1,18}))?"


class Pattern:
    """A shell pattern. It tracks sets of positions, so unlike a regular expression it never backtracks."""

    def __init__(self, pieces: list[tuple[str, bool]], budget: limits.Budget) -> None:
        """Each piece is a text, with whether it was quoted. Quoted text matches only itself."""
        self.budget = budget
        self.steps: list[str | re.Pattern[str] | None] = []  # None is `*`
        for text, quoted in pieces:
            budget.spend(len(text) // 8)
            if quoted:
                self.steps += text
            else:
                self.steps += map(_step, re.findall(_PATTERN_TOKEN, text))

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
        if known(text):
            return self.matches(text)
        return True if self.steps == [None] else None  # only `*` is sure to match unknown text

    def stripped(self, text: str, operator: str) -> str:
        """Remove a match from one end of the text, as the operators #, ##, % and %% do."""
        backwards = operator[0] == "%"
        ends = self.ends(text[::-1] if backwards else text, backwards=backwards) or [0]
        count = ends[-1] if len(operator) == 2 else ends[0]
        return text[: len(text) - count] if backwards else text[count:]

    def replaced(self, text: str, operator: str, new: str) -> str:
        """Replace matches in the text with `new`, as the operators /, //, /# and /% do."""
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
    """A POSIX regular expression. It raises ValueError if Python would misread it or might take too long."""

    def __init__(self, text: str, budget: limits.Budget) -> None:
        text = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], "[["), text)
        bare = re.sub(r"\\[\WsSwWbt]", "x", text)
        is_unsupported = re.search(r"\)[*+{]|\[[\[:]|\(\?|[*+?][?+]|\\|&&|\|\||~~|\[[^]]*--", bare)
        if not known(text) or is_unsupported or "\\<" in text or "\\>" in text:
            raise ValueError(text)
        self.budget = budget
        self.repeats = sum(map(bare.count, "*+{"))
        self.ways = sum(map(bare.count, "?|"))  # each of these doubles the ways in which it may match
        start = re.match(r"\^?((?:[\w :=#-](?![*+?{]))*)", text)
        self.start = start[1] if start and "|" not in text else ""  # the text that every match begins with
        try:
            self.compiled = re.compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(text) from error

    def over(self, line: str) -> re.Pattern[str]:
        """Charge the budget for the worst case of searching this line, and return the compiled pattern."""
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
    """What one token of a pattern matches: a given character, one of a class, or for `*` (None) any text."""
    if token in ("*", "?"):
        return None if token == "*" else re.compile("(?s).")
    if len(token) < 3:
        return token[-1]
    negated = token[1] in "!^"
    listed = token[2:-1] if negated else token[1:-1]
    members = re.findall(r"(?s)\[:(\w+):\]|(.)(?:-(.))?", listed)
    ranges = "".join(
        _CLASSES.get(name, "") if name else f"{re.escape(low)}-{re.escape(max(low, high))}"
        for name, low, high in members
    )
    if not ranges:
        return re.compile("(?!)")  # matches nothing
    return re.compile(f"[^{ranges}]" if negated else f"[{ranges}]")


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
