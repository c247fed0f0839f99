"""Common commands that are no training: whether they take time, what they print, and if they requeue."""

import os
import re
from collections.abc import Sequence

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.file_changes import CHANGERS, edits_in_place
from slurm_predict.script.files import Document
from slurm_predict.script.knowledge import FIXED, Knowledge
from slurm_predict.script.launchers import is_python
from slurm_predict.script.shell.evaluator import Shell
from slurm_predict.script.text import SOMETHING, UNKNOWN, Arg
from slurm_predict.script.trace import Call

_LISTS_THE_NODES = r'scontrol show hostnames?(?: "?\$\{?SLURM_(?:JOB_)?NODELIST\}?"?)?'
_ENDS_THE_JOB = r'scancel "?\$\{?SLURM_JOB_?ID\}?"?'


class Tools:
    """Called with a command, it evaluates a common tool and returns True, or else returns False."""

    def __init__(self, knowledge: Knowledge, script: Document, spooled: str) -> None:
        self.quick, self.slow = knowledge.commands["quick"], knowledge.commands["slow"]
        self.script, self.spooled = script, spooled

    def __call__(self, shell: Shell, args: list[Arg], origin: Origin) -> bool:
        name, texts = os.path.basename(args[0].text), [arg.text for arg in args[1:]]
        full = f"{name}.{texts[0] if texts else ''}"
        is_known = name in CHANGERS and (name != "perl" or edits_in_place(texts))
        is_listed = not (self.quick.isdisjoint((name, full)) and self.slow.isdisjoint((name, full)))
        only_informs = texts in (["--version"], ["--help"])
        if full in ("wandb.agent", "ray.job") or not (is_listed or is_known or only_informs):
            return False
        is_slow = full not in self.quick and (full in self.slow or name in self.slow)
        kind = ""
        if is_slow and not _is_short_sleep(name, texts):
            kind = "hidden" if _may_train(shell, name, texts) else "work"
            shell.find(kind, origin)
        shell.trace.append(Call((args[0].text, *texts), origin, shell.state.cwd, kind))
        if self._requeues(name, texts):
            shell.find("requeue", origin)
        if name in CHANGERS:
            CHANGERS[name](shell, name, texts)
        shell.print(_output(shell, name, texts))
        shell.succeed(True if name in FIXED["succeed"] else None)
        if name == "scancel" and re.fullmatch(_ENDS_THE_JOB, shell.raw):
            shell.state.flow = ("exit", 1)
        return True

    def _requeues(self, name: str, texts: Sequence[str]) -> bool:
        if name == "scontrol":
            return any(text.startswith("requeue") for text in texts)
        return name == "sbatch" and any(map(self._is_this_script, texts))

    def _is_this_script(self, text: str) -> bool:
        # Since $0 is only a copy, many a script asks `scontrol show job` for its path.
        if text == UNKNOWN and "Command" in self.script.text:
            return True
        return text == self.spooled or os.path.basename(text) == os.path.basename(self.script.path)


def _output(shell: Shell, name: str, texts: Sequence[str]) -> str:
    if name == "which" and texts:
        return f"/{SOMETHING}/{texts[-1]}\n"
    if name == "scontrol" and re.fullmatch(_LISTS_THE_NODES, shell.raw):
        count = shell.state.inherited("SLURM_JOB_NUM_NODES") or ""
        if count.isdigit() and int(count) <= limits.LOOP_TURNS:
            return f"{SOMETHING}\n" * int(count)
    return shell.picked(texts) if name in FIXED["filters"] else UNKNOWN


def _may_train(shell: Shell, name: str, texts: Sequence[str]) -> bool:
    if name == "make":
        rules = shell.files.read("Makefile") if list(texts) in ([], ["all"]) else None
        return "train" in (rules.text if rules else " ".join(texts))
    return name == "find" and any(map(is_python, texts))


def _is_short_sleep(name: str, texts: Sequence[str]) -> bool:
    return name == "sleep" and bool(re.fullmatch(r"(?:[0-9]|10)(?:\.\d*)?s?", "".join(texts)))
