"""Works out what `echo`, `seq` and similar commands print, from their arguments alone."""

import os
import re
from collections.abc import Callable, Sequence

from slurm_predict.script import limits
from slurm_predict.script.files import Document
from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import in_quotes, unescaped
from slurm_predict.script.text import SOMETHING, UNKNOWN, known, one_of

_FORMAT = r"%([-0 +]*\d{0,3}(?:\.\d{1,2})?)([a-zA-Z%])"
_OPTION = r"(?<!\S)(?:--?[a-z][\w.-]*|[+a-z][\w.+]*=)"


def _echo(args: Sequence[str], words: Expander) -> str:
    count = next((at for at, arg in enumerate(args) if not re.fullmatch("-[neE]+", arg)), len(args))
    flags, text = "".join(args[:count]), " ".join(args[count:])
    if "e" in flags:
        text = unescaped(text)
    return text if "n" in flags else f"{text}\n"


def _operands(args: Sequence[str]) -> Sequence[str]:
    return args[1:] if args[0] == "--" else args


def _printf(args: Sequence[str], words: Expander) -> str:
    template, *values = _operands(args)
    values.reverse()

    def field(match: re.Match[str]) -> str:
        conversion = match[2]
        if conversion == "%":
            return "%"
        value = values.pop() if values else ""
        if not known(value):
            return value
        if conversion == "q":
            return re.sub(r"(\W)", r"\\\1", value) or "''"
        if conversion == "s":
            return match[0] % value
        if conversion == "f":
            return match[0] % float(value or 0)
        return match[0] % int(value or 0) if conversion in "di" else UNKNOWN

    text = ""
    while True:  # printf uses its template again for as long as that takes more values
        left = len(values)
        text += re.sub(_FORMAT, field, unescaped(template))
        limits.check(len(text), limits.TEXT_LENGTH, "characters in one word")
        if len(values) in (0, left):
            return text


def _seq(args: Sequence[str], words: Expander) -> str:
    separator = "\n"
    if args[0] == "-s":
        separator, *args = args[1:]
    elif args[0].startswith("-s"):
        separator, args = args[0][2:], args[1:]
    padded, args = "-w" in args, [arg for arg in args if arg != "-w"]
    places = max(len(arg.partition(".")[2]) for arg in args[:-1] or ["1"])
    scale = 10**places  # counting in whole numbers keeps rounding errors from adding up
    *start, last = (round(float(arg) * scale, 6) for arg in args)
    first, step = start + [scale] * (2 - len(start))  # both are 1 unless given
    count = max(0, int((last - first) // step) + 1)
    if count > limits.LOOP_TURNS:  # scripts list all the ports, for example, to pick a free one
        return UNKNOWN
    words.budget.spend(count // 8)
    if len(separator) >= 10:
        return UNKNOWN
    width = max(len(args[0]), len(args[-1])) if padded else 0
    numbers = [f"{(first + at * step) / scale:0{width}.{places}f}" for at in range(count)]
    return f"{separator.join(numbers)}\n" if numbers else ""


def _expr(args: Sequence[str], words: Expander) -> str:
    if not all(re.fullmatch(r"-?(0|[1-9]\d*)|[-+*/%()]", arg) for arg in args):
        raise ValueError(args)
    number = words.arithmetic.value(" ".join(args))
    return f"{SOMETHING if number is None else number}\n"


def _basename(args: Sequence[str], words: Expander) -> str:
    path, *suffix = _operands(args)
    if path.startswith("-"):
        return UNKNOWN
    name = os.path.basename(path.rstrip("/"))
    stem = name.removesuffix("".join(suffix))
    return f"{stem or name or '/'}\n"


def _dirname(args: Sequence[str], words: Expander) -> str:
    if not known(os.path.basename(args[-1])):
        return UNKNOWN
    path = args[-1].rstrip("/") or args[-1]
    return f"{os.path.dirname(path) or '.'}\n"


def _realpath(args: Sequence[str], words: Expander) -> str:
    if not known(os.path.basename(args[-1])) or any(arg.startswith("--relative") for arg in args):
        return UNKNOWN
    return f"{words.shell.files.path(args[-1])}\n"


def _mktemp(args: Sequence[str], words: Expander) -> str:
    """Make up a path from the word that calls mktemp, so that two temporary files can be told apart."""
    ending = os.path.splitext("x" + args[-1])[1] if args and not args[-1].endswith("X") else ""
    word = f"{words.asking.origin.line} {words.asking.written[:40]}".encode(errors="replace").hex()
    return f"/{SOMETHING}/{word}{ending}\n"


def _getopt(args: Sequence[str], words: Expander) -> str:
    import getopt

    try:
        own, given = getopt.getopt(list(args), "o:l:n:q", ["options=", "longoptions=", "name="])
        short = next(text for name, text in own if name in ("-o", "--options"))
        names = ",".join(text for name, text in own if name in ("-l", "--longoptions"))
        if "::" in short + names or words.uncounted or not known("".join(args)):
            return UNKNOWN
        longs = names.replace(":", "=").split(",")
        options, operands = getopt.gnu_getopt(given, short, longs)
    except (getopt.GetoptError, StopIteration):
        return UNKNOWN
    valued = {f"-{letter}" for letter in re.findall(r"(\w):", short)}
    valued |= {f"--{name[:-1]}" for name in longs if "=" in name}
    texts = [f"{name} {in_quotes(text)}" if name in valued else name for name, text in options]
    return f" {' '.join([*texts, '--', *map(in_quotes, operands)])}\n"


PRINTERS: dict[str, Callable[[Sequence[str], Expander], str]] = {
    "echo": _echo,
    "printf": _printf,
    "seq": _seq,
    "expr": _expr,
    "basename": _basename,
    "dirname": _dirname,
    "realpath": _realpath,
    "readlink": _realpath,
    "mktemp": _mktemp,
    "getopt": _getopt,
    "pwd": lambda args, words: f"{words.state.cwd}\n",
}


def excerpt(document: Document | None) -> str:
    """Stands for what a command picks from a file: unknown text that may set any option the file names."""
    names = dict.fromkeys(re.findall(_OPTION, document.text[: limits.CHOICE_LENGTH])) if document else ()
    options = " ".join(f"{name.rstrip('=')}={SOMETHING}" for name in names)
    return one_of((UNKNOWN, options)) if options else UNKNOWN


def printed(name: str, args: Sequence[str], words: Expander) -> str:
    try:
        return PRINTERS[name](args, words)
    except (ValueError, IndexError, ArithmeticError):
        return UNKNOWN
