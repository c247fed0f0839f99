"""Follows Python expressions back through names and calls, to constants and to the program's settings."""

import ast
import math
import os
from collections.abc import Callable
from typing import Any

from slurm_predict.script import limits
from slurm_predict.script.knowledge import FIXED
from slurm_predict.script.program.facts import CONSTANT, DEFAULT, FLAG, LITERAL, Fact, Invocation, Key
from slurm_predict.script.program.local_modules import LocalProgram
from slurm_predict.script.program.module_index import (
    LOOPED,
    MAYBE,
    Binding,
    Function,
    Scope,
    Spot,
    argument,
    defaults,
    dotted,
    entries,
    label,
)
from slurm_predict.script.program.possible_values import DEPTH, Holder, Made, PossibleValues, Values, is_plain
from slurm_predict.script.text import UNKNOWN, known, tokens

Lookup = Callable[[str, Key], list[Any]]
_PURE: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (int, float, str, bool, min, max, len)},
    "round": lambda number: round(number, None),
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "os.path.join": os.path.join,
    "os.path.dirname": os.path.dirname,
    **dict.fromkeys(("Path", "pathlib.Path", "os.path.abspath", "os.path.realpath"), os.path.join),
}


def is_for_evaluation(*names: str) -> bool:
    found = tokens(" ".join(names))
    return not found.isdisjoint(FIXED["evaluation"]) and not found & {"train", "training"}


def holds_settings(name: str) -> bool:
    last = name.rpartition(".")[2].lower()
    is_named_so = last.endswith(("args", "cfg", "config", "opts")) and not last.endswith("kwargs")
    return is_named_so or last in FIXED["holders"]


class Evaluator(PossibleValues):
    """Evaluates a program's expressions. It looks the program's settings up through `setting`."""

    def __init__(self, program: LocalProgram, call: Invocation, setting: Lookup) -> None:
        super().__init__(call.files.disk.budget)
        self.program, self.call, self.setting = program, call, setting
        self.world_size: int | None = None
        self.entry_points: set[Scope] = set()  # functions whose parameters are the program's options
        self._callers: dict[Scope, list[Spot]] = {}

    def begin(self, program: LocalProgram, world_size: int | None) -> None:
        """Start afresh once all settings are gathered, forgetting what was worked out without them."""
        self.program, self.world_size, self._callers = program, world_size, {}

    def _name(self, node: ast.Name, scope: Scope) -> Values:
        if node.id == "__file__":
            return self._just(scope.document.path, node, scope)
        values = self.named(node.id, scope, node.lineno)
        if any(known(fact.value) for fact in values):
            return values
        if node.id.lower() in FIXED["world_sizes"] and self.world_size:
            return self._just(self.world_size, node, scope)
        return self._just(Holder("either"), node, scope) if holds_settings(node.id) else values

    def named(self, name: str, scope: Scope, line: float = math.inf) -> Values:
        """The values that a variable may have at a line of a scope, or by default at its end."""
        bindings = scope.bindings.get(name, ())
        earlier = [b for b in bindings if b.line < line or b.scope is not scope or LOOPED in b.guards]
        values = self.assigned(reversed(earlier), lambda: self._from_outside(name, scope, bool(earlier)))
        if earlier and earlier[-1].line < scope.replaced_at:
            values = [fact._replace(value=UNKNOWN) if is_plain(fact.value) else fact for fact in values]
        return [fact._replace(rank=max(fact.rank, CONSTANT)) for fact in values]

    def _from_outside(self, name: str, scope: Scope, is_bound: bool) -> Values:
        """The values that a name gets from a parameter, a definition, an outer scope or an import."""
        if isinstance(scope.node, Function):
            arguments = scope.node.args
            parameters = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            if any(parameter.arg == name for parameter in parameters):
                return self._parameter(name, scope, scope.node)
        if name in scope.children:
            return self._just(scope.children[name], None, scope)
        if is_bound:
            return []
        if parent := scope.parent:
            if isinstance(parent.node, ast.ClassDef) and parent.parent:
                parent = parent.parent  # a method does not see the names of its class
            return self.named(name, parent)
        module, member = self._imported(name, scope)
        if module is scope or len(self._open) > DEPTH:
            return self._just(UNKNOWN, None, scope)
        self._open.append(module)
        values = self.named(member, module) if member else self._just(module, None, scope)
        self._open.pop()
        return values

    def _imported(self, name: str, importer: Scope) -> tuple[Scope, str]:
        """The local module that a name comes from and its name there, or else the importer itself."""
        if link := self.program.links.get((importer, name)):
            return link
        for (module, _), (source, member) in self.program.links.items():
            if module is importer and member == "*" and (name in source.bindings or name in source.children):
                return source, name
        return importer, ""

    def callers(self, scope: Scope) -> list[Spot]:
        """The calls of a function that may run and are not for evaluation."""
        if scope not in self._callers:
            name = scope.parent.name if scope.name == "__init__" and scope.parent else scope.name
            spots = []
            for spot in self.program.calls.get(name, ()):
                labels = map(label, spot.call.args[:2])
                if not is_for_evaluation(spot.target, spot.scope.name, *labels) and may_call(spot, scope):
                    spots.append(spot)
            self._callers[scope] = spots  # deciding whether they run may ask for them again
            self._callers[scope] = [spot for spot in spots if self.runs(spot) is not False]
        return self._callers[scope]

    def _parameter(self, name: str, scope: Scope, function: Function) -> Values:
        """The values that a function's callers pass for one of its parameters."""
        if scope in self.entry_points:
            return self._member(Holder("args"), name, function, scope)
        names = [item.arg for item in (*function.args.posonlyargs, *function.args.args)]
        if scope.parent and isinstance(scope.parent.node, ast.ClassDef):
            if names[:1] == [name]:  # `self` stands for its class
                return self._just(scope.parent, function, scope)
            names = names[1:]
        position = names.index(name) if name in names else None
        results: Values = []
        for spot in self.callers(scope):
            call = spot.call
            spreads = "" in entries(call) or any(isinstance(item, ast.Starred) for item in call.args)
            given = argument(call, name, position)
            if given or spreads:
                results += self.of(given, spot.scope)
            else:
                results += self.of(defaults(function).get(name), scope)
        if not results and scope.name == "__init__":  # a framework makes the object from the configuration
            return self._member(Holder("either"), name, function, scope)
        return results or self._just(UNKNOWN, function, scope)

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Values:
        if node.attr in FIXED["dtypes"] and dotted(node.value) == "torch":
            return self._just(node.attr, node, scope)
        if node.attr == "parent":
            return self._applied(os.path.dirname, [node.value], node, scope)
        if node.attr in FIXED["world_sizes"]:
            return self._just(self.world_size or UNKNOWN, node, scope)
        return self._inside(node.value, node.attr, node, scope)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Values:
        key, owner = self.single(node.slice, scope), dotted(node.value)
        if owner == "sys.argv" and type(key) is int and 0 < key <= len(self.call.args):
            text, place = self.call.args[key - 1]
            return [Fact((), text, place.of(text), FLAG)]
        if owner == "os.environ":
            return self._variable(key, None, node, scope)
        if type(key) is int:
            return self._applied(lambda items: items[key], [node.value], node, scope)
        return self._inside(node.value, key, node, scope) if isinstance(key, str) and known(key) else []

    def _variable(self, name: Any, default: ast.expr | None, node: ast.AST, scope: Scope) -> Values:
        """The values of an environment variable, which the source may also set itself."""
        if name == "WORLD_SIZE" and self.call.gpus:
            return self._just(self.world_size or UNKNOWN, node, scope)
        text: str | None = UNKNOWN  # a launcher gives each process its own rank and world size
        if isinstance(name, str) and known(name) and not name.endswith(("RANK", "WORLD_SIZE")):
            text = self.call.variable(name)

        def inherited() -> Values:
            if text is not None:
                return [Fact((), text, self.call.origin, FLAG if known(text) else LITERAL)]
            for spot in self.program.calls.get("setdefault", ()):
                args = spot.call.args
                if spot.name.startswith("os.environ") and args and label(args[0]) == name:
                    return self.of(spot.argument(None, 1), spot.scope)
            return self.of(default, scope) if default else self._just(None, node, scope)

        stores = self.stores("os.environ", str(name), scope, getattr(node, "lineno", 0))
        return self.assigned(stores, inherited)

    def _inside(
        self, owner: ast.expr, name: str, node: ast.expr, scope: Scope, default: ast.expr | None = None
    ) -> Values:
        """The values of `owner.name` or `owner["name"]`, after any assignments to it."""

        def original() -> Values:
            owners = self.of(owner, scope)
            results = [fact for held in owners for fact in self._member(held.value, name, node, scope)]
            if not results and default:
                return self.of(default, scope)
            is_lost = not any(known(fact.value) for fact in results)
            return self._just(Holder("either"), node, scope) if is_lost and holds_settings(name) else results

        return self.assigned(self.stores(dotted(owner), name, scope, node.lineno), original)

    def stores(self, owner: str, name: str, scope: Scope | None = None, line: int = 0) -> list[Binding]:
        """The assignments to `owner.name`, last first. `args.x` and `opt.x` count as the same setting."""
        found = []
        for target, binding in self.program.stores.get(name.lower(), ()):
            other = target.rpartition(".")[0]
            if other == owner == "self":
                is_same = scope is not None and scope.parent is binding.scope.parent
            elif holds_settings(owner) and holds_settings(other):
                # A copy from one holder to another leaves the first as it is.
                is_copy = dotted(binding.value).rpartition(".")[2].lower() == name.lower()
                is_same = other == owner or not (is_copy or _is_made_here(other, binding.scope))
            elif holds_settings(owner) and _is_rescaled(target, binding):
                is_same = True
            else:
                inner_path = owner.partition(".")[2]
                is_same = other == owner or (inner_path != "" and other.partition(".")[2] == inner_path)
            # Programs often recompute the epochs from the steps, which leaves the length as it was.
            if not is_same or ("epoch" in name and "steps" in dotted(first_operand(binding.value))):
                continue
            if binding.scope is not scope:
                found += self._as_called(binding)
            elif binding.line < line:
                found.append(binding)
        return found[::-1]

    def _as_called(self, binding: Binding) -> list[Binding]:
        """Make an assignment in a helper, such as `shrink(args)`, only as sure to run as the helper is."""
        helper = binding.scope
        leads_on = any(spot.loops or tokens(spot.name) & {*FIXED["leads_on"]} for spot in helper.spots)
        calls = self.program.calls.get(helper.name, ()) if helper.parent and not leads_on else ()
        outcomes = {self.runs(spot) for spot in calls}
        if not outcomes or True in outcomes:
            return [binding]
        if None in outcomes:
            return [binding._replace(guards=(*binding.guards, MAYBE))]
        return []

    def _member(self, owner: Any, name: str, node: ast.AST, scope: Scope) -> Values:
        """The values of one attribute or item of `owner`. There are none if it is known to lack it."""
        if isinstance(owner, Holder):
            found = self.setting(owner.source, (*owner.path, name.lower().replace("-", "_")))
            return [item if isinstance(item, Fact) else self._just(item, node, scope)[0] for item in found]
        if isinstance(owner, Scope):
            is_a_module = owner.parent is None
            if is_a_module or name in owner.bindings or name in owner.children:
                return self.named(name, owner)
        if not isinstance(owner, Made):
            return self._just(UNKNOWN, node, scope)
        items = entries(owner.node)
        if name in items:
            return [f._replace(rank=max(f.rank, DEFAULT)) for f in self.of(items[name], owner.scope)]
        if isinstance(owner.node, ast.Call) and "" not in items and not owner.node.args:
            kinds = [f.value for f in self.of(owner.node.func, owner.scope) if isinstance(f.value, Scope)]
            if kinds and name in kinds[0].bindings:
                return self.named(name, kinds[0])
            if kinds and (maker := kinds[0].children.get("__init__")) and f"self.{name}" in maker.bindings:
                return self.assigned(reversed(maker.bindings[f"self.{name}"]), list)
        return self._just(UNKNOWN, node, scope)

    def _call(self, node: ast.Call, scope: Scope) -> Values:
        name = dotted(node.func)
        last, first, second = name.rpartition(".")[2], argument(node, None, 0), argument(node, "default", 1)
        if name in _PURE:
            return self._applied(_PURE[name], node.args, node, scope)
        if name in ("os.getenv", "os.environ.get"):
            return self._variable(self.single(first, scope), second, node, scope)
        if (fixed := self._known_call(name, last)) is not None:
            return self._just(fixed, node, scope)
        if name == "getattr" and first and isinstance(key := self.single(second, scope), str):
            return self._inside(first, key, node, scope, argument(node, None, 2))
        if isinstance(node.func, ast.Attribute):
            owner = node.func.value
            if last == "get" and isinstance(key := self.single(first, scope), str):
                default = second or ast.copy_location(ast.Constant(None), node)
                return self._inside(owner, key, node, scope, default)
            if last in ("resolve", "absolute"):
                return self.of(owner, scope)
            if last in ("lower", "upper", "startswith", "endswith"):
                return self._applied(getattr(str, last), [owner, *node.args], node, scope)
            if last == "replace" and len(node.args) == 2:
                return self._applied(_replaced, [owner, *node.args], node, scope)
        if last in FIXED["wrappers"] or (name == "dict" and first and not node.keywords):
            return self.of(first or argument(node, "default"), scope)
        return self._result(node, scope)

    def _known_call(self, name: str, last: str) -> Any:
        """What a well-known library call returns in this job, or None if it is not one of them."""
        if last in ("parse_args", "parse_known_args"):
            return Holder("args") if "." in name else None
        if last in ("safe_load", "full_load") or name in FIXED["parsers"]:
            return Holder("config")
        if last in FIXED["world_sizes"] or name in ("hvd.size", "jax.device_count"):
            return self.world_size or UNKNOWN
        if name.endswith(("cuda.device_count", "jax.local_device_count")):
            return self.call.gpus_per_node or UNKNOWN
        if name.endswith("cuda.is_available"):
            return True if self.call.gpus_per_node else UNKNOWN
        return None

    def _result(self, node: ast.Call, scope: Scope) -> Values:
        """What a call of the program's own function returns, or the record that the call makes."""
        called = self.single(node.func, scope)
        if isinstance(called, Scope) and isinstance(called.node, Function):
            ends = (end for end in called.returns if self.runs(end) is not False)
            return [fact for end in ends for fact in self.of(end.value, called)]
        name = dotted(node.func)
        is_record = isinstance(called, Scope) or name.endswith(("dict", "Namespace", "Arguments"))
        return self._just(Made(node, scope) if is_record else UNKNOWN, node, scope)


def _replaced(text: str, old: str, new: str) -> str:
    return str.replace(text, old, new) if len(text) * len(new) <= limits.TEXT_LENGTH else UNKNOWN


def may_call(spot: Spot, called: Scope) -> bool:
    """Whether a call that ends in a function's name may really be a call of that function.

    `self.main(x)` cannot call a plain function `main`, and `model.train()` is PyTorch's own method.
    """
    owner, dot, last = spot.name.rpartition(".")
    is_method = isinstance(getattr(called.parent, "node", None), ast.ClassDef) and called.name != "__init__"
    if not is_method:
        imported = (name.partition(".")[0] for name in spot.scope.module.imports)
        return not dot or owner.partition(".")[0] in imported
    is_one_of_many = any(dotted(getattr(loop, "target", None)) == owner for loop in spot.loops)
    is_a_model = tokens(owner) & {"model", "net", "network"} or (is_one_of_many and "train" not in owner)
    switches_mode = last == "train" and is_a_model and len(spot.call.args) < 2
    return bool(dot) and not switches_mode


def _is_made_here(name: str, scope: Scope) -> bool:
    """Whether a variable is a dict that a function builds and keeps, and so not the program's settings."""
    bindings = scope.bindings.get(name)
    if not scope.parent or not bindings:
        return False
    for binding in bindings:
        table = binding.value.value if isinstance(binding.value, ast.Subscript) else binding.value
        if not isinstance(table, ast.Dict) and dotted(getattr(table, "func", None)) != "dict":
            return False
    return not any(dotted(end.value) == name for end in scope.returns)


def _is_rescaled(target: str, binding: Binding) -> bool:
    """Whether an assignment is like `h.size = h.size // n`, which changes a setting whatever holds it."""
    is_changed = not isinstance(binding.value, ast.Attribute | ast.Subscript)
    return is_changed and not target.startswith("self.") and dotted(first_operand(binding.value)) == target


def first_operand(node: ast.expr | None) -> ast.expr | None:
    """The leftmost operand of a calculation: `a` in `int(a * b) + c`."""
    while isinstance(node, ast.BinOp) or (isinstance(node, ast.Call) and node.args):
        node = node.left if isinstance(node, ast.BinOp) else node.args[0]
    return node
