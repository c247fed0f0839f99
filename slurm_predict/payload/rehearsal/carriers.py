"""Where a function that trains is handed on as a value, in all the source that was read.

Each place that can hold a value is a node, and each assignment, argument and result an edge. Fields and
globals go by their spelling alone. Only what trains is traced, so a large program stays apart from it.
"""

from __future__ import annotations

import ast
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable

from .source import Function, Program, last_name
from .spelling import PATTERNS, WORDS, is_property, may_train_elsewhere, receiver_name, surely_optimizes

_TRAINS = "what trains"
_DEFERRED = "what is called at the end"
_SPELLED_OUT = "a method whose name is in a string"
_Nodes = list[Hashable]


class Carriers:
    def __init__(self, program: Program) -> None:
        self._program, self._names = program, {*program.named, *program.parents}
        self._edges: dict[Hashable, _Nodes] = defaultdict(list)
        for top in program.modules:
            self._function = top
            self._runner: Hashable = top  # the function or lambda that runs the present expression
            self._class: ast.ClassDef | None = None
            self._flow([top], ("import", top.file))
            self._all(top.body)
        waiting: _Nodes = [_TRAINS]
        found: set[Hashable] = set()
        for node in waiting:
            fresh = [each for each in self._edges.pop(node, ()) if each not in found]
            found.update(fresh)
            waiting += fresh
        self._edges.clear()
        self.training = [node for node in waiting if type(node) is Function and node.parent]
        self.defers = _DEFERRED in found
        # Calls, properties and imports that may train, though no name in them says so.
        self.suspects = {node for node in found if isinstance(node, ast.AST)}

    def _flow(self, sources: Iterable[Hashable], *targets: Hashable) -> None:
        for source in sources:
            self._edges[source] += targets

    def _suspect(self, sources: _Nodes, node: ast.AST) -> None:
        if sources:
            self._flow(sources, node)
            self._flow([node], self._runner)

    def _variable(self, name: str) -> Hashable:
        function = self._function
        while function.parent and not function.binds(name):
            function = function.parent
        return (function, name) if function.parent else name

    def _all(self, nodes: Iterable[ast.AST]) -> _Nodes:
        return [source for node in nodes for source in self._visit(node)]

    def _visit(self, node: ast.AST) -> _Nodes:
        """The places from which an expression may take its value."""
        if special := getattr(self, f"_{type(node).__name__}", None):
            return special(node) or []
        sources = self._all(ast.iter_child_nodes(node))
        return [] if isinstance(node, (ast.stmt, ast.Compare, ast.JoinedStr, ast.UnaryOp)) else sources

    def _places(self, node: ast.AST) -> _Nodes:
        """The variables and fields that an expression names, or takes an element of."""
        if isinstance(node, ast.Name):
            variable = self._variable(node.id)
            return [f".{node.id}", variable] if self._class else [variable]
        if isinstance(node, ast.Attribute):
            is_of_a_module = last_name(node.value) in self._program.imported
            return [f".{node.attr}", node.attr] if is_of_a_module else [f".{node.attr}"]
        if isinstance(node, (ast.Subscript, ast.Starred)):
            return self._places(node.value)
        return [place for part in getattr(node, "elts", ()) for place in self._places(part)]

    def _Constant(self, node: ast.Constant) -> None:
        if node.value in self._names and node.value not in WORDS["common_words"]:
            self._flow([("def", f".{node.value!s}")], _SPELLED_OUT)

    def _Name(self, node: ast.Name) -> _Nodes:
        places = self._places(node)
        if node.id in self._names:
            return places + [(role, place) for place in places for role in ("def", "gives")]
        return places

    def _Attribute(self, node: ast.Attribute) -> _Nodes:
        self._visit(node.value)
        places = self._places(node)
        if node.attr in self._program.fields:  # `corpus.train` is data
            return places
        if node.attr in self._names:
            self._suspect([("property", node.attr)], node)
        if PATTERNS["trains_when_called"].search(f"{last_name(node.value)}.{node.attr}"):
            return [_TRAINS]
        if PATTERNS["settings"].search(last_name(node.value)):
            return places
        return places + [("def", place) for place in places]

    def _Subscript(self, node: ast.Subscript) -> _Nodes:
        self._visit(node.slice)
        return self._visit(node.value)

    def _IfExp(self, node: ast.IfExp) -> _Nodes:
        self._visit(node.test)
        return self._all([node.body, node.orelse])

    def _Lambda(self, node: ast.Lambda) -> _Nodes:
        outer, self._runner = self._runner, ("lambda", node)
        result = self._visit(node.body)
        self._runner = outer
        return [("lambda", node), *result]

    def _Call(self, node: ast.Call) -> _Nodes:
        name, is_method = last_name(node.func), isinstance(node.func, ast.Attribute)
        is_own, places = name in self._program.named, self._places(node.func)
        receiver = self._visit(node.func.value) if isinstance(node.func, ast.Attribute) else []
        held = places if is_method or isinstance(node.func, ast.Name) else self._visit(node.func)
        picker = self._function.results.get(getattr(node.func, "id", ""), node.func)
        if last_name(getattr(picker, "func", node)) == "getattr":
            held = [*held, _SPELLED_OUT]
        given = self._pass(node)
        self._flow([("def", place) for place in places], self._runner)
        if surely_optimizes(node) or may_train_elsewhere(node):
            self._flow([_TRAINS], self._runner)
        if is_method and PATTERNS["stores"].match(name):
            self._flow(given, *self._places(node.func.value))  # type: ignore[attr-defined]
        elif not any(name in WORDS[kind] for kind in ("passes_on", "only_looks", "fetches")):
            held = held + given
            if not is_own and name not in WORDS["read_only"]:
                held += receiver
        self._suspect(held, node)
        if name == "callback" or receiver_name(node) == "atexit":
            self._flow(given, _DEFERRED)
        result: _Nodes = [("gives", place) for place in places]
        if name in WORDS["fetches"]:
            result += receiver
        if name == "getattr" and node.args:
            result.append(("module", last_name(node.args[0])))
        if name in WORDS["passes_on"] or (not is_own and PATTERNS["wraps"].search(name)):
            result += given
        return result

    def _pass(self, node: ast.Call) -> _Nodes:
        called, owner = last_name(node.func), self._function.owner
        names = self._program.parents.get(owner or "", []) if called == "__init__" else [called]
        given: _Nodes = []
        slots: list[tuple[int | str | None, ast.expr]] = [*enumerate(node.args)]
        for slot, value in slots + [(each.arg, each.value) for each in node.keywords]:
            sources = self._visit(value)
            given += sources
            exact = None if isinstance(value, ast.Starred) else slot
            self._flow(sources, *(("argument", name, each) for name in names for each in (exact, "*")))
        return given

    def _bind(self, target: ast.AST | None, value: ast.AST | None) -> _Nodes:
        sources = self._visit(value) if value else []
        self._flow(sources, *self._places(target or ast.Pass()))
        return sources

    def _Assign(self, node: ast.Assign) -> None:
        self._bind(ast.Tuple(node.targets, ast.Store()), node.value)

    def _AnnAssign(self, node: ast.AnnAssign | ast.AugAssign | ast.NamedExpr) -> _Nodes:
        sources = self._bind(node.target, node.value)
        return sources if isinstance(node, ast.NamedExpr) else []

    _AugAssign = _NamedExpr = _AnnAssign

    def _For(self, node: ast.For | ast.comprehension) -> None:
        self._bind(node.target, node.iter)
        self._all(node.body + node.orelse if isinstance(node, ast.For) else node.ifs)

    _comprehension = _For

    def _withitem(self, node: ast.withitem) -> None:
        self._bind(node.optional_vars, node.context_expr)

    def _Return(self, node: ast.Return | ast.Yield | ast.YieldFrom) -> None:
        self._flow(self._bind(None, node.value), ("result", self._function))

    _Yield = _YieldFrom = _Return

    def _If(self, node: ast.If) -> None:
        is_main = isinstance(node.test, ast.Compare) and last_name(node.test.left) == "__name__"
        outer, self._runner = self._runner, "a script's start" if is_main else self._runner
        self._all(ast.iter_child_nodes(node))
        self._runner = outer

    def _Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._suspect([("import", file) for file in self._program.loads.get(node, ())], node)
        for each in node.names:
            place = self._variable(each.asname or each.name)
            if place != each.name:
                self._flow([each.name, ("def", each.name)], place)
                self._flow([("gives", each.name)], ("gives", place))

    _ImportFrom = _Import

    def _ClassDef(self, node: ast.ClassDef) -> None:
        place = self._variable(node.name)
        for role in ("def", "gives"):
            self._flow([(role, last_name(base)) for base in node.bases], (role, place))
        fields = (last_name(each.target) for each in node.body if isinstance(each, ast.AnnAssign))
        for index, field in enumerate(fields):  # as of a dataclass
            self._flow([("argument", node.name, slot) for slot in (index, field)], f".{field}")
        self._decorate(node, [("def", place), ("gives", place)])
        outer, self._class = self._class, node
        self._all(node.body)
        self._class = outer

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        self._program.check_deadline()
        function, owner, signature = self._program.of_node[node], self._class, node.args
        name = owner.name if owner and node.name == "__init__" else node.name
        places = [self._variable(name)] if name != node.name else self._places(ast.Name(name))[:1]
        if not owner:
            self._flow([function], ("module", os.path.basename(function.file)[:-3]))
        elif is_property(node):
            self._flow([function], ("property", name))
        if owner and name in ("__call__", "forward"):
            self._flow([function], ("gives", self._variable(owner.name)))
        self._flow([function], ("def", places[0]))
        self._flow([("result", function)], ("gives", places[0]))
        self._decorate(node, [function])
        ordered, keyed = function.positional, function.parameters[len(function.positional) :]
        defaults = [*zip(reversed(ordered), reversed(signature.defaults)), *zip(keyed, signature.kw_defaults)]
        for parameter, default in defaults:
            self._flow(self._bind(None, default), (function, parameter))
        first_slot = -1 if ordered[:1] in (["self"], ["cls"]) else 0  # a caller does not write `self`
        for index, parameter in enumerate(ordered + keyed, first_slot):
            self._flow([("argument", name, slot) for slot in (index, parameter, None)], (function, parameter))
        for rest in filter(None, (signature.vararg, signature.kwarg)):
            self._flow([("argument", name, "*")], (function, rest.arg))
        outer = self._function, self._runner, self._class
        self._function, self._runner, self._class = function, function, None
        self._all(node.body)
        self._function, self._runner, self._class = outer

    def _decorate(self, node: ast.FunctionDef | ast.ClassDef, sources: _Nodes) -> None:
        for decorator in node.decorator_list:
            func = getattr(decorator, "func", decorator)
            if func is decorator:
                self._flow(sources, ("argument", last_name(func), 0))
            for maker in self._program.named.get(last_name(func), ()):
                inner = (each for each in maker.body if isinstance(each, ast.FunctionDef) and each.args.args)
                takers = ((self._program.of_node[each], each.args.args[0].arg) for each in inner)
                if func is not decorator:  # `@register("name")` returns the function that takes it
                    self._flow(sources, *takers)
            if isinstance(func, ast.Attribute) and PATTERNS["stores"].match(func.attr):
                self._flow(sources, *self._places(func.value))
