"""Commands that are not the shell's own: launchers are seen through, and what they run is judged."""

import os
import re
from collections.abc import Sequence
from functools import partial

from slurm_predict.records.job import Origin, Request
from slurm_predict.script.environment import node_count
from slurm_predict.script.file_changes import change_files, forget_outputs
from slurm_predict.script.files import Document
from slurm_predict.script.findings import Finding, repeated
from slurm_predict.script.knowledge import Knowledge
from slurm_predict.script.launchers import (
    SHELLS,
    components,
    find_launcher,
    gpus_of,
    is_program,
    is_python,
    launched,
)
from slurm_predict.script.program.invocation import Invocation
from slurm_predict.script.program.training import Judge
from slurm_predict.script.shell.evaluate import Shell
from slurm_predict.script.shell.state import UNKNOWN_ARG, UNSET, Variable
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg, known

SPOOLED = f"/{SOMETHING}/slurm_script"  # $0: Slurm runs its own copy of the script
_SHELL_ENDINGS = (".sh", ".bash", ".slurm", ".sbatch", "/slurm_script")
_FILTERS = ("sed", "awk", "head", "tail", "grep", "tr", "cut")
_CONTAINER_PREFIXES = ("APPTAINERENV_", "SINGULARITYENV_")


class Commands:
    def __init__(self, knowledge: Knowledge, request: Request, script: Document) -> None:
        self.knowledge, self.request, self.script = knowledge, request, script
        self.judge = Judge(knowledge)
        self.quick, self.slow = knowledge.commands["quick"], knowledge.commands["slow"]

    def __call__(self, shell: Shell, args: list[Arg]) -> None:
        shell.succeed(None)
        self._run(shell, args, args[0].place.of(args[0].text))

    def _run(self, shell: Shell, args: list[Arg], origin: Origin, as_python: bool = False) -> None:
        if not args:
            return
        name, launchers = os.path.basename(args[0].text), self.knowledge.launchers
        if launcher := find_launcher(args, launchers):
            name, rest = launcher
            parts, first = (
                components(rest) if "tasks" in launchers[name] else [rest],
                len(shell.state.findings),
            )
            for part in parts:
                shell.apart(partial(self._launch, shell, name, part, origin))
            if parts[1:] and sum(bool(found.training) for found in shell.state.findings[first:]) > 1:
                shell.state.findings[first:] = repeated(shell.state.findings[first:])
        elif is_python(name):
            self._python(shell, args[1:], origin)
        elif name in SHELLS:
            self._shell(shell, args[1:], origin)
        elif not self._is_tool(shell, args, origin):
            self._executable(shell, args, origin, as_python)

    def _launch(self, shell: Shell, name: str, args: list[Arg], origin: Origin) -> None:
        entry, state = self.knowledge.launchers[name], shell.state
        options, command, is_module = launched(entry, args, self.knowledge.launchers)
        roles = {role for role, _, _ in options}
        passed = {
            key.partition("_")[2]: value
            for key, value in state.variables.items()
            if key.startswith(_CONTAINER_PREFIXES)
        }
        if "clean" in roles or "always" in entry.get("clean", ()):
            state.doubt_all()
        if "container" in entry or "image" in roles:
            state.launch = state.launch._replace(
                container="pyxis" if "image" in roles else name.partition(".")[0]
            )
            state.variables |= passed
        if "per_node" in entry and "include" not in entry:  # torchrun: one process on one node unless told
            one = Arg("1", args[0].place) if args else UNKNOWN_ARG
            state.launch = state.launch._replace(
                counts={**state.launch.counts, "per_node": one, "nodes": one}
            )
        if "tasks" in entry and args:
            tasks = Arg(str(self.request.ntasks or self.request.nodes or 1), args[0].place)
            state.launch = state.launch._replace(counts={"tasks": tasks})
        for role, option, value in options:
            self._apply(shell, role, option, value)
        first = len(state.findings)
        if is_module:
            self._module(shell, command, origin)
        elif "repeats" in entry:
            words = [Arg(re.sub(r"\{\d*\}", UNKNOWN, arg.text), arg.place) for arg in command]
            self._run(shell, words, origin)
            shell.state.findings[first:] = repeated(shell.state.findings[first:])
        else:
            self._run(shell, command, origin, as_python="runs" in entry)
        if not command:
            shell.print(UNKNOWN)
        if not command and "image" in entry.get("operands", ()):
            shell.find("hidden", origin)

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
        elif role == "unset":
            state.variables[value.text] = UNSET
        elif role == "mounts":
            pairs = [entry.split(":") for entry in value.text.split(",") if ":" in entry]
            mounts = (
                (inside.rstrip("/"), shell.files.path(outside)) for outside, inside, *_ in pairs if inside
            )
            state.mount(mounts)
        elif role == "settings":
            state.launch = launch._replace(settings=(*launch.settings, (option, value)))
        elif role not in ("", "clean", "module", "image", "valued"):
            state.launch = launch._replace(counts={**launch.counts, role: value})

    def _python(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        at = 0
        while at < len(args) and args[at].text.startswith("-") and args[at].text != "-":
            text = args[at].text
            if text in ("-V", "--version"):
                return
            if match := re.match(
                r"-[a-zA-Z]*?([mc])(.*)" if text[1] not in "WX" else "(?!)", text, re.DOTALL
            ):
                rest = [*[Arg(match[2], args[at].place)] * bool(match[2]), *args[at + 1 :]]
                (self._module if match[1] == "m" else self._inline)(shell, rest, origin)
                return
            at += 1 + (text in ("-W", "-X"))
        if at >= len(args) or args[at].text == "-":
            self._inline(shell, [shell.state.input or UNKNOWN_ARG, *args[at + 1 :]], origin)
        else:
            self._run(shell, args[at:], origin, as_python=True)

    def _inline(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        if args:
            source = Document(args[0].text, "", args[0].place.origin)
            self._program(shell, "python", source, args[1:], origin)

    def _module(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        if not args or self._is_tool(shell, args, origin):
            return
        if launcher := find_launcher(args, self.knowledge.launchers):
            shell.apart(partial(self._launch, shell, *launcher, origin))
            return
        stem = args[0].text.replace(".", "/")
        roots = (".", *(shell.state.text("PYTHONPATH") or "").split(":"), "src")
        found = (
            shell.files.read(f"{root or '.'}/{stem}{end}")
            for root in roots
            for end in (".py", "/__main__.py")
        )
        self._program(shell, args[0].text, next(filter(None, found), None), args[1:], origin)

    def _shell(self, shell: Shell, args: list[Arg], origin: Origin) -> None:
        at, is_text = 0, False
        while at < len(args) and args[at].text.startswith(("-", "+")):
            is_text |= "c" in args[at].text and not args[at].text.startswith("--")
            at += 1 + (args[at].text.endswith("o") or args[at].text in ("--rcfile", "--init-file"))
        if at < len(args) and not is_text:
            self._script(shell, args[at:], self._document(shell, args[at].text), origin)
            return
        source, *rest = args[at:] or [shell.state.input or UNKNOWN_ARG]

        def child() -> None:
            shell.become_child(rest[0].text if rest else "bash")
            shell.state.put_list("@", rest[1:], not shell.words.uncounted)
            shell.run_text(source)

        shell.apart(child)

    def _document(self, shell: Shell, name: str) -> Document | None:
        return self.script if name == SPOOLED else shell.files.read(name)

    def _script(self, shell: Shell, args: list[Arg], document: Document | None, origin: Origin) -> None:
        def child() -> None:
            shell.become_child(args[0].text)
            shell.run_document(document or self.script, args[1:])

        if document:
            shell.apart(child)
        elif not self._wraps(shell, args, origin):
            self._program(shell, args[0].text, None, args[1:], origin, is_python=False)

    def _wraps(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        """An unknown command with a Python command among its words is taken to run that."""
        for at, arg in enumerate(args[1:-1], 1):
            is_value = args[at - 1].text.startswith("-") and not args[at + 1].text.endswith(".py")
            is_command = is_program(arg.text, self.knowledge.launchers) and not arg.text.endswith(
                (".py", ".sh")
            )
            if is_command and not is_value:
                with shell.deeper():
                    self._run(shell, args[at:], origin)
                return True
        return False

    def _executable(self, shell: Shell, args: list[Arg], origin: Origin, as_python: bool) -> None:
        name = args[0].text
        if not known(os.path.basename(name)) and len(args) > 1:
            at = next(
                (at for at, arg in enumerate(args) if at and is_program(arg.text, self.knowledge.launchers)),
                0,
            )
            if at:  # an interpreter or a launcher that is not known
                shell.apart(partial(self._run, shell, args[at:], origin, as_python=True))
                return
        document = (
            self._document(shell, name) if "/" in name or as_python or name.endswith((".py", ".sh")) else None
        )
        first_line = document.text.partition("\n")[0] if document else ""
        runs_in_shell = first_line.startswith("#!") and re.search(r"\b(?:ba|z|da|k)?sh\b", first_line)
        if runs_in_shell or (name.endswith(_SHELL_ENDINGS) and "python" not in first_line):
            self._script(shell, args, document, origin)
        elif as_python or name.endswith(".py") or "python" in first_line:
            self._program(shell, name, document, args[1:], origin)
        elif not self._wraps(shell, args, origin):
            self._program(shell, name, None, args[1:], origin, is_python=False)

    def _is_tool(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        """A common command that is no training."""
        name, texts = os.path.basename(args[0].text), [arg.text for arg in args[1:]]
        full = f"{name}.{texts[0] if texts else ''}"
        if full in ("wandb.agent", "ray.job") or (
            self.quick.isdisjoint((name, full)) and self.slow.isdisjoint((name, full))
        ):
            return texts in (["--version"], ["--help"])
        if (
            full not in self.quick
            and (full in self.slow or name in self.slow)
            and not _is_short_sleep(name, texts)
        ):
            shell.find("hidden" if name == "make" and "train" in " ".join(texts) else "work", origin)
        resubmits = name == "sbatch" and any(self._is_this_script(text) for text in texts)
        if resubmits or (name == "scontrol" and any(text.startswith("requeue") for text in texts)):
            shell.find("requeue", origin)
        change_files(shell.state, shell.files, name, texts)
        output = shell.picked(texts) if name in _FILTERS else UNKNOWN
        shell.print(f"/{SOMETHING}/{texts[-1]}\n" if name == "which" and texts else output)
        shell.succeed(True if name in ("module", "ml", "mkdir", "conda", "sleep") else None)
        return True

    def _is_this_script(self, text: str) -> bool:
        return text in (SPOOLED, self.script.path) or os.path.basename(text) == os.path.basename(
            self.script.path
        )

    def _program(
        self,
        shell: Shell,
        name: str,
        source: Document | None,
        args: list[Arg],
        origin: Origin,
        is_python: bool = True,
    ) -> None:
        state, nodes = shell.state, node_count(self.request)
        per_node = self.request.gpus and self.request.gpus // (self.request.nodes or 1)
        visible = state.variables.get("CUDA_VISIBLE_DEVICES", Variable({})).values.get(0)
        narrowed = None
        if visible and known(visible.text) and (count := len(visible.text.split(","))) < (per_node or 0):
            per_node, narrowed = count, (visible, count * (self.request.nodes or 1))
        given = gpus_of(state.launch.counts, per_node, nodes) or narrowed
        # Without a launcher, whether it reaches the other nodes is up to the program.
        is_open = self.request.nodes_vary or ((self.request.nodes or 1) > 1 and not state.launch.counts)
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
            container=state.launch.container,
            gives_value=shell.substituting > 0,
        )
        kind, trainings = self.judge(call)
        state.findings += [Finding(kind, origin, training) for training in trainings]
        if kind and not trainings:
            shell.find(kind, origin)
        if kind != "training":
            code = source.text if source and not source.path else ""
            forget_outputs(state, shell.files, name, code, [arg.text for arg in args])
        shell.print(UNKNOWN)
        # What follows `train ||` is for a failure, which is not the run to predict.
        shell.succeed(True if any(training.certain for training in trainings) else None)


def _is_short_sleep(name: str, texts: Sequence[str]) -> bool:
    return name == "sleep" and bool(re.fullmatch(r"(?:[0-9]|10)(?:\.\d*)?s?", "".join(texts)))
