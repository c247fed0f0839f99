"""Simple commands: assignments, redirections, functions and builtins. The rest go to `external`."""

import fnmatch
import os
from collections.abc import Callable, Collection, Sequence
from functools import partial

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.findings import Finding
from slurm_predict.script.shell import assignments
from slurm_predict.script.shell.conditions import Test
from slurm_predict.script.shell.flow import Flow, Step
from slurm_predict.script.shell.lexer import Word
from slurm_predict.script.shell.output import PRINTERS, excerpt, printed
from slurm_predict.script.shell.state import UNKNOWN_ARG, UNSET, State, Variable
from slurm_predict.script.shell.syntax import Node, Script, parse
from slurm_predict.script.text import UNKNOWN, Arg, Place, choices, known, shown, variants

_SETTERS = {
    "unset": assignments.unset,
    "shift": assignments.shift,
    "read": assignments.read,
    "getopts": assignments.getopts,
}
_STATUS = {":": True, "true": True, "false": False}
_LOGIN_FILES = (".bash", ".profile", ".zsh")
_LISTS = (".txt", ".csv", ".tsv", ".args", ".params", ".list", ".lst", ".cfg", ".conf")  # of options
_LEAVERS = ("break", "continue", "return", "exit")


class Shell(Flow):
    """`harmless` are patterns for files and commands that only set up an environment."""

    def __init__(
        self,
        state: State,
        disk: Disk,
        external: Callable[["Shell", list[Arg]], None],
        harmless: Collection[str],
        parsed: dict[object, Script],
    ) -> None:
        super().__init__(state, disk)
        self.external, self.harmless, self.parsed = external, harmless, parsed
        self.traps: list[Arg] = []
        self.reading: list[tuple[str, tuple[str, ...]]] = []  # the files in hand, with their arguments
        self.substituting = 0
        self._raw = ""  # of the command in hand

    def note(self, text: str) -> None:
        self.disk.notes.append(text)

    def find(self, kind: str, origin: Origin) -> None:
        self.state.findings.append(Finding(kind, origin))

    def run_document(self, document: Document, args: Sequence[Arg] | None) -> None:
        """In this shell. Without `args` it keeps the present ones."""
        call = (document.path, tuple(arg.text for arg in args or ()))
        if self.reading.count(call) > 1:  # twice may be a script that launches itself under srun
            raise limits.LimitReached(f"{document.origin.place} runs itself in a cycle")
        self.reading.append(call)
        with_args = partial(
            self._run_text, document.text, lambda line, raw: Place(document.at(line), raw), document
        )
        self._call(
            with_args, args, {"BASH_SOURCE": Variable({0: Arg(document.path, Place(document.origin))})}
        )
        self.reading.pop()

    def run_text(self, source: Arg) -> None:
        self._run_text(source.text, lambda line, raw: source.place, source)

    def _run_text(self, text: str, locate: Callable[[int, str], Place], key: object) -> None:
        if key not in self.parsed:
            self.budget.spend(len(text) // 256)
            self.parsed[key] = parse(text, locate, self.budget)
        body, fault = self.parsed[key]
        with self.deeper():
            self.run(body)
        if fault and self.state.flow is None:
            self.note(f"reading stopped at {fault}")
            self.find("hidden", locate(1, "").origin)

    def _call(self, step: Step, args: Sequence[Arg] | None, own: dict[str, Variable]) -> None:
        """A function or a sourced file: `return` ends it, and its own variables end with it."""
        if args is not None:
            own["@"] = Variable(
                dict(enumerate(args)),
                "a",
                not self.words.uncounted,
            )
        since, saved = len(self.parked), {name: self.state.variables.get(name) for name in own}
        self.state.variables |= own
        with self.deeper():
            step()
        self.land(since, "return")
        self._restore(saved)

    def _restore(self, saved: dict[str, Variable | None]) -> None:
        for name, variable in saved.items():
            if variable is None:
                self.state.variables.pop(name, None)
            else:
                self.state.variables[name] = variable

    def become_child(self, name: str) -> None:
        """Inside `apart`: a new shell, which inherits only what was exported."""
        state = self.state
        state.variables = {
            key: value if "x" in value.flags else UNSET for key, value in state.variables.items()
        } | {"@": Variable({}, "a")}
        state.functions = {
            key: body for key, body in state.functions.items() if key in state.exported_functions
        }
        state.name, state.shadowed, state.export_all = name, [], False

    def substitute(self, source: str, place: Place) -> str:
        output, self.state.output = self.state.output, ""
        uncounted, raw = self.words.uncounted, self._raw
        self.substituting += 1
        self.apart(partial(self.run_text, Arg(source, place)))
        self.substituting -= 1
        self.words.uncounted, self.words.place, self._raw = uncounted, place, raw
        text, self.state.output = self.state.output, output
        return text

    def print(self, text: str) -> None:
        output = self.state.output + text
        self.budget.spend(len(output) >> 14)
        self.state.output = output if len(output) <= limits.FILE_BYTES else UNKNOWN

    def picked(self, names: Sequence[str]) -> str:
        """The output of a filter, such as sed or head, that is given these files or else its input."""
        if not self.substituting:
            return UNKNOWN
        if names and names[-1].endswith(_LISTS):
            return excerpt(self.files.read(names[-1]))
        given = (self.state.input or UNKNOWN_ARG).text
        return given if UNKNOWN in choices(given) else UNKNOWN

    def redirected(self, node: Node) -> None:
        self._with_redirections(node.words, partial(self.sequence, node))

    def _with_redirections(self, redirections: Sequence[Word], step: Step) -> None:
        given, output = self.state.input, self.state.output
        target: tuple[Word, Arg] | None = None
        for word in redirections:
            value = self.words.whole(word)
            if word.redirect in ("<<", "<<-", "<<<"):
                self.state.input = Arg(value.text + "\n" * (word.redirect == "<<<"), word.place)
            elif word.redirect == "<":
                self.state.input = UNKNOWN_ARG
            elif word.redirect.removeprefix("1").removeprefix("&") in (">", ">>", ">|", ">&"):
                target, self.state.output = (word, value), ""
        source = self.state.input
        step()
        if source is not given:
            self.state.input = given
        if target:
            is_copy = source and source.text == self.state.output
            origin = source.place.origin if source and is_copy else target[0].place.origin
            self.write(target[1].text, self.state.output, origin, appends=target[0].redirect.endswith(">>"))
            self.state.output = output

    def write(self, name: str, text: str, origin: Origin, appends: bool = False) -> None:
        """A name with an unknown part is found again by a command that spells it the same way."""
        path = self.files.on_host(self.files.path(name))
        if path.startswith("/dev/") or name.isdigit():
            return
        if (
            appends
            and path not in self.state.written
            and self.disk.allowed
            and known(path)
            and not self.files.mode(name)
        ):
            appends = False
        old = self.state.written.get(path) if appends else Document("", path, origin)
        readable = (
            old
            and UNKNOWN not in (line[:1] for line in text.split("\n"))
            and len(old.text) < limits.FILE_BYTES
        )
        self.state.written[path] = old._replace(text=old.text + text) if old and readable else None

    def command(self, node: Node) -> None:
        words = [word for word in node.words if not word.redirect]
        count = next(
            (at for at, w in enumerate(words) if not assignments.ASSIGNMENT.match(w.raw)), len(words)
        )
        step = partial(self._simple, words[:count], words[count:])
        if len(words) < len(node.words):
            self._with_redirections([word for word in node.words if word.redirect], step)
            if not words:  # `$(< file)` prints it
                for word in node.words:
                    self.print(self.picked([self.words.whole(word).text]) if word.redirect == "<" else "")
        else:
            step()

    def _simple(self, assigned: Sequence[Word], words: Sequence[Word]) -> None:
        name = words[0].raw if words else ""
        if name in assignments.DECLARERS:
            assignments.declare(name, words[1:], self.words)
            self.succeed()
        elif name == "[[":
            texts = [self.words.whole(word).text for word in words[1:-1]]
            self.succeed(Test(texts, [word.parts for word in words[1:-1]], self.words, self.files).result())
        elif name == "((":
            self._let([self.words.whole(words[1]).text])
        else:
            self.words.uncounted, self._raw = False, " ".join(word.raw for word in words)
            args = self.words.fields(words)
            if args and words[0].place.origin.line:  # a command is where it is run, not where it was spelt
                args[0] = Arg(args[0].text, (assigned or words)[0].place)
            names = [
                match[1] for word in assigned if args and (match := assignments.ASSIGNMENT.match(word.raw))
            ]
            saved = {name: self.state.variables.get(name) for name in names}
            if not args:
                self.succeed()
            for word in assigned:
                assignments.assign(word, self.words)
            for name in names:
                self.state.variables[name] = self.state.get(name)._replace(flags="x")
            if args and self.state.flow is None:
                self.execute(args)
            self._restore(saved)

    def execute(self, args: list[Arg]) -> None:
        name, texts = args[0].text, [arg.text for arg in args[1:]]
        if name in self.state.functions:
            self._function(self.state.functions[name], args[1:])
        elif name in _STATUS:
            self.succeed(_STATUS[name])
        elif name in _SETTERS:
            self.succeed(_SETTERS[name](texts, self.words))
        elif name == "printf" and texts[:1] == ["-v"] and len(texts) > 1:
            self.words.assign_to(texts[1], printed(name, texts[2:], self.words))
        elif name in PRINTERS:
            self.print(printed(name, texts, self.words))
            self.succeed()
        elif name in ("[", "test"):
            unsure = self.words.uncounted and not any(flag in texts for flag in ("-z", "-n"))
            result = Test(texts[: -1 if name == "[" else None], None, self.words, self.files).result()
            self.succeed(None if unsure else result)
        elif name in _LEAVERS:
            self._leave(name, texts[0] if texts else "")
        elif name in _BUILTINS:
            self.succeed()
            _BUILTINS[name](self, args)
        else:
            self._program(args)

    def _program(self, args: list[Arg]) -> None:
        if known("".join([arg.text for arg in args])) or (commands := list(variants(args))) == [args]:
            self.external(self, args)
        else:
            self.fork(*(partial(self.execute, command) if command else self.succeed for command in commands))

    def _function(self, body: Node, args: list[Arg]) -> None:
        self.state.shadowed.append({})
        self._call(partial(self.run, body), args, {})
        self._restore(self.state.shadowed.pop() if self.state.shadowed else {})

    def _leave(self, how: str, operand: str) -> None:
        levels = int(operand) if how in ("break", "continue") and operand in ("2", "3", "4", "5") else 1
        if how in ("return", "exit") and operand:
            self.succeed(operand == "0" if known(operand) else None)
        elif how in ("break", "continue"):
            self.succeed()
        self.state.flow = (how, levels)

    def _let(self, expressions: Sequence[str]) -> None:
        for text in expressions:
            value = self.words.arithmetic.value(text)
            self.succeed(None if value is None else bool(value))

    def _is_harmless(self, text: str) -> bool:
        return any(fnmatch.fnmatchcase(text, pattern) for pattern in self.harmless)

    def _source(self, args: list[Arg]) -> None:
        if len(args) < 2 or self._is_harmless("/" + args[1].text) or self._is_harmless(self._raw):
            return
        document = self.files.read(args[1].text)
        if self.disk.allowed and os.path.basename(args[1].text).startswith(_LOGIN_FILES):
            # It ran at login too, so what its unreadable parts export is in the submitting environment.
            harmless, self.harmless, findings = self.harmless, ("*",), list(self.state.findings)
            if document:
                self.run_document(document, None)
            self.harmless, self.state.findings = harmless, findings
        elif document:
            self.run_document(document, args[2:] or None)
        else:
            self.note(
                f"{args[0].place.origin}: {shown(args[1].text)} cannot be read, and may set any variable"
            )
            self.state.doubt_all()

    def _eval(self, args: list[Arg]) -> None:
        text = " ".join(arg.text for arg in args[1:])
        is_unknown = UNKNOWN in choices(text.strip())
        if is_unknown and not self._is_harmless(self._raw):
            self.state.doubt_all()
            self.find("hidden", args[0].place.origin)
        elif text.strip() and not is_unknown:
            self.run_text(Arg(text, args[-1].place))

    def change_folder(self, name: str) -> None:
        self.state.variables["OLDPWD"] = self.state.get("PWD")
        self.state.variables.pop("PWD", None)
        self.state.cwd = self.files.path(name)

    def _cd(self, args: list[Arg]) -> None:
        names = [arg.text for arg in args[1:] if arg.text not in ("-P", "-L", "--")]
        if args[0].text == "pushd":
            self.state.folders += (self.state.cwd,)
        elif args[0].text == "popd":
            names, self.state.folders = [(self.state.cwd, *self.state.folders)[-1]], self.state.folders[:-1]
        variable = "OLDPWD" if names == ["-"] else None if names else "HOME"
        self.change_folder(self.state.text(variable) or UNKNOWN if variable else names[0])

    def _exec(self, args: list[Arg]) -> None:
        if args[1:2] and args[1].text in ("-v", "-V"):
            self.print(UNKNOWN)
            self.succeed(None)
        elif args[1:]:
            # `command NAME` inside a function NAME means the program.
            function = self.state.functions.pop(args[1].text, None)
            with self.deeper():
                self.execute(args[1:])
            self.state.functions |= {args[1].text: function} if function else {}
            self.state.flow = ("exit", 1) if args[0].text == "exec" else self.state.flow

    def _cat(self, args: list[Arg]) -> None:
        name, *operands = (arg.text for arg in args)
        source = self.state.input or UNKNOWN_ARG
        self.print(source.text if name == "tee" or operands in ([], ["-"]) else self.picked(operands))
        for operand in operands if name == "tee" else ():
            if not operand.startswith("-"):
                self.write(operand, source.text, source.place.origin, appends="-a" in operands)

    def _mapfile(self, args: list[Arg]) -> None:
        self.state.put_list(args[-1].text, [UNKNOWN_ARG], counted=False)


_BUILTINS: dict[str, Callable[[Shell, list[Arg]], object]] = {
    **dict.fromkeys(("source", "."), Shell._source),
    **dict.fromkeys(("cd", "pushd", "popd"), Shell._cd),
    **dict.fromkeys(("exec", "command", "builtin"), Shell._exec),
    **dict.fromkeys(("cat", "tee"), Shell._cat),
    **dict.fromkeys(("mapfile", "readarray"), Shell._mapfile),
    "eval": Shell._eval,
    "let": lambda shell, args: shell._let([arg.text for arg in args[1:]]),
    "set": lambda shell, args: assignments.set_(args[1:], shell.words),
    "shopt": lambda shell, args: assignments.shopt(args[1:], shell.words),
    "trap": lambda shell, args: shell.traps.extend(args[1:2]),
    "wait": lambda shell, args: shell.find("wait", args[0].place.origin),
}
