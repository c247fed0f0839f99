"""Expands words into the arguments that bash would make of them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from slurm_predict.script import limits
from slurm_predict.script.files import Files, is_pattern
from slurm_predict.script.shell.arithmetic import Arithmetic
from slurm_predict.script.shell.lexer import Part, Parts, Word, in_quotes
from slurm_predict.script.shell.patterns import Pattern, brace_expanded
from slurm_predict.script.shell.state import NOWHERE, UNKNOWN_ARG, Key, State, Variable, elements
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, Place, choices, is_empty, known, one_of

_FOLDER = f"{UNKNOWN}/"  # an unknown folder is taken to have no space in its name
_INERT = re.compile(r"[\w.,=+/:-]{1,255}")  # no expansion changes such a word
_CASES: dict[str, Callable[[str], str]] = {
    "^^": str.upper,
    ",,": str.lower,
    "^": lambda text: text[:1].upper() + text[1:],
    ",": lambda text: text[:1].lower() + text[1:],
    "@U": str.upper,
    "@L": str.lower,
    "@Q": in_quotes,
}


class Piece(NamedTuple):
    """One part of a word after expansion, and before the word is split."""

    text: str
    quoted: bool
    splits: bool = False
    place: Place | None = None  # where its variable was assigned
    starts_word: bool = False  # true of each element of "$@" after the first


class Surroundings(Protocol):
    """What an expansion needs of the shell: its files, and the running of a substitution."""

    @property
    def files(self) -> Files: ...

    def substitute(self, text: str, place: Place, /) -> str: ...

    def as_file(self, text: str, place: Place, /) -> str: ...


class Expander:
    def __init__(self, state: State, budget: limits.Budget, shell: Surroundings) -> None:
        self.state, self.budget, self.shell = state, budget, shell
        self.arithmetic = Arithmetic(self.text_of, self.assign_to, budget)
        self.place = NOWHERE  # the place of the word being expanded
        self.asking = NOWHERE  # the place of the word whose `$(...)` is running
        self.uncounted = False  # an expansion gave an unknown number of words
        self.unordered = False  # the order of an expansion's words depends on the locale or on bash's version

    def fields(self, words: Sequence[Word]) -> list[Arg]:
        """Expand and split words as for a command, but leave patterns for files as they are."""
        args: list[Arg] = []
        for word in words:
            self.place = word.place
            if _INERT.fullmatch(word.raw) and not word.redirect and len(args) < limits.WORDS:
                self.budget.spend()
                args.append(Arg(word.raw, word.place))
                continue
            for parts in brace_expanded(word.parts, self.budget):
                args += self._split(self.pieces(parts), word.place)
                limits.check(len(args), limits.WORDS, "words in one command")
        return args

    def names(self, word: Word) -> list[Arg]:
        """Like `fields`, but also match patterns against files. Loops and arrays need the number of words."""
        args = self.fields([word])
        is_literal = all(p.quoted or (p.kind == "text" and not is_pattern(p.text)) for p in word.parts)
        if is_literal or "noglob" in self.state.options:
            return args
        return [Arg(name, arg.place) for arg in args for name in self._matching(arg.text)]

    def _matching(self, text: str) -> list[str]:
        found = self.shell.files.glob(text) if is_pattern(text) else [text]
        # Most locales ignore case and punctuation when they sort.
        if sorted(found) != sorted(found, key=lambda name: re.sub(r"[\W_]", "", name.lower())):
            self.unordered = True
        if not found and ("*" in text or "?" in text):
            self.uncounted = True
            return [UNKNOWN]
        return found or [text]

    def whole(self, word: Word, parts: Parts | None = None) -> Arg:
        """Expand a word, or the given parts of it, without splitting, as in an assignment."""
        self.place = word.place
        pieces = self.pieces(word.parts if parts is None else parts)
        own_place = pieces[0].place if len(pieces) == 1 else None
        return Arg(_joined(pieces), own_place or word.place)

    def text(self, parts: Parts) -> str:
        return _joined(self.pieces(parts))

    def pattern(self, parts: Parts) -> Pattern | None:
        pieces = [(piece.text, piece.quoted) for piece in self.pieces(parts)]
        decided = all(known(text) for text, _ in pieces) and "nocasematch" not in self.state.options
        return Pattern(pieces, self.budget) if decided else None

    def key(self, name: str, subscript: str) -> Key | None:
        """The key that a subscript selects in the array `name`, or None if that is unknown."""
        variable = self.state.get(name)
        if "A" in variable.flags:
            return subscript if known(subscript) else None
        index = self.arithmetic.value(subscript)
        if index is None:
            return None
        if index < 0:
            length = 1 + max(map(int, variable.values), default=-1)
            return length + index if variable.counted else None
        if name != "@" and "zsh" in self.state.options:  # its arrays start at 1
            return index - 1 if index else None
        return index

    def text_of(self, target: str) -> str:
        """The text of a variable, named as NAME or NAME[SUBSCRIPT]."""
        name, _, subscript = target.removesuffix("]").partition("[")
        return "".join(arg.text for arg in self._element(name, subscript or None))

    def is_set(self, target: str) -> bool | None:
        name, _, subscript = target.removesuffix("]").partition("[")
        if not known(name) or subscript in ("@", "*"):
            return None
        found = self._element(name, subscript or None)
        return bool(found) if all(known(arg.text) or is_empty(arg.text) is False for arg in found) else None

    def assign_to(self, target: str, value: str | Arg) -> None:
        name, _, subscript = target.removesuffix("]").partition("[")
        key = self.key(name, subscript) if subscript else 0
        old = self.state.get(name)
        self.budget.spend(len(old.values) // 64)
        if key is None:
            self.state.variables[name] = Variable({0: UNKNOWN_ARG}, old.flags + "a", counted=False)
        elif name.isidentifier():
            self.state.put(name, Arg(value, self.place) if isinstance(value, str) else value, key)

    def pieces(self, parts: Parts) -> list[Piece]:
        pieces: list[Piece] = []
        length = 0
        for at, part in enumerate(parts):
            new = self._expanded(part, at == 0)
            size = sum(len(piece.text) for piece in new)
            self.budget.spend(1 + len(new) // 8 + size // 256)
            length += size
            limits.check(length, limits.TEXT_LENGTH, "characters in one word")
            pieces += new
        return pieces

    def _expanded(self, part: Part, is_first: bool) -> list[Piece]:
        if part.kind == "text":
            if is_first and not part.quoted and (part.text == "~" or part.text.startswith("~/")):
                return [Piece(self.state.text("HOME") or UNKNOWN, True), Piece(part.text[1:], False)]
            return [Piece(part.text, part.quoted)]
        if part.kind == "$((":
            number = self.arithmetic.value(self.text(part.operand))
            return [Piece(SOMETHING if number is None else str(number), True)]
        if part.kind == "$(":
            text = self.shell.substitute(part.text, self.place).rstrip("\n")
            return [Piece(text, part.quoted, not part.quoted)]
        if part.kind == "<(":
            return [Piece(self.shell.as_file(part.text, self.place), True)]
        if part.kind == "$" and "zsh" in self.state.options:
            return self._in_zsh(part)
        return self._parameter(part) if part.kind == "$" else [Piece(SOMETHING, True)]

    def _in_zsh(self, part: Part) -> list[Piece]:
        """Expand a variable as zsh does: it is not split, and an array's bare name stands for all of it."""
        if part.subscript is None and part.text != "@" and "a" in self.state.get(part.text).flags:
            return [Piece(UNKNOWN, part.quoted, not part.quoted)]
        pieces = self._parameter(part)
        return [each._replace(splits=False) if each.text and known(each.text) else each for each in pieces]

    def _split(self, pieces: list[Piece], place: Place) -> list[Arg]:
        """Join the pieces into words, splitting those that came from an unquoted expansion."""
        if len(pieces) == 1 and not pieces[0].splits:
            return [Arg(pieces[0].text, pieces[0].place or place)]
        args: list[Arg] = []
        current: Arg | None = None
        next_texts = [*(piece.text for piece in pieces[1:]), ""]
        for piece, following in zip(pieces, next_texts, strict=False):
            fragments = [(piece.text, True)]
            if piece.splits:
                fragments = self.separated(piece.text)
                may_hide_spaces = not known(piece.text.replace(SOMETHING, "").replace(_FOLDER, ""))
                if may_hide_spaces and not following.startswith("/"):
                    self.uncounted = True
            for at, (text, kept) in enumerate(fragments):
                if current and (at or piece.starts_word):
                    args.append(current)
                    current = None
                if text or kept:
                    start = current or Arg("", place)
                    current = Arg(start.text + text, piece.place or start.place)
        return [*args, current] if current else args

    def separated(self, text: str) -> list[tuple[str, bool]]:
        """Split text at the characters of IFS. Each field comes with whether it is a word even if empty."""
        separators = self.state.text("IFS")
        if separators is None or not known(separators):
            separators = " \t\n"
        if not any(char in text for char in separators):
            return [(text, False)]
        spaces = "".join(c for c in separators if c.isspace())
        blank = f"[{spaces}]" if spaces else "[\x01\U0010ffff]"  # a class may not be empty
        others = re.escape("".join(c for c in separators if not c.isspace()))
        marks = f"({blank}*+[{others}]{blank}*+|{blank}++)" if others else f"({blank}++)"
        found = re.split(marks, text)
        return [(word, bool(mark.strip())) for word, mark in zip(found[::2], [*found[1::2], ""], strict=True)]

    def _element(self, name: str, subscript: str | None) -> list[Arg]:
        """The value of one variable or element in a list, which is empty if it is not set."""
        if name.isascii() and name.isdigit() and len(name) < 9:
            return self._element("@", str(int(name) - 1)) if int(name) else [Arg(self.state.name, self.place)]
        if name in ("?", "$", "!", "-"):
            return [Arg("0" if name == "?" and self.state.status else SOMETHING, self.place)]
        variable = self.state.get(name)
        key = 0 if subscript is None else self.key(name, subscript)
        if key is None or (key not in variable.values and not variable.counted):
            return [UNKNOWN_ARG]
        if "?" in variable.flags and key in variable.values:
            return [Arg(one_of(arg.text for arg in variable.values.values()), variable.values[key].place)]
        if subscript is not None and not variable.counted and isinstance(key, int):
            # An unknown element may be any number of words, so the indices after it are unknown too.
            before = (arg for at, arg in variable.values.items() if isinstance(at, int) and at <= key)
            if not all(known(arg.text) for arg in before):
                return [UNKNOWN_ARG]
        return [variable.values[key]] if key in variable.values else []

    def _parameter(self, part: Part) -> list[Piece]:
        """Expand `$name` or `${...}`."""
        name, prefix = ("@", "#") if part.text == "#" else (part.text, part.prefix)
        subscript = None if part.subscript is None else self.text(part.subscript)
        if prefix == "!" and subscript is None:
            name, _, inner = self.text_of(name).removesuffix("]").partition("[")
            prefix, subscript = "", inner or None
        every = ""  # `@` or `*`, if all the elements are asked for
        if name in ("@", "*"):
            every = name
        elif subscript in ("@", "*"):
            every = subscript
        variable = self.state.get("@" if name == "*" else name)
        is_unsent = not variable.values and name.isidentifier() and self.state.is_unsent(name)
        if is_unsent or part.operator == "?!" or not known(name):
            return [Piece(UNKNOWN, part.quoted, not part.quoted)]
        args = elements(variable) if every else self._element(name, subscript)
        if prefix == "#":
            length = len(args) if every else sum(len(arg.text) for arg in args)
            is_known = variable.counted if every else all(known(arg.text) for arg in args)
            return [Piece(str(length) if is_known else SOMETHING, True)]
        if prefix == "!":
            keys = variable.values if "A" in variable.flags else sorted(variable.values)
            args = [Arg(str(key), self.place) for key in keys] if variable.counted else [UNKNOWN_ARG]
        if every and not variable.counted:
            self.uncounted = True
        if every and ("A" in variable.flags or "?" in variable.flags):
            self.unordered = True
        return self._operated(part, name, args, every, variable.counted)

    def _operated(self, part: Part, name: str, args: list[Arg], every: str, counted: bool) -> list[Piece]:
        """Apply the operator of a `${...}`, if it has one, to the values in `args`."""
        if part.operator.endswith(("-", "=", "+", "?")):
            if (instead := self._default(part, args)) is not None:
                return instead
        elif part.operator == ":" and every:
            if name in "@*":  # a slice of the positional parameters counts from $0
                args = [Arg(self.state.name, self.place), *args]
            span = self._span(part, len(args))
            args = args[span] if span and counted else [UNKNOWN_ARG]
        elif part.operator:
            args = [Arg(self._modified(arg.text, part), arg.place) for arg in args]
        quoted = part.quoted
        if every == "*" and quoted:
            separators = self.state.text("IFS")
            glue = " " if separators is None else separators[:1]
            return [Piece(glue.join(arg.text for arg in args), True)]
        if not args and not every:
            return [Piece("", quoted, not quoted)]
        return [Piece(arg.text, quoted, not quoted, arg.place, at > 0) for at, arg in enumerate(args)]

    def _default(self, part: Part, args: list[Arg]) -> list[Piece] | None:
        """Expand `${name:-word}` or its forms with =, + and ?. None means that the value stands."""
        text, how = " ".join(arg.text for arg in args), part.operator[-1]
        absent = is_empty(text) if part.operator[0] == ":" or not known(text) else not args
        if how == "?":
            if absent:
                self.state.flow = ("exit", 1)
            return None
        if how == "+" and absent:
            return [Piece("", part.quoted, not part.quoted)]
        if how != "+" and absent is False:
            return None
        pieces = [p._replace(splits=not p.quoted) for p in self.pieces(part.operand)]
        if absent is None:
            others = [""] if how == "+" else [choice for choice in choices(text) if choice]
            pieces = [Piece(one_of([_joined(pieces), *others]), part.quoted, not part.quoted)]
        if how == "=":
            self.assign_to(part.text, _joined(pieces))
        return pieces or [Piece("", part.quoted, not part.quoted)]

    def _span(self, part: Part, length: int) -> slice | None:
        """The slice that `${name:offset:length}` takes of something of this length, if that is known."""
        start = self.arithmetic.value(self.text(part.operand))
        count = length if part.second is None else self.arithmetic.value(self.text(part.second))
        if start is None or count is None:
            return None
        if start < 0:
            start += length
        if start < 0:
            return slice(0, 0)
        return slice(start, count if count < 0 else start + count)

    def _modified(self, text: str, part: Part) -> str:
        if not known(text):
            return UNKNOWN
        if part.operator in _CASES:
            return UNKNOWN if part.operand else _CASES[part.operator](text)
        if part.operator == ":":
            return text[span] if (span := self._span(part, len(text))) else UNKNOWN
        if (pattern := self.pattern(part.operand)) is None:
            return UNKNOWN
        if part.operator[0] == "/":
            return pattern.replaced(text, part.operator, self.text(part.second or ()))
        return pattern.stripped(text, part.operator)


def _joined(pieces: Sequence[Piece]) -> str:
    return "".join(f" {piece.text}" if piece.starts_word else piece.text for piece in pieces)
