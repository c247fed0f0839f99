"""The one-line programs of sed and awk that pick from a table or fill a template. Others raise ValueError."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from slurm_predict.script import limits
from slurm_predict.script.shell.patterns import Regex
from slurm_predict.script.text import known

_ADDRESS = r"(\d+|\$|/(?:\\.|[^\\/\n])+/)"
_SED = (
    rf"[\s;]*+(?:{_ADDRESS}(?:,(\d+|\$))?)? *+(!?) *+"
    r"(?:([pdq])|\{ *p *; *(q) *;? *\}"
    r"|s([^\w\s\\\0])((?:\\.|(?!\6)[^\\\n])+)\6((?:\\.|(?!\6)[^\\\n])*)\6([gp]*))"
    r" *+(?:[;\n][\s;]*+|\Z)"
)
_TERM = r'\$?\w+|"[^"\\]*"'
_SUM = rf"(?:{_TERM})(?: *[-+] *\w+)?"
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


class _Command(NamedTuple):
    first: str | Regex | None
    last: str | None
    negated: bool
    letters: str  # what it does, in turn
    regex: Regex | None
    replacement: str

    def applies(self, line: str, number: int, total: int) -> bool:
        if isinstance(self.first, Regex):
            return bool(self.first.over(line).search(line)) != self.negated
        first, last = (
            total if end == "$" else int(end) for end in (self.first or 1, self.last or self.first or "$")
        )
        return (first <= number <= max(first, last)) != self.negated


def _commands(script: str, is_extended: bool, budget: limits.Budget) -> Iterator[_Command]:
    at = 0
    while at < len(script):
        if not (match := re.compile(_SED).match(script, at)):
            raise ValueError(script)
        first, last, negated, letter, quits, _, pattern, replacement, flags = match.groups("")
        is_regex = first.startswith("/")
        # Of several alternatives POSIX takes the longest, and Python the first.
        if (is_regex and last) or first == "0" or re.search(r"\\\|" if not is_extended else r"\|", pattern):
            raise ValueError(script)
        yield _Command(
            Regex(first[1:-1], budget, is_extended) if is_regex else first,
            last,
            bool(negated),
            letter or ("pq" if quits else f"s{flags}"),
            Regex(pattern, budget, is_extended) if pattern else None,
            replacement,
        )
        at = match.end()


def _replaced(template: str, match: re.Match[str]) -> str:
    def piece(found: re.Match[str]) -> str:
        last = found[0][-1]
        if found[0] == "&" or last.isdigit():
            return match[0 if found[0] == "&" else int(last)] or ""
        return {"n": "\n", "t": "\t"}[last] if last.isalpha() else last

    return re.sub(r"&|\\.", piece, template)


def sed(script: str, lines: Sequence[str], is_quiet: bool, is_extended: bool, budget: limits.Budget) -> str:
    if pick := re.fullmatch(r"([1-9][0-9]*)p" if is_quiet else r"([1-9][0-9]*)q;d", script):
        return "".join(lines[int(pick[1]) - 1 : int(pick[1])])
    commands, printed = list(_commands(script, is_extended, budget)), []
    budget.spend(len(lines) * len(commands) // 2)
    for number, whole in enumerate(lines, 1):
        line, done = whole.removesuffix("\n"), ""
        end = whole[len(line) :]
        for command in commands:
            if not command.applies(line, number, len(lines)):
                continue
            count = 1
            if command.regex:
                replace = partial(_replaced, command.replacement)
                line, count = command.regex.over(line).subn(replace, line, "g" not in command.letters)
                budget.spend(count * (1 + len(command.replacement) // 64))
                limits.check(len(line), limits.TEXT_LENGTH, "characters in one word")
            printed += [line + end] * bool(count and "p" in command.letters)
            if (done := command.letters[-1]) in "dq":
                break
        printed += [line + end] * (not is_quiet and done != "d")
        if done == "q":
            break
    return "".join(printed)


class _Record:
    def __init__(self, line: str, number: int, separator: str, variables: Mapping[str, str]) -> None:
        fields = line.split(None if separator == " " else separator) if line else []
        self.fields = [line, *fields]
        self.variables = {**variables, "NR": str(number), "FNR": str(number), "NF": str(len(fields))}

    def value(self, text: str) -> str:
        if text.startswith('"') and text.endswith('"'):
            return text[1:-1]
        if match := re.fullmatch(r"(.+?) *([-+]) *(\w+)", text):
            return str(int(self.value(match[1])) + int(match[2] + self.value(match[3])))
        if text.startswith("$"):
            at = int(self.value(text[1:]))
            return "".join(self.fields[at : at + 1])
        return str(int(text)) if text.isdigit() else self.variables[text]

    def holds(self, condition: str, budget: limits.Budget) -> bool:
        if match := re.fullmatch(r"(!?)/([^/]+)/", condition):
            return bool(Regex(match[2], budget).over(self.fields[0]).search(self.fields[0])) != bool(match[1])
        if condition == "NF":
            return len(self.fields) > 1
        if not (match := re.fullmatch(rf"({_SUM}) *([=!<>]=|[<>]) *({_SUM})", condition)):
            raise ValueError(condition)
        texts = [self.value(match[1]), self.value(match[3])]
        if '"' not in condition and all(
            re.fullmatch(r" *[-+]?\d+\.?\d*(?:[eE][-+]?\d+)? *", t) for t in texts
        ):
            return _COMPARISONS[match[2]](*map(float, texts))
        return _COMPARISONS[match[2]](*texts)


def awk(
    program: str, lines: Sequence[str], separator: str, variables: Mapping[str, str], budget: limits.Budget
) -> str:
    pattern = r"([^{}]*+)(?:\{ *+print\b([^;{}]*+)(; *+exit)?[ ;]*+\})?"
    if len(separator) != 1 or not (match := re.fullmatch(pattern, program.strip())) or not known(program):
        raise ValueError(program)
    terms = [term.strip() for term in ((match[2] or "").strip() or "$0").split(",")]
    if not all(re.fullmatch(_SUM, term) for term in terms):
        raise ValueError(program)
    conditions = [condition.strip() for condition in match[1].split("&&") if condition.strip()]
    numbered, printed = list(enumerate(lines, 1)), []
    if conditions == ["END"]:
        numbered, conditions = numbered[-1:] or [(0, "")], []
    elif conditions and (pick := re.fullmatch(r"NR *== *(\w+)", conditions[0])):
        at = int(variables.get(pick[1], pick[1]))
        numbered = numbered[max(0, at - 1) : at]
    budget.spend(len(numbered) * (len(conditions) + 1))
    for number, line in numbered:
        record = _Record(line.removesuffix("\n"), number, separator, variables)
        if all(record.holds(condition, budget) for condition in conditions):
            printed.append(" ".join(map(record.value, terms)) + "\n")
            if match[3]:
                break
    return "".join(printed)
