"""Rehearsing the rest of a program: its control flow is followed, and its steps are counted.

Where a condition depends on data, both ways are tried and the one that trains longer is kept. The count
is then only a ceiling.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

from .calls import PAUSED, SYNCING, Exit
from .comprehensions import Comprehensions
from .relevance import caught_names, raised_name
from .shadow import COUNTERS, STEPS, VALIDATED, YIELDED, NoBound, ShadowScope, Store, flag, is_flag
from .skipping import Skipper
from .source import Function, last_name
from .values import ABSENT, ENDLESS, UNKNOWN, Items, is_a, same

# How a block ends, from the mildest to the most final.
ON, CONTINUE, BREAK, RETURN, RAISE, EXIT, FAIL = range(7)
MOST_DEPTH = 24
_RESULT, _RAISED, _LAST_BATCH = "<result>", flag("the exception raised"), flag("a loader has given all")


class _Construct:
    """A loop or a call that is under way."""

    def __init__(self, node: ast.stmt | Function) -> None:
        self.node = node
        self.steps_before = 0  # the count of steps when the present iteration began
        self.left_with: Store | None = None  # the variables, had it been left early
        self.cut_short: list[Store] = []  # the same at its first and last chance, where that saves steps


class _Endless(NoBound):
    pass


class _Unwinding(Exception):
    """An exception of the program's, on its way out of a call."""


class Rehearsal(Comprehensions):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.open: list[_Construct] = []
        self.overshoot = 0  # steps to add to a ceiling

    def run(self, body: list[ast.stmt]) -> int:
        for node in body:
            if node in self.relevance.kept and (end := self.execute(node)):
                return end
        return ON

    def execute(self, node: ast.stmt) -> int:
        self.state.spend()
        try:
            return getattr(self, f"_do_{type(node).__name__}", self._do_other)(node) or ON
        except Exit as end:
            return FAIL if end.failure else EXIT
        except _Unwinding:
            return RAISE

    def within(self, node: ast.stmt | Function, action: Callable[[], int]) -> int:
        self.open.append(_Construct(node))
        steps_before = self.state.store[STEPS]
        try:
            return action()
        finally:
            construct = self.open.pop()
            if construct.left_with is not None:
                self.state.blend(construct.left_with)
            if construct.cut_short:
                self._allow_for_leaving(construct, self.state.store[STEPS] - steps_before)

    def _allow_for_leaving(self, construct: _Construct, steps: int) -> None:
        """Leaving early saves steps here, but may cost more afterwards, as when a failed run is repeated.

        A count that keeps pace with the steps is trusted, though an outer loop that checks it may then
        overshoot by one more pass. Flags, and whatever only the skipped end would set, become unknown.
        """
        state, (first, last) = self.state, construct.cut_short
        keys = (key for key in {*state.store, *last} if not is_flag(key))
        steady = {key for key in keys if same(first.get(key, ABSENT), last.get(key, ABSENT))}
        state.blend({**state.store, **{key: last.get(key, ABSENT) for key in steady}})
        if isinstance(construct.node, ast.For) and isinstance(construct.node.target, ast.Name):
            self.assign(construct.node.target, UNKNOWN)
        if any(isinstance(each.node, ast.stmt) for each in self.open):
            self.overshoot = max(self.overshoot, steps)

    def finish_call(self, scope: ShadowScope, action: Callable[[], int]) -> tuple[int, Any]:
        """Run what remains of the innermost function, and leave it."""
        self.state.store[scope.key, _RESULT] = None
        try:
            end = self.within(scope.function, action)
            is_wanted = scope.function in self.relevance.wanted
            return end, self.state.store[scope.key, _RESULT] if is_wanted else UNKNOWN
        finally:
            self.state.leave()

    def enter(self, function: Function, values: dict[str, Any], module: dict[str, Any]) -> Any:
        is_running = any(scope.function is function for scope in self.state.scopes)
        recurs = is_running and not self.relevance.counts(function)
        if recurs and not any(type(each) is dict for each in values.values()):  # as a merge of settings has
            return UNKNOWN  # a recursion over the data
        if len(self.state.scopes) > MOST_DEPTH:
            raise NoBound("its calls are nested too deeply")
        scope = ShadowScope(function, values, module)
        self.state.scopes.append(scope)
        if function.is_generator:
            return self._generate(scope)
        end, result = self.finish_call(scope, lambda: self.run(function.body))
        if end > RETURN:
            raise _Unwinding if end == RAISE else Exit(failure=end == FAIL)
        return result

    def _generate(self, scope: ShadowScope) -> Any:
        """A generator is run at once, to count its items. Whatever else it would change becomes unknown."""
        state, function = self.state, scope.function
        may_step = self.relevance.steps(function)
        if may_step and _is_context_manager(function):
            state.leave()
            self.leave_context([function])
            return UNKNOWN
        before, doubt = dict(state.store), (state.sure, state.doubt)
        state.sure, state.store[YIELDED] = None, 0
        length: float | None = None
        optimized, followed = self.optimized, True
        try:
            self.finish_call(scope, lambda: self.run(function.body))
            length = state.store[YIELDED]
        except NoBound as end:
            followed = isinstance(end, _Endless)
            length = math.inf if followed and state.sure is None else None
        ceiling = state.sure is not None
        state.sure, state.doubt = doubt
        state.store.update({key: before[key] for key in COUNTERS})
        # `may_step` goes by names only. A generator that ran to its end without a step is harmless.
        if may_step and (self.optimized > optimized or not followed):
            raise NoBound(f"the generator {function.name} may take steps")
        own_state = self.relevance.keeps_its_place(function)
        state.blend(before)
        return Items(None if own_state and length != math.inf else length, ceiling=ceiling, once=True)

    def leave_context(self, managers: list[Function]) -> None:
        for manager in filter(_is_context_manager, managers):
            if self.relevance.trains(manager):
                raise NoBound(f"the context manager {manager.name} may take steps")

    def _Yield(self, node: ast.Yield) -> Any:
        self.state.store[YIELDED] += 1
        return UNKNOWN

    def _YieldFrom(self, node: ast.YieldFrom) -> Any:
        items = self.items(self.value(node.value))
        if items.length is None or items.ceiling:
            self.state.may_stop("")
        if items.length is None or items.length == math.inf:
            raise _Endless("")
        self.state.store[YIELDED] += items.length
        return UNKNOWN

    def either(self, node: ast.stmt, one: list[ast.stmt], other: list[ast.stmt]) -> int:
        """One of two blocks will run, and the data decides which."""
        state, start = self.state, self.state.store
        outcomes = []
        for block in (one, other):
            state.store = dict(start)
            outcomes.append((self.run(block), state.store))
        outcomes.sort(key=lambda each: (each[0], -each[1][STEPS], -each[1][YIELDED], -each[1][VALIDATED]))
        (end, kept), (other_end, dropped) = outcomes
        why = f"the condition at {self.place(node)} depends on the data"
        state.store = start
        if other_end != FAIL:
            if dropped[STEPS] > kept[STEPS]:
                raise NoBound(why)
            if other_end != end:
                self._may_leave(other_end, dropped, why)
            elif (dropped[STEPS], dropped[YIELDED]) != (kept[STEPS], kept[YIELDED]):
                state.may_stop(why)
                dropped = kept
        state.store = kept
        if other_end == end:
            state.blend(dropped)
        return end

    def _may_leave(self, end: int, store: Store, why: str) -> None:
        wanted = Function if end == RETURN else ast.stmt
        left = next((each for each in reversed(self.open) if isinstance(each.node, wanted)), None)
        if end == CONTINUE and left and store[STEPS] > left.steps_before and self.relevance.steps(left.node):
            raise NoBound(why)  # the step was taken, but may not have been counted
        if end > RETURN or left is None or self.relevance.counts(left.node):
            self.state.may_stop(why)
            if left and end in (BREAK, RETURN):
                first_chance = left.cut_short[0] if left.cut_short else store
                left.cut_short = [first_chance, store]
            return
        self.state.store, here = store, self.state.store
        self.state.blend(left.left_with or store)
        left.left_with, self.state.store = store, here

    def loop(self, node: ast.For | ast.While, items: Items, index: int = 0) -> int:
        """Rehearses a loop from the iteration `index` on. The caller has put it in `self.open`."""
        state, counts = self.state, self.relevance.counts(node)
        if items.length is None and not counts:
            return self._settle(node)
        if items.length is None or (items.ceiling and counts):
            state.may_stop(f"the length of the loop at {self.place(node)} is not known")
        length = math.inf if items.length is None else items.length
        self.fixed(length)
        skipper, steps_before = Skipper(state), state.store[STEPS]
        while index < length:
            goes_on = self._begin(node, items, index)
            if goes_on is False:
                break
            if goes_on is None and not counts:
                return self._settle(node)
            if goes_on is None:
                state.may_stop(f"the condition at {self.place(node)} depends on the data")
            end = self.run(node.body)
            if end > CONTINUE:
                state.store[PAUSED] = state.store[STEPS] > steps_before or state.store.get(PAUSED, False)
                return ON if end == BREAK else end
            skipped = skipper.skip(length - index - 1) if items.steady else 0
            if skipped == math.inf:
                if not counts:
                    return self._settle(node)
                raise _Endless(f"nothing that can be foreseen ends the loop at {self.place(node)}")
            index += 1 + int(skipped)
        state.store[PAUSED] = state.store[STEPS] > steps_before or state.store.get(PAUSED, False)
        if counts and items.source is not None and state.changed(items.source):
            raise NoBound(f"the list of the loop at {self.place(node)} may grow")
        end = self.run(node.orelse)
        if end > CONTINUE and self.open[-1].cut_short:
            raise NoBound(f"training may start over if the loop at {self.place(node)} is left")
        return end

    def _begin(self, node: ast.For | ast.While, items: Items, index: int) -> bool | None:
        self.state.spend()
        self.open[-1].steps_before = self.state.store[STEPS]
        if isinstance(node, ast.While):
            return self.test(node.test)
        self.assign(node.target, items.item(index))
        store = self.state.store
        if node in self.relevance.validating:
            store[VALIDATED] += 1
            store[PAUSED] = True
        elif is_a(items.loader, "accelerate", "DataLoaderStateMixin"):
            store[_LAST_BATCH] = index + 1 == items.length
        return True

    def _settle(self, node: ast.For | ast.While) -> int:
        """A loop of unknown length that takes no step: whatever it can change becomes unknown."""
        for _ in range(8):
            before = dict(self.state.store)
            if isinstance(node, ast.For):
                self.assign(node.target, UNKNOWN)
            self.either(node, node.body, [])
            if self.state.store[STEPS] > before[STEPS]:
                raise NoBound(f"the length of the loop at {self.place(node)} is not known")
            self.state.blend(before)
            if same(before, self.state.store):
                break
        return self.either(node, node.orelse, [])

    def _do_For(self, node: ast.For) -> int:
        items = self.items(self.value(node.iter))
        return self.within(node, lambda: self.loop(node, items))

    def _do_While(self, node: ast.While) -> int:
        return self.within(node, lambda: self.loop(node, ENDLESS))

    def _do_If(self, node: ast.If) -> int:
        truth = self.test(node.test)
        if truth is None:
            return self.either(node, node.body, node.orelse)
        return self.run(node.body if truth else node.orelse)

    def _do_With(self, node: ast.With) -> int:
        for item in node.items:
            call = item.context_expr
            value = self.value(call)
            method = call.func if isinstance(call, ast.Call) else None
            if isinstance(method, ast.Attribute) and method.attr == "accumulate":
                self._accumulate(self.value(method.value))
            if item.optional_vars:
                is_bar = isinstance(call, ast.Call) and last_name(call.func) in ("tqdm", "trange")
                self.assign(item.optional_vars, value if is_bar else UNKNOWN)
        return self.run(node.body)

    def _accumulate(self, accelerator: Any) -> None:
        """Accelerate lets the optimizer step on every nth batch, and on the last."""
        if not is_a(accelerator, "accelerate", "Accelerator"):
            raise NoBound("it accumulates gradients with an accelerator that does not exist yet")
        settings, store = accelerator.gradient_state, self.state.store
        restarts = settings.sync_with_dataloader and store.get(_LAST_BATCH, False)
        count = 0 if restarts else self.arithmetic(ast.Add(), self.attribute(accelerator, "step"), 1)
        store[SYNCING] = self.compare(ast.Eq(), self.arithmetic(ast.Mod(), count, settings.num_steps), 0)
        self.state.set_field(accelerator, "step", count)
        self.state.set_field(accelerator, "sync_gradients", store[SYNCING])

    def _do_Try(self, node: ast.Try) -> int:
        self.before_try(node)
        return self.after_try(node, self.run(node.body))

    def before_try(self, node: ast.Try) -> None:
        catches_the_end = any("StopIteration" in caught_names(handler) for handler in node.handlers)
        if catches_the_end and any(map(self.relevance.steps, node.body)):
            self.state.may_stop(f"an iterator may run out at {self.place(node)}")

    def after_try(self, node: ast.Try, end: int) -> int:
        """A handler is rehearsed if the body raised, if it trains, or if it catches an iterator's end."""
        for handler in node.handlers:
            names = caught_names(handler)
            if end == RAISE and names & {self.state.store[_RAISED], "Exception", "BaseException"}:
                return max(self.run(handler.body), self.run(node.finalbody))
            parts = (part for each in node.body for part in ast.walk(each))
            asks_next = any(last_name(part) in ("next", "__next__") for part in parts)
            steps = self.relevance.steps
            trains_instead = any(map(steps, handler.body)) and not any(map(steps, node.body))
            if "StopIteration" in names or (asks_next and "Exception" in names) or trains_instead:
                end = end or self.either(node, handler.body, [])
        return max(end or self.run(node.orelse), self.run(node.finalbody))

    def _do_Raise(self, node: ast.Raise) -> int:
        if self.relevance.is_retried(node):
            raise NoBound(f"training may start over after {self.place(node)}")
        self.state.store[_RAISED] = raised_name(node)
        return RAISE if self.relevance.ends_on_purpose(node) else FAIL

    def _do_Return(self, node: ast.Return) -> int:
        result = None if node.value is None else self.value(node.value)
        self.state.store[self.state.scopes[-1].key, _RESULT] = result
        return RETURN

    def _do_Break(self, node: ast.Break) -> int:
        return BREAK

    def _do_Continue(self, node: ast.Continue) -> int:
        return CONTINUE

    def _do_Expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _do_Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _do_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value))

    def _do_AugAssign(self, node: ast.AugAssign) -> None:
        before = self.value(node.target)
        if type(before) in (list, dict, Items):  # in place, so also under its other names
            self.state.change(before)
        self.assign(node.target, self.arithmetic(node.op, before, self.value(node.value)))

    def _do_FunctionDef(self, node: ast.FunctionDef) -> None:
        function = self.program.of_node[node]
        self.state.set_variable(node.name, function if self.relevance.knows(function) else UNKNOWN)

    def _do_Import(self, node: ast.stmt) -> None:
        if node in self.relevance.suspects:
            raise NoBound(f"the module that {self.place(node)} imports may train")

    _do_ImportFrom = _do_Import

    def _do_other(self, node: ast.stmt) -> None:
        """`match`, `del`, a class, and whatever later Pythons bring."""
        if isinstance(node, ast.ClassDef):
            self.state.set_variable(node.name, UNKNOWN)
            return
        self.opaque(node)
        for part in ast.walk(node):
            if isinstance(part, (ast.Break, ast.Continue, ast.Return)):
                self.state.may_stop(f"{self.place(part)} may end the training")
            elif isinstance(getattr(part, "ctx", None), (ast.Store, ast.Del)):
                self.assign(part, UNKNOWN)


def _is_context_manager(function: Function) -> bool:
    return any(last_name(each) == "contextmanager" for each in function.decorators)
