"""What a call does in a rehearsal: take a step, run the user's code, end the program, or who knows what."""

from __future__ import annotations

import ast
import inspect
import sys
import types
from abc import ABCMeta
from collections.abc import Callable
from typing import Any

from ..passes import Passes
from . import spelling
from .library import Library
from .relevance import Relevance
from .shadow import COUNTERS, OTHER_STEPS, PAUSES, SHUFFLED, STEPS, NoBound, ShadowState, flag
from .source import Function, Program, last_name
from .spelling import WORDS, keys_updated, may_optimize, may_train_elsewhere
from .values import ABSENT, PLAIN, UNKNOWN, Fresh, Items, is_a, package_of

PAUSED = flag("something came between two steps")
LATER_PHASE = flag("the steps may be unlike those that were timed")
SYNCING = flag("Accelerate lets the optimizer step")
_BACKWARDS, _STRAYS = flag("backward passes since a step"), flag("steps of unknown optimizers since a step")
_MOST_STRAYS = 3
_SOMETHING = ast.Constant(UNKNOWN)
_HOLD_SETTINGS = ("accelerate", "torch.distributed", "torch.utils.data.dataloader", "omegaconf")


class Seen:
    """What the hook knows of the running program."""

    def __init__(
        self, steps: int, backwards: int, optimizer: Any, companions: set[tuple[str, int]], passes: Passes
    ) -> None:
        self.steps, self.backwards, self.passes = steps, backwards, passes
        self.optimizer = optimizer  # whose steps are counted; None where backward passes are
        self.companions = companions  # the lines at which other optimizers step


class Exit(Exception):
    """The program ends here."""

    def __init__(self, failure: bool) -> None:
        self.failure = failure


class Calls(Library):
    """`site` is the call that has just taken a step."""

    def __init__(
        self, state: ShadowState, program: Program, relevance: Relevance, seen: Seen, site: ast.Call
    ) -> None:
        super().__init__(state, program, relevance)
        self.seen, self.site, self.passes = seen, site, seen.passes
        self.in_progress: set[ast.Call] = set()  # calls of the statement being resumed that may have begun
        self.resumed: tuple[Function | None, Any] | None = None  # the function that was running; its result
        self.whole_training = False  # the site is a framework's `fit`
        self.optimized = 0  # calls that may take a step or a backward pass
        self.certain_site = True  # every call of the site is known to be one step

    def place(self, node: ast.AST) -> str:
        return f"{self.state.scopes[-1].function.file.rpartition('/')[2]}:{getattr(node, 'lineno', 0)}"

    def opaque(self, node: ast.AST) -> Any:
        for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
            if call is self.site or may_optimize(call):
                raise NoBound(f"steps are taken inside an expression at {self.place(call)}")
            self._unfollowed(call, self.relevance.callees(call))
        return UNKNOWN

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        """An epoch may be trained inside a message, as in `print(f"loss {train_epoch()}")`."""
        called = self.relevance.callees(node.value) if isinstance(node.value, ast.Call) else []
        if any(map(self.relevance.trains, called)):
            self.value(node.value)
            return UNKNOWN
        return super()._FormattedValue(node)

    def perhaps(self, evaluate: Callable[[ast.AST], Any], node: ast.AST) -> Any:
        state, why = self.state, f"the condition at {self.place(node)} depends on the data"
        before = dict(state.store)
        try:
            result = evaluate(node)
        except Exit as end:
            state.store = before
            if not end.failure:
                state.may_stop(why)
            return evaluate(_SOMETHING)
        if state.store[STEPS] > before[STEPS] and state.sure is None:
            state.sure, state.doubt = before[STEPS], why
        state.blend(before)
        return result

    def recall(self, node: ast.AST) -> Any:
        """The value of what the program has evaluated already, so that its steps are not counted twice."""
        counts = {key: self.state.store[key] for key in COUNTERS}
        try:
            value = self.value(node)
            return value if self.state.store[STEPS] == counts[STEPS] else UNKNOWN
        finally:
            self.state.store.update(counts)

    def _Call(self, node: ast.Call) -> Any:
        self.state.spend()
        name, owner = last_name(node.func), UNKNOWN
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value)
            callee = self.attribute(owner, name)
        else:
            callee = self.value(node.func)
        if type(callee) is Fresh:
            callee = self.attribute(callee, "__call__")
        if self.resumed and (node.end_lineno or 0) < min(call.lineno for call in self.in_progress or [node]):
            return UNKNOWN  # an earlier part of the statement that is being resumed
        args, keywords = self.arguments(node)
        own, values = self.own(callee), [*args, *keywords.values()]
        if self.resumed and node in self.in_progress and self._is_call_of(self.resumed[0], node, own, values):
            result, self.resumed = self.resumed[1], None
            if node is self.site and not self.whole_training:
                self._is_counted(node, owner, args)  # which tells whether the site is certain
            return result
        if node is self.site or (not own and may_optimize(node)):
            self._optimize(node, owner, args)
        elif own:
            return self.invoke(callee, args, keywords)
        elif not self.resumed and self._can_make(callee):
            instance: Any = object.__new__(callee)
            self.invoke(types.MethodType(callee.__init__, instance), args, keywords)
            return instance
        elif name in WORDS["exits"] and (owner is UNKNOWN or inspect.ismodule(owner)):
            raise Exit(failure=any(type(arg) in PLAIN and arg for arg in args))
        elif (result := self.result_of(callee, owner, name, args, keywords)) is not ABSENT:
            return result
        else:
            self._foreign(node, callee, owner, values)
        is_held = _is_held(callee) or (callee is UNKNOWN and self.state.was_set(owner, name))
        if name not in WORDS["read_only"] and _can_change(owner, name) and not is_held:
            self.state.change(owner)
        is_own_class = type(callee) is type and any(map(self.own, vars(callee).values()))
        return Fresh(callee) if is_own_class and callee.__mro__[1:] == (object,) else UNKNOWN

    def _can_make(self, kind: Any) -> bool:
        """Whether the class is a trainer of the program's own whose constructor can be rehearsed."""
        return (
            type(kind) in (type, ABCMeta)
            and self.own(kind.__init__) is not None
            and all(each.__name__ in ("ABC", *self.relevance.made) for each in kind.__mro__[:-1])
            and not any({"__new__", "__del__", "__setattr__"} & set(vars(each)) for each in kind.__mro__[:-1])
        )

    def _is_call_of(
        self, inner: Function | None, node: ast.Call, own: Function | None, values: list[Any]
    ) -> bool:
        if inner is None or own:
            return own is inner if inner else node is self.site
        name = last_name(node.func)
        if name in WORDS["calls_once"] and any(self.own(value) is inner for value in values):
            return True
        return name == (inner.owner if inner.name == "__init__" else inner.name)

    def _is_companion(self, node: ast.Call) -> bool:
        return (self.state.scopes[-1].function.file, node.lineno) in self.seen.companions

    def _is_counted(self, node: ast.Call, owner: Any, args: list[Any]) -> bool:
        optimizer, at_site = self.seen.optimizer, node is self.site
        if optimizer is None or last_name(node.func) == "backward":
            return at_site
        # Another optimizer at the site has either taken over, or shares it: `for o in optimizers: o.step()`.
        has_taken_over = at_site and not self._is_companion(node) and self.seen.steps > 1
        for value in (owner, *args[:1]):  # the optimizer, or a scaler that is given it
            if is_a(value, "accelerate", "AcceleratedOptimizer"):
                return vars(value)["optimizer"] is optimizer and self.state.store.get(SYNCING, True) is True
            if is_a(value, "torch", "Optimizer") and (value is optimizer or not has_taken_over):
                return value is optimizer
        if at_site and (owner is not UNKNOWN or node in self.in_progress):
            self.certain_site = False  # it is no optimizer's `step`, but an engine's that may skip some
        return at_site

    def _optimize(self, node: ast.Call, owner: Any, args: list[Any]) -> None:
        store = self.state.store
        self.optimized += 1
        if node is self.site and self.whole_training:
            raise NoBound(f"{self.place(node)} trains again")
        if self._is_counted(node, owner, args):
            store[STEPS] += 1
            if node is not self.site or LATER_PHASE in store:
                store[OTHER_STEPS] += 1
            if store.get(PAUSED) is True:
                store[PAUSES] += 1
            store.update({PAUSED: False, _BACKWARDS: 0, _STRAYS: 0})
            return
        is_optimizer = owner is UNKNOWN or any(is_a(v, "torch", "Optimizer") for v in (owner, *args[:1]))
        if last_name(node.func) == "backward":
            key, most = _BACKWARDS, 2 * self.seen.backwards // self.seen.steps + 2
        elif is_optimizer and node is not self.site and not self._is_companion(node):
            key, most = _STRAYS, _MOST_STRAYS
        else:
            return
        store[key] = 1 if store.get(key, UNKNOWN) is UNKNOWN else store[key] + 1
        if self.compare(ast.Gt(), store[key], most) or self.whole_training:
            raise NoBound(f"more training follows at {self.place(node)}")

    def _foreign(self, node: ast.Call, callee: Any, owner: Any, values: list[Any]) -> None:
        """A call that is not followed: of a library, of a class, or of something that does not exist yet."""
        name = last_name(node.func)
        sets_mode = name in ("train", "eval") and isinstance(node.func, ast.Attribute) and not values[1:]
        if sets_mode and (is_a(owner, "torch", "Module") or not may_train_elsewhere(node)):
            self.state.forget_field("training")  # its parts follow it
            self.state.set_field(owner, "training", values[0] if values else name == "train")
            return
        if package_of(callee) == "sklearn" and "skorch" not in sys.modules:
            return
        if self.is_unforeseen(callee):
            self.state.may_stop(f"what {self.place(node)} calls was not foreseen")
        candidates = [function for function in map(self.own, values) if function]
        if callee is UNKNOWN or callee is ABSENT:
            candidates += self.relevance.callees(node)
        elif issubclass(type(callee), type):
            inits = (self.own(vars(kind).get("__init__")) for kind in callee.__mro__)
            candidates += [function for function in inits if function]
        elif inspect.isfunction(callee) and callee.__name__ == "<lambda>":
            named = (*callee.__code__.co_names, *callee.__code__.co_freevars)
            candidates += [each for each in self.relevance.callees(node) if each.name in named]
        self._unfollowed(node, candidates)
        if name == "update" and "globals" in map(last_name, ast.walk(node.func)):
            self.state.change(self.state.scopes[-1].module)
        keys = keys_updated(node)
        for key in keys if owner is UNKNOWN else ():
            self.state.forget_field(key)
        if name == "setattr" and len(values) == 3 and type(values[1]) is str:
            self.state.set_field(*values)
        elif name in ("setattr", *WORDS["resizes_a_list"]) and node.args and values:
            self.alter(node.args[0], values[0])
        elif name == "update" and spelling.receiver_name(node) == "OmegaConf" and node.args:
            self.alter(node.args[0], UNKNOWN)
        elif name == "update" and owner is UNKNOWN and isinstance(node.func, ast.Attribute) and not keys:
            self.alter(node.func.value, owner)
        elif name == "shuffle" and values and type(values[0]) is list:
            self.state.set_field(values[0], SHUFFLED, True)

    def _unfollowed(self, node: ast.Call, candidates: list[Function]) -> None:
        is_suspect = node in self.relevance.suspects or may_train_elsewhere(node)
        if is_suspect or any(map(self.relevance.trains, candidates)):
            raise NoBound(f"more training may follow at {self.place(node)}")
        if any(map(self.relevance.exits, candidates)):
            self.state.may_stop(f"{self.place(node)} may end the program")
        for name in self.relevance.fields_written(candidates):
            self.state.forget_field(name)


def _is_held(callee: Any) -> bool:
    """True of a module or plain function in a field: `self.model(x)` cannot change `self`."""
    is_plain_function = inspect.isfunction(callee) and "__wrapped__" not in vars(callee)
    return is_plain_function or is_a(callee, "torch", "Module")


def _can_change(owner: Any, method: str) -> bool:
    if owner is UNKNOWN or type(owner) in (*PLAIN, tuple, range, super, Items) or inspect.ismodule(owner):
        return False
    holds_settings = str(type(owner).__module__).startswith(_HOLD_SETTINGS)
    return method.startswith(("merge", "update")) or not holds_settings
