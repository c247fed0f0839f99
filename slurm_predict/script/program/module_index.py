"""Indexes the assignments, calls and loops of one Python module, from its syntax tree alone."""

import ast
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Document
from slurm_predict.script.program.syntax_trees import Function, argument, dotted, entries, label

# The tests that lead to a place, each with the outcome that it needs. A test of None may go either way.
Guards = tuple[tuple[ast.expr | None, bool], ...]
UNKNOWN_LETTER = "\ua66e"  # replaces an unknown part of source that a script writes, so that it still parses
LOOPED = (None, True)  # the guard of a loop's body
MAYBE = (None, False)  # the guard of any other code that may not run, such as an exception handler
_MESSAGE = r"""(?m)^([ \t]*)[\w.]{0,40}(?:print|info|debug|warning|write)\(f["'].*\)$"""
_SHARING = (ast.Div, ast.FloorDiv, ast.Mod, ast.Mult, ast.BitOr)


class Scope:
    """A module, class or function, with an index of what its own statements do."""

    def __init__(self, node: ast.AST, document: Document, parent: "Scope | None") -> None:
        self.node, self.document, self.parent = node, document, parent
        self.name: str = getattr(node, "name", "")
        self.module: Scope = parent.module if parent else self
        self.bindings: dict[str, list[Binding]] = defaultdict(list)  # assignments, by their dotted target
        self.imports: dict[str, tuple[int, str]] = {}  # from an imported name to its level and full name
        self.children: dict[str, Scope] = {}
        self.uses: set[str] = set()  # the names and attributes it mentions, and its short texts after a `'`
        self.spots: list[Spot] = []
        self.returns: list[Binding] = []
        self.reads: dict[str, list[Binding]] = defaultdict(list)  # see Program.reads
        self.replaced_at = 0  # the last line that may set any global, as `exec` and `import *` do
        self.operations: list[Binding] = []  # comparisons, products, quotients and merges of tables

    def origin(self, node: ast.AST) -> Origin:
        return self.document.at(getattr(node, "lineno", 1))


class Binding(NamedTuple):
    """An expression, such as the value of an assignment, with the conditions under which it runs."""

    value: ast.expr | None  # None if it cannot be followed
    scope: Scope
    guards: Guards
    line: int


class Spot(NamedTuple):
    """A call, or a `for` loop."""

    node: ast.Call | ast.For
    name: str  # the dotted name of what is called, or "" for a loop
    scope: Scope
    guards: Guards
    target: str  # what its statement assigns to
    loops: tuple[ast.AST, ...]  # the loops around it, outermost first

    @property
    def call(self) -> ast.Call:
        return self.node if isinstance(self.node, ast.Call) else ast.Call(self.node.iter, [], [])

    def argument(self, keyword: str | None, position: int | None = None) -> ast.expr | None:
        return argument(self.call, keyword, position)


def _target(node: ast.expr) -> str:
    """Like `dotted`, but `vars(a)["b"]` and `a.__dict__["b"]` give a.b too."""
    inner = getattr(node, "value", None)
    if isinstance(inner, ast.Call) and dotted(inner.func) == "vars":
        return dotted(argument(inner, None, 0)) + dotted(node)
    return dotted(node).replace(".__dict__.", ".")


def parse_module(document: Document, is_main: bool, budget: limits.Budget) -> Scope:
    """Parse and index a module. Raises ValueError if it is not valid Python."""
    budget.spend(len(document.text) // 64)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = _tree(document.text.replace("\0", UNKNOWN_LETTER).replace("\x03", ""))
        module = Scope(tree, document, None)
        _Indexer(is_main).block(tree.body, module, (), ())
    except (SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)} is not valid in this Python") from None
    return module


def _tree(text: str) -> ast.Module:
    """Parse source. A newer Python's f-strings may not parse here, so try again without its messages."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.parse(re.sub(_MESSAGE, r"\1pass", text))


class _Indexer:
    def __init__(self, is_main: bool) -> None:
        self.is_main = is_main

    def block(
        self, body: Sequence[ast.stmt], scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]
    ) -> None:
        for node in body:
            if isinstance(node, Function | ast.ClassDef):
                child = scope.children[node.name] = Scope(node, scope.document, scope)
                heads = [*node.bases] if isinstance(node, ast.ClassDef) else [node.args]
                self._expressions([*node.decorator_list, *heads], child, (), (), "")
                self.block(node.body, child, (), ())
                if node.name == "__post_init__":  # it may replace the default of any field that it sets
                    for name in [name for name in child.bindings if name.startswith("self.")]:
                        field = name.removeprefix("self.")
                        scope.bindings[field].append(Binding(None, scope, (MAYBE,), node.lineno))
            elif isinstance(node, ast.If):
                guards = self._conditional(node, scope, guards, loops)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                _record_import(node, scope.module)
            elif hasattr(node, "body") or isinstance(node, ast.Match):
                self._compound(node, scope, guards, loops)
            else:
                self._simple(node, scope, guards, loops)

    def _conditional(self, node: ast.If, scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]) -> Guards:
        """Index an `if`, and return the guards of what follows it. An early return adds one."""
        if isinstance(node.test, ast.Compare) and dotted(node.test.left) == "__name__":
            self.block(node.body if self.is_main else node.orelse, scope, guards, loops)
            return guards
        self._expressions([node.test], scope, guards, loops, "")
        self.block(node.body, scope, (*guards, (node.test, True)), loops)
        self.block(node.orelse, scope, (*guards, (node.test, False)), loops)
        leaves = isinstance(node.body[-1], ast.Return) and not node.orelse and len(guards) < limits.NESTING
        return (*guards, (node.test, False)) if leaves else guards

    def _compound(self, node: ast.stmt, scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]) -> None:
        heads = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr | ast.withitem)]
        self._expressions(heads, scope, guards, loops, "")
        if isinstance(node, ast.For):
            self._bind(node.target, None, scope, guards)
        for item in getattr(node, "items", ()):
            self._bind(item.optional_vars, item.context_expr, scope, guards)
        loop = _as_for(node) if isinstance(node, ast.While) else node
        if isinstance(loop, ast.For):
            scope.spots.append(Spot(loop, "", scope, guards, dotted(loop.target), loops))
        body = getattr(node, "body", ())
        if isinstance(loop, ast.For | ast.While):
            self.block(body, scope, (*guards, LOOPED), (*loops, loop))
        else:
            self.block(body, scope, guards, loops)
        for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            self.block(clause.body, scope, (*guards, MAYBE), loops)
        self.block([*getattr(node, "orelse", ()), *getattr(node, "finalbody", ())], scope, guards, loops)

    def _simple(self, node: ast.stmt, scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]) -> None:
        targets, value = [], getattr(node, "value", None)
        if isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, ast.AnnAssign):
            if value is not None:
                targets = [node.target]
            scope.uses.add(dotted(node.annotation))
        elif isinstance(node, ast.AugAssign):
            targets = [node.target]
            value = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
        elif isinstance(node, ast.Return):
            scope.returns.append(Binding(value, scope, guards, node.lineno))
        elif isinstance(node, ast.Global):
            for name in node.names:
                scope.bindings[name] = scope.module.bindings[name]
        for target in targets:
            self._bind(target, value, scope, guards)
        if any(_sets_any_global(part) for part in (value, *targets) if part):
            scope.module.replaced_at = sys.maxsize if scope.parent else max(scope.replaced_at, node.lineno)
        assigned_name = dotted(targets[0]) if targets else ""
        if isinstance(value, ast.Call):
            self._bind_changes(value, assigned_name, scope, guards)
        if value is not None:
            self._expressions([value], scope, guards, loops, assigned_name)

    def _bind_changes(self, call: ast.Call, target: str, scope: Scope, guards: Guards) -> None:
        """Record calls that assign: `config.update(a=1)` and `config = replace(config, a=1)` set config.a."""
        owner, _, last = _target(call.func).rpartition(".")
        if last == "setattr" and len(call.args) == 3 and isinstance(call.args[1], ast.Constant):
            stored = f"{dotted(call.args[0])}.{label(call.args[1])}"
            scope.bindings[stored].append(Binding(call.args[2], scope, guards, call.lineno))
        holder = owner if last == "update" else target
        if last in ("update", "replace", "_replace", "evolve") and holder.isidentifier():
            first = argument(call, None, 0)
            changes = entries(first) if isinstance(first, ast.Dict) else {}
            for name, value in (changes | entries(call)).items():
                scope.bindings[f"{holder}.{name}"].append(Binding(value, scope, guards, call.lineno))

    def _bind(self, target: ast.expr | None, value: ast.expr | None, scope: Scope, guards: Guards) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            values = None
            if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
                values = value.elts
            for at, element in enumerate(target.elts):
                self._bind(element, values[at] if values else None, scope, guards)
        elif target is not None:
            scope.bindings[_target(target)].append(Binding(value, scope, guards, target.lineno))

    def _expressions(
        self, roots: Sequence[ast.AST], scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...], target: str
    ) -> None:
        for root in roots:
            value = root if isinstance(root, ast.expr) else None
            whole = Binding(value, scope, guards, getattr(root, "lineno", 0))
            self._expression(root, whole, loops, target)

    def _expression(self, root: ast.AST, whole: Binding, loops: tuple[ast.stmt, ...], target: str) -> None:
        """Record the names, calls and operations in one expression."""
        scope, pending = whole.scope, [(root, whole.guards)]
        repeated: dict[ast.AST, ast.AST] = {}  # the comprehension around each element
        called: set[ast.AST] = set()
        while pending:
            node, here = pending.pop()
            if isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else f".{node.attr}"
                scope.uses.add(name.lstrip("."))
                if node not in called:
                    scope.reads[name].append(whole)
                if isinstance(node, ast.Attribute):
                    pending.append((node.value, here))
            elif isinstance(node, ast.Constant):
                if isinstance(node.value, str) and len(node.value) < 40:
                    scope.uses.add(f"'{node.value}")
            elif isinstance(node, ast.IfExp):
                pending.append((node.test, here))
                pending.append((node.body, (*here, (node.test, True))))
                pending.append((node.orelse, (*here, (node.test, False))))
            else:
                if isinstance(node, ast.Call):
                    called.add(node.func)
                    around = (*loops, repeated[node]) if node in repeated else loops
                    for call in _calls(node):
                        scope.spots.append(Spot(call, dotted(call.func), scope, here, target, around))
                elif isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
                    repeated[node.value if isinstance(node, ast.DictComp) else node.elt] = node
                elif isinstance(node, ast.Compare | ast.Dict) or (
                    isinstance(node, ast.BinOp) and isinstance(node.op, _SHARING)
                ):
                    scope.operations.append(Binding(node, scope, here, node.lineno))
                pending += [(child, here) for child in ast.iter_child_nodes(node) if child._fields]


def _sets_any_global(node: ast.expr) -> bool:
    """True of `exec(text)`, `globals().update(table)` and the target `globals()[name]`."""
    if isinstance(node, ast.Call) and dotted(node.func) == "exec":
        return "configurator" not in ast.unparse(node)  # nanoGPT's only applies the arguments, which are read
    is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    is_updated = isinstance(node, ast.Call) and dotted(node.func) == ".update"
    return (is_stored or is_updated) and ast.unparse(node).startswith(("globals()", "locals()"))


def _calls(call: ast.Call) -> list[ast.Call]:
    """The calls that one call amounts to: `spawn(worker, args=(a, b))` also calls `worker(rank, a, b)`."""
    if getattr(call.func, "attr", "") != "spawn" or not (worker := argument(call, "fn", 0)):
        return [call]
    given = argument(call, "args", 1)
    if not isinstance(given, ast.Tuple | ast.List):
        return [call]
    rank = ast.copy_location(ast.Constant(UNKNOWN_LETTER), call)
    return [call, ast.copy_location(ast.Call(worker, [rank, *given.elts], []), call)]


def _as_for(loop: ast.While) -> ast.For | ast.While:
    """Rewrite `while i < n` as `for i in range(i, n)`. Any other loop is returned as it is."""
    test = loop.test
    if not isinstance(test, ast.Compare) or [type(op) for op in test.ops] not in ([ast.Lt], [ast.LtE]):
        return loop
    bounds = ast.Call(ast.copy_location(ast.Name("range"), test), [test.left, *test.comparators], [])
    return ast.copy_location(ast.For(test.left, ast.copy_location(bounds, test), loop.body, []), loop)


def _record_import(node: ast.Import | ast.ImportFrom, module: Scope) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            module.imports[alias.asname or alias.name] = (0, alias.name)
        else:
            full = f"{node.module}.{alias.name}" if node.module else alias.name
            bound = full if alias.name == "*" else (alias.asname or alias.name)
            module.imports[bound] = (node.level, full)
            if alias.name == "*":
                module.replaced_at = max(module.replaced_at, node.lineno)
