"""Input and output: redirections, substitutions, and the files that a script reads and writes itself."""

import stat
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.findings import WRITES, Call
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.shell.assignments import descriptor
from slurm_predict.script.shell.control_flow import Flow, Step
from slurm_predict.script.shell.echoes import excerpt
from slurm_predict.script.shell.lexer import Word
from slurm_predict.script.shell.state import UNKNOWABLE, UNKNOWN_ARG, State
from slurm_predict.script.shell.syntax import Node
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, Place, choices, known

_PIPE = f"/{SOMETHING}/fd/"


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
