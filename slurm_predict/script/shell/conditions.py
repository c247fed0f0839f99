"""`test`, `[` and `[[`. `None` is a result that cannot be known."""

import operator
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from slurm_predict.script import limits
from slurm_predict.script.files import Files
from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Parts
from slurm_predict.script.shell.patterns import search
from slurm_predict.script.text import Arg, is_empty, known

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_EQUALITIES = ("=", "==", "!=")
_BINARY = (*_NUMERIC, *_EQUALITIES, "<", ">", "=~", "-nt", "-ot", "-ef")
_FILE_KINDS: dict[str, Callable[[int], bool]]
_FILE_KINDS = {"-e": bool, "-r": bool, "-f": stat.S_ISREG, "-d": stat.S_ISDIR}


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def any_of(results: Iterable[bool | None]) -> bool | None:
    seen = set(results)
    if True in seen:
        return True
    return None if None in seen else False


def all_of(results: Iterable[bool | None]) -> bool | None:
    return negated(any_of(map(negated, results)))


class Test:
    """Evaluates one test. For `[[`, `parts` gives its words unexpanded, since some may be patterns."""

    def __init__(
        self, texts: Sequence[str], parts: Sequence[Parts] | None, words: Expander, files: Files
    ) -> None:
        self.texts, self.parts, self.words, self.files = texts, parts, words, files
        self.at, self.deeper = 0, limits.Nesting("levels in one test")

    def result(self) -> bool | None:
        with suppress(IndexError):
            result = self._either() if self.texts else False
            if self.at == len(self.texts):
                return result
        return False if all(map(known, self.texts)) else None  # a malformed test fails in bash

    def _takes(self, *operators: str) -> bool:
        """Step over the next word if it is one of the operators, and say whether it was."""
        if self.at < len(self.texts) and self.texts[self.at] in operators:
            self.at += 1
            return True
        return False

    def _either(self) -> bool | None:
        results = [self._both()]
        while self._takes("-o", "||"):
            results.append(self._both())
        return any_of(results)

    def _both(self) -> bool | None:
        results = [self._term()]
        while self._takes("-a", "&&"):
            results.append(self._term())
        return all_of(results)

    def _term(self) -> bool | None:
        first, rest = self.texts[self.at], self.texts[self.at + 1 : self.at + 3]
        if len(rest) == 2 and rest[0] in _BINARY:
            self.at += 3
            return self._compare(first, rest[0], rest[1])
        self.at += 1
        if rest and first in ("!", "("):
            with self.deeper:
                result = negated(self._term()) if first == "!" else self._either()
            if first == "(":
                self.at += 1
            return result
        if rest and len(first) == 2 and first[0] == "-" and first[1].isalpha():
            self.at += 1
            return self._unary(first, rest[0])
        return negated(is_empty(first))

    def _unary(self, name: str, text: str) -> bool | None:
        if name in ("-z", "-n"):
            return is_empty(text) if name == "-z" else negated(is_empty(text))
        if not text:
            return False
        if name == "-v":
            return self.words.is_set(text)
        # A file that is there now will stay, but one that is missing may appear before the job starts.
        mode = self.files.mode(text) if name in _FILE_KINDS else 0
        return _FILE_KINDS[name](mode) if mode else None

    def _compare(self, left: str, name: str, right: str) -> bool | None:
        if name in _NUMERIC:
            return self._compare_numbers(left, name, right)
        if name == "=~":
            return self._search(left, right)
        if name in _EQUALITIES:
            equal = self._equal(left, right)
            return negated(equal) if name == "!=" else equal
        if name in ("<", ">") and known(left + right):
            return left < right if name == "<" else left > right
        return None

    def _compare_numbers(self, left: str, name: str, right: str) -> bool | None:
        """`[[` takes arithmetic on each side, while `[` takes only plain integers."""
        if self.parts is not None:
            a, b = self.words.arithmetic.value(left), self.words.arithmetic.value(right)
            return None if a is None or b is None else bool(_NUMERIC[name](a, b))
        if all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text) for text in (left, right)):
            return bool(_NUMERIC[name](int(left), int(right)))
        return False if known(left + right) else None

    def _equal(self, left: str, right: str) -> bool | None:
        if known(left + right):
            if self.parts is None:
                return left == right
            pattern = self.words.pattern(self.parts[self.at - 1])
            return None if pattern is None else pattern.matches(left)
        if not left or not right:
            return is_empty(left + right)
        # `$0` is Slurm's copy of the script. Its path is unknown, but differs from every path that we know.
        script = self.words.state.name
        if script in (left, right) and not known(script):
            other = right if left == script else left
            if other == script or (known(other) and "*" not in other):
                return other == script
        return None

    def _search(self, text: str, written: str) -> bool | None:
        state = self.words.state
        state.put_list("BASH_REMATCH", [], counted=False)
        if self.parts is None or not known(text + written):
            return None
        pieces = self.words.pieces(self.parts[self.at - 1])
        regex = "".join(re.escape(piece.text) if piece.quoted else piece.text for piece in pieces)
        try:
            match = search(regex, text, self.words.budget)
        except (ValueError, re.error, OverflowError):
            return None
        groups = [match[0], *match.groups("")] if match else []
        state.put_list("BASH_REMATCH", [Arg(group, self.words.place) for group in groups])
        return bool(match)
