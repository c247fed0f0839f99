"""The program's own functions, as syntax trees."""

from __future__ import annotations

import ast
import itertools
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

# Packages whose frames only pass a call on, so that their loops need no reading.
_PASS_THROUGH = (
    "absl", "accelerate", "apex", "click", "deepspeed", "draccus", "fire", "gin", "hydra", "ignite",
    "jsonargparse", "keras", "lightning", "lightning_fabric", "pyrallis", "pytorch_lightning", "sacred",
    "torch", "torch_xla", "transformers", "typer", "tyro", "wrapt",
)  # fmt: skip
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# After a graph break, `torch.compile` calls the rest of a function as a new one with such a name.
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_|<resume in )+(\w+?)(?:_at_\d+|>)+$")
_OPTIMIZED = 1  # inspect.CO_OPTIMIZED
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_NO_PARAMETERS = ast.arguments([], [], None, [], [], None, [])
_NOT_PARTS = (ast.stmt, ast.expr_context)


def installed_package(file: str) -> str | None:
    """The top-level package, for a file in site-packages."""
    _, marker, rest = file.rpartition("-packages" + os.sep)
    return rest.split(os.sep)[0] if marker else None


def passes_through(file: str) -> bool:
    """Whether the file is not the program's own. A library may be a checkout, so its folder decides."""
    folders = (folder for name in _PASS_THROUGH for folder in getattr(sys.modules.get(name), "__path__", ()))
    if file.startswith(tuple(folder + os.sep for folder in folders)):
        return True
    # site-packages may lie inside the standard library's folder.
    is_standard = file.startswith(STANDARD_LIBRARY) and not installed_package(file)
    return is_standard or file.startswith((_OUR_FOLDER, "<frozen"))


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def variables(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's variables.

    Before Python 3.13 the frame keeps the snapshot that it hands out, and so would keep a step's tensors
    in memory for the rest of the run. It is emptied, unless the program holds it too as `locals()`.
    """
    snapshot = frame.f_locals
    if snapshot is frame.f_globals:
        return snapshot
    copy = dict(snapshot)
    if type(snapshot) is dict and frame.f_code.co_flags & _OPTIMIZED and sys.getrefcount(snapshot) <= 3:
        snapshot.clear()
    return copy


def end_of_call(frame: FrameType) -> tuple[int, int] | None:
    """The line and column at which the call that a frame is in ends. Python tells it from 3.11."""
    positions: Iterable[Any] = getattr(frame.f_code, "co_positions", tuple)()
    _, line, _, column = next(itertools.islice(positions, frame.f_lasti // 2, None), [None] * 4)
    return None if line is None or column is None else (line, column)


def spans(node: Any, place: tuple[int, int]) -> bool:
    return bool((node.lineno, node.col_offset) < place <= (node.end_lineno, node.end_col_offset))


def own_frames(frame: FrameType) -> list[FrameType]:
    """The frames of the program's own code, innermost first, without those that only pass a call on."""
    frames = [each for each in stack(frame) if not passes_through(each.f_code.co_filename)]
    if len(frames) > 1 and "multiprocessing.spawn" in sys.modules and "spawn_main" in frames[-1].f_globals:
        frames.pop()
    superseded = {id(each.f_back) for each in frames if _RESUMED.match(each.f_code.co_name)}
    return [each for each in frames if id(each) not in superseded]


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly under a node, apart from those of a nested definition."""
    if isinstance(node, (*_DEFINITIONS, ast.ClassDef)):
        return []
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    found = (getattr(part, name, None) for part in parts for name in ("body", "orelse", "finalbody"))
    return [block for block in found if block]


def statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for block in blocks(node):
            yield from statements(block)


def header(node: ast.AST) -> list[ast.AST]:
    """A statement's own nodes, without the statements under it."""
    found: list[ast.AST] | None = getattr(node, "header", None)
    if found is None:
        found, waiting = [], [node]
        while waiting:
            part = waiting.pop()
            found.append(part)
            if not isinstance(part, (*_DEFINITIONS, ast.ClassDef)):
                children = [each for each in ast.iter_child_nodes(part) if not isinstance(each, _NOT_PARTS)]
                waiting += reversed(children)
        vars(node)["header"] = found
    return found


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`, `a.b["c"]` and `a.c[0]`; empty for an expression that ends in no name."""
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        return key if isinstance(key, str) else last_name(node.value)
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def whole_of(node: ast.AST) -> ast.expr | None:
    """`a` of `a.b`, `a[b]`, `a.get(b)`, `a.values()`, `getattr(a, b)` and `vars(a)`."""
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return node.value
    if not isinstance(node, ast.Call):
        return None
    if last_name(node.func) in ("get", "items", "setdefault", "values"):
        return whole_of(node.func)
    return node.args[0] if node.args and last_name(node.func) in ("enumerate", "getattr", "vars") else None


def calls(node: ast.AST) -> list[ast.Call]:
    return [part for part in header(node) if isinstance(part, ast.Call)]


class Function:
    """A function, or the top level of a module."""

    def __init__(self, node: ast.AST, file: str, parent: Function | None, owner: str | None) -> None:
        self.node, self.file, self.parent, self.owner = node, file, parent, owner
        self.name: str = getattr(node, "name", "<module>")
        self.body: list[ast.stmt] = node.body  # type: ignore[attr-defined]
        self.decorators: list[ast.expr] = getattr(node, "decorator_list", [])
        self.signature: ast.arguments = getattr(node, "args", _NO_PARAMETERS)
        self.positional = [each.arg for each in (*self.signature.posonlyargs, *self.signature.args)]
        self.parameters = self.positional + [each.arg for each in self.signature.kwonlyargs]
        self._names: frozenset[str] | None = None
        self.is_generator = False
        self.aliases: set[str] = set()  # parameters, and variables that are assigned another variable
        self.origins: dict[str, list[ast.expr]] = {}  # what a variable may be, or be a part of
        self.tables: set[str] = set()  # variables that are assigned `{}`
        self.results: dict[str, ast.Call] = {}  # variables that are assigned the result of a call

    def binds(self, name: str) -> bool:
        return name in self.study()

    def study(self) -> frozenset[str]:
        """Returns the function's local names. The first call also notes how its variables are assigned."""
        if self._names is None:
            own = {part.arg for part in ast.walk(self.signature) if isinstance(part, ast.arg)}
            self.aliases = own - {"self"}
            foreign: set[str] = set()
            for part in (part for node in statements(self.body) for part in header(node)):
                if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
                    own.add(part.id)
                elif isinstance(part, (*_DEFINITIONS, ast.ClassDef)):
                    own.add(part.name)
                elif isinstance(part, ast.alias):
                    own.add(part.asname or part.name.split(".")[0])
                elif isinstance(part, (ast.Global, ast.Nonlocal)):
                    foreign.update(part.names)
                elif isinstance(part, ast.Assign) and isinstance(part.value, (ast.Name, ast.Attribute)):
                    self.aliases.update(map(last_name, part.targets))
                elif isinstance(part, ast.Assign) and isinstance(part.value, ast.Call):
                    self.results[last_name(part.targets[0])] = part.value
                elif isinstance(part, ast.Assign) and getattr(part.value, "keys", None) == []:
                    self.tables.update(each.id for each in part.targets if isinstance(each, ast.Name))
                if isinstance(part, ast.Assign):
                    self._note_origin(part.targets[0], part.value)
                elif isinstance(part, ast.For):
                    self._note_origin(part.target, part.iter)
                self.is_generator |= isinstance(part, (ast.Yield, ast.YieldFrom))
            self._names = frozenset(own - foreign)
        return self._names

    def _note_origin(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(value, ast.Name) or whole_of(value):
            for name in (each.id for each in getattr(target, "elts", [target]) if isinstance(each, ast.Name)):
                self.origins.setdefault(name, []).append(value)


class OutOfTime(Exception):
    pass


class Program:
    def __init__(self) -> None:
        self.deadline = math.inf  # for all work on it, since no count of operations tells their cost
        self.named: dict[str, list[Function]] = {}  # a constructor is also under its class's name
        self._by_line: dict[tuple[str, int], Function] = {}
        self.of_node: dict[ast.AST, Function] = {}
        self._files: set[str] = set()
        self.imported: set[str] = set()  # names that may stand for a module
        self.modules: list[Function] = []
        self.imports: list[tuple[ast.Import | ast.ImportFrom, str]] = []  # with their files, until looked up
        self.loads: dict[ast.AST, list[str]] = {}  # the files that an import has yet to run
        self.parents: dict[str, list[str]] = {}  # of each class
        self.bases: set[str] = set()  # classes that others inherit from, or may under another name
        self.fields: set[str] = set()  # attributes that it assigns
        self.signal_handlers: set[str] = set()

    def check_deadline(self) -> None:
        """It goes by CPU time, so that a busy machine finds the same total as an idle one."""
        if time.thread_time() > self.deadline:
            raise OutOfTime("its loops could not be counted in the time allowed")

    def read(self, file: str) -> None:
        if file in self._files:
            return
        self._files.add(file)
        try:
            with open(file, "rb") as source:
                tree = ast.parse(source.read())
        except (OSError, SyntaxError, ValueError, RecursionError):
            return
        top = self._by_line[file, 0] = Function(tree, file, None, None)
        self.modules.append(top)
        self._index(top.body, top, None)

    def _index(self, body: list[ast.stmt], parent: Function, owner: str | None) -> None:
        for node in statements(body):
            _spell_out(node)
            self.fields.update(t.attr for t in getattr(node, "targets", ()) if isinstance(t, ast.Attribute))
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self.imports.append((node, parent.file))
                self.bases.update(each.name for each in node.names if each.asname)
                for each in node.names:
                    self.imported.update((each.asname or each.name).split("."))
            elif isinstance(call := getattr(node, "value", None), ast.Call):
                if last_name(call.func) == "signal":
                    self.signal_handlers.update(map(last_name, call.args[1:]))
            elif isinstance(node, ast.ClassDef):
                self.parents.setdefault(node.name, []).extend(map(last_name, node.bases))
                self.bases.update(self.parents[node.name])
                self._index(node.body, parent, node.name)
            elif isinstance(node, _DEFINITIONS):
                function = self.of_node[node] = Function(node, parent.file, parent, owner)
                first_line = min(part.lineno for part in (node, *node.decorator_list))
                self._by_line[parent.file, first_line] = function
                self.named.setdefault(node.name, []).append(function)
                if owner and node.name == "__init__":
                    self.named.setdefault(owner, []).append(function)
                self._index(node.body, function, None)

    def family(self, classes: set[str]) -> set[str]:
        """The `classes`, with all their ancestors and descendants among the program's own."""
        related = [{name, *bases} & set(self.parents) for name, bases in self.parents.items()]
        while more := {name for each in related if each & classes for name in each} - classes:
            classes = classes | more
        return classes

    def of_code(self, code: CodeType) -> Function | None:
        if resumed := _RESUMED.match(code.co_name):
            named = [each for each in self.named.get(resumed[1], ()) if each.file == code.co_filename]
            return named[0] if len(named) == 1 else None
        first_line = 0 if code.co_name == "<module>" else code.co_firstlineno
        found = self._by_line.get((code.co_filename, first_line))
        return found if found and found.name == code.co_name else None


def _spell_out(node: ast.stmt) -> None:
    """Rewrites `with suppress(...)` as a `try`, and drops needless `iter`, `vars` and `__dict__`.

    A value that is unpacked into three or more is marked, as an environment's step is and no optimizer's.
    """
    method = getattr(getattr(node, "value", None), "func", None)
    if isinstance(method, ast.Attribute) and method.attr == "update":
        table = method.value
        if isinstance(table, ast.Attribute) and table.attr == "__dict__":
            method.value = table.value
        elif isinstance(table, ast.Call) and last_name(table.func) == "vars" and table.args:
            method.value = table.args[0]
    if isinstance(node, ast.Assign) and len(getattr(node.targets[0], "elts", ())) > 2:
        vars(node.value)["unpacked"] = True
    if isinstance(node, ast.For):
        node.iter = _without_iter(node.iter)
    for call in (item.context_expr for item in node.items) if isinstance(node, ast.With) else ():
        if isinstance(call, ast.Call) and last_name(call.func) == "suppress" and call.args:
            nothing = ast.Pass(lineno=0, end_lineno=0)
            handler = ast.ExceptHandler(ast.Tuple(call.args, ast.Load()), None, [nothing])
            node.body = [ast.copy_location(ast.Try(node.body, [handler], [], []), node)]  # type: ignore[attr-defined]


def _without_iter(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Call):
        node.args = [_without_iter(arg) for arg in node.args]
        if getattr(node.func, "id", "") == "iter" and len(node.args) == 1:
            return node.args[0]
    return node


def path_to(
    body: list[ast.stmt], line: int, callee: str, place: tuple[int, int] | None = None
) -> list[tuple[list[ast.stmt], int]]:
    """The block and index of each statement around a line, outermost first.

    Of several statements on the line, the one at `place` is meant, or else the one that calls `callee`.
    """
    paths = []
    for index, node in enumerate(body):
        if node.lineno <= line <= (node.end_lineno or node.lineno) and (not place or spans(node, place)):
            inner = [path for block in blocks(node) if (path := path_to(block, line, callee, place))]
            paths += [[(body, index), *path] for path in (*inner, [])]

    def names_callee(path: list[tuple[list[ast.stmt], int]]) -> bool:
        block, index = path[-1]
        named = (call for call in calls(block[index]) if last_name(call.func) == callee)
        return any(call.lineno <= line <= (call.end_lineno or line) for call in named)

    return max(paths, key=names_callee, default=[])
