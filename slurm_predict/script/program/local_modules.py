"""A Python program: its main module, the local ones that it imports, and which of their scopes are used."""

import ast
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from slurm_predict.script import limits
from slurm_predict.script.files import Document
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import Invocation
from slurm_predict.script.program.module_index import Binding, Function, Scope, Spot, dotted, parse_module
from slurm_predict.script.text import known


def _all_scopes(scope: Scope) -> Iterator[Scope]:
    yield scope
    for child in scope.children.values():
        yield from _all_scopes(child)


class LocalProgram:
    """The main module and the local ones that bear on training. `scopes` are those that may run."""

    def __init__(self, main: Scope, call: Invocation, libraries: Collection[str], *targets: str) -> None:
        """`targets` are the full names of the classes that the configuration tells the program to make."""
        self._files, self._loaded, roots = call.files, {main.document.path: main}, _import_roots(main, call)
        self.main, self.modules = main, [main]
        # From a module and a name that it imports, to the module that has it and its name there.
        self.links: dict[tuple[Scope, str], tuple[Scope, str]] = {}
        self.is_whole = True  # false if a local module was left unread
        self.skimmed: dict[str, str] = {}  # the texts of local modules that showed no sign of interest
        for target in targets:
            self._follow(main, target, target, roots)
        for module in self.modules:
            for name, (level, full) in module.imports.items():
                if level or full.partition(".")[0] not in libraries:
                    above = os.path.join(os.path.dirname(module.document.path), *[".."] * (level - 1))
                    self._follow(module, name, full, [above] if level else roots)
        self.scopes = self._reachable({target.rpartition(".")[2] for target in targets})
        self.uses = {name for scope in self.scopes for name in scope.uses}
        self.spots = [spot for scope in self.scopes for spot in scope.spots]
        # The calls, and the assignments to attributes and items, each by the last part of the name.
        self.calls: dict[str, list[Spot]] = defaultdict(list)
        self.stores: dict[str, list[tuple[str, Binding]]] = defaultdict(list)
        for spot in self.spots:
            self.calls[spot.name.rpartition(".")[2]].append(spot)
        for scope in self.scopes:
            for target, bindings in scope.bindings.items():
                # An assignment at the top of an imported module only sets a default.
                if "." in target and (scope.parent or scope is main):
                    self.stores[target.rpartition(".")[2].lower()] += [(target, b) for b in bindings]

    def called(self, *names: str) -> list[Spot]:
        """The calls whose name ends in one of these, after any dot."""
        return [spot for name in names for spot in self.calls.get(name, ())]

    def reads(self, name: str) -> list[Binding]:
        """The expressions that take the value of a name, or of `.attribute`, without calling it."""
        return [read for scope in self.scopes for read in scope.reads.get(name, ())]

    def may_use_unseen(self, name: str) -> bool:
        """Whether a module that was not parsed may read the option of this name."""
        return not self.is_whole or any(f".{name}" in text for text in self.skimmed.values())

    def _follow(self, module: Scope, name: str, full: str, roots: Sequence[str]) -> None:
        """Load the local module that `module` imports as `name`, if there is one, and link the two."""
        files, loaded = self._files, self._loaded
        package, _, member = full.rpartition(".")
        for stem, inner in ((full, ""), (package, member)):
            base = stem.replace(".", "/") or "."
            paths = (f"{base}.py", f"{base}/__init__.py")
            document = next(filter(None, (files.read(path, root) for path in paths for root in roots)), None)
            if document is None or document.path == module.document.path:
                continue
            if document.path not in loaded:
                if not _is_of_interest(document):
                    self.skimmed[document.path] = document.text
                    return
                if len(loaded) >= limits.MODULES:
                    self.is_whole = False
                    return
                try:
                    loaded[document.path] = parse_module(document, False, files.disk.budget)
                except ValueError:
                    return
                self.modules.append(loaded[document.path])
            self.links[module, name] = (loaded[document.path], inner)
            return

    def _reachable(self, used: set[str]) -> list[Scope]:
        """The scopes that may run, judging by names alone. A method may run if its class is used."""
        waiting = [scope for module in self.modules for scope in _all_scopes(module)]
        renamed = {name: inner for (_, name), (_, inner) in self.links.items()}
        reached: dict[Scope, None] = {}
        while new := [scope for scope in waiting if self._is_entered(scope, reached, used)]:
            for scope in new:
                reached[scope] = None
                used |= scope.uses | {renamed[name] for name in scope.uses & renamed.keys()}
                if "getattr" in scope.uses:
                    used.update(self._looked_up(scope))
            waiting = [scope for scope in waiting if scope not in reached]
        return list(reached)

    def _looked_up(self, scope: Scope) -> Iterator[str]:
        """The names that `getattr(module, name)` may fetch: every function and class of that module."""
        for spot in scope.spots:
            link = self.links.get((scope.module, dotted(spot.argument(None, 0))))
            if spot.name == "getattr" and link and not link[1]:
                yield from link[0].children

    def _is_entered(self, scope: Scope, reached: dict[Scope, None], used: set[str]) -> bool:
        if scope.parent is None:
            return True
        if scope.parent not in reached:
            return False
        if scope.name in used or isinstance(scope.parent.node, ast.ClassDef):
            return True
        # A decorator, such as click's or Hydra's, may call a function that nothing else names.
        is_decorated = isinstance(scope.node, Function) and bool(scope.node.decorator_list)
        return is_decorated and scope.module is self.main


def _is_of_interest(document: Document) -> bool:
    text = document.text.lower()
    shares_batches = "batch" in text and "world_size" in text
    return len(text) < 3000 or shares_batches or any(sign in text for sign in FIXED["signs_of_interest"])


def _import_roots(main: Scope, call: Invocation) -> list[str]:
    """The folders in which a program's own modules are looked for, in order."""
    files = call.files
    home = os.path.dirname(main.document.path) or files.cwd
    python_path = (call.variable("PYTHONPATH") or "").split(":")
    listed = [files.path(path) for path in python_path if path and known(path)]
    return list(dict.fromkeys((home, files.cwd, *listed, os.path.dirname(home), files.path("src"))))
