"""Bash's integer arithmetic. `None` is unknown, and so is whatever bash would call an error."""

import operator
import re
from collections.abc import Callable

from slurm_predict.script import limits
from slurm_predict.script.text import UNKNOWN, known, shown

_TOKEN = r"[\w#\x00]+(?:\[[^][]*\])?|\*\*|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S"
_LEVELS = (",", "= += -= *= /= %= <<= >>= &= |= ^=", "?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=")
_BINDING = {  # each operator's precedence; a higher one binds more tightly
    name: at for at, level in enumerate((*_LEVELS, "<< >>", "+ -", "* / %", "**")) for name in level.split()
}
_ASSIGNMENT, _CONDITION, _POWER = _BINDING["="], _BINDING["?"], _BINDING["**"]


def _quotient(a: int, b: int) -> int:
    """Divide as C does, rounding towards zero."""
    magnitude = abs(a) // abs(b)
    return magnitude if (a < 0) == (b < 0) else -magnitude


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError(exponent)
    return pow(base, exponent, 1 << 64)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b),
    "**": _power,
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_UNARY: dict[str, Callable[[int], int]]
_UNARY = {"-": operator.neg, "+": int, "!": operator.not_, "~": operator.invert}


def _wrapped(number: int) -> int:
    """Overflow as a signed 64-bit integer does."""
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def _apply(name: str, a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else _wrapped(_BINARY[name](a, b))


def _number(token: str) -> int:
    """Read a literal such as 10, 010, 0x10 or 2#10. Raises ValueError if bash would refuse it."""
    base, _, digits = token.rpartition("#")
    if "_" in digits:  # Python's `int` would allow it
        raise ValueError(token)
    if base:
        return _wrapped(int(digits, int(base)))
    if digits.startswith(("0x", "0X")):
        return _wrapped(int(digits, 16))
    return _wrapped(int(digits, 8 if digits.startswith("0") else 10))


class Arithmetic:
    """Evaluates `$((...))`. `get` and `put` read and write a variable, named as NAME or NAME[SUBSCRIPT]."""

    def __init__(
        self, get: Callable[[str], str], put: Callable[[str, str], None], budget: limits.Budget
    ) -> None:
        self.get, self.put, self.budget = get, put, budget
        self.tokens: list[str] = []  # the tokens still to be read, last first
        self.live: bool | None = True  # False in an operand that bash skips, and None in one that it may skip
        self.deeper = limits.Nesting("levels in an arithmetic expression")

    def value(self, text: str) -> int | None:
        if text.isascii() and text.isdigit() and len(text) < 19 and text[0] != "0":
            return int(text)
        outer = self.tokens, self.live
        if not known(text):
            # Reduce each unknown part to one NUL. `shown` marks them with `?`, so hide the real ones from it.
            text = shown(text.replace("?", "\x04")).replace("?", UNKNOWN)
        self.tokens = re.findall(_TOKEN, text.replace("\x04", "?"))[::-1]
        self.budget.spend(len(self.tokens))
        try:
            result = self._expression(0) if self.tokens else 0
            return None if self.tokens else result
        except (ValueError, IndexError, ZeroDivisionError):
            return None
        finally:
            self.tokens, self.live = outer

    def _expression(self, least: int) -> int | None:
        """Read an expression, as far as its operators have a precedence of at least `least`."""
        assigns = len(self.tokens) > 1 and _BINDING.get(self.tokens[-2]) == _ASSIGNMENT
        with self.deeper:
            left = self._assignment() if assigns else self._operand()
            while self.tokens and _BINDING.get(self.tokens[-1], -1) >= least:
                left = self._continued(left, self.tokens.pop())
        return left

    def _continued(self, left: int | None, name: str) -> int | None:
        """Read the right-hand side of the operator `name`, and apply the operator."""
        holds = None if left is None else bool(left)
        fails = None if left is None else not left
        if name == "?":
            yes = self._guarded(holds, 0)
            self._expect(":")
            no = self._guarded(fails, _CONDITION)
            if holds or yes == no:
                return yes
            return no if fails else None
        if name in ("&&", "||"):
            needed = holds if name == "&&" else fails
            right = self._guarded(needed, _BINDING[name] + 1)
            if needed is False:
                return 1 if name == "||" else 0
            if needed is None or right is None:
                return None
            return 1 if right else 0
        if name != "," and name not in _BINARY:
            raise ValueError(name)
        # Of the operators that are left, only `**` groups from the right.
        right = self._expression(_POWER if name == "**" else _BINDING[name] + 1)
        if name == ",":
            return right
        return 0 if self.live is False else _apply(name, left, right)

    def _guarded(self, condition: bool | None, least: int) -> int | None:
        """Read an operand that bash evaluates only if `condition` holds."""
        before = self.live
        if before or condition is False:
            self.live = condition
        result = self._expression(least)
        self.live = before
        return result

    def _assignment(self) -> int | None:
        name, how = self.tokens.pop(), self.tokens.pop()
        right = self._expression(_ASSIGNMENT)
        if how != "=":
            right = _apply(how.removesuffix("="), self.value(self.get(name)), right)
        return self._store(name, right)

    def _store(self, name: str, number: int | None) -> int | None:
        if self.live is not False:
            self.put(name, UNKNOWN if number is None or self.live is None else str(number))
        return number

    def _expect(self, token: str) -> None:
        if self.tokens.pop() != token:
            raise ValueError(token)

    def _operand(self) -> int | None:
        token = self.tokens.pop()
        if token == "(":
            inner = self._expression(0)
            self._expect(")")
            return inner
        if token in ("++", "--"):
            if not self.tokens[-1][0].isalpha():
                return self._expression(_POWER + 1)
            name = self.tokens.pop()
            return self._store(name, _apply(token[0], self.value(self.get(name)), 1))
        if token in _UNARY:
            inner = self._expression(_POWER + 1)
            return None if inner is None else _wrapped(_UNARY[token](inner))
        if not known(token):
            return None
        if token[0].isdigit():
            return _number(token)
        return self._variable(token)

    def _variable(self, name: str) -> int | None:
        if not name.partition("[")[0].isidentifier():
            raise ValueError(name)
        number = self.value(self.get(name))
        if self.tokens and self.tokens[-1] in ("++", "--"):
            self._store(name, _apply(self.tokens.pop()[0], number, 1))
        return number
