"""What the commands print whose output follows from their arguments alone."""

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
    return (unescaped(text) if "e" in flags else text) + "\n" * ("n" not in flags)


def _printf(args: Sequence[str], words: Expander) -> str:
    template, *values = args[args[0] == "--" :]
    values.reverse()

    def field(match: re.Match[str]) -> str:
        value = values.pop() if values and match[2] != "%" else ""
        if match[2] == "%" or not known(value):
            return value or "%"
        if match[2] == "q":
            return re.sub(r"(\W)", r"\\\1", value) or "''"
        if match[2] not in "sdif":
            return UNKNOWN
        return match[0] % (
            value if match[2] == "s" else float(value or 0) if match[2] == "f" else int(value or 0)
        )

    text = ""
    while True:
        left = len(values)
        text += re.sub(_FORMAT, field, unescaped(template))
        limits.check(len(text), limits.TEXT_LENGTH, "characters in one word")
        if len(values) in (0, left):
            return text


def _seq(args: Sequence[str], words: Expander) -> str:
    separator = "\n"
    if args[0].startswith("-s"):
        separator, *args = [args[0][2:], *args[1:]] if args[0][2:] else args[1:]
    padded, args = "-w" in args, [arg for arg in args if arg != "-w"]
    places = max(len(arg.partition(".")[2]) for arg in args[:-1] or ["1"])
    *start, last = (round(float(arg) * 10**places, 6) for arg in args)
    first, step = (*start, *[10**places] * (2 - len(start)))
    count = max(0, int((last - first) // step) + 1)
    if count > limits.LOOP_TURNS:  # such as all the ports, to pick a free one
        return UNKNOWN
    words.budget.spend(count // 8)
    width = max(len(args[0]), len(args[-1])) * padded
    numbers = (f"{(first + at * step) / 10**places:0{width}.{places}f}" for at in range(count))
    return separator.join(numbers) + "\n" * bool(count) if len(separator) < 10 else UNKNOWN


def _expr(args: Sequence[str], words: Expander) -> str:
    if not all(re.fullmatch(r"-?(0|[1-9]\d*)|[-+*/%()]", arg) for arg in args):
        raise ValueError(args)
    number = words.arithmetic.value(" ".join(args))
    return f"{SOMETHING if number is None else number}\n"


def _basename(args: Sequence[str], words: Expander) -> str:
    path, *suffix = args[args[0] == "--" :]
    name = os.path.basename(path.rstrip("/"))
    return UNKNOWN if path.startswith("-") else f"{name.removesuffix(''.join(suffix)) or name or '/'}\n"


def _dirname(args: Sequence[str], words: Expander) -> str:
    if not known(os.path.basename(args[-1])):
        return UNKNOWN
    return f"{os.path.dirname(args[-1].rstrip('/') or args[-1]) or '.'}\n"


def _realpath(args: Sequence[str], words: Expander) -> str:
    if not known(os.path.basename(args[-1])) or any(arg.startswith("--relative") for arg in args):
        return UNKNOWN
    return f"{words.shell.files.path(args[-1])}\n"


def _mktemp(args: Sequence[str], words: Expander) -> str:
    """Named after the word that asks, so that two temporary files are told apart."""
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
    valued = {
        *(f"-{letter}" for letter in re.findall(r"(\w):", short)),
        *(f"--{n[:-1]}" for n in longs if "=" in n),
    }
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
    """What a command picks from a file is unknown, but may set again any option that the file names."""
    names = dict.fromkeys(re.findall(_OPTION, document.text[: limits.CHOICE_LENGTH])) if document else ()
    options = " ".join(f"{name.rstrip('=')}={SOMETHING}" for name in names)
    return one_of((UNKNOWN, options)) if options else UNKNOWN


def printed(name: str, args: Sequence[str], words: Expander) -> str:
    try:
        return PRINTERS[name](args, words)
    except (ValueError, IndexError, ArithmeticError):
        return UNKNOWN
