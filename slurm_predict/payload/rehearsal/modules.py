"""The files of the program's own modules, whether or not it has imported them yet."""

from __future__ import annotations

import ast
import os
import re
import sys
from types import FrameType

from ..writer import file_of
from .source import STANDARD_LIBRARY, Program, installed_package, passes_through, variables

_MOST_SOURCE_BYTES = 1 << 20  # reading it takes time, and its syntax trees take memory
_TRAINS = re.compile(rb"\.(backward|step|fit|learn)\(")


def read_own(program: Program, frames: list[FrameType]) -> None:
    """Reads the files on the stack, then the other modules of the user's and of those packages."""
    on_stack, most_bytes = [frame.f_code.co_filename for frame in frames], _MOST_SOURCE_BYTES
    loaded = _own([file_of(module) for module in list(sys.modules.values())], on_stack)
    files = [f for f in dict.fromkeys(on_stack + loaded) if not passes_through(f) and os.path.isfile(f)]
    if sum(map(os.path.getsize, files)) > most_bytes:
        files, most_bytes = _most_telling(files, {*on_stack, *_files_in_use(frames)}), most_bytes // 2
    sizes: dict[str, int] = {}
    for file in _admit(files, sizes, most_bytes):
        program.read(file)
    while program.imports:
        node, importer = program.imports.pop()
        program.loads[node] = _own(_not_yet_loaded(node, importer), on_stack)
        for file in _admit(program.loads[node], sizes, most_bytes):
            program.read(file)


def _own(files: list[str], on_stack: list[str]) -> list[str]:
    packages = {None, *map(installed_package, on_stack)}
    sources = (file for file in files if file.endswith(".py") and not file.startswith(STANDARD_LIBRARY))
    return [file for file in sources if installed_package(file) in packages]


def _files_in_use(frames: list[FrameType]) -> set[str]:
    """Those that define the classes of the running functions' variables."""
    kinds = {kind for frame in frames for value in variables(frame).values() for kind in type(value).__mro__}
    return {file_of(sys.modules.get(str(kind.__module__))) for kind in kinds if not hasattr(kind, "forward")}


def _most_telling(files: list[str], in_use: set[str]) -> list[str]:
    """Of a program too large to read whole: what is in use or may train, then small files, no models."""
    first: list[str] = []
    rest: list[str] = []
    for file in files:
        with open(file, "rb") as source:
            text = source.read()
        if file in in_use or _TRAINS.search(text):
            first.append(file)
        elif b"def forward(" not in text:
            rest.append(file)
    return first + sorted(rest, key=os.path.getsize)


def _admit(files: list[str], sizes: dict[str, int], most_bytes: int) -> list[str]:
    """The files that fit within `most_bytes`, in their order. `sizes` keeps those admitted so far."""
    room = most_bytes - sum(sizes.values())
    for file in files:
        if file not in sizes and not passes_through(file):
            size = os.path.getsize(file)
            if size <= room:
                sizes[file], room = size, room - size
    return [file for file in files if file in sizes]


def _not_yet_loaded(node: ast.Import | ast.ImportFrom, importer: str) -> list[str]:
    """The files that an import would still run. Asking the import system would run their packages."""
    names, level = [each.name for each in node.names], getattr(node, "level", 0)
    modules, members = ([node.module or ""], names) if isinstance(node, ast.ImportFrom) else (names, [])
    if level:
        stems = [os.path.normpath(os.path.join(importer, *[".."] * level, *modules[0].split(".")))]
    else:
        stems = [stem for module in modules for stem in _stems(module)]
    stems += [os.path.join(stem, member) for stem in filter(os.path.isdir, stems) for member in members]
    files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py"))
    return [file for file in files if not _is_loaded(file) and os.path.isfile(file)]


def _stems(module: str) -> list[str]:
    if module in sys.modules:
        file = file_of(sys.modules[module])
        return [os.path.dirname(file)] if file.endswith("__init__.py") else []
    return [os.path.join(folder, *module.split(".")) for folder in sys.path if isinstance(folder, str)]


def _is_loaded(file: str) -> bool:
    parts = file.removesuffix(".py").removesuffix("/__init__").split(os.sep)
    return any(file_of(sys.modules.get(".".join(parts[start:]))) == file for start in range(len(parts)))
