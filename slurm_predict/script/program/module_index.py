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

Function = ast.FunctionDef | ast.AsyncFunctionDef
# The tests that lead to a place, each with the outcome that it needs. A test of None may go either way.
Guards = tuple[tuple[ast.expr | None, bool], ...]
UNKNOWN_LETTER = "\ua66e"  # replaces an unknown part of source that a script writes, so that it still parses
LOOPED = (None, True)  # the guard of a loop's body
MAYBE = (None, False)  # the guard of any other code that may not run, such as an exception handler
_MESSAGE = r"""(?m)^([ \t]*)[\w.]{0,40}(?:print|info|debug|warning|write)\(f["'].*\)$"""


def dotted(node: ast.AST | None) -> str:
    """The name of an expression: `a.b["c"]` gives a.b.c. A part that is not a name is left empty."""
    parts = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", "")
        parts.append(key if isinstance(key, str) else "")
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def argument(call: ast.Call, keyword: str | None, position: int | None = None) -> ast.expr | None:
    """The argument that a call passes by this keyword, or else at this position."""
    by_position = call.args[position] if position is not None and position < len(call.args) else None
    return entries(call).get(keyword, by_position) if keyword else by_position


def label(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else dotted(node)


def defaults(function: Function) -> dict[str, ast.expr | None]:
    """The default values of a function's parameters, by name."""
    arguments = function.args
    names = [item.arg for item in (*arguments.posonlyargs, *arguments.args)]
    positional = dict(zip(reversed(names), reversed(arguments.defaults), strict=False))
    keyword_names = [item.arg for item in arguments.kwonlyargs]
    return positional | dict(zip(keyword_names, arguments.kw_defaults, strict=True))


def entries(node: ast.Dict | ast.Call) -> dict[str, ast.expr]:
    """A dict's entries or a call's keywords. A `**more` is named "", and hides a dict's earlier entries."""
    if isinstance(node, ast.Call):
        return {item.arg or "": item.value for item in node.keywords}
    start = max((at for at, key in enumerate(node.keys) if key is None), default=0)
    pairs = zip(node.keys[start:], node.values[start:], strict=True)
    return {label(key) if key else "": value for key, value in pairs}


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
        self.reads: dict[str, list[Binding]] = defaultdict(list)  # see LocalProgram.reads
        self.replaced_at = 0  # the last line that may set any global, as `exec` and `import *` do
        self.operations: list[Binding] = []  # comparisons, binary operations and dicts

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
        _Indexer(module, is_main).block(tree.body)
    except (SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)} is not valid in this Python") from None
    return module


def _tree(text: str) -> ast.Module:
    """Parse source. A newer Python's f-strings may not parse here, so try again without its messages."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.parse(re.sub(_MESSAGE, r"\1pass", text))


class _Indexer(NamedTuple):
    """Indexes statements that run in one scope, under the same conditions and in the same loops."""

    scope: Scope
    is_main: bool
    guards: Guards = ()
    loops: tuple[ast.stmt, ...] = ()

    def block(self, body: Sequence[ast.stmt]) -> None:
        indexer = self
        for node in body:
            if isinstance(node, Function | ast.ClassDef):
                self._definition(node)
            elif isinstance(node, ast.If):
                indexer = indexer._conditional(node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                _record_import(node, self.scope.module)
            elif hasattr(node, "body") or isinstance(node, ast.Match):
                indexer._compound(node)
            else:
                indexer._simple(node)

    def _under(self, test: ast.expr | None, outcome: bool) -> "_Indexer":
        return self._replace(guards=(*self.guards, (test, outcome)))

    def _definition(self, node: Function | ast.ClassDef) -> None:
        child = self.scope.children[node.name] = Scope(node, self.scope.document, self.scope)
        inner = _Indexer(child, self.is_main)
        for head in (*node.decorator_list, *(node.bases if isinstance(node, ast.ClassDef) else [node.args])):
            inner._expression(head)
        inner.block(node.body)
        if node.name == "__post_init__":  # it may replace the default of any field that it sets
            for name in [name.removeprefix("self.") for name in child.bindings if name.startswith("self.")]:
                self.scope.bindings[name].append(Binding(None, self.scope, (MAYBE,), node.lineno))

    def _conditional(self, node: ast.If) -> "_Indexer":
        """Index an `if`, and return the indexer of what follows it. An early return adds a guard to that."""
        if isinstance(node.test, ast.Compare) and dotted(node.test.left) == "__name__":
            self.block(node.body if self.is_main else node.orelse)
            return self
        self._expression(node.test)
        self._under(node.test, True).block(node.body)
        self._under(node.test, False).block(node.orelse)
        leaves = isinstance(node.body[-1], ast.Return) and not node.orelse
        return self._under(node.test, False) if leaves and len(self.guards) < limits.NESTING else self

    def _compound(self, node: ast.stmt) -> None:
        for head in ast.iter_child_nodes(node):
            if isinstance(head, ast.expr | ast.withitem):
                self._expression(head)
        if isinstance(node, ast.For):
            self._bind(node.target, None)
        for item in getattr(node, "items", ()):
            self._bind(item.optional_vars, item.context_expr)
        loop = _as_for(node) if isinstance(node, ast.While) else node
        if isinstance(loop, ast.For):
            self.scope.spots.append(Spot(loop, "", self.scope, self.guards, dotted(loop.target), self.loops))
        if isinstance(loop, ast.For | ast.While):
            self._under(*LOOPED)._replace(loops=(*self.loops, loop)).block(loop.body)
        else:
            self.block(getattr(node, "body", ()))
        for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            self._under(*MAYBE).block(clause.body)
        self.block([*getattr(node, "orelse", ()), *getattr(node, "finalbody", ())])

    def _simple(self, node: ast.stmt) -> None:
        scope, targets, value = self.scope, [], getattr(node, "value", None)
        if isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, ast.AnnAssign):
            targets = [node.target] if value else []
            scope.uses.add(dotted(node.annotation))
        elif isinstance(node, ast.AugAssign):
            targets = [node.target]
            value = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
        elif isinstance(node, ast.Return):
            scope.returns.append(Binding(value, scope, self.guards, node.lineno))
        elif isinstance(node, ast.Global):
            scope.bindings |= {name: scope.module.bindings[name] for name in node.names}
        for target in targets:
            self._bind(target, value)
        if any(_sets_any_global(part) for part in (value, *targets) if part):
            scope.module.replaced_at = sys.maxsize if scope.parent else max(scope.replaced_at, node.lineno)
        assigned_name = dotted(targets[0]) if targets else ""
        if isinstance(value, ast.Call):
            for name, new in _changes(value, assigned_name).items():
                scope.bindings[name].append(Binding(new, scope, self.guards, value.lineno))
        if value is not None:
            self._expression(value, assigned_name)

    def _bind(self, target: ast.expr | None, value: ast.expr | None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            values = value.elts if isinstance(value, ast.Tuple) else []
            for at, element in enumerate(target.elts):
                self._bind(element, values[at] if len(values) == len(target.elts) else None)
        elif target is not None:
            binding = Binding(value, self.scope, self.guards, target.lineno)
            self.scope.bindings[_target(target)].append(binding)

    def _expression(self, root: ast.AST, target: str = "") -> None:
        """Record the names, calls and operations in one expression, whose value is assigned to `target`."""
        scope, pending = self.scope, [(root, self.guards)]
        value = root if isinstance(root, ast.expr) else None
        whole = Binding(value, scope, self.guards, getattr(root, "lineno", 0))
        repeated: dict[ast.AST, ast.AST] = {}  # the comprehension around each element
        called: set[ast.AST] = set()
        while pending:
            node, here = pending.pop()
            if isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else f".{node.attr}"
                scope.uses.add(name.lstrip("."))
                if node not in called:
                    scope.reads[name].append(whole)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 40:
                scope.uses.add(f"'{node.value}")
            elif isinstance(node, ast.Call):
                called.add(node.func)
                around = (*self.loops, repeated[node]) if node in repeated else self.loops
                scope.spots += [Spot(c, dotted(c.func), scope, here, target, around) for c in _calls(node)]
            elif isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
                repeated[node.value if isinstance(node, ast.DictComp) else node.elt] = node
            elif isinstance(node, ast.Compare | ast.Dict | ast.BinOp):
                scope.operations.append(Binding(node, scope, here, node.lineno))
            if isinstance(node, ast.IfExp):
                pending += [(node.test, here), (node.body, (*here, (node.test, True)))]
                pending.append((node.orelse, (*here, (node.test, False))))
            else:
                pending += [(child, here) for child in ast.iter_child_nodes(node) if child._fields]


def _changes(call: ast.Call, target: str) -> dict[str, ast.expr]:
    """What a call assigns: `config.update(a=1)` and `config = replace(config, a=1)` both set config.a."""
    owner, _, last = _target(call.func).rpartition(".")
    if last == "setattr" and len(call.args) == 3 and isinstance(call.args[1], ast.Constant):
        return {f"{dotted(call.args[0])}.{label(call.args[1])}": call.args[2]}
    holder, first = owner if last == "update" else target, argument(call, None, 0)
    if last not in ("update", "replace", "_replace", "evolve") or not holder.isidentifier():
        return {}
    changes = entries(first) if isinstance(first, ast.Dict) else {}
    return {f"{holder}.{name}": value for name, value in (changes | entries(call)).items()}


def _sets_any_global(node: ast.expr) -> bool:
    """True of `exec(text)`, `globals().update(table)` and the target `globals()[name]`."""
    if isinstance(node, ast.Call) and dotted(node.func) == "exec":
        return "configurator" not in ast.unparse(node)  # nanoGPT's only applies the arguments, which are read
    is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    is_updated = isinstance(node, ast.Call) and dotted(node.func) == ".update"
    return (is_stored or is_updated) and ast.unparse(node).startswith(("globals()", "locals()"))


def _calls(call: ast.Call) -> list[ast.Call]:
    """The calls that one call amounts to: `spawn(worker, args=(a, b))` also calls `worker(rank, a, b)`."""
    worker, given = argument(call, "fn", 0), argument(call, "args", 1)
    if getattr(call.func, "attr", "") != "spawn" or not worker or not isinstance(given, ast.Tuple | ast.List):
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
