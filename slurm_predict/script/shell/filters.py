"""What head, cut, grep and their like print, in their common forms. Any other raises ValueError."""

import json
import re
import stat
from collections.abc import Callable, Sequence

from slurm_predict.script import limits
from slurm_predict.script.shell.expand import Expander, depends_on_locale
from slurm_predict.script.shell.lexer import unescaped
from slurm_predict.script.shell.line_programs import awk, sed
from slurm_predict.script.shell.patterns import Regex
from slurm_predict.script.text import SOMETHING, UNKNOWN, known

Reader = Callable[[str], str]  # a file's text, or the input's for `-`
_SETS = {
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:digit:]": "0-9",
    "[:space:]": "\t\n\v\f\r ",
    "[:blank:]": "\t ",
}


class Call:
    """`spec` has the option letters, with a colon after those that take a value."""

    def __init__(self, spec: str, args: Sequence[str], words: Expander, read: Reader) -> None:
        self.words, self.read = words, read
        self.options: dict[str, list[str]] = {}
        self.operands: list[str] = []
        self.status: bool | None = True
        rest = list(reversed(args))
        while rest:
            text = rest.pop()
            if text == "-" or not text.startswith("-"):
                self.operands.append(text)
            elif text[1:].isdigit() and "n:" in spec:
                self.options["n"] = [text[1:]]
            elif f"{text[1]}:" in spec:
                self.options.setdefault(text[1], []).append(text[2:] or rest.pop())
            elif text[1] in spec:
                self.options[text[1]] = [""]
                rest += [f"-{text[2:]}"] * bool(text[2:])
            else:
                raise ValueError(text)

    def option(self, letter: str, default: str) -> str:
        return self.options.get(letter, [default])[-1]

    def text(self, takes_words: bool = False) -> str:
        """With `takes_words`, it may hold single words that are unknown."""
        (name,) = self.operands or ["-"]
        text = self.read(name)
        if not known(text.replace(SOMETHING, "") if takes_words else text):
            raise ValueError(name)
        self.words.budget.spend(text.count("\n") // 32)
        return text

    def lines(self, takes_words: bool = False) -> list[str]:
        return re.findall(r".*\n|.+", self.text(takes_words))


def _cat(call: Call) -> str:
    return "".join(map(call.read, call.operands))


def _head(call: Call) -> str:
    return "".join(call.lines(True)[: int(call.option("n", "10"))])


def _tail(call: Call) -> str:
    count, lines = call.option("n", "10"), call.lines(True)
    return "".join(lines[max(0, int(count) - 1 if count[0] == "+" else len(lines) - abs(int(count))) :])


def _wc(call: Call) -> str:
    (letter,), text = call.options, call.text(True)
    count = text.count("\n") if letter == "l" else len(text.split())
    return " ".join([str(count), *call.operands]) + "\n"


def _cut(call: Call) -> str:
    separator, spans = call.option("d", "\t"), []
    for span in call.option("f", call.option("c", "")).split(","):
        first, dash, last = span.partition("-")
        spans.append(
            range(int(first or (1 if dash else "")), int(last or (limits.TEXT_LENGTH if dash else first)) + 1)
        )
    found = []
    for line in (line.removesuffix("\n") for line in call.lines()):
        call.words.budget.spend(1 + len(line) * len(spans) // 64)
        parts = list(line) if "c" in call.options else line.split(separator)
        kept = [part for at, part in enumerate(parts, 1) if any(at in span for span in spans)]
        found.append("".join(kept) if "c" in call.options else separator.join(kept) if parts[1:] else line)
    return "".join(line + "\n" for line in found)


def _characters(text: str) -> str:
    text = unescaped(re.sub(r"\[:\w+:\]", lambda match: _SETS[match[0]], text))
    if re.search(r"\\\d|\*\d*\]", text) or not text.isascii():
        raise ValueError(text)
    return re.sub(r"(.)-(.)", lambda m: "".join(map(chr, range(ord(m[1]), ord(m[2]) + 1))), text)


def _tr(call: Call) -> str:
    sets, call.operands = [_characters(text) for text in call.operands], []
    text = call.text(takes_words=sets[0].isspace())
    if "d" in call.options:
        text = text.translate(dict.fromkeys(map(ord, sets[0])))
    elif sets[1:]:
        text = text.translate(
            str.maketrans(sets[0], sets[1].ljust(len(sets[0]), sets[1][-1])[: len(sets[0])])
        )
    return re.sub(f"([{re.escape(sets[-1])}])\\1+", r"\1", text) if "s" in call.options else text


def _grep(call: Call) -> str:
    (pattern,) = call.options.get("e") or [call.operands.pop(0)]
    is_fixed = "F" in call.options
    if "i" in call.options and pattern != (pattern := pattern.lower()) and re.search(r"[\\\[]", pattern):
        raise ValueError(pattern)
    regex = Regex(
        re.escape(pattern) if is_fixed else pattern, call.words.budget, is_fixed or "E" in call.options
    )
    found = []
    for line in (line.removesuffix("\n") for line in call.lines()):
        text, compiled = line.lower() if "i" in call.options else line, regex.over(line)
        if bool((compiled.fullmatch if "x" in call.options else compiled.search)(text)) != (
            "v" in call.options
        ):
            found.append(line + "\n")
    found = found[: int(call.option("m", str(len(found))))]
    call.status = bool(found) or (None if call.operands else False)  # a log may yet come to hold it
    return "" if "q" in call.options else f"{len(found)}\n" if "c" in call.options else "".join(found)


def _egrep(call: Call) -> str:
    call.options["E"] = []
    return _grep(call)


def _sed(call: Call) -> str:
    script = "\n".join(call.options.get("e") or [call.operands.pop(0)])
    is_extended = bool(call.options.keys() & {"E", "r"})
    # The settings of a file may hold an unknown word, such as a folder. No part of such a word can be picked.
    lines = call.lines(takes_words=True)
    if not all(known(line) or re.match(r"\s*[\w.\"'-]+\s*[:=]", line) for line in lines) or not (
        lines[1:] or known("".join(lines))
    ):
        raise ValueError(script)
    return sed(script, lines, "n" in call.options, is_extended, call.words.budget)


def _awk(call: Call) -> str:
    program = call.operands.pop(0)
    variables = {name: text for name, _, text in (each.partition("=") for each in call.options.get("v", ()))}
    return awk(program, call.lines(), unescaped(call.option("F", " ")), variables, call.words.budget)


def _bc(call: Call) -> str:
    text = call.text().strip().removeprefix("scale=0;")
    if not re.fullmatch(r"(?:[1-9]\d{0,8}+(?!\d)|0(?!\d)|[-+*/%() ](?<!--|\+\+|\*\*))+", text):
        raise ValueError(text)
    number = call.words.arithmetic.value(text)
    return f"{SOMETHING if number is None else number}\n"


def _xargs(call: Call) -> str:
    if call.operands or re.search(r"""["'\\]""", text := call.text(True)):
        raise ValueError(call.operands)
    return " ".join(text.split()) + "\n"


def _sort(call: Call) -> str:
    lines = [line.removesuffix("\n") + "\n" for line in call.lines()]
    lines = list(dict.fromkeys(lines)) if "u" in call.options else lines
    if "n" in call.options:
        return "".join(sorted(lines, key=int, reverse="r" in call.options))
    if depends_on_locale(lines):
        raise ValueError(lines)
    return "".join(sorted(lines, reverse="r" in call.options))


def _jq(call: Call) -> str:
    """Only a path to one value."""
    path = call.operands.pop(0)
    steps = re.findall(r"\.([A-Za-z_]\w*)|\.?\[([0-9]+)\]", path)
    if not re.fullmatch(r"(?:\.[A-Za-z_]\w*|\.?\[[0-9]+\])+", path):
        raise ValueError(path)
    value = json.loads(call.text())
    for key, index in steps:
        if not isinstance(value, dict if key else list):
            raise ValueError(path)
        value = value[key or int(index)]
    if isinstance(value, dict | list | float):
        raise ValueError(path)
    return f"{value if isinstance(value, str) and 'r' in call.options else json.dumps(value)}\n"


def _envsubst(call: Call) -> str:
    if call.operands:
        raise ValueError(call.operands)
    name = r"([A-Za-z_]\w*)"
    return re.sub(
        rf"\${name}|\$\{{{name}\}}", lambda m: call.words.state.exported(m[1] or m[2]) or "", call.text()
    )


def _ls(call: Call) -> str:
    files, (name,) = call.words.shell.files, call.operands or ["."]
    is_folder = "d" not in call.options and stat.S_ISDIR(files.mode(name))
    found = call.words.matching(f"{name}/*" if is_folder else name)
    modes = [files.mode(each) for each in found]
    is_nested = not is_folder and "d" not in call.options and any(map(stat.S_ISDIR, modes))
    if not all(modes) or is_nested or call.words.state.ran_programs or depends_on_locale(found):
        raise ValueError(name)
    return "".join(f"{each.rpartition('/')[2] if is_folder else each}\n" for each in found)


_FILTERS: dict[str, tuple[str, Callable[[Call], str]]] = {
    "cat": ("", _cat),
    "head": ("n:", _head),
    "tail": ("n:", _tail),
    "wc": ("lw", _wc),
    "cut": ("d:f:c:", _cut),
    "tr": ("ds", _tr),
    "grep": ("e:m:EFcivqx", _grep),
    "egrep": ("e:m:civqx", _egrep),
    "sed": ("e:nEr", _sed),
    "awk": ("F:v:", _awk),
    "gawk": ("F:v:", _awk),
    "sort": ("nru", _sort),
    "jq": ("r", _jq),
    "bc": ("", _bc),
    "xargs": ("", _xargs),
    "envsubst": ("", _envsubst),
    "ls": ("1d", _ls),
}


def filtered(name: str, args: Sequence[str], words: Expander, read: Reader) -> tuple[str, bool | None]:
    """The output and the status."""
    spec, run = _FILTERS[name]
    try:
        if name not in ("sed", "cat") and not all(map(known, args[:-1])):
            raise ValueError(args)
        call = Call(spec, args, words, read)
        return run(call), call.status
    except (ValueError, LookupError, RecursionError):
        return UNKNOWN, None
