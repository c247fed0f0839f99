"""`test`, `[` and `[[`. `None` is a result that cannot be known."""

import operator
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from slurm_predict.script import limits
from slurm_predict.script.files import Files
from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Parts
from slurm_predict.script.shell.patterns import Regex
from slurm_predict.script.text import Arg, is_empty, known

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_TEXTUAL: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_BINARY = (*_NUMERIC, *_TEXTUAL, "=~", "-nt", "-ot", "-ef")
_FILE_KINDS: dict[str, Callable[[int], bool]] = {
    "-e": bool,
    "-r": bool,
    "-f": stat.S_ISREG,
    "-d": stat.S_ISDIR,
}


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def any_of(results: Iterable[bool | None]) -> bool | None:
    seen = set(results)
    return True if True in seen else None if None in seen else False


class Test:
    """`parts` are the unexpanded words of `[[`, whose right-hand sides are patterns."""

    def __init__(
        self, texts: Sequence[str], parts: Sequence[Parts] | None, words: Expander, files: Files
    ) -> None:
        self.texts, self.parts, self.words, self.files = texts, parts, words, files
        self.at = self.depth = 0

    def result(self) -> bool | None:
        try:
            result = self._either() if self.texts else False
        except IndexError:
            pass
        else:
            if self.at == len(self.texts):
                return result
        return False if all(map(known, self.texts)) else None  # bash calls it an error

    def _takes(self, *operators: str) -> bool:
        taken = self.at < len(self.texts) and self.texts[self.at] in operators
        self.at += taken
        return taken

    def _either(self) -> bool | None:
        results = [self._both()]
        while self._takes("-o", "||"):
            results.append(self._both())
        return any_of(results)

    def _both(self) -> bool | None:
        results = [self._term()]
        while self._takes("-a", "&&"):
            results.append(self._term())
        return negated(any_of(map(negated, results)))

    def _term(self) -> bool | None:
        first, *rest = self.texts[self.at : self.at + 3] or [self.texts[self.at]]
        if len(rest) == 2 and rest[0] in _BINARY:
            self.at += 3
            return self._compare(first, rest[0], rest[1])
        self.at += 1
        if rest and first in ("!", "("):
            self.depth += 1
            limits.check(self.depth, limits.NESTING, "levels in one test")
            result = negated(self._term()) if first == "!" else self._either()
            self.depth -= 1
            self.at += first == "("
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
        # What is there now will stay; what is not may appear before the job starts.
        mode = self.files.mode(text) if name in _FILE_KINDS else 0
        return _FILE_KINDS[name](mode) if mode else None

    def _compare(self, left: str, name: str, right: str) -> bool | None:
        if name in _NUMERIC:
            if self.parts is None and not all(
                re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", t) for t in (left, right)
            ):
                return False if known(left + right) else None
            a, b = (int(t) if self.parts is None else self.words.arithmetic.value(t) for t in (left, right))
            return None if a is None or b is None else bool(_NUMERIC[name](a, b))
        if name in ("=", "==", "!=") and "" in (left, right) and not known(left + right):
            return is_empty(left + right) if name != "!=" else negated(is_empty(left + right))
        own, other = (left, right) if left == self.words.state.name else (right, left)
        if name in ("=", "==", "!=") and own == self.words.state.name and not known(own):
            # Wherever Slurm keeps its copy of the script, that is no file that we know.
            return (
                (own == other) == (name != "!=")
                if own == other or (known(other) and "*" not in other)
                else None
            )
        if name == "=~":
            return self._search(left, right)
        if not known(left + right) or name not in _TEXTUAL:
            return None
        if self.parts is not None and name in ("=", "==", "!="):
            pattern = self.words.pattern(self.parts[self.at - 1])
            return None if pattern is None else pattern.matches(left) == (name != "!=")
        return _TEXTUAL[name](left, right)

    def _search(self, text: str, written: str) -> bool | None:
        state = self.words.state
        state.put_list("BASH_REMATCH", [], counted=False)
        if self.parts is None or not known(text + written):
            return None
        pieces = self.words.pieces(self.parts[self.at - 1])
        regex = "".join(re.escape(piece.text) if piece.quoted else piece.text for piece in pieces)
        try:
            match = Regex(regex, self.words.budget).over(text).search(text)
        except ValueError:
            return None
        groups = [match[0], *match.groups("")] if match else []
        state.put_list("BASH_REMATCH", [Arg(group, self.words.place) for group in groups])
        return bool(match)
