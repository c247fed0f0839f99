"""A submission, understood: what it requests and what it trains. Nothing of it is run."""

import copy
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from slurm_predict.hostlist import array_ids
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Command, Job, Origin, Request, Submission, Task
from slurm_predict.script import limits
from slurm_predict.script.command_line import COMMAND_LINE
from slurm_predict.script.commands import Commands
from slurm_predict.script.directives import script_text
from slurm_predict.script.environment import Environment
from slurm_predict.script.files import Disk, Document
from slurm_predict.script.findings import Call, as_task, likeness
from slurm_predict.script.hints import hinted, read_hints
from slurm_predict.script.knowledge import FIXED, SIGNS, load_knowledge
from slurm_predict.script.launchers import is_python
from slurm_predict.script.request import read_requests
from slurm_predict.script.second_start import FRESH, SecondStart, folders_made, may_run_once
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.shell.state import State
from slurm_predict.script.shell.syntax import Script
from slurm_predict.script.text import SOMETHING, Arg, Place, shown
from slurm_predict.script.tools import SPOOLED

FAULT = "a fault in spredict"
_FEW_TASKS = 16  # an array up to this size is evaluated task by task, whether or not its index matters
_MOST_NOTES = 20
_MOST_COMMANDS = 1000
_QUOTED_OR_COMMENT = re.compile(r"""('[^'\n]*'|"(?:\\.|[^"\\\n])*"|\\.|\A#!.*)|(?<![^\s;])#.*""")
_TIDYING = rf"({'|'.join(FIXED['tidying'])})(\s|$)|\w+=\S*$|\w+=\$\("
_ABSOLUTE = r"(?<![\w./}$*-])(?:/[\w.@+-]+)+"
_GOES_ON = rb"(\\|(?<!\|)\|&?)[ \t]*$"


def read_job(submission: Submission, *, site_dir: Path | None, open_files: bool = True) -> Job:
    """Without `open_files`, no file of the user's is opened or looked at."""
    name = submission.script_path or "script"
    text = script_text(submission.script, name)
    requests, notes = read_requests(submission, text, name)
    hints = read_hints(text, name, submission.hints)
    script = Document(text, os.path.normpath(submission.cwd / name), Origin(name, 1))
    reading = _Reading(submission, requests, script, site_dir, Disk(str(submission.cwd), open_files))
    tasks = tuple(hinted(task, hints) for task in reading.tasks())
    trainings = [training for task in tasks for training in task.trainings]
    code = _without_comments(text)
    may_requeue_unseen = reading.has_unfollowed_code and bool(re.search(SIGNS["requeues"], code))
    shebang = text.partition("\n")[0].removeprefix("#!").strip()
    job = Job(
        submission,
        requests[0],
        tuple(requests[1:]),
        tasks,
        requeues_itself=reading.requeues or may_requeue_unseen,
        hints={key: hint.text for key, hint in hints.items()},
        notes=tuple(dict.fromkeys((*notes, *reading.stops, *reading.disk.notes)))[:_MOST_NOTES],
        shell=_interpreter_name(shebang.split()),
        runs_once=reading.runs_once,
        resumes_itself=bool(trainings) and all(training.resumes_itself for training in trainings),
        reads_its_limit=bool(re.search(SIGNS["reads_its_limit"], code)),
        traps_a_warning=bool(re.search(SIGNS["traps_a_warning"], code)),
        asks_its_path=bool(re.search(SIGNS["asks_its_path"], code)),
        tail_s=hints["tail"].value if "tail" in hints else None,
        shebang=tuple(shebang.split(maxsplit=1)),
    )
    if not open_files:
        return job
    commands = dict.fromkeys(command.words for command in tasks[0].commands)
    evaluated = "\n".join(shown(" ".join(words)) for words in commands)
    return replace(
        job,
        hides_failure=_hides_failure(code),
        sampled_tasks={index: hinted(task, hints) for index, task in reading.sampled_tasks().items()},
        paths=tuple(dict.fromkeys(absolute_paths(f"{code}\n{evaluated}", submission.env))),
        site_dir=site_dir,
    )


class _Reading:
    def __init__(
        self, submission: Submission, requests: list[Request], script: Document, site: Path | None, disk: Disk
    ) -> None:
        options, knowledge = requests[0].options, load_knowledge(site)
        self.script, self.disk, self.harmless = script, disk, knowledge.commands["environment"]
        self.ids = array_ids(options.get("array", ""))
        self.environment = Environment(submission, requests, self.ids)
        self.commands = Commands(knowledge, max(requests, key=lambda request: request.gpus or 0), script)
        self.cwd = os.path.normpath(submission.cwd / options.get("chdir", ""))
        self.args = [Arg(text, Place(COMMAND_LINE)) for text in submission.script_args]
        self.parsed: dict[object, Script] = {}
        self.requeues = False
        self.has_unfollowed_code = False  # a handler, or a part that could not be read
        self.runs_once = ""
        self.stops: list[str] = []
        self.evaluated: dict[str, Task] = {}  # by array index

    def tasks(self) -> list[Task]:
        first = self._task(str(self.ids[0]) if self.ids else SOMETHING)
        if self.stops or not self.environment.index_was_read:
            return [replace(first, array_ids=tuple(self.ids))]
        if len(self.ids) > _FEW_TASKS and first.complete:
            whichever = self._task(SOMETHING)
            if _alike(whichever) == _alike(first):
                return [replace(whichever, array_ids=tuple(self.ids))]
        groups = {_alike(first): (first, [self.ids[0]])}
        for at, index in enumerate(self.ids[1:], 1):
            if self.stops:
                groups[()] = (Task(complete=False), self.ids[at:])
                break
            task = self._task(str(index))
            groups.setdefault(_alike(task), (task, []))[1].append(index)
        return [replace(task, array_ids=tuple(ids)) for task, ids in groups.values()]

    def sampled_tasks(self) -> dict[int, Task]:
        """Tasks that train alike may still differ in other words, so a few are kept one by one."""
        if not self.environment.index_was_read:
            return {}
        sample = self.ids[:: (len(self.ids) - 1) // _FEW_TASKS + 1]
        return {at: self.evaluated.get(str(at)) or self._task(str(at)) for at in sample if not self.stops}

    def _shell(self, variables: Callable[[str], str | None], commands: Commands) -> Shell:
        state = State(variables, self.cwd, SPOOLED)
        if not self.disk.allowed:  # the plugin sends only the variables that the script's text names
            state.is_unsent = lambda name: name not in self.script.text
        return Shell(state, self.disk, commands, self.harmless, self.parsed)

    def _task(self, index: str) -> Task:
        self.environment.index = index
        shell = self._shell(self.environment, self.commands)
        try:
            self._run(shell)
            if shell.may_resubmit and not self.requeues:
                self._as_if_trainings_failed()
        except Exception as error:  # whatever it was, the request still stands and is worth having
            self.stops.append(f"reading stopped at {shell.words.place.origin}: {_reason(error)}")
            self.has_unfollowed_code = True
            # Only one of the paths in hand is known, so nothing found on it can be vouched for.
            return Task(complete=False)
        if shell.traps or any(fault for _, fault in self.parsed.values()):
            self.has_unfollowed_code = True
        if not self.evaluated and may_run_once(shell.trace, self.disk):  # the first task stands for all
            self.runs_once = self._second_start(shell.trace)
        calls = shell.trace[:_MOST_COMMANDS] if self.disk.allowed else ()
        commands = (
            Command(c.words, c.origin, c.cwd, bool(c.kind), c.is_program, c.input, c.variables) for c in calls
        )
        self.evaluated[index] = replace(as_task(shell.state.findings), commands=tuple(commands))
        return self.evaluated[index]

    def _as_if_trainings_failed(self) -> None:
        """A script may requeue itself only after a failure."""
        shell = self._shell(self.environment, self.commands)
        shell.trainings_succeed = False
        with self.disk.aside(), suppress(limits.LimitReached):
            self._run(shell)

    def _second_start(self, first: Sequence[Call]) -> str:
        """Why the script would fail if it were started again."""
        commands, fresh = copy.copy(self.commands), FIXED["fresh_variables"]
        commands.tools = second = SecondStart(commands.tools)
        shell = self._shell(lambda name: FRESH if name in fresh else self.environment(name), commands)
        try:
            with self.disk.aside():
                self.disk.assumed_folders = folders_made(first)
                self._run(shell)
                return second.why_not(first, shell.trace, self.disk)
        except Exception as error:  # the first evaluation still stands
            return f"what it does on a second start is not known: {_reason(error)}"

    def _run(self, shell: Shell) -> None:
        command = [os.path.basename(word) for word in self.script.text.partition("\n")[0][2:].split()]
        place = Place(self.script.origin)
        with shell.apart():
            if any(map(is_python, command)):
                shell.state.written[self.script.path] = self.script
                shell.execute([Arg("python", place), Arg(self.script.path, place), *self.args])
            elif any(word in FIXED["shells"] for word in command):
                shell.start(command)
                shell.run_document(self.script._replace(path=SPOOLED), self.args)
                self._traps(shell)
            else:
                shell.note(f"{self.script.origin}: only scripts for bash, sh and Python are read")
                shell.find("hidden", self.script.origin)
        self.requeues |= any(found.kind == "requeue" for found in shell.state.findings)

    def _traps(self, shell: Shell) -> None:
        """A handler may requeue the job. Only that of EXIT runs in the ordinary course, and so may train."""
        for handler, *signals in dict.fromkeys(map(tuple, shell.traps)):
            state, shell.state = shell.state, shell.copy_of_state()
            trace, shell.trace = shell.trace, []
            shell.state.flow, shell.state.findings = None, []
            with shell.apart():
                shell.run_text(handler)
            self.requeues |= any(found.kind == "requeue" for found in shell.state.findings)
            trains = any(found.training and found.training.certain for found in shell.state.findings)
            shell.state, shell.trace = state, trace
            if trains and any(signal.text.upper() in ("EXIT", "0") for signal in signals):
                shell.find("hidden", handler.place.origin)


def _reason(error: Exception) -> str:
    if isinstance(error, limits.LimitReached):
        return str(error)
    if isinstance(error, RecursionError):
        return "too many levels of nesting"
    return f"{FAULT} ({type(error).__name__})"


def _alike(task: Task) -> tuple[object, ...]:
    trainings = tuple((likeness(training), training.repeats) for training in task.trainings)
    return trainings, task.other_work, task.complete, task.concurrent, task.may_skip


def _without_comments(text: str) -> str:
    """The `#!` line stays. Continued lines are joined, and so are the lines of one pipeline."""
    code = _QUOTED_OR_COMMENT.sub(r"\1", text)
    return re.sub(r"\\\n|(?<=\|)[ \t]*\n", " ", code)


def _interpreter_name(shebang: Iterable[str]) -> str | None:
    """The program that the `#!` line starts. For `#!/usr/bin/env -S bash -l` that is "bash"."""
    for word in shebang:
        name = os.path.basename(word)
        if name != "env" and not word.startswith("-") and "=" not in word:
            return name
    return None


def _hides_failure(code: str) -> bool:
    """After `python train.py; echo done` the script's exit status is 0 even if Python crashed."""
    if re.search(SIGNS["drops_status"], code) or (re.search(SIGNS["piped"], code) and "pipefail" not in code):
        return True
    last = re.split(r"[;\n]", code.strip(" \t\n;"))[-1].strip()
    return bool(re.match(_TIDYING, last)) and not re.search(SIGNS["stops_at_errors"], code)


def absolute_paths(text: str, env: Mapping[str, str]) -> list[str]:
    """The absolute paths in any text, after the variables of `env` have been put in."""
    expanded = re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda found: env.get(found[1] or found[2], found[0]), text)
    return re.findall(_ABSOLUTE, expanded)


def lines_of_command(submission: Submission, origin: Origin) -> tuple[str | None, int, int]:
    """The file of the command or pipeline at `origin`, and the first and the last line of that."""
    file = submission.cwd / origin.place
    is_the_script = origin.place == submission.script_path or not file.is_file()
    lines = (submission.script if is_the_script else file.read_bytes()).split(b"\n")
    first = last = origin.line or 1
    while 1 < first <= len(lines) and re.search(_GOES_ON, lines[first - 2]):
        first -= 1
    while last < len(lines) and re.search(_GOES_ON, lines[last - 1]):
        last += 1
    return submission.script_path if is_the_script else origin.place, first, last
