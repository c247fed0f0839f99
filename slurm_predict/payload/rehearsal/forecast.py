"""From the call stack at a step to the number of steps that the process will take."""

from __future__ import annotations

import ast
import math
import sys
import time
from types import FrameType
from typing import Any

from ..totals import Total
from . import frameworks
from .calls import LATER_PHASE, Seen
from .carriers import Carriers
from .comprehensions import FRAME_NAMES, under_way
from .interpreter import BREAK, CONTINUE, FAIL, ON, RAISE, Rehearsal
from .modules import read_own
from .relevance import Relevance
from .shadow import OTHER_STEPS, PAUSES, STEPS, VALIDATED, NoBound, ShadowScope, ShadowState
from .source import (
    Function,
    OutOfTime,
    Program,
    calls,
    end_of_call,
    header,
    last_name,
    own_frames,
    path_to,
    stack,
    statements,
    variables,
)
from .values import ENDLESS, UNKNOWN, Items

Path = list[tuple[list[ast.stmt], int]]


class _Level:
    """A frame, and the statements around the line that it is at."""

    def __init__(self, frame: FrameType, function: Function, path: Path, inside: FrameType | None) -> None:
        """`inside` is the frame of a comprehension of that line."""
        self.function, self.path = function, path
        self.nodes = [block[index] for block, index in path]
        live = variables(frame)
        self.comprehension = under_way(self.nodes[-1], frame, inside, live)
        self.scope = ShadowScope(function, live, frame.f_globals)
        self.line = (inside or frame).f_lineno
        self.calls = [c for c in calls(self.nodes[-1]) if c.lineno <= self.line <= (c.end_lineno or c.lineno)]


class Forecaster:
    def __init__(self) -> None:
        self._program = Program()
        self._carriers = Carriers(self._program)
        self._read_for: tuple[set[str], int] | None = None  # the files on the stack; how many modules
        self._traced = 0  # how many of the modules `_carriers` covers
        self._relevance: dict[tuple[ast.AST, ...], Relevance] = {}

    def forecast(self, frame: FrameType, seen: Seen, budget: int, seconds: float) -> Total:
        """`frame` is inside the call that has just taken a step."""
        self._program.deadline = time.thread_time() + seconds
        stated = frameworks.total(frame, seen.steps)
        try:
            levels, rest = self._levels(frame, stated)
            total = self._rehearse(levels, seen, budget, stated)
        except (NoBound, OutOfTime) as why:
            return _cut_short(stated or Total(seen.steps, seen.steps), why)
        if stated and not rest:
            rest = frameworks.meddling(self._program, self._carriers.training)
        return total.lower_bound(rest) if rest else total

    def _read(self, frames: list[FrameType]) -> None:
        loaded = ({each.f_code.co_filename for each in frames}, len(sys.modules))
        if loaded != self._read_for:
            read_own(self._program, frames)
            self._read_for = loaded
        if len(self._program.modules) > self._traced:
            self._carriers, self._relevance = Carriers(self._program), {}
            self._traced = len(self._program.modules)

    def _levels(self, frame: FrameType, stated: Total | None) -> tuple[list[_Level], str]:
        """The running functions, innermost first, and why more training may lie outside them, if it may."""
        frames = own_frames(stated.caller if stated and stated.caller else frame)
        self._read(frames)
        called = {id(each.f_back): each.f_code.co_name for each in stack(frame)}
        levels: list[_Level] = []
        inside: FrameType | None = None
        for each in frames:
            if each.f_code.co_name in FRAME_NAMES.values() and not inside and each is not frames[-1]:
                inside = each
                continue
            callee = called.get(id(inside or each), "")
            if not levels:  # `callee` may be a decorator's wrapper, which the program calls by another name
                callee = stated.method if stated else "backward" if "backward" in callee else "step"
            level = self._level(each, inside, callee)
            inside = None
            if level is None:
                why = f"what repeats {each.f_code.co_name} in {each.f_code.co_filename} cannot be read"
                if not levels:
                    raise NoBound(why)
                return levels, why
            levels.append(level)
        if not levels:
            raise NoBound("no code of the program's own takes the steps")
        if "hydra" in sys.modules and {"-m", "--multirun"} & set(sys.argv):
            return levels, "Hydra runs the program several times"
        if any(map(_chains_commands, stack(frame))):
            return levels, "further commands may be chained to this one"
        if self._carriers.defers:
            return levels, "it leaves a training to be run at its end"
        on_a_thread = list(stack(frame))[-1].f_code.co_name == "_bootstrap"
        return levels, "a thread takes the steps" if on_a_thread else ""

    def _level(self, frame: FrameType, inside: FrameType | None, callee: str) -> _Level | None:
        function, place = self._program.of_code(frame.f_code), end_of_call(frame)
        if function is None:
            return None
        function.study()
        path = path_to(function.body, frame.f_lineno, callee, place)
        if not path or function.is_generator:
            return None
        level = _Level(frame, function, path, inside)
        on_the_line = [node for node in path[-1][0] if node.lineno == frame.f_lineno and calls(node)]
        is_named = any(last_name(call.func) == callee for call in level.calls)
        is_ambiguous = len(on_the_line) > 1 and not (place or is_named)
        return None if is_ambiguous or (inside and not level.comprehension) else level

    def _rehearse(self, levels: list[_Level], seen: Seen, budget: int, stated: Total | None) -> Total:
        site = _site(levels[0], stated is not None, seen)
        key = (site, *(level.nodes[-1] for level in levels))
        if key not in self._relevance:
            running = [(level.function, level.nodes[-1]) for level in levels]
            self._relevance[key] = Relevance(self._program, self._carriers, running, site)
        state = ShadowState(budget, self._program)
        state.store[STEPS] = stated.steps if stated else seen.steps
        rehearsal = Rehearsal(state, self._program, self._relevance[key], seen, site)
        for name in rehearsal.relevance.volatile:
            state.forget_field(name)
        rehearsal.whole_training = stated is not None
        resumption = _Resumption(rehearsal, levels)
        total = stated or Total(seen.steps, seen.steps, "counted from the program's loops")
        try:
            resumption.run()
        except (NoBound, OutOfTime, RecursionError) as why:
            if not stated:
                total.steps = state.store[STEPS] if state.sure is None else state.sure
            total = _cut_short(total, why)
            total.timed_out |= state.budget < 0
        else:
            total.steps = state.store[STEPS]
            if state.sure is not None and state.sure < total.steps and total.kind == "exact":
                total.kind, total.reason = "at_most", state.doubt
                total.steps += rehearsal.overshoot
        total.pauses += state.store[PAUSES]
        total.validation_batches += state.store[VALIDATED]
        total.other_steps = state.store[OTHER_STEPS]
        total.loop_lengths = (*resumption.lengths, *total.loop_lengths)
        total.lost = resumption.lost
        total.certain_site &= rehearsal.certain_site
        return total


def _cut_short(total: Total, why: Exception) -> Total:
    return total.lower_bound(str(why)).but(timed_out=isinstance(why, OutOfTime))


def _chains_commands(frame: FrameType) -> bool:
    is_clicks = frame.f_globals.get("__name__") == "click.core" and frame.f_code.co_name == "invoke"
    return is_clicks and getattr(variables(frame).get("self"), "chain", False) is True


def _site(level: _Level, whole_training: bool, seen: Seen) -> ast.Call:
    word = "step" if seen.optimizer is not None else "backward"
    for call in level.calls:
        if whole_training or word in last_name(call.func):
            return call
    raise NoBound(f"a library takes the steps, called from {level.function.file}:{level.line}")


class _Resumption:
    """Finishes each running statement, from the innermost outwards."""

    def __init__(self, rehearsal: Rehearsal, levels: list[_Level]) -> None:
        self._rehearsal, self._levels = rehearsal, levels
        self._loops: dict[ast.stmt, tuple[Items, int]] = {}
        running = (node for level in reversed(levels) for node in level.nodes[:-1])
        self._outermost = next((node for node in running if isinstance(node, (ast.For, ast.While))), None)
        self.lost = False  # how far some loop has come could not be told
        self.lengths: list[int] = []  # of the running loops, where they are known, outermost first

    def run(self) -> None:
        rehearsal, state = self._rehearsal, self._rehearsal.state
        for depth, level in reversed(list(enumerate(self._levels))):
            state.scopes.append(level.scope)
            for at, node in enumerate(level.nodes[:-1]):
                if isinstance(node, ast.For) and level.path[at + 1][0] is node.body:
                    self._loops[node] = self._position(node, level, at, depth)
                elif isinstance(node, ast.Try) and level.path[at + 1][0] is node.body:
                    rehearsal.before_try(node)
        end, result, inner = ON, UNKNOWN, None
        for level in self._levels:
            rehearsal.in_progress, rehearsal.resumed = set(level.calls), (inner, result)
            raised = end == RAISE
            rehearsal.running = None if raised else level.comprehension
            end, result = rehearsal.finish_call(level.scope, lambda: self._finish(level.path, raised))  # noqa: B023
            if end == FAIL:  # it is likelier that we misread the program than that it will fail
                raise NoBound("as its source reads, it ends in an error")
            if end > RAISE:
                break
            inner = level.function

    def _finish(self, path: Path, raised: bool) -> int:
        (block, index), *deeper = path
        rehearsal, node = self._rehearsal, block[index]
        if not deeper:
            end = RAISE if raised else rehearsal.execute(node)
            if rehearsal.running:
                raise NoBound(f"steps are taken inside an expression at {rehearsal.place(node)}")
            rehearsal.in_progress, rehearsal.resumed = set(), None
        elif isinstance(node, (ast.For, ast.While)) and deeper[0][0] is node.body:
            end = rehearsal.within(node, lambda: self._finish_loop(node, deeper, raised))
            if node is self._outermost:
                rehearsal.state.store[LATER_PHASE] = True
        elif isinstance(node, ast.Try) and deeper[0][0] is node.body:
            end = rehearsal.after_try(node, self._finish(deeper, raised))
        else:
            end = self._finish(deeper, raised)
            rehearsal.leave_context([f for call in calls(node) for f in rehearsal.relevance.named(call)])
            if isinstance(node, ast.Try) and deeper[0][0] is not node.finalbody:
                end = max(end, rehearsal.run(node.finalbody))
        return end or rehearsal.run(block[index + 1 :])

    def _finish_loop(self, node: ast.For | ast.While, path: Path, raised: bool) -> int:
        end = self._finish(path, raised)
        if end > CONTINUE:
            return ON if end == BREAK else end
        items, index = self._loops.get(node, (ENDLESS, 0))
        if node is self._outermost and not items.steady:  # a list of models or settings, not of epochs
            self._rehearsal.state.store[LATER_PHASE] = True
        return self._rehearsal.loop(node, items, index + 1)

    def _position(self, node: ast.For, level: _Level, at: int, depth: int) -> tuple[Items, int]:
        """What a running loop goes over, and the index that it is at."""
        rehearsal = self._rehearsal
        rewritten = rehearsal.relevance.rewritten(node)
        source = node.iter
        items = rehearsal.items(rehearsal.recall(source))
        if items.length is None and isinstance(source, ast.Name):  # an iterator, which is partly used up
            source = _made_by(source.id, level.path[: at + 1]) or source
            items = rehearsal.items(rehearsal.recall(source))
        if rewritten & _bounds(source):
            items = Items(None)
        start_has_moved = rehearsal.seen.steps > 1 and rewritten & set(map(last_name, ast.walk(source)))
        if type(items.length) is int and not items.ceiling and not start_has_moved:
            self.lengths.append(items.length)
        index = items.find(self._current(node.target, rewritten))
        is_first_step = rehearsal.seen.steps == 1
        if index is None and (items.length == 1 or (is_first_step and self._steps_at_once(level, at, depth))):
            index = 0
        if index is not None:
            return items, index
        if items.length == math.inf:
            return ENDLESS, 0
        self.lost |= items.length is not None
        return Items(None), 0

    def _current(self, target: ast.expr, rewritten: set[str]) -> Any:
        if isinstance(target, (ast.Tuple, ast.List)):
            return tuple(self._current(part, rewritten) for part in target.elts)
        return UNKNOWN if last_name(target) in rewritten else self._rehearsal.value(target)

    def _steps_at_once(self, level: _Level, at: int, depth: int) -> bool:
        """Whether the loop's first iteration cannot pass without a step."""
        skips = {node for node in statements([level.nodes[at]]) if isinstance(node, ast.Continue)}
        for each in (level, *reversed(self._levels[:depth])):
            for node in each.nodes[at + 1 if each is level else 0 : -1]:
                if isinstance(node, (ast.For, ast.While)):
                    return skips.issubset(statements(node.body))
                if isinstance(node, ast.If) and not any(map(self._rehearsal.relevance.steps, node.orelse)):
                    return False
            returns = (node for node in statements(each.function.body) if isinstance(node, ast.Return))
            if each is not level and any(node.lineno < each.nodes[-1].lineno for node in returns):
                return False
        return not skips and not ("accelerate" in sys.modules and self._rehearsal.seen.backwards > 1)


def _made_by(name: str, path: Path) -> ast.expr | None:
    """What was assigned to a variable just before the loop, apart from a progress bar around it."""
    for block, index in reversed(path):
        if isinstance(block[index], (ast.For, ast.While)) and block is not path[-1][0]:
            break  # an iterator made outside an outer loop may have been read before
        around = block[index]
        for item in around.items if isinstance(around, ast.With) else ():
            if getattr(item.optional_vars, "id", "") == name and name not in _bounds(item.context_expr):
                return item.context_expr
        for node in reversed(block[:index]):
            for each in statements([node]):
                if name not in {last_name(part) for part in header(each)}:
                    continue
                if not isinstance(each, ast.Assign) or last_name(each.targets[0]) != name:
                    return None
                is_bar = last_name(getattr(each.value, "func", each)) == "tqdm"
                if not (is_bar and name in _bounds(each.value)):
                    return each.value if each is node else None
    return None


def _bounds(node: ast.AST) -> set[str]:
    """The names on which the end of an iteration depends. Where a range starts is not among them."""
    if isinstance(node, ast.Call):
        has_a_start = last_name(node.func) in ("range", "trange") and len(node.args) == 2
        args = node.args[1:] if has_a_start else node.args
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        keywords = [] if last_name(node.func) in ("tqdm", "trange") else node.keywords
        return {name for part in (*receiver, *args, *keywords) for name in _bounds(part)}
    return {last_name(node)}.union(*map(_bounds, ast.iter_child_nodes(node))) - {""}
