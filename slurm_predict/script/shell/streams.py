"""Input and output: what common commands print, redirections, substitutions, and the script's own files."""

import os
import re
import stat
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.findings import WRITES, Call
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.shell.assignments import descriptor
from slurm_predict.script.shell.control_flow import Flow, Step
from slurm_predict.script.shell.expand import Expander
from slurm_predict.script.shell.lexer import Word, in_quotes, unescaped
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, State
from slurm_predict.script.shell.syntax import Node
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, Place, choices, known, one_of

_PIPE = f"/{SOMETHING}/fd/"
_FORMAT = r"%([-0 +]*\d{0,3}(?:\.\d{1,2})?)([a-zA-Z%])"
_OPTION = r"(?<!\S)(?:--?[a-z][\w.-]*|[+a-z][\w.+]*=)"


class Streams(Flow):
    def __init__(self, state: State, disk: Disk) -> None:
        super().__init__(state, disk)
        self.substituting = 0  # how many `$(...)` are running
        self.substitutions = 0  # how many have been started so far
        self.raw = ""  # the running command, as written
        self.trace: list[Call] = []

    @abstractmethod
    def run_text(self, source: Arg) -> None: ...

    def substitute(self, source: str, place: Place) -> str:
        """Run the command of a `$(...)`, and return what it prints."""
        words, output, self.state.output = self.words, self.state.output, ""
        outer = words.uncounted, words.asking, self.raw
        words.asking = place
        self.substituting += 1
        self.substitutions += 1
        with self.apart():
            self.state.switch("errexit", {"errexit", "inherit_errexit"} <= self.state.options)
            self.run_text(Arg(source, place))
        self.substituting -= 1
        words.place = place
        words.uncounted, words.asking, self.raw = outer
        text, self.state.output = self.state.output, output
        return text

    def as_file(self, source: str, place: Place) -> str:
        """Run the command of a `<(...)`, and return the name of a made-up file that holds its output."""
        name = _PIPE + source[:80].encode(errors="replace").hex()
        self.write(name, self.substitute(source, place), place.origin)
        return name

    def print(self, text: str) -> None:
        output = self.state.output + text
        self.budget.spend(len(output) >> 14)
        self.state.output = output if len(output) <= limits.FILE_BYTES else UNKNOWN

    def contents(self, name: str) -> Arg:
        """The text of a file of code or settings, or of a `<(...)`. A data file may change, so is unknown."""
        files = self.files
        if name == "/dev/null":
            return Arg("", self.words.place)
        is_trusted = name.endswith(FIXED["written_by_people"]) or name.startswith(_PIPE)
        if not is_trusted or not stat.S_ISREG(files.mode(name)) or not (document := files.read(name)):
            return UNKNOWN_ARG
        self.budget.spend(len(document.text) // 1024)
        return Arg(document.text, Place(document.origin, document.text))

    def cat(self, names: Sequence[str]) -> None:
        if list(names) in ([], ["-"]):
            self.print((self.state.input or UNKNOWN_ARG).text)
        elif self.substituting or not self.capturing:
            self.print(self.picked(names))
        else:
            self.print("".join(self.contents(name).text for name in names))

    def picked(self, names: Sequence[str]) -> str:
        """The output of a filter, such as sed or head, that is given these files or else its input."""
        if not self.substituting:
            return UNKNOWN
        for name in names:
            self.files.consult(name)
        if names and names[-1].endswith(FIXED["lists_of_options"]):
            return _excerpt(self.files.read(names[-1]))
        given = (self.state.input or UNKNOWN_ARG).text
        return given if UNKNOWN in choices(given) else UNKNOWN

    def tee(self, args: list[Arg]) -> None:
        source, texts = self.state.input or UNKNOWN_ARG, [arg.text for arg in args[1:]]
        self.print(source.text)
        for text in texts:
            if not text.startswith("-"):
                self.write(text, source.text, source.place.origin, appends="-a" in texts)

    def redirected(self, node: Node) -> None:
        self.with_redirections(node.words, partial(self.sequence, node))

    def with_redirections(self, redirections: Sequence[Word], step: Step) -> None:
        """Run a step with its input and output redirected, and store what it prints in the target file."""
        old_input, old_output = self.state.input, self.state.output
        target: tuple[Word, Arg] | None = None
        source: Arg | None = None
        for word in redirections:
            value, operator = self.words.whole(word), word.redirect.lstrip("0123456789")
            if operator == "<&":
                self.state.variables[descriptor(value.text)] = UNKNOWABLE
                source = UNKNOWN_ARG
            elif operator.startswith("<"):
                opened = self._input(operator, value.text, word.place)
                if number := word.redirect.removesuffix(operator).lstrip("0"):
                    self.state.put(descriptor(number), opened)
                else:
                    source = opened
            elif word.redirect.removeprefix("1").removeprefix("&") in (">", ">>", ">|", ">&"):
                target = word, value
        given = self.state.input = source or old_input
        if target is None:
            step()
        else:
            self.state.output = ""
            self.capturing += 1
            step()
            self.capturing -= 1
            word, name = target
            text, self.state.output = self.state.output, old_output
            # After `cat <<EOF >file`, the file's lines are those of the here-document.
            place = given.place if given and given.text == text else word.place
            self.write(name.text, text, place.origin, appends=word.redirect.endswith(">>"))
        if source:
            self.state.input = old_input

    def _input(self, operator: str, text: str, place: Place) -> Arg:
        """The input that a redirection gives. `text` is a here-string, a here-document or a file's name."""
        if operator == "<<<":
            return Arg(f"{text}\n", place)
        if operator.startswith("<<"):
            return Arg(text, place)
        self.files.consult(text)
        if self.substituting and not text.startswith(_PIPE):
            return Arg(self.picked([text]), self.words.place)
        return self.contents(text)

    def write(self, name: str, text: str, origin: Origin, appends: bool = False) -> None:
        """Note that the script writes a file. A partly unknown name matches any that is spelt the same."""
        files = self.files
        path = files.located(name)
        if path.startswith("/dev/") or name.isdigit():
            return
        self.trace.append(Call((WRITES, name), origin, self.state.cwd))
        old = self.state.written.get(path) if appends else Document("", path, origin)
        if appends and path not in self.state.written and self.disk.allowed and files.is_on_disk(path):
            if not files.mode(name):
                old = Document("", path, origin)
            elif name.endswith(FIXED["written_by_people"]):
                old = files.read(name)
        is_readable = all(known(line[:1]) or line == SOMETHING for line in text.split("\n"))
        fits = old and is_readable and len(old.text) < limits.FILE_BYTES
        self.state.written[path] = old._replace(text=old.text + text) if old and fits else None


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


def _excerpt(document: Document | None) -> str:
    """Stands for what a command picks from a file: unknown text that may set any option the file names."""
    names = dict.fromkeys(re.findall(_OPTION, document.text[: limits.CHOICE_LENGTH])) if document else ()
    options = " ".join(f"{name.rstrip('=')}={SOMETHING}" for name in names)
    return one_of((UNKNOWN, options)) if options else UNKNOWN


def printed(name: str, args: Sequence[str], words: Expander) -> str:
    try:
        return PRINTERS[name](args, words)
    except (ValueError, IndexError, ArithmeticError):
        return UNKNOWN
