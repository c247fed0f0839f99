"""Input and output: redirections, substitutions, and the files that a script reads and writes itself."""

import stat
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.shell.assignments import descriptor
from slurm_predict.script.shell.flow import Flow, Step
from slurm_predict.script.shell.lexer import Word
from slurm_predict.script.shell.output import excerpt
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, State
from slurm_predict.script.shell.syntax import Node
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, Place, choices, known
from slurm_predict.script.trace import WRITES, Call

_LISTS = (".txt", ".csv", ".tsv", ".args", ".params", ".list", ".lst", ".cfg", ".conf")  # of options
_WRITTEN_BY_PEOPLE = (".py", ".sh", ".yaml", ".yml", ".toml", ".env", ".patch", ".diff")
_PIPE = f"/{SOMETHING}/fd/"


class Streams(Flow):
    def __init__(self, state: State, disk: Disk) -> None:
        super().__init__(state, disk)
        self.substituting = self.substitutions = 0  # those running, and all so far
        self.raw = ""  # of the command in hand
        self.trace: list[Call] = []

    @abstractmethod
    def run_text(self, source: Arg) -> None: ...

    def substitute(self, source: str, place: Place) -> str:
        words, output, self.state.output = self.words, self.state.output, ""
        outer = words.uncounted, words.asking, self.raw

        def inner() -> None:
            self.state.switch("errexit", {"errexit", "inherit_errexit"} <= self.state.options)
            self.run_text(Arg(source, place))

        words.asking = place
        self.substituting += 1
        self.substitutions += 1
        self.apart(inner)
        self.substituting -= 1
        words.place, (words.uncounted, words.asking, self.raw) = place, outer
        text, self.state.output = self.state.output, output
        return text

    def as_file(self, source: str, place: Place) -> str:
        """`<(...)`"""
        name = _PIPE + source[:80].encode(errors="replace").hex()
        self.write(name, self.substitute(source, place), place.origin)
        return name

    def print(self, text: str) -> None:
        output = self.state.output + text
        self.budget.spend(len(output) >> 14)
        self.state.output = output if len(output) <= limits.FILE_BYTES else UNKNOWN

    def contents(self, name: str) -> Arg:
        """Of code, settings or a `<(...)`. A file of data may change before it is read."""
        files = self.files
        if name == "/dev/null":
            return Arg("", self.words.place)
        is_trusted = name.endswith(_WRITTEN_BY_PEOPLE) or name.startswith(_PIPE)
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
        if names and names[-1].endswith(_LISTS):
            return excerpt(self.files.read(names[-1]))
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
        given, output = self.state.input, self.state.output
        target: tuple[Word, Arg] | None = None
        source: Arg | None = None
        for word in redirections:
            value, operator = self.words.whole(word), word.redirect.lstrip("0123456789")
            if operator == "<&":
                self.state.variables[descriptor(value.text)], source = UNKNOWABLE, UNKNOWN_ARG
            elif operator.startswith("<"):
                here = Arg(value.text + "\n" * (operator == "<<<"), word.place)
                opened = here if operator.startswith("<<") else self._opened(value.text)
                if number := word.redirect.removesuffix(operator).lstrip("0"):
                    self.state.put(descriptor(number), opened)
                else:
                    source = opened
            elif word.redirect.removeprefix("1").removeprefix("&") in (">", ">>", ">|", ">&"):
                target = word, value
        self.state.input, self.state.output = source or given, "" if target else output
        self.capturing += bool(target)
        step()
        self.capturing -= bool(target)
        if source:
            self.state.input = given
        if target:
            is_copy = (source := source or given) and source.text == self.state.output
            origin = source.place.origin if source and is_copy else target[0].place.origin
            self.write(target[1].text, self.state.output, origin, appends=target[0].redirect.endswith(">>"))
            self.state.output = output

    def _opened(self, name: str) -> Arg:
        self.files.consult(name)
        if self.substituting and not name.startswith(_PIPE):
            return Arg(self.picked([name]), self.words.place)
        return self.contents(name)

    def write(self, name: str, text: str, origin: Origin, appends: bool = False) -> None:
        """A name with an unknown part is found again by a command that spells it the same way."""
        files = self.files
        path = files.located(name)
        if path.startswith("/dev/") or name.isdigit():
            return
        self.trace.append(Call((WRITES, name), origin, self.state.cwd))
        old = self.state.written.get(path) if appends else Document("", path, origin)
        if appends and path not in self.state.written and self.disk.allowed and files.is_on_disk(path):
            is_settings = name.endswith(_WRITTEN_BY_PEOPLE)
            old = (
                Document("", path, origin)
                if not files.mode(name)
                else files.read(name)
                if is_settings
                else None
            )
        is_readable = all(known(line[:1]) or line == SOMETHING for line in text.split("\n"))
        fits = old and is_readable and len(old.text) < limits.FILE_BYTES
        self.state.written[path] = old._replace(text=old.text + text) if old and fits else None
