"""Whether a script could be started again after it was interrupted during its work.

The script is evaluated a second time, with those commands failing that would meet what the first start left.
The shell's own rules then decide whether `set -e`, `&&` or `|| exit` keeps the work from running.
"""

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from slurm_predict.records.job import Origin
from slurm_predict.script.files import Disk, lies_in
from slurm_predict.script.findings import WRITES, Call
from slurm_predict.script.knowledge import FIXED, SIGNS
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.text import SOMETHING, Arg, known, shown
from slurm_predict.script.tools import operands_in, sources_and_target, value_in

Tool = Callable[[Shell, list[Arg], Origin], bool]

FRESH = SOMETHING + "\x06"  # an unknown text that differs in each start, unlike the job's id
_IS_FRESH = re.compile(f"{FRESH}|/{SOMETHING}/[0-9a-f]{{6}}")  # the second is what mktemp prints


def may_run_once(trace: Sequence[Call], disk: Disk) -> bool:
    """A quick test that spares most scripts the second evaluation."""
    if not disk.absent.isdisjoint(folders_made(trace)):
        return True
    return any(
        _in_the_way(call) or _taken_away(call) or (call.training and call.training.makes_folder)
        for call in _until_the_work_ends(trace)
    )


def folders_made(trace: Sequence[Call]) -> dict[str, Origin]:
    calls = (call for call in _until_the_work_ends(trace) if call.name == "mkdir")
    return {path: call.origin for call in calls for path in _made(call)}


class SecondStart:
    """Stands in for the common tools in the second evaluation, and notes which of them fail."""

    def __init__(self, tools: Tool) -> None:
        self.tools = tools
        self.failed: dict[Origin, Call] = {}
        self.removed: list[str] = []

    def __call__(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        call = Call(tuple(arg.text for arg in args), origin, shell.state.cwd)
        if _prints_something_new(call):
            shell.print(FRESH + "\n")
            shell.succeed()
            return True
        if not self.tools(shell, args, origin):
            return False
        for path in _in_the_way(call):
            if not _IS_FRESH.search(path) and not any(lies_in(path, pattern) for pattern in self.removed):
                self.failed[origin] = call
                shell.succeed(False)
        if call.name in ("rm", "rmdir"):
            self.removed += _paths(call, operands_in(call.words[1:]))
        return True

    def why_not(self, first: Sequence[Call], second: Sequence[Call], disk: Disk) -> str:
        """Compares the commands of both evaluations. The answer is empty if the script can run twice."""
        reached = {call.origin for call in second if call.is_long}
        culprit = None
        for call in first:
            if call.origin in self.failed:
                culprit = self.failed[call.origin]
            if culprit and call.is_long and call.origin not in reached:
                command = "git clone" if culprit.name == "git" else culprit.name
                return f"its {command} at {culprit.origin} would fail the second time"
        for folder, origin in folders_made(first).items():
            if folder in disk.absent and not reached:
                return f"it stops if it finds the folder that its mkdir at {origin} makes"
        for call in second:
            place = call.training and call.training.makes_folder
            if place and not self.removed and not _IS_FRESH.search("".join((call.cwd, *call.words))):
                return f"its mkdir at {place} would fail the second time"
        return _lost_input(_until_the_work_ends(second), disk)


def _until_the_work_ends(trace: Sequence[Call]) -> Sequence[Call]:
    last = max((at for at, call in enumerate(trace) if call.is_long), default=-1)
    return trace[: last + 1]


def _prints_something_new(call: Call) -> bool:
    if call.name == "date":  # the day alone is likely to be the same after a restart
        formats = [word for word in call.words if word.startswith("+")]
        return not formats or bool(re.search(SIGNS["shows_the_time"], formats[0]))
    return call.name == "uuidgen"


def _has_option(call: Call, letters: str, *long_names: str) -> bool:
    return any(word in long_names or re.match(f"-[a-zA-Z]*[{letters}]", word) for word in call.words[1:])


def _paths(call: Call, names: Sequence[str]) -> list[str]:
    """A name that starts with an unknown part is taken to be absolute."""
    return [os.path.normpath(os.path.join(call.cwd if known(name[:1]) else "/", name)) for name in names]


def _in_the_way(call: Call) -> list[str]:
    """The paths at which the command fails if it has run before."""
    name, texts = call.name, call.words[1:]
    operands, names = operands_in(texts), []
    if name in ("mkdir", "mkfifo") and not _has_option(call, "p", "--parents"):
        names = [text for text in operands if text != value_in(texts, "-m")]
    elif name == "ln" and operands and not _has_option(call, "fb", "--force"):
        names = operands[-1:] if operands[1:] else [os.path.basename(operands[0])]
    elif name == "git" and operands[1:] and operands[0] == "clone":
        is_address = ":" in operands[-1] or not operands[2:]
        names = [os.path.basename(operands[-1]).removesuffix(".git") if is_address else operands[-1]]
    elif name == "unzip" and not _has_option(call, "onultp"):
        names = [value_in(texts, "-d") or "."]
    elif name in FIXED["compressors"] and not _has_option(call, "clt", "--stdout"):
        overwrites = _has_option(call, "f", "--force") and _has_option(call, "k", "--keep")
        names = [] if overwrites else operands
    return _paths(call, names)


def _taken_away(call: Call) -> list[str]:
    if call.name == "rm":
        return _paths(call, operands_in(call.words[1:]))
    if call.name == "mv" or (call.name == "rsync" and "--remove-source-files" in call.words):
        return _paths(call, sources_and_target(call.name, call.words[1:])[0])
    return []


def _made(call: Call) -> list[str]:
    """The paths that the command is seen to make."""
    operands, output_flag = operands_in(call.words[1:]), f"{SIGNS['output_flag']}|-O"
    names = [value for flag, value in pairwise(_split(call)) if re.fullmatch(output_flag, flag)]
    if call.name in ("mkdir", "touch", WRITES):
        names = operands
    elif call.name in FIXED["copiers"]:
        sources, target = sources_and_target(call.name, call.words[1:])
        names = [target, *(os.path.join(target, os.path.basename(source.rstrip("/"))) for source in sources)]
    elif call.name in FIXED["downloaders"]:
        names += [os.path.basename(text) for text in operands if "://" in text]
    return _paths(call, names)


def _split(call: Call) -> list[str]:
    """The arguments, with `--name=value` as two words."""
    return [part for word in call.words[1:] for part in word.split("=", 1)]


def _lost_input(calls: Sequence[Call], disk: Disk) -> str:
    """Finds a command that moves or deletes something which a second start needs and does not make again."""
    own: set[str] = set()  # paths that the script makes or clears
    inputs: list[str] = []
    may_have_made = False  # a command has run whose outputs are not known
    for call in calls:
        disk.budget.spend(len(call.words) * (len(own) + len(inputs)) // 64)
        for path in _taken_away(call):
            is_made_again = any(lies_in(mine, path) for mine in own if known(path) or mine == path)
            if is_made_again or _IS_FRESH.search(path):
                continue
            was_read = any(lies_in(read, path) or lies_in(path, read) for read in inputs)
            if was_read or (call.name != "rm" and not may_have_made):
                verb = "deletes" if call.name == "rm" else "moves"
                return f"its {call.name} at {call.origin} {verb} its input {shown(os.path.basename(path))}"
        own.update(_made(call), _taken_away(call))
        if call.kind:
            for path in _paths(call, operands_in(_split(call))):
                is_own = path in own or lies_in(call.cwd, path)
                if not is_own and (not may_have_made or (known(path) and disk.mode(path))):
                    inputs.append(path)
            if call.name not in (*FIXED["copiers"], *FIXED["downloaders"], "sleep"):
                may_have_made = True
    return ""
