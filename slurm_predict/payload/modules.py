"""The files of the program's own modules, whether or not it has imported them yet."""

from __future__ import annotations

import ast
import os
import re
import sys
from types import FrameType

from .source import Program, installed_package, passes_through

_MOST_BYTES = 3 << 20
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def own_files(frames: list[FrameType]) -> list[str]:
    """The files on the stack, then the other modules of the user's and of those packages."""
    loaded = (object.__getattribute__(m, "__dict__").get("__file__") for m in list(sys.modules.values())
              if issubclass(type(m), type(sys)))  # fmt: skip
    on_stack = [frame.f_code.co_filename for frame in frames]
    files = dict.fromkeys(on_stack + _own([file for file in loaded if isinstance(file, str)], on_stack))
    return [file for file in files if not passes_through(file) and os.path.isfile(file)]


def read_own(program: Program, frames: list[FrameType]) -> None:
    files, on_stack = own_files(frames), [frame.f_code.co_filename for frame in frames]
    if sum(map(os.path.getsize, files)) > _MOST_BYTES:
        files.sort(key=lambda file: file not in on_stack and not _mentions_training(file))
    sizes: dict[str, int] = {}
    for file in _admit(files, sizes):
        program.read(file)
    while program.imports:
        node, importer = program.imports.pop()
        program.loads[node] = _own(_not_yet_loaded(node, importer), on_stack)
        for file in _admit(program.loads[node], sizes):
            program.read(file)


def _own(files: list[str], on_stack: list[str]) -> list[str]:
    packages = {None, *map(installed_package, on_stack)}
    sources = (file for file in files if file.endswith(".py") and not file.startswith(_STANDARD_LIBRARY))
    return [file for file in sources if installed_package(file) in packages]


def _mentions_training(file: str) -> bool:
    with open(file, "rb") as source:
        return bool(re.search(rb"\.(backward|step|fit|learn)\(", source.read()))


def _admit(files: list[str], sizes: dict[str, int]) -> list[str]:
    """Those for which there is room."""
    room = _MOST_BYTES - sum(sizes.values())
    for file in files:
        if file not in sizes and not passes_through(file):
            size = os.path.getsize(file)
            if size <= room:
                sizes[file], room = size, room - size
    return [file for file in files if file in sizes]


def _not_yet_loaded(node: ast.Import | ast.ImportFrom, importer: str) -> list[str]:
    """Found by their paths, since asking the import system would run the packages above them."""
    names, folders = [each.name for each in node.names], [each for each in sys.path if isinstance(each, str)]
    if isinstance(node, ast.ImportFrom):
        module = node.module or ""
        parent = sys.modules.get(module)
        names = [module, *(f"{module}.{name}" for name in names if not parent or name not in vars(parent))]
        if node.level:
            folders = [os.path.normpath(os.path.join(importer, *[".."] * node.level))]
    stems = (
        os.path.join(folder, *name.split("."))
        for name in names
        if getattr(node, "level", 0) or name not in sys.modules
        for folder in folders
    )
    files = [f for stem in stems for f in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(f)]
    return [file for file in files if not _is_loaded(file)]


def _is_loaded(file: str) -> bool:
    parts = file.removesuffix(".py").removesuffix("/__init__").split(os.sep)
    modules = (sys.modules.get(".".join(parts[start:])) for start in range(len(parts)))
    return any(module and vars(module).get("__file__") == file for module in modules)
