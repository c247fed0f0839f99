"""What common commands do to the files that a training will read."""

import itertools
import os
import re
import stat
from collections.abc import Iterator, Sequence

from slurm_predict.script.files import Files
from slurm_predict.script.shell.state import State
from slurm_predict.script.text import known

_EDITORS = ("sed", "yq", "perl")
_COPIERS = ("cp", "mv", "ln", "rsync")
_TEXTS = (".py", ".sh", ".yaml", ".yml", ".json", ".toml", ".env")
_OUTPUT_FLAG = r"-o|--?(?:out|save|dest|dst|write)[\w-]*"
_EDITS_SETTINGS = r"(?:make|gen|create|write|update|edit|modify|patch|set)[a-z]*[_-]?(?:conf|cfg|ya?ml)"


def change_files(state: State, files: Files, name: str, texts: Sequence[str]) -> None:
    operands = [text for text in texts if not text.startswith("-")]
    if name == "rm" or (name in _EDITORS and any(re.match(r"-\w*i|--in", text) for text in texts)):
        state.written |= {files.on_host(files.path(operand)): None for operand in operands}
    elif name in _COPIERS and len(operands) > 1:
        *sources, target = operands
        for source in sources:
            if source.endswith(_TEXTS) and "*" not in source:
                is_named = target.endswith(_TEXTS)
                copy = target if is_named else os.path.join(target, os.path.basename(source))
                state.written[files.on_host(files.path(copy))] = files.read(source)
            else:
                state.mount(_copied_folder(files, source, target, name))


def forget_outputs(state: State, files: Files, name: str, code: str, texts: Sequence[str]) -> None:
    """A program that does not train may write settings, so an older file of that name says nothing.

    `code` is its source, if that is inline.
    """
    edits = re.search(_EDITS_SETTINGS, os.path.basename(name)) or re.search(r"dump|write|save", code)
    words = re.split(r"""[\s='"(),]+""", " ".join([code, *texts]))
    for before, word in itertools.pairwise(words):
        if word.endswith(_TEXTS[1:]) and (edits or re.fullmatch(_OUTPUT_FLAG, before)):
            state.written[files.on_host(files.path(word))] = None


def _copied_folder(files: Files, source: str, target: str, command: str) -> Iterator[tuple[str, str]]:
    """Code is often staged on the node's own disk and run from there."""
    folder = files.on_host(files.path(source.removesuffix("*") or "."))
    if not stat.S_ISDIR(files.mode(folder)) or files.mode(target):
        return
    only_contents = source.endswith((".", "*")) or (command == "rsync" and source.endswith("/"))
    if not only_contents:
        yield files.path(os.path.join(target, os.path.basename(folder))), folder
    if only_contents or (command != "rsync" and known(os.path.basename(target) or "\0")):
        yield files.path(target), folder
