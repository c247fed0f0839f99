"""Runs simple commands: assignments, functions and builtins. Any other command goes to `external`."""

import fnmatch
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.findings import Finding
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.shell import assignments
from slurm_predict.script.shell.conditions import Test
from slurm_predict.script.shell.lexer import Word
from slurm_predict.script.shell.state import UNSET, State, Variable
from slurm_predict.script.shell.streams import PRINTERS, Streams, printed
from slurm_predict.script.shell.syntax import Node, Script, parse
from slurm_predict.script.text import UNKNOWN, Arg, Place, choices, has_choices, known, shown, variants

_SETTERS = {
    "unset": assignments.unset,
    "shift": assignments.shift,
    "read": assignments.read,
    "getopts": assignments.getopts,
    "mapfile": assignments.mapfile,
    "readarray": assignments.mapfile,
}
_STATUS = {":": True, "true": True, "false": False}
_DEFINE_AGAIN = "\x05"  # our own builtin, which stands for the output of `declare -f` and `declare -p`
_LEAVERS = ("break", "continue", "return", "exit")


class Shell(Streams):
    """Evaluates bash. `harmless` has patterns for the files and commands that only set up an environment."""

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
        self.traps: list[list[Arg]] = []  # each is a handler and its signals
        self.reading: list[tuple[str, tuple[str, ...]]] = []  # the running scripts, with their arguments
        self.trainings_succeed = True  # the run to predict is the one in which no training fails
        self.may_resubmit = False  # some text that was read names sbatch or `scontrol requeue`
        self._described: list[tuple[dict[str, Node], dict[str, Variable]]] = []

    def note(self, text: str) -> None:
        self.disk.notes.append(text)

    def find(self, kind: str, origin: Origin) -> None:
        self.state.findings.append(Finding(kind, origin))

    def start(self, command: Sequence[str]) -> None:
        """Set the dialect and the options from the command that starts the shell, such as `bash -e`."""
        names = [os.path.basename(word) for word in command]
        at = next((at for at, name in enumerate(names) if name.endswith("sh")), 0)
        self.state.switch("zsh", names[at : at + 1] == ["zsh"])
        self.state.switch("expand_aliases", names[at : at + 1] != ["bash"])
        assignments.set_options(command[at + 1 :], self.state)

    def run_document(self, document: Document, args: Sequence[Arg] | None, is_sourced: bool = True) -> None:
        """Run a script in this shell. If `args` is None, the present arguments stay."""
        call = (document.path, tuple(arg.text for arg in args or ()))
        if self.reading.count(call) > 1:  # a script may start itself once, for example under srun
            raise limits.LimitReached(f"{document.origin.place} runs itself in a cycle")
        self.reading.append(call)
        source = Arg(document.path if is_sourced else self.state.name, Place(document.origin))
        with self._call(args, {"BASH_SOURCE": Variable({0: source})}):
            self._run_text(document.text, lambda line, raw: Place(document.at(line), raw), document)
        self.reading.pop()

    def run_text(self, source: Arg) -> None:
        self._run_text(source.text, lambda line, raw: source.place, source)

    def _run_text(self, text: str, locate: Callable[[int, str], Place], key: object) -> None:
        if key not in self.parsed:
            self.budget.spend(len(text) // 256)
            self.parsed[key] = parse(text, locate, self.budget)
            has_the_words = "requeue" in text or "sbatch" in text  # much quicker than the search
            if has_the_words and re.search(r"(?m)^[^#\n]*(?:scontrol +requeue|sbatch )", text):
                self.may_resubmit = True
        body, fault = self.parsed[key]
        if not body.children:
            self.succeed()
        with self.deeper:
            self.run(body)
        if fault and self.state.flow is None:
            self.note(f"reading stopped at {fault}")
            self.find("hidden", locate(1, "").origin)

    @contextmanager
    def _call(self, args: Sequence[Arg] | None, own: dict[str, Variable]) -> Iterator[None]:
        """Run a function or a file. `return` ends it, and the variables in `own` last only as long as it."""
        if args is not None:
            own["@"] = Variable(dict(enumerate(args)), "a", counted=not self.words.uncounted)
        since, saved = len(self.parked), {name: self.state.variables.get(name) for name in own}
        self.state.variables |= own
        with self.deeper:
            yield
        self.land(since, "return", is_guard=True)
        self._restore(saved)

    def _restore(self, saved: dict[str, Variable | None]) -> None:
        for name, variable in saved.items():
            if variable is None:
                self.state.variables.pop(name, None)
            else:
                self.state.variables[name] = variable

    @contextmanager
    def child(self, name: str, command: Sequence[str]) -> Iterator[None]:
        """A new shell, which inherits only exports. `command` starts it, and `name` is its `$0`."""
        with self.apart():
            state, exported = self.state, self.state.exported_functions
            state.variables = {key: v if "x" in v.flags else UNSET for key, v in state.variables.items()}
            state.variables["@"] = Variable({}, "a")
            state.functions = {key: body for key, body in state.functions.items() if key in exported}
            state.name, state.shadowed, state.options, self.is_tested = name, [], frozenset(), False
            self.start(command)
            yield

    def command(self, node: Node) -> None:
        words = [word for word in node.words if not word.redirect]
        count = 0  # of the assignments in front of the command
        while count < len(words) and assignments.ASSIGNMENT.match(words[count].raw):
            count += 1
        step = partial(self._simple, words[:count], words[count:])
        if len(words) < len(node.words):
            is_cat = not words and self.substituting and node.words[0].redirect == "<"  # `$(< file)`
            redirections = [word for word in node.words if word.redirect]
            self.with_redirections(redirections, partial(self.cat, []) if is_cat else step)
        else:
            step()
        self.state.piped = ()

    def _simple(self, assigned: Sequence[Word], words: Sequence[Word]) -> None:
        name = words[0].raw if words else ""
        if name in ("declare", "typeset") and words[1:] and words[1].raw in ("-p", "-f", "-F"):
            self._describe(words[1].raw, [arg.text for arg in self.words.fields(words[2:])])
        elif name in assignments.DECLARERS:
            assignments.declare(name, words[1:], self.words)
            self.succeed()
        elif name == "[[":
            texts = [self.words.whole(word).text for word in words[1:-1]]
            self.succeed(Test(texts, [word.parts for word in words[1:-1]], self.words, self.files).result())
        elif name == "((":
            self._let([self.words.whole(words[1]).text])
        else:
            self._ordinary(assigned, words)

    def _ordinary(self, assigned: Sequence[Word], words: Sequence[Word]) -> None:
        """Expand and run a command. Assignments in front of it are exported, and hold for it alone."""
        self.words.uncounted, self.raw = False, " ".join(word.raw for word in words)
        substitutions = self.substitutions
        args = self.words.fields(words)
        if not args:
            for word in assigned:
                assignments.assign(word, self.words)
            if substitutions == self.substitutions:  # otherwise the last `$(...)` has set the status
                self.succeed()
            return
        if words[0].place.origin.line:  # for `$CMD`, report this line and not the one that set CMD
            first = assigned[0] if assigned else words[0]
            args[0] = Arg(args[0].text, first.place)
        names = [match[1] for word in assigned if (match := assignments.ASSIGNMENT.match(word.raw))]
        saved = {name: self.state.variables.get(name) for name in names}
        for word in assigned:
            assignments.assign(word, self.words)
        for name in names:
            self.state.variables[name] = self.state.get(name)._replace(flags="x")
        if self.state.flow is None:
            self.execute(args)
        self._restore(saved)

    def _describe(self, option: str, names: Sequence[str]) -> None:
        """Run `declare -f` or `-p`. It prints a command that defines the same things in another shell."""
        state = self.state
        functions = {name: body for name, body in state.functions.items() if name in names or not names}
        variables = {name: state.get(name) for name in names or state.variables if name.isidentifier()}
        self.budget.spend(len(variables) // 8)
        described = ({}, variables) if option == "-p" else (functions, {})
        if described not in self._described[-1:]:
            self._described.append(described)
        self.print(UNKNOWN if option == "-F" else f"{_DEFINE_AGAIN} {len(self._described) - 1}\n")
        self.succeed(True if option != "-p" and {*names} <= functions.keys() else None)

    def _define_again(self, args: list[Arg]) -> None:
        for at, (functions, variables) in enumerate(self._described):
            if len(args) > 1 and args[1].text == str(at):
                self.state.functions |= functions
                self.state.variables |= variables

    def execute(self, args: list[Arg]) -> None:
        """Run an expanded command, which may be a function, a builtin or a program."""
        name, texts = args[0].text, [arg.text for arg in args[1:]]
        if name in self.state.functions:
            self._function(self.state.functions[name], args[1:])
        elif name in _STATUS:
            self.succeed(_STATUS[name])
        elif name in _SETTERS:
            self.succeed(_SETTERS[name](texts, self.words))
        elif name == "printf" and texts[:1] == ["-v"] and len(texts) > 1:
            self.words.assign_to(texts[1], printed(name, texts[2:], self.words))
            self.succeed()
        elif name in PRINTERS:
            self.print(printed(name, texts, self.words))
            self.succeed()
        elif name in ("[", "test"):
            unsure = self.words.uncounted and not any(flag in texts for flag in ("-z", "-n"))
            operands = texts[:-1] if name == "[" else texts
            result = Test(operands, None, self.words, self.files).result()
            self.succeed(None if unsure else result)
        elif name in _LEAVERS:
            self._leave(name, texts[0] if texts else "")
        elif name in _BUILTINS:
            self.succeed()
            _BUILTINS[name](self, args)
        else:
            self._program(args)

    def _program(self, args: list[Arg]) -> None:
        """Hand a program to `external`. If its words may be several texts, follow a path for each."""
        if self.substituting:
            for arg in args[1:]:
                self.files.consult(arg.text)
        commands = list(variants(args)) if has_choices("".join([arg.text for arg in args])) else [args]
        if commands == [args]:
            self.external(self, args)
        else:
            self.fork(*(partial(self.execute, command) if command else self.succeed for command in commands))

    def _function(self, body: Node, args: list[Arg]) -> None:
        self.state.shadowed.append({})
        with self._call(args, {}):
            self.run(body)
        state, targets = self.state, {}  # the values of `local -n` references go back to their targets
        while state.references and state.references[-1][0] >= len(state.shadowed):
            _, name, target = state.references[-1]
            targets[target], state.references = state.get(name), state.references[:-1]
        self._restore(state.shadowed.pop() if state.shadowed else {})
        state.variables |= targets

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

    def substitute(self, source: str, place: Place) -> str:
        text = super().substitute(source, place)
        # `conda init` keeps the hook's text in a variable before it evaluates it.
        return ":" if text == UNKNOWN and "hook" in source and self._is_harmless(source) else text

    def _source(self, args: list[Arg]) -> None:
        if len(args) < 2 or self._is_harmless("/" + args[1].text) or self._is_harmless(self.raw):
            return
        document = self.files.read(args[1].text)
        if self.disk.allowed and os.path.basename(args[1].text).startswith(FIXED["login_files"]):
            # The file ran at login too, so what its unreadable parts export is already in the environment.
            harmless, findings = self.harmless, list(self.state.findings)
            self.harmless = ("*",)
            if document:
                self.run_document(document, None)
            self.harmless, self.state.findings = harmless, findings
        elif document:
            self.files.consult(args[1].text)
            self.run_document(document, args[2:] or None)
        else:
            origin = args[0].place.origin
            self.note(f"{origin}: {shown(args[1].text)} cannot be read, and may set any variable")
            self.state.doubt_all()
            # A file that was looked for and is missing, before any training, most likely only sets things up.
            may_train = not self.disk.allowed or any(found.training for found in self.state.findings)
            name = "/".join(args[1].text.split("/")[-2:]).lower()
            if may_train and not re.search("|".join(FIXED["sets_up"]), name):
                self.find("hidden", origin)

    def _eval(self, args: list[Arg]) -> None:
        text = " ".join(arg.text for arg in args[1:])
        is_unknown = UNKNOWN in choices(text.strip())
        if is_unknown and not self._is_harmless(self.raw):
            self.state.doubt_all()
            self.find("hidden", args[0].place.origin)
        elif text.strip() and not is_unknown:
            self.run_text(Arg(text, args[-1].place))

    def change_folder(self, name: str) -> None:
        self.state.variables["OLDPWD"] = self.state.get("PWD")
        self.state.variables.pop("PWD", None)
        self.state.cwd = self.files.path(name)

    def _cd(self, args: list[Arg]) -> None:
        state = self.state
        names = [arg.text for arg in args[1:] if arg.text not in ("-P", "-L", "--")]
        if args[0].text == "pushd":
            state.folders += (state.cwd,)
        elif args[0].text == "popd":
            names = [state.folders[-1] if state.folders else state.cwd]
            state.folders = state.folders[:-1]
        if not names:
            self.change_folder(state.text("HOME") or UNKNOWN)
        elif names == ["-"]:
            self.change_folder(state.text("OLDPWD") or UNKNOWN)
        else:
            self.change_folder(names[0])

    def _exec(self, args: list[Arg]) -> None:
        """Run `exec`, `command` or `builtin`."""
        if len(args) < 2:
            return
        name = args[1].text
        if name in ("-v", "-V"):
            self.print(UNKNOWN)
            self.succeed(None)
            return
        # `command NAME` inside a function NAME means the program.
        function = self.state.functions.pop(name, None)
        with self.deeper:
            self.execute(args[1:])
        if function:
            self.state.functions[name] = function
        if args[0].text == "exec":
            self.state.flow = ("exit", 1)

    def _alias(self, args: list[Arg]) -> None:
        """Define each alias as a function."""
        for name, equals, text in (arg.text.partition("=") for arg in args[1:]):
            if equals and "expand_aliases" in self.state.options and known(name + text):
                body = f"command {text}" if text.split()[:1] == [name] else text
                self.run_text(Arg(f'{name}() {{ {body} "$@"; }}', args[0].place))

    def _wait(self, args: list[Arg]) -> None:
        self.find("wait", args[0].place.origin)
        surely_succeeds = self.state.jobs_succeed or len(args) == 1  # a bare `wait` always does
        self.succeed(True if surely_succeeds else None)


_BUILTINS: dict[str, Callable[[Shell, list[Arg]], object]] = {
    **dict.fromkeys(("source", "."), Shell._source),
    **dict.fromkeys(("cd", "pushd", "popd"), Shell._cd),
    **dict.fromkeys(("exec", "command", "builtin"), Shell._exec),
    "cat": lambda shell, args: shell.cat([arg.text for arg in args[1:]]),
    "tee": Shell.tee,
    _DEFINE_AGAIN: Shell._define_again,
    "alias": Shell._alias,
    "eval": Shell._eval,
    "let": lambda shell, args: shell._let([arg.text for arg in args[1:]]),
    "set": lambda shell, args: assignments.set_(args[1:], shell.words),
    "shopt": lambda shell, args: assignments.shopt(args[1:], shell.words),
    "trap": lambda shell, args: shell.traps.append(args[1:]) if args[1:] else None,
    "wait": Shell._wait,
}
