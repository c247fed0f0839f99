"""Shell text to words, and a skeleton of the script in which each word is only a number.

tree-sitter reads the grammar well but not the words: it splits one at a continued line, files
arguments under a redirection, and trips on several kinds of here-document and backquote. So it is
shown the skeleton alone.
"""

import bisect
import re
from collections.abc import Callable
from typing import NamedTuple

from slurm_predict.script import limits
from slurm_predict.script.text import Place

_BLANK = re.compile(r"(?:[ \t]+|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(
    r"(\d*|&|\{\w+\})(<<<|<<-|<<|>>|>&|<&|>\||<>|>|<)(?![(<>])|;;&|;;|;&|&&|\|\||\|&|[;&|()\n]"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z_0-9]*|[0-9@*#?$!-]")
_BRACED = re.compile(r"([#!](?=[\w@*#]))?(\w+|[@*#?$!-])")
_MODIFIER = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|@[QUL]|:|")
_PLAIN = re.compile(r"[\w.,=+@*?~^%!-]+")
_SIMPLE_WORD = re.compile(
    r'(?: (?:[ \t]|\\\n)*+)?(([\w.,=+@*?~^%!/:-]++)|("?)\$([A-Za-z_][A-Za-z_0-9]*+)\3)(?=[ \t\n;])'
)
_EMPTY_LINES = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n)*+")
_THEN_OR_DO = re.compile(r" *(?:then|do)\s")
_OPENERS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "{", "!"))
_CLOSERS = frozenset(("fi", "done", "esac", "}"))
_AFTER_A_LIST = _CLOSERS | {"then", "do", "else", "elif"}
_NAMERS = frozenset(("for", "select", "case", "function"))  # a word follows these, and not a command
_KEYWORDS = _OPENERS | _CLOSERS | _NAMERS
_WORD_ENDS = " \t\n;&|()<>"
_NESTING = {"(": +1, ")": -1}
_CASE_NESTING = {"case": +1, "esac": -1}


class ShellSyntaxError(Exception):
    pass


class Part(NamedTuple):
    """One part of a word.

    Its `kind` is "text", "$" for a parameter, "$(" or "<(" for a command, "$((" for arithmetic (which is
    then in `operand`), or "?" for something that is not understood.
    """

    kind: str
    text: str
    quoted: bool
    prefix: str = ""  # `#` or `!` before a parameter's name
    subscript: "tuple[Part, ...] | None" = None
    operator: str = ""  # as the `:-` of `${name:-operand}`; "?!" stands for one that is not understood
    operand: "tuple[Part, ...]" = ()
    second: "tuple[Part, ...] | None" = None  # as in `${name/operand/second}`


Parts = tuple[Part, ...]


class Word:
    """One word of a script, in parts and as written (`raw`)."""

    __slots__ = ("items", "parts", "place", "raw", "redirect")

    def __init__(self, parts: Parts, raw: str, place: Place) -> None:
        self.parts, self.raw, self.place = parts, raw, place
        self.redirect = ""  # the operator, such as `2>`, if the word is a redirection's target
        self.items: list[Word] | None = None  # the elements, if the word is NAME=(...)


def unescaped(text: str) -> str:
    """Replace backslash escapes, as `$'...'`, printf and `echo -e` do."""
    simple = dict(zip("abefnrtv\\'\"", "\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
    return re.sub(r"\\(.)", lambda match: simple.get(match[1], match[0]), text)


def in_quotes(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


class Lexer:
    def __init__(self, text: str, locate: Callable[[int, str], Place], budget: limits.Budget) -> None:
        self.text, self.locate, self.budget = text, locate, budget
        self.at, self.deeper = 0, limits.Nesting("levels of quoting and substitution")
        self.words: list[Word] = []
        self._line_ends = [found.start() for found in re.finditer("\n", text)]
        self._closers: list[str] = []  # what each open `{` will end with
        self._pending: list[Word] = []  # here-documents whose text starts on the next line

    def scan(self, skeleton: list[str], nested: bool = False) -> None:
        """Fill `skeleton` up to the end of the text or, if `nested`, the `)` that closes a substitution."""
        starts_command, open_parentheses, open_cases = True, 0, 0
        while self._skip_blanks():
            after_for = skeleton[-1:] == ["for"]
            if (starts_command or after_for) and (words := self._arithmetic_command()):
                starts_command = self._add_arithmetic(skeleton, words, after_for)
            elif operator := _OPERATOR.match(self.text, self.at):
                self.at = operator.end()
                if operator[2]:
                    self._add_redirection(skeleton, operator[0])
                    starts_command = False
                    continue
                if nested and operator[0] == ")" and not open_parentheses and not open_cases:
                    return
                skeleton.append(operator[0])
                starts_command = True
                open_parentheses = max(0, open_parentheses + _NESTING.get(operator[0], 0))
                if operator[0] == "\n":
                    self._here_documents()
                    self._skip(_EMPTY_LINES)
            else:
                starts_command = self._add_word(skeleton, starts_command)
                if skeleton:
                    open_cases += _CASE_NESTING.get(skeleton[-1], 0)
                if not starts_command and _NAMERS.isdisjoint(skeleton[-2:]):
                    while word := self._simple_word():
                        skeleton.append(self._number(word))
        if nested:
            raise ShellSyntaxError("a $( is never closed")

    def _add_arithmetic(self, skeleton: list[str], words: list[Word], after_for: bool) -> bool:
        """Add `((...))` to the skeleton, and return whether a command may start after it."""
        if after_for:  # the grammar is shown `for NAME`, so the opening parentheses are left out
            skeleton.append(self._number(words[1]))
            return True
        skeleton += map(self._number, words)
        return self._end_condition(skeleton)

    def _end_condition(self, skeleton: list[str]) -> bool:
        """Bash needs no `;` between `))` or `]]` and a `then` or `do`, but the grammar does."""
        if keyword_follows := bool(_THEN_OR_DO.match(self.text, self.at)):
            skeleton.append(";")
        return keyword_follows

    def _add_redirection(self, skeleton: list[str], operator: str) -> None:
        """A simple command's redirection is one of its words. Only a compound one's gets a `>` in front."""
        if skeleton and (skeleton[-1] in (*_CLOSERS, ")") or skeleton[-2:-1] == [">"]):
            skeleton.append(">")
        skeleton.append(self._number(self._redirection(operator)))

    def _add_word(self, skeleton: list[str], starts_command: bool) -> bool:
        """Add the next word or keyword to the skeleton, and return whether a command may start after it."""
        word = self._simple_word() or self._word()
        while word.raw == "in" and starts_command and skeleton[-1:] == ["\n"]:
            skeleton.pop()  # `in` may stand on a line of its own
        keyword = skeleton[-2] if len(skeleton) > 1 and skeleton[-2] in _NAMERS else ""
        if word.raw == "{" and (skeleton[-2:-1] == ["for"] or skeleton[-3::2] == ["for", "\n"]):
            # Braces may stand for `do` and `done`.
            skeleton += ["do"] if skeleton[-1] == "\n" else [";", "do"]
            self._closers.append("done")
            return True
        if word.raw == "{" and (keyword or starts_command):
            self._closers.append("}")
        if keyword and word.raw in ("in", "do", "{"):
            skeleton += [";", "do"] if word.raw == "do" else [word.raw]
            return word.raw != "in"
        if starts_command and word.raw in _KEYWORDS:
            follows_compound = skeleton[-1:] in ([")"], ["}"], ["fi"], ["done"], ["esac"])
            if follows_compound and word.raw in _AFTER_A_LIST:
                skeleton.append(";")
            skeleton.append(self._closers.pop() if word.raw == "}" and self._closers else word.raw)
            return word.raw not in _NAMERS
        if starts_command and word.raw == "time" and self.text[self.at :][:8].lstrip()[:1] != "-":
            return True
        skeleton.append(self._number(word))
        if starts_command and word.raw == "[[":
            skeleton += map(self._number, self._test_words())
            return self._end_condition(skeleton)
        return False

    def _simple_word(self) -> Word | None:
        """Read the next word quickly if it is plain text or one variable, as most words are."""
        if not (simple := _SIMPLE_WORD.match(self.text, self.at)):
            return None
        raw, text, quote, name = simple.groups()
        self.at = simple.end()
        self.budget.spend()
        part = Part("text", text, False) if text else Part("$", name, bool(quote))
        return Word((part,), raw, self.locate(self.line, raw))

    def _number(self, word: Word) -> str:
        """Store a word, and return the name that stands for it in the skeleton."""
        self.words.append(word)
        return f"w{len(self.words) - 1}"

    def _skip_blanks(self) -> bool:
        """Skip blanks and any comment, and return whether there is text left."""
        self.budget.spend()
        self._skip(_BLANK)
        return self.at < len(self.text)

    def _skip(self, pattern: re.Pattern[str]) -> None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()

    @property
    def line(self) -> int:
        return 1 + bisect.bisect_left(self._line_ends, self.at)

    def _literal(self, text: str) -> Word:
        self.at += len(text)
        return Word((Part("text", text, False),), text, self.locate(self.line, text))

    def _word(self, ends: str = _WORD_ENDS) -> Word:
        start, line = self.at, self.line
        parts = self._parts(ends)
        # Extended patterns and process substitutions bring parentheses of their own.
        while self.text.startswith(("<(", ">("), self.at) or (
            self.at > start and self.text[self.at - 1 : self.at + 1] in ("@(", "!(", "+(", "*(", "?(")
        ):
            self.at = self.text.index("(", self.at) + 1
            kind = "<(" if self.text[self.at - 2] == "<" else "?"
            parts += (self._substitution(False)._replace(kind=kind), *self._parts(ends))
        raw = self.text[start : self.at]
        if not raw:
            raise ShellSyntaxError(f"{self.text[start : start + 1]!r} is not expected here")
        word = Word(parts, raw, self.locate(line, raw))
        if raw.endswith("=") and self.text.startswith("(", self.at):
            self.at += 1
            with self.deeper:
                word.items = self._array_items()
        return word

    def _array_items(self) -> list[Word]:
        words = []
        while self._skip_blanks():
            if self.text[self.at] not in "\n)":
                words.append(self._word())
                continue
            self.at += 1
            if self.text[self.at - 1] == ")":
                return words
        raise ShellSyntaxError("a ) is missing")

    def _test_words(self) -> list[Word]:
        """Read the words of a `[[` test, up to and including its `]]`."""
        words: list[Word] = []
        while not words or words[-1].raw != "]]":
            if not self._skip_blanks():
                raise ShellSyntaxError("a [[ is never closed")
            pair = self.text[self.at : self.at + 2]
            if pair[0] == "\n":
                self.at += 1
            elif words and words[-1].raw == "=~":
                words.append(self._word(" \t\n;"))
            elif pair in ("&&", "||"):
                words.append(self._literal(pair))
            elif pair[0] in "()<>":
                words.append(self._literal(pair[0]))
            else:
                words.append(self._word())
        return words

    def _arithmetic_command(self) -> list[Word]:
        """Read `((...))` as two words, the opener and the expression. There are none if it is not next."""
        if not self.text.startswith("((", self.at):
            return []
        start, line = self.at, self.line
        opener = self._literal("((")
        if (parts := self._arithmetic()) is None:
            self.at = start
            return []
        raw = self.text[start : self.at]
        return [opener, Word(parts, raw, self.locate(line, raw))]

    def _arithmetic(self) -> Parts | None:
        """Read up to the closing `))`. None means that the `((` opened two subshells instead."""
        parts = self._parts(")", quoted=True, pair="()")
        self.at += 2
        return parts if self.text[self.at - 2 : self.at] == "))" else None

    def _redirection(self, operator: str) -> Word:
        self._skip_blanks()
        word = self._word()
        word.redirect = operator
        if operator.lstrip("0123456789") in ("<<", "<<-"):
            self._pending.append(word)
        return word

    def _here_documents(self) -> None:
        """Read the bodies of the here-documents that were opened on the line that has just ended."""
        pending, self._pending = self._pending, []
        for word in pending:
            marker, line, lines = re.sub(r"""["'\\]""", "", word.raw), self.line, []
            while self.at < len(self.text):
                end = self.text.find("\n", self.at) + 1 or len(self.text)
                text = self.text[self.at : end].lstrip("\t" if word.redirect.endswith("-") else "")
                self.at = end
                if text.removesuffix("\n") == marker:
                    break
                lines.append(text)
            body = "".join(lines)
            inner = Lexer(body, self.locate, self.budget)
            inner.deeper = self.deeper
            word.parts = inner._parts("", quoted=True) if marker == word.raw else (Part("text", body, True),)
            word.place = self.locate(line, body)

    def _parts(self, ends: str, quoted: bool = False, pair: str = "") -> Parts:
        """Read up to a character of `ends` that is neither quoted nor inside a `pair` of brackets."""
        parts: list[Part] = []
        plain, text, unclosed = "", self.text, 0
        with self.deeper:
            while self.at < len(text) and ((char := text[self.at]) not in ends or unclosed):
                special = self._special(char, quoted, ends) if char in "\\'\"$`" else None
                if special is None:
                    run = _PLAIN.match(text, self.at)
                    plain += run[0] if run else char
                    self.at = run.end() if run else self.at + 1
                    if char in pair:
                        unclosed += 1 if char == pair[0] else -1
                elif special:
                    self.budget.spend()
                    if plain:
                        parts.append(Part("text", plain, quoted))
                    parts += special
                    plain = ""
        return (*parts, Part("text", plain, quoted)) if plain else tuple(parts)

    def _special(self, char: str, quoted: bool, ends: str) -> Parts | None:
        """Read an escape, a quotation or an expansion. None means that `char` stands for itself here."""
        following = self.text[self.at + 1 : self.at + 2]
        if char == "\\":
            escapable = f'$`\\\n"{ends}' if ends else "$`\\\n"  # a here-document has no `ends`, and keeps \"
            if not following or (quoted and following not in escapable):
                return None
            self.at += 2
            return () if following == "\n" else (Part("text", following, True),)
        if char == "'" and not quoted:
            return (Part("text", self._enclosed(r"'([^']*)'"), True),)
        if char == '"' and ends:
            self.at += 1
            return self._closed('"', self._parts('"', quoted=True)) or (Part("text", "", True),)
        if char == "`":
            source = self._enclosed(r"(?s)`((?:[^`\\]|\\.)*+)`")
            return (Part("$(", re.sub(r"\\([$`\\])", r"\1", source), quoted),)
        return self._dollar(following, quoted) if char == "$" else None

    def _enclosed(self, pattern: str) -> str:
        if not (match := re.compile(pattern).match(self.text, self.at)):
            raise ShellSyntaxError("a quote is never closed")
        self.at = match.end()
        return match[1]

    def _closed(self, end: str, parts: Parts) -> Parts:
        if not self.text.startswith(end, self.at):
            raise ShellSyntaxError(f"a {end} is missing")
        self.at += 1
        return parts

    def _dollar(self, following: str, quoted: bool) -> Parts | None:
        start = self.at
        if name := _NAME.match(self.text, start + 1):
            self.at = name.end()
            return (Part("$", name[0], quoted),)
        if following == "'" and not quoted:
            return (Part("text", unescaped(self._enclosed(r"(?s)\$'((?:[^'\\]|\\.)*+)'")), True),)
        if following not in ("{", "(", "["):
            return None
        self.at = start + 2
        if following == "{":
            return self._closed("}", (self._parameter(quoted),))
        if following == "[":
            expression = self._closed("]", self._parts("]", quoted=True, pair="[]"))
            return (Part("$((", "", quoted, operand=expression),)
        if self.text.startswith("(", self.at):
            self.at += 1
            if (parts := self._arithmetic()) is not None:
                return (Part("$((", "", quoted, operand=parts),)
            self.at = start + 2
        return (self._substitution(quoted),)

    def _substitution(self, quoted: bool) -> Part:
        start = self.at
        with self.deeper:
            self.scan([], nested=True)
        return Part("$(", self.text[start : self.at - 1], quoted)

    def _parameter(self, quoted: bool) -> Part:
        """Read what stands between `${` and `}`."""
        if not (name := _BRACED.match(self.text, self.at)):
            return Part("$", "", quoted, operator="?!", operand=self._parts("}", pair="{}"))
        self.at, subscript, second = name.end(), None, None
        if self.text.startswith("[", self.at):
            self.at += 1
            subscript = self._closed("]", self._parts("]", pair="[]"))
        modifier = _MODIFIER.match(self.text, self.at)
        operator = modifier[0] if modifier else ""
        self.at += len(operator)
        separator = operator[0] if operator == ":" or operator.startswith("/") else ""
        is_default = operator.endswith(("-", "=", "+", "?"))
        operand = self._parts("}" + separator, quoted and is_default)
        if separator and self.text.startswith(separator, self.at):
            self.at += 1
            second = self._parts("}")
        if operand and not operator:
            operator = "?!"
        return Part("$", name[2], quoted, name[1] or "", subscript, operator, operand, second)
