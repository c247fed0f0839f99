"""Commands that are not the shell's own: launchers are seen through, and what they run is judged."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Origin, Request
from slurm_predict.script import launchers
from slurm_predict.script.files import Document
from slurm_predict.script.findings import Call, Finding, repeated
from slurm_predict.script.knowledge import DATA, FIXED, OUTPUT, SIGNS, Knowledge
from slurm_predict.script.program.facts import Invocation
from slurm_predict.script.program.training import Judge
from slurm_predict.script.shell.assignments import set_options
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.shell.state import UNKNOWN_ARG, UNSET, Variable
from slurm_predict.script.text import UNKNOWN, Arg, known
from slurm_predict.script.tools import SPOOLED, Tools, forget_outputs


class Commands:
    def __init__(self, knowledge: Knowledge, request: Request, script: Document) -> None:
        self.knowledge, self.request, self.script = knowledge, request, script
        self.judge = Judge(knowledge)
        self.ranks_read: list[str] = []  # by the tasks of the latest srun
        self.tools: Callable[[Shell, list[Arg], Origin], bool] = Tools(knowledge, script)

    def __call__(self, shell: Shell, args: list[Arg]) -> None:
        is_stray = re.match("--[a-z]", args[0].text)  # options that a broken continuation has cut off
        shell.succeed(False if is_stray else None)
        if not is_stray:
            self._run(shell, args, args[0].place.of(args[0].text))

    def _run(self, shell: Shell, args: list[Arg], origin: Origin, as_python: bool = False) -> None:
        if not args:
            return
        name = os.path.basename(args[0].text)
        if launcher := launchers.find_launcher(args, self.knowledge.launchers):
            name, rest = launcher
            starts_tasks = "tasks" in self.knowledge.launchers[name]
            parts = launchers.components(rest) if starts_tasks else [rest]
            first = len(shell.state.findings)
            for part in parts:
                with shell.apart():
                    self._launch(shell, name, part, origin)
            trainings = [found for found in shell.state.findings[first:] if found.training]
            if len(parts) > 1 and len(trainings) > 1:
                shell.state.findings[first:] = repeated(shell.state.findings[first:])
            if starts_tasks and shell.state.input:  # it passes all its input on to the tasks
                shell.state.input = UNKNOWN_ARG
        elif launchers.is_python(name):
            self._python(shell, args[1:], origin)
        elif name in FIXED["shells"]:
            self._shell(shell, args, origin)
        elif not self.tools(shell, args, origin):
            self._executable(shell, args, origin, as_python)

    def _launch(self, shell: Shell, name: str, args: list[Arg], origin: Origin) -> None:
        entry, state = self.knowledge.launchers[name], shell.state
        options, command = launchers.launched(entry, args, self.knowledge.launchers)
        roles = {role for role, _, _ in options}
        prefixed = [key for key in state.variables if key.startswith(FIXED["container_prefixes"])]
        passed = {key.partition("_")[2]: state.variables[key] for key in prefixed}
        if "clean" in roles or "always" in entry.get("clean", ()):
            state.doubt_all()
        if "container" in entry or "image" in roles:
            runtime = "pyxis" if "image" in roles else name.partition(".")[0]
            state.launch = state.launch._replace(container=runtime)
            state.variables |= passed
        place = (args[0] if args else UNKNOWN_ARG).place
        counts = launchers.counts_of(entry, options, state, self.request, place)
        has_tasks = "tasks" in entry and counts["tasks"].text != "1"
        workers = state.launch.starts_workers or "per_node" in entry or "processes" in entry
        in_parallel = state.launch.in_parallel or has_tasks or workers
        state.launch = state.launch._replace(counts=counts, in_parallel=in_parallel, starts_workers=workers)
        for role, option, value in options:
            self._apply(shell, role, option, value)
        if name == "srun":
            self.ranks_read = launchers.enter_step(state, options)
        elif "rank" in counts:  # the tasks are the nodes of one training
            self.ranks_read.clear()
        first = len(state.findings)
        if "module" in roles:
            self._module(shell, command, origin)
        elif "repeats" in entry:
            words = [Arg(re.sub(r"\{\d*\}", UNKNOWN, arg.text), arg.place) for arg in command]
            self._run(shell, words, origin)
        else:
            self._run(shell, command, origin, as_python="runs" in entry)
        found = shell.state.findings[first:]
        tasks_differ = has_tasks and self.ranks_read and any(map(self._may_differ, found))
        if tasks_differ or "repeats" in entry:
            shell.state.findings[first:] = repeated(found)
        if not command:
            shell.print(shell.picked([]))  # without a command, xargs prints its input
        takes_its_input = name == "parallel" or "image" in entry.get("operands", ())
        if "programs" in roles or (takes_its_input and (not command or command[0].text.startswith(":::"))):
            shell.find("hidden", origin)

    def _may_differ(self, found: Finding) -> bool:
        """Whether tasks that look at their rank may each run a training of their own."""
        if found.training is None:
            return False
        flags = [flag or "" for flag, word in pairwise(("", *found.training.arguments)) if word is None]
        telling = [flag for flag in flags if not re.search("rank|addr|port|url|world", flag)]
        kinds = set(map(self.knowledge.kind_of, telling))
        return found.training.program is None or bool(kinds - {OUTPUT, DATA})

    def _apply(self, shell: Shell, role: str, option: str, value: Arg) -> None:
        state, launch = shell.state, shell.state.launch
        if role == "chdir":
            shell.change_folder(value.text)
        elif (option, value.text) == ("export", "NONE"):
            state.doubt_all()
        elif role == "env":
            for entry in value.text.split(",") if option else [value.text]:
                name, equals, text = entry.partition("=")
                if equals:
                    state.variables[name] = Variable({0: Arg(text, value.place)}, "x")
        elif role == "env_file" and (document := shell.files.read(value.text)):
            state.switch("allexport", True)
            shell.run_document(document, None)
        elif role == "env_file":
            state.doubt_all()
        elif role == "unset":
            state.variables[value.text] = UNSET
        elif role == "mounts":
            pairs = [entry.split(":") for entry in value.text.split(",") if ":" in entry]
            state.mount((inside.rstrip("/"), shell.files.path(host)) for host, inside, *_ in pairs if inside)
        elif role == "settings":
            state.launch = launch._replace(settings=(*launch.settings, (option, value)))

    def _python(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        at = 0
        while at < len(args) and args[at].text.startswith("-") and args[at].text != "-":
            text = args[at].text
            if text in ("-V", "--version"):
                shell.print(UNKNOWN)
                return
            if match := re.match(r"-(?![WX])[a-zA-Z]*?([mc])(.*)", text, re.DOTALL):
                rest = args[at + 1 :]
                if match[2]:  # the value is joined to its option, as in `-mtrain`
                    rest.insert(0, Arg(match[2], args[at].place))
                run = self._module if match[1] == "m" else self._inline
                run(shell, rest, origin)
                return
            at += 2 if text in ("-W", "-X") else 1
        if at >= len(args) or args[at].text == "-":
            self._inline(shell, [shell.state.input or UNKNOWN_ARG, *args[at + 1 :]], origin)
        else:
            self._run(shell, args[at:], origin, as_python=True)

    def _inline(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        if args:
            source = Document(args[0].text, "", args[0].place.origin)
            self._program(shell, "python", source, args[1:], origin)

    def _module(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        if not args or self.tools(shell, args, origin):
            return
        if launchers.find_launcher(args, self.knowledge.launchers):
            self._run(shell, args, origin)
            return
        stem = args[0].text.replace(".", "/")
        roots = (".", *(shell.state.text("PYTHONPATH") or "").split(":"), "src")
        paths = (f"{root or '.'}/{stem}{end}" for root in roots for end in (".py", "/__main__.py"))
        found = map(shell.files.read, paths)
        self._program(shell, args[0].text, next(filter(None, found), None), args[1:], origin)

    def _shell(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        command = [arg.text for arg in args]
        at = 1 + set_options(command[1:], shell.state.copy())
        letters = "".join(text for text in command[1:at] if re.fullmatch(r"-[a-zA-Z]+", text))
        if command[at : at + 1] == ["--"]:
            at += 1
        if at < len(args) and "c" not in letters and "s" not in letters:
            self._script(shell, args[at:], self._document(shell, args[at].text), origin, command[:at])
            return
        if "s" in letters and "c" not in letters:  # the commands come from standard input
            args = [*args[:at], shell.state.input or UNKNOWN_ARG, args[0], *args[at:]]
        source, *rest = args[at:] or [shell.state.input or UNKNOWN_ARG]
        with shell.child(rest[0].text if rest else "bash", command[:at]):
            shell.state.put_list("@", rest[1:], not shell.words.uncounted)
            shell.run_text(source)

    def _document(self, shell: Shell, name: str) -> Document | None:
        return self.script if name == SPOOLED else shell.files.read(name)

    def _script(
        self, shell: Shell, args: list[Arg], document: Document | None, origin: Origin, command: Sequence[str]
    ) -> None:
        """Run a shell script in a new shell, which `command` starts."""
        name = args[0].text
        if document:
            with shell.child(name, command):
                shell.run_document(document, args[1:], is_sourced=False)
        elif not self._wraps(shell, args, origin):
            self._program(shell, name, None, args[1:], origin, is_python=False)

    def _wraps(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        """An unknown command with a Python command among its words is taken to run that."""
        for at, arg in enumerate(args[1:-1], 1):
            is_value = args[at - 1].text.startswith("-") and not args[at + 1].text.endswith(".py")
            is_file = arg.text.endswith((".py", ".sh"))
            if launchers.is_program(arg.text, self.knowledge.launchers) and not is_file and not is_value:
                with shell.deeper:
                    self._run(shell, args[at:], origin)
                return True
        for arg in args[1:]:
            if " " in arg.text and re.search(SIGNS["command_line"], arg.text):
                with shell.child("bash", ["bash"]):  # it is handed to ssh, to `sg`, or to a site's wrapper
                    shell.state.doubt_all()
                    if args[0].text in ("ssh", "pdsh", "clush"):
                        shell.change_folder(shell.state.text("HOME") or UNKNOWN)
                    shell.run_text(arg)
                return True
        return False

    def _executable(self, shell: Shell, args: list[Arg], origin: Origin, as_python: bool) -> None:
        name = args[0].text
        if not known(os.path.basename(name)):  # it may be an interpreter or a launcher
            for at, arg in enumerate(args[1:], 1):
                if launchers.is_program(arg.text, self.knowledge.launchers):
                    with shell.apart():
                        self._run(shell, args[at:], origin, as_python=True)
                    return
        is_file = "/" in name or as_python or name.endswith((".py", ".sh"))
        document = self._document(shell, name) if is_file else None
        first_line = document.text.partition("\n")[0] if document and document.text.startswith("#!") else ""
        runs_in_shell = re.search(r"\b(?:ba|z|da|k)?sh\b", first_line)
        if runs_in_shell or (name.endswith(FIXED["shell_endings"]) and "python" not in first_line):
            self._script(shell, args, document, origin, first_line[2:].split() if runs_in_shell else ["bash"])
        elif as_python or name.endswith(".py") or "python" in first_line:
            self._program(shell, name, document, args[1:], origin)
        elif not self._wraps(shell, args, origin):
            self._program(shell, name, None, args[1:], origin, is_python=False)

    def _program(
        self,
        shell: Shell,
        name: str,
        source: Document | None,
        args: list[Arg],
        origin: Origin,
        is_python: bool = True,
    ) -> None:
        if any(arg.text == "--help" for arg in args):
            shell.print(UNKNOWN)
            return
        state = shell.state
        given, per_node = launchers.gpus_given(state, self.request)
        # Without a launcher, whether it reaches the other nodes is up to the program.
        is_open = self.request.nodes_vary or ((self.request.nodes or 1) > 1 and not state.launch.counts)
        tasks = state.launch.counts.get("tasks", UNKNOWN_ARG).text
        processes = int(tasks) if tasks.isascii() and tasks.isdigit() else 1
        call = Invocation(
            name=name,
            source=source,
            is_python=is_python,
            args=args,
            origin=origin,
            files=shell.files,
            variable=state.exported,
            launcher_settings=state.launch.settings,
            gpus=(given[1], given[0].place.of(given[0].text)) if given else None,
            gpus_per_node=per_node,
            nodes=None if is_open else self.request.nodes or 1,
            tasks=None if state.launch.starts_workers else processes,
            container=state.launch.container,
            gives_value=shell.substituting > 0,
        )
        kind, trainings = self.judge(call)
        if state.launch.in_parallel:
            trainings = [replace(training, in_parallel=True) for training in trainings]
        words = (name, *(arg.text for arg in args))
        exported = tuple((key, state.text(key) or "") for key, v in state.variables.items() if "x" in v.flags)
        stdin, first = state.input.text if state.input else "", next(iter(trainings), None)
        shell.trace.append(Call(words, origin, state.cwd, kind, True, first, stdin, exported))
        own_rank = (value for flag, value in pairwise(args) if flag.text in ("--node_rank", "--node-rank"))
        rank = (state.launch.counts.get("rank") or next(own_rank, UNKNOWN_ARG)).text
        known_rank = rank if known(rank) else None
        state.findings += [Finding(kind, origin, each, node_rank=known_rank) for each in trainings]
        if kind and not trainings:
            shell.find(kind, origin)
        if kind not in ("training", "likely"):
            forget_outputs(shell, name, source, [arg.text for arg in args])
        shell.print(UNKNOWN)
        is_training = any(training.certain for training in trainings)
        shell.succeed(True if is_training and shell.trainings_succeed else None)
