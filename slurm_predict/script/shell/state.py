"""All that a script has done so far, and what remains known of it where two paths meet."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Document
from slurm_predict.script.findings import Finding, either
from slurm_predict.script.shell.syntax import Node
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, Place, known, merged_arg, one_of, shared_length

Key = int | str
NOWHERE = Place(Origin("environment"))
UNKNOWN_ARG = Arg(UNKNOWN, NOWHERE)
_CHANGE_BY_THEMSELVES = ("SECONDS", "RANDOM")


class Variable(NamedTuple):
    """A shell variable. A scalar is an array with the one key 0. `values` is never changed in place."""

    values: Mapping[Key, Arg]
    flags: str = ""  # the letters of `declare` (x, i, l, u, r, a, A), and ? if its order is not known
    counted: bool = True  # False if its elements are not known one by one


UNSET = Variable({})
UNKNOWABLE = Variable({0: UNKNOWN_ARG}, counted=False)


class Launch(NamedTuple):
    """What the launchers around a command have said."""

    container: str | None = None
    mounts: tuple[tuple[str, str], ...] = ()
    counts: Mapping[str, Arg] = {}  # numbers of nodes and processes, by their keys in the table of launchers
    settings: tuple[tuple[str, Arg], ...] = ()
    in_parallel: bool = False
    starts_workers: bool = False  # as torchrun does, one for each GPU


class State:
    """The shell's state on one path through a script."""

    def __init__(self, inherited: Callable[[str], str | None], cwd: str, name: str) -> None:
        self.inherited = inherited
        # Tells whether a variable may be set although it is missing from the environment that we were given.
        self.is_unsent: Callable[[str], bool] = lambda name: False
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Node] = {}
        self.exported_functions: frozenset[str] = frozenset()
        self.shadowed: list[dict[str, Variable | None]] = []  # what `local` hides, for each running function
        self.name = name  # $0
        self.cwd = cwd
        self.folders: tuple[str, ...] = ()  # the stack of pushd
        self.written: dict[str, Document | None] = {}  # by the script; None if its text is not known
        self.stale: frozenset[str] = frozenset()  # patterns for files and folders that have changed
        self.findings: list[Finding] = []
        self.launch = Launch()
        self.status: bool | None = True
        self.piped: tuple[bool | None, ...] = ()  # the statuses, if the last command was a pipeline
        self.jobs_succeed = True  # every background job so far is known to succeed
        self.output = ""
        self.input: Arg | None = None  # what is left of standard input, where it was redirected
        self.flow: tuple[str, int] | None = None  # break, continue, return or exit, and how many levels
        self.options: frozenset[str] = frozenset()  # set by `set -o` and `shopt`; "zsh" if that is the shell
        self.references: tuple[tuple[int, str, str], ...] = ()  # each `local -n`: depth, name and target
        self.unsure = False  # an unreadable file may have set any variable

    def copy(self) -> "State":
        twin = copy.copy(self)
        twin.variables, twin.functions = dict(self.variables), dict(self.functions)
        twin.written, twin.findings = dict(self.written), list(self.findings)
        twin.shadowed = [dict(frame) for frame in self.shadowed]
        return twin

    def get(self, name: str) -> Variable:
        """Look a variable up here, and then in the environment. The positional parameters are named `@`."""
        if name in self.variables:
            return self.variables[name]
        if name == "PIPESTATUS":
            codes = (Arg("0" if status else SOMETHING, NOWHERE) for status in self.piped or (self.status,))
            return Variable(dict(enumerate(codes)), "a", bool(self.piped))
        text = self.cwd if name == "PWD" else self.inherited(name)
        if text is None:
            return UNKNOWABLE if self.unsure and name != "IFS" else UNSET
        return Variable({0: Arg(text, Place(Origin(name)))}, "x")

    def text(self, name: str) -> str | None:
        value = self.get(name).values.get(0)
        return None if value is None else value.text

    def exported(self, name: str) -> str | None:
        """The value that a program started now would find in its environment."""
        if "x" in self.get(name).flags:
            return self.text(name)
        return UNKNOWN if self.unsure else None

    def put(self, name: str, value: Arg, key: Key = 0) -> None:
        limits.check(len(value.text), limits.TEXT_LENGTH, "characters in one variable")
        old = self.get(name)
        if "r" in old.flags:  # it is read-only, and after this error bash skips an unknown amount
            value = value._replace(text=UNKNOWN)
        elif name in _CHANGE_BY_THEMSELVES:
            value = value._replace(text=SOMETHING)
        if known(value.text) and ("l" in old.flags or "u" in old.flags):
            value = value._replace(text=value.text.lower() if "l" in old.flags else value.text.upper())
        counted = old.counted or (key == 0 and "a" not in old.flags.lower())
        flags = old.flags
        if "allexport" in self.options and "x" not in flags:
            flags += "x"
        self.variables[name] = Variable({**old.values, key: value}, flags, counted)

    def put_list(self, name: str, values: Sequence[Arg], counted: bool = True) -> None:
        self.variables[name] = Variable(dict(enumerate(values)), "a", counted)

    def mount(self, folders: Iterable[tuple[str, str]]) -> None:
        """Add a container's mounts, as pairs of a folder inside and one outside. Deeper ones come first."""
        mounts = sorted({*self.launch.mounts, *folders}, reverse=True)
        self.launch = self.launch._replace(mounts=tuple(mounts[: limits.FILES]))

    def switch(self, option: str, on: bool) -> None:
        self.options = self.options | {option} if on else self.options - {option}

    def doubt_all(self) -> None:
        """After code that cannot be read, any variable may have changed, unless it holds an absolute path."""
        self.unsure = True
        for name, old in self.variables.items():
            if name not in ("@", "IFS") and not any(v.text.startswith("/") for v in old.values.values()):
                self.variables[name] = _merged(old, UNKNOWABLE)._replace(flags=old.flags)

    def absorb(self, other: "State", is_guard: bool) -> None:
        """Merge another path's state into this one, so that it stands for either."""
        for name in self.variables.keys() | other.variables.keys():
            if (ours := self.get(name)) is not (theirs := other.get(name)):
                self.variables[name] = _merged(ours, theirs)
        for path in self.written.keys() | other.written.keys():
            if self.written.get(path, False) != other.written.get(path, False):
                self.written[path] = None
        same = shared_length(self.findings, other.findings)
        self.findings[same:] = either(self.findings[same:], other.findings[same:], is_guard)
        self.functions = other.functions | self.functions
        self.cwd = self.cwd if self.cwd == other.cwd else "/" + UNKNOWN
        self.status = self.status if self.status == other.status else None
        self.output = self.output if self.output == other.output else UNKNOWN
        self.input = self.input if self.input == other.input else UNKNOWN_ARG
        self.unsure |= other.unsure
        self.piped = self.piped if self.piped == other.piped else ()
        self.jobs_succeed &= other.jobs_succeed
        self.stale |= other.stale
        both_exit_on_error = "errexit" in self.options and "errexit" in other.options
        self.options |= other.options
        if not both_exit_on_error:
            self.options -= {"errexit"}


def _same(one: Variable, other: Variable) -> bool:
    """Whether two variables are equal, apart from the places where they were set."""
    if (one.flags, one.counted) != (other.flags, other.counted) or one.values.keys() != other.values.keys():
        return False
    return all(arg.text == other.values[key].text for key, arg in one.values.items())


def elements(variable: Variable) -> list[Arg]:
    keys = variable.values if "A" in variable.flags else sorted(variable.values)
    return [variable.values[key] for key in keys]


def _merged(one: Variable, other: Variable) -> Variable:
    """A variable that may be either of two. Arrays of different lengths keep the start that they share."""
    if _same(one, other):
        return one
    flags = "".join(dict.fromkeys(one.flags + other.flags))
    counted = one.counted and other.counted
    if one.values.keys() == other.values.keys():
        pairs = ((key, value, other.values[key]) for key, value in one.values.items())
        return Variable({key: merged_arg(a, b) for key, a, b in pairs}, flags, counted)
    if "A" in flags:
        return UNKNOWABLE._replace(flags=flags)
    ours, theirs = elements(one), elements(other)
    shared = shared_length([arg.text for arg in ours], [arg.text for arg in theirs])
    rests = one_of(" ".join(arg.text for arg in side[shared:]) for side in (ours, theirs))
    if UNKNOWN not in rests:
        rests = one_of((rests, UNKNOWN))
    last = Arg(rests, max(ours, theirs, key=len)[-1].place)
    return Variable(dict(enumerate([*ours[:shared], last])), flags, False)
