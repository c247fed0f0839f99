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

FILTERS = frozenset(
    (
        "sed",
        "awk",
        "gawk",
        "head",
        "tail",
        "grep",
        "egrep",
        "tr",
        "cut",
        "wc",
        "sort",
        "jq",
        "bc",
        "envsubst",
        "ls",
    )
)
_LISTS = (".txt", ".csv", ".tsv", ".args", ".params", ".list", ".lst", ".cfg", ".conf")  # of options
_WRITTEN_BY_PEOPLE = (
    ".py",
    ".sh",
    ".yaml",
    ".yml",
    ".toml",
    ".env",
    ".in",
    ".tpl",
    ".tmpl",
    ".template",
    ".patch",
    ".diff",
)
_PIPE = f"/{SOMETHING}/fd/"


class Streams(Flow):
    def __init__(self, state: State, disk: Disk) -> None:
        super().__init__(state, disk)
        self.substituting = self.substitutions = 0  # those running, and all so far
        self.raw = ""  # of the command in hand
        self._tables: set[str] = set()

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
        """A file of data is not trusted after a program has run, unless it is a table already in use."""
        files = self.files
        if name == "/dev/null":
            return Arg("", self.words.place)
        path = files.located(name)
        is_trusted = path in self._tables or name.endswith(_WRITTEN_BY_PEOPLE) or name.startswith(_PIPE)
        if (self.state.ran_programs and not is_trusted) or not stat.S_ISREG(files.mode(name)):
            return UNKNOWN_ARG
        if name.startswith(("/proc/", "/sys/", "/etc/")):  # the node has its own
            return UNKNOWN_ARG
        document = files.read(name) if path in files.written or self.disk.may_spare(path) else None
        if document is None:
            return UNKNOWN_ARG
        if document.text.strip().count("\n"):
            self._tables.add(path)
        self.budget.spend(len(document.text) // 1024)
        return Arg(document.text, Place(document.origin, document.text))

    def filter(self, name: str, texts: Sequence[str]) -> None:
        """Runs a command such as sed or head, which prints a part of the files named or else of its input."""
        given = self.state.input or UNKNOWN_ARG
        is_first_node = name == "head" and given.text.startswith(SOMETHING)  # common, and unknown anyway
        if name == "cat" and list(texts) in ([], ["-"]):
            output, status = given.text, True
        elif is_first_node or not (self.substituting or self.capturing or self.is_tested):
            output, status = UNKNOWN, None
        else:
            output, status = self.filtered(name, texts, given.text)
        if output == UNKNOWN and self.substituting:
            is_list = texts and texts[-1].endswith(_LISTS)
            kept = given.text if UNKNOWN in choices(given.text) else UNKNOWN
            output = excerpt(self.files.read(texts[-1])) if is_list else kept
        self.print(output)
        self.succeed(status)

    def filtered(self, name: str, texts: Sequence[str], given: str) -> tuple[str, bool | None]:
        # In a large array, the rest of each task matters more than a search of the table.
        if self.budget.steps < self.budget.granted // 2 or (name == "ls" and not self.substituting):
            return UNKNOWN, None
        if (
            not known(given.replace(SOMETHING, ""))
            and name != "ls"
            and not any(map(self.files.mode, texts[-1:]))
        ):
            return UNKNOWN, None
        from slurm_predict.script.shell.filters import filtered

        return filtered(
            name, texts, self.words, lambda file: given if file == "-" else self.contents(file).text
        )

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
        found = self.contents(name)
        if found is UNKNOWN_ARG and self.substituting and name.endswith(_LISTS):
            return Arg(excerpt(self.files.read(name)), self.words.place)
        return found

    def write(self, name: str, text: str, origin: Origin, appends: bool = False) -> None:
        """A name with an unknown part is found again by a command that spells it the same way."""
        files = self.files
        path = files.located(name)
        if path.startswith("/dev/") or name.isdigit():
            return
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
