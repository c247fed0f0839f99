"""Python source, by syntax tree only: its assignments, calls and loops, and its local imports."""

import ast
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_predict.records.job import Origin
from slurm_predict.script import limits
from slurm_predict.script.files import Document, Files

Guards = tuple[
    tuple[ast.expr | None, bool], ...
]  # tests and the outcomes that lead here; None may go either way
Function = ast.FunctionDef | ast.AsyncFunctionDef
UNKNOWN_LETTER = "\ua66e"  # stands for an unknown part, in a name or a text of source that a script writes
_MAYBE: Guards = ((None, True),)
_SIGNS_OF_INTEREST = (
    "add_argument",
    "epoch",
    "batch_size",
    "backward",
    "from_pretrained",
    "max_steps",
)


class Scope:
    def __init__(self, node: ast.AST, document: Document, parent: "Scope | None") -> None:
        self.node, self.document, self.parent = node, document, parent
        self.name: str = getattr(node, "name", "")
        self.module: Scope = parent.module if parent else self
        self.bindings: dict[str, list[Binding]] = defaultdict(list)  # by name, or `a.b` for a.b and a["b"]
        self.imports: dict[str, tuple[int, str]] = {}  # level and full name, by the name bound
        self.children: dict[str, Scope] = {}
        self.uses: set[str] = set()  # names, attributes and short texts
        self.spots: list[Spot] = []
        self.returns: list[Binding] = []

    def origin(self, node: ast.AST) -> Origin:
        return self.document.at(getattr(node, "lineno", 1))


class Binding(NamedTuple):
    value: ast.expr | None  # None if it cannot be followed
    scope: Scope
    guards: Guards
    line: int


class Spot(NamedTuple):
    """A call, or a `for` loop."""

    node: ast.Call | ast.For
    name: str  # of what is called
    scope: Scope
    guards: Guards
    target: str  # what its statement assigns to
    loops: tuple[ast.AST, ...]  # around it


def dotted(node: ast.AST | None) -> str:
    """`a.b["c"]` is a.b.c; a part that is no name is left empty."""
    parts = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", "")
        parts.append(key if isinstance(key, str) else "")
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def parse_module(document: Document, is_main: bool, budget: limits.Budget) -> Scope:
    """Raises ValueError if it is not Python."""
    budget.spend(len(document.text) // 64)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(document.text.replace("\0", UNKNOWN_LETTER).replace("\x03", ""))
        module = Scope(tree, document, None)
        _Indexer(is_main).block(tree.body, module, (), ())
    except (SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)} is not valid in this Python") from None
    return module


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
                for target in child.bindings if node.name == "__post_init__" else ():
                    if target.startswith("self."):  # the field's default may not stand
                        scope.bindings[target[5:]].append(Binding(None, scope, _MAYBE, node.lineno))
            elif isinstance(node, ast.If):
                guards = self._conditional(node, scope, guards, loops)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                _record_import(node, scope.module)
            elif hasattr(node, "body") or isinstance(node, ast.Match):
                self._compound(node, scope, guards, loops)
            else:
                self._simple(node, scope, guards, loops)

    def _conditional(self, node: ast.If, scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]) -> Guards:
        """Returns the guards of what follows it."""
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
            scope.spots.append(Spot(node, "", scope, guards, dotted(node.target), loops))
            self._bind(node.target, None, scope, guards)
        for item in getattr(node, "items", ()):
            self._bind(item.optional_vars, item.context_expr, scope, guards)
        is_loop = isinstance(node, ast.For | ast.While)
        self.block(
            getattr(node, "body", ()), scope, guards + _MAYBE * is_loop, (*loops, node) if is_loop else loops
        )
        for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            self.block(clause.body, scope, guards + _MAYBE, loops)
        self.block([*getattr(node, "orelse", ()), *getattr(node, "finalbody", ())], scope, guards, loops)

    def _simple(self, node: ast.stmt, scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...]) -> None:
        targets, value = [], getattr(node, "value", None)
        if isinstance(node, ast.Assign):
            targets = node.targets
        elif isinstance(node, ast.AnnAssign):
            targets = [node.target] * (value is not None)
            scope.uses.add(dotted(node.annotation))
        elif isinstance(node, ast.AugAssign):
            targets, value = (
                [node.target],
                ast.copy_location(ast.BinOp(node.target, node.op, node.value), node),
            )
        elif isinstance(node, ast.Return):
            scope.returns.append(Binding(value, scope, guards, node.lineno))
        elif isinstance(node, ast.Global):
            for name in node.names:
                scope.bindings[name] = scope.module.bindings[name]
        for target in targets:
            self._bind(target, value, scope, guards)
        if isinstance(value, ast.Call):
            self._bind_changes(value, dotted(targets[0]) if targets else "", scope, guards)
        if value is not None:
            self._expressions([value], scope, guards, loops, dotted(targets[0]) if targets else "")

    def _bind_changes(self, call: ast.Call, target: str, scope: Scope, guards: Guards) -> None:
        """`config.update(a=1)` and `config = replace(config, a=1)` both set `config.a`."""
        owner, _, last = dotted(call.func).rpartition(".")
        holder = owner if last == "update" else target if last in ("replace", "_replace", "evolve") else ""
        if holder.isidentifier():
            first = argument(call, None, 0)
            for name, value in (
                (entries(first) if isinstance(first, ast.Dict) else {}) | entries(call)
            ).items():
                scope.bindings[f"{holder}.{name}"].append(Binding(value, scope, guards, call.lineno))

    def _bind(self, target: ast.expr | None, value: ast.expr | None, scope: Scope, guards: Guards) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            values = (
                value.elts if isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts) else None
            )
            for at, element in enumerate(target.elts):
                self._bind(element, values[at] if values else None, scope, guards)
        elif target is not None:
            scope.bindings[dotted(target)].append(Binding(value, scope, guards, target.lineno))

    def _expressions(
        self, roots: Sequence[ast.AST], scope: Scope, guards: Guards, loops: tuple[ast.stmt, ...], target: str
    ) -> None:
        pending = [(root, guards) for root in roots]
        repeated: dict[ast.AST, ast.AST] = {}  # the comprehension around each element
        while pending:
            node, here = pending.pop()
            if isinstance(node, ast.Name):
                scope.uses.add(node.id)
            elif isinstance(node, ast.Constant):
                if isinstance(node.value, str) and len(node.value) < 40:
                    scope.uses.add(f"'{node.value}")
            elif isinstance(node, ast.IfExp):
                outcomes = ((node.body, True), (node.orelse, False))
                pending += [
                    (node.test, here),
                    *((part, (*here, (node.test, when))) for part, when in outcomes),
                ]
            else:
                if isinstance(node, ast.Attribute):
                    scope.uses.add(node.attr)
                elif isinstance(node, ast.Call):
                    around = (*loops, repeated[node]) if node in repeated else loops
                    scope.spots.append(Spot(node, dotted(node.func), scope, here, target, around))
                elif isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp):
                    repeated[node.value if isinstance(node, ast.DictComp) else node.elt] = node
                pending += [(child, here) for child in ast.iter_child_nodes(node) if child._fields]


def _record_import(node: ast.Import | ast.ImportFrom, module: Scope) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            module.imports[alias.asname or alias.name] = (0, alias.name)
        else:
            full = f"{node.module}.{alias.name}" if node.module else alias.name
            module.imports[full if alias.name == "*" else alias.asname or alias.name] = (node.level, full)


def _all_scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    for child in scope.children.values():
        yield from _all_scopes(child)


class Program:
    """The main module and the local ones that bear on training. `scopes` are those that may run."""

    def __init__(
        self,
        main: Scope,
        files: Files,
        roots: Sequence[str],
        libraries: frozenset[str],
        targets: Sequence[str] = (),
    ) -> None:
        """`targets` are the full names of classes that its configuration has it make."""
        self.main, self.modules = main, [main]
        self.links: dict[
            tuple[Scope, str], tuple[Scope, str]
        ] = {}  # an imported name: its module, and its name there
        self.is_whole = True  # false if a local module was left unread
        loaded = {main.document.path: main}
        for target in targets:
            self._follow(main, target, target, roots, files, loaded)
        for module in self.modules:
            for name, (level, full) in module.imports.items():
                if level or full.partition(".")[0] not in libraries:
                    above = os.path.join(os.path.dirname(module.document.path), *[".."] * (level - 1))
                    self._follow(module, name, full, [above] if level else roots, files, loaded)
        self.scopes = self._reachable({target.rpartition(".")[2] for target in targets})
        self.uses = {name for scope in self.scopes for name in scope.uses}
        self.spots = [spot for scope in self.scopes for spot in scope.spots]
        self.calls: dict[str, list[Spot]] = defaultdict(list)  # by the last part of the name
        self.stores: dict[str, list[tuple[str, Binding]]] = defaultdict(
            list
        )  # to attributes and items, likewise
        for spot in self.spots:
            self.calls[spot.name.rpartition(".")[2]].append(spot)
        for scope in self.scopes:
            for target, bindings in scope.bindings.items():
                if "." in target and (scope.parent or scope is main):  # the others set defaults
                    self.stores[target.rpartition(".")[2].lower()] += [(target, b) for b in bindings]

    def _follow(
        self,
        module: Scope,
        name: str,
        full: str,
        roots: Sequence[str],
        files: Files,
        loaded: dict[str, Scope],
    ) -> None:
        package, _, member = full.rpartition(".")
        for stem, inner in ((full, ""), (package, member)):
            paths = (f"{stem.replace('.', '/') or '.'}{end}" for end in (".py", "/__init__.py"))
            document = next(filter(None, (files.read(path, root) for path in paths for root in roots)), None)
            if document is None or document.path == module.document.path:
                continue
            if document.path not in loaded:
                if not _is_of_interest(document):
                    return
                self.is_whole &= len(loaded) < limits.MODULES
                try:
                    if self.is_whole:
                        loaded[document.path] = parse_module(document, False, files.disk.budget)
                        self.modules.append(loaded[document.path])
                except ValueError:
                    return
            if document.path in loaded:
                self.links[module, name] = (loaded[document.path], inner)
            return

    def _reachable(self, used: set[str]) -> list[Scope]:
        """By name alone. A method may run if its class is used."""
        waiting = [scope for module in self.modules for scope in _all_scopes(module)]
        renamed = {name: inner for (_, name), (_, inner) in self.links.items()}
        reached: dict[Scope, None] = {}
        while new := [scope for scope in waiting if self._is_entered(scope, reached, used)]:
            for scope in new:
                reached[scope] = None
                used |= scope.uses | {renamed[name] for name in scope.uses & renamed.keys()}
            waiting = [scope for scope in waiting if scope not in reached]
        return list(reached)

    def _is_entered(self, scope: Scope, reached: dict[Scope, None], used: set[str]) -> bool:
        if scope.parent is None or scope.parent not in reached:
            return scope.parent is None
        is_decorated = (
            scope.module is self.main and isinstance(scope.node, Function) and scope.node.decorator_list
        )
        return scope.name in used or isinstance(scope.parent.node, ast.ClassDef) or bool(is_decorated)


def _is_of_interest(document: Document) -> bool:
    text = document.text.lower()
    return len(text) < 3000 or any(sign in text for sign in _SIGNS_OF_INTEREST)


def argument(call: ast.Call, keyword: str | None, position: int | None = None) -> ast.expr | None:
    named = next((item.value for item in call.keywords if item.arg and item.arg == keyword), None)
    return named or (call.args[position] if position is not None and 0 <= position < len(call.args) else None)


def call_of(spot: Spot) -> ast.Call:
    return spot.node if isinstance(spot.node, ast.Call) else ast.Call(spot.node.iter, [], [])


def label(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else dotted(node)


def defaults(function: Function) -> dict[str, ast.expr | None]:
    arguments = function.args
    names = [item.arg for item in (*arguments.posonlyargs, *arguments.args)]
    last = zip(reversed(names), reversed(arguments.defaults), strict=False)
    return dict(last) | dict(
        zip((item.arg for item in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
    )


def entries(node: ast.Dict | ast.Call) -> dict[str, ast.expr]:
    """By name. What is spread with `**` has the empty name, and may replace any entry before it."""
    if isinstance(node, ast.Call):
        return {item.arg or "": item.value for item in node.keywords}
    start = max((at for at, key in enumerate(node.keys) if key is None), default=0)
    pairs = zip(node.keys[start:], node.values[start:], strict=True)
    return {label(key) if key else "": value for key, value in pairs}
