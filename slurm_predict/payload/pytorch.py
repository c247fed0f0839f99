"""PyTorch's optimizer steps, backward passes and batches, as they happen."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .watch import Watch

_TAKES_OVER_AFTER = 3  # steps in a row, by an optimizer that has never alternated with the counted one


class _Events:
    def __init__(self, torch: Any, make_watch: Callable[[], Watch]) -> None:
        self._make_watch = make_watch
        self._compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        self.has_optimizer = False
        self.restart()

    def restart(self) -> None:
        self.watch, self.broken = self._make_watch(), False
        self.depth = self.optimizer_steps = 0
        self._in_a_row: dict[int, int] = {}
        self._companions: set[int] = set()

    def guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        """A fault of ours ends the watching, and never reaches the program."""

        def call(*args: Any) -> None:
            if not self._compiling() and not self.broken:
                try:
                    action(*args)
                except Exception:
                    self.broken = True

        return call

    def before_step(self, *_: Any) -> None:
        self.depth += 1

    def after_step(self, optimizer: Any, *_: Any) -> None:
        """Of an optimizer that wraps another, only the outer one counts."""
        self.depth = max(0, self.depth - 1)
        if self.depth:
            return
        self.optimizer_steps += 1
        watch, key, credit = self.watch, id(optimizer), 0
        if watch.optimizer is None:
            watch.count_from(optimizer, 0)
        elif watch.optimizer() is not optimizer:
            credit = self._in_a_row[key] = self._in_a_row.get(key, 0) + 1
            if watch.optimizer() is not None and (key in self._companions or credit < _TAKES_OVER_AFTER):
                watch.companion(sys._getframe())
                return
            watch.count_from(optimizer, watch.steps + credit - 1)
            self._in_a_row.clear()
        self._companions.update(self._in_a_row)
        self._in_a_row.clear()
        watch.step(sys._getframe())

    def after_backward(self) -> None:
        self.watch.backwards += 1
        self.depth = 0  # in case a step ended in an exception
        if not self.has_optimizer:
            self.watch.step(sys._getframe())

    def end(self) -> None:
        self.watch.end()

    def after_batch(self, iterator: Any, waited_s: float, ended: bool) -> None:
        self.watch.batch(iterator, waited_s, ended)


def attach(torch: Any, make_watch: Callable[[], Watch]) -> None:
    events = _Events(torch, make_watch)
    _watch_optimizers(torch, events)
    _watch_backward(torch, events)
    with suppress(AttributeError):
        _watch_batches(torch.utils.data.dataloader._BaseDataLoaderIter, events)
    os.register_at_fork(after_in_child=events.guarded(events.restart))
    atexit.register(events.guarded(events.end))
    events.watch.begin()


def _replace(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` is called with the original function, then its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **keywords: Any) -> Any:
        return around(original, *args, **keywords)

    setattr(owner, name, call)


def _watch_optimizers(torch: Any, events: _Events) -> None:
    module = sys.modules["torch.optim.optimizer"]
    before, after = events.guarded(events.before_step), events.guarded(events.after_step)
    has_hooks = hasattr(module, "register_optimizer_step_post_hook")  # since PyTorch 2.0
    if has_hooks:
        module.register_optimizer_step_pre_hook(before)
        module.register_optimizer_step_post_hook(after)
    wrapped: weakref.WeakSet[type] = weakref.WeakSet()

    def step(original: Callable[..., Any], optimizer: Any, /, *args: Any, **keywords: Any) -> Any:
        before()
        result = original(optimizer, *args, **keywords)
        after(optimizer)
        return result

    def construct(original: Callable[..., None], optimizer: Any, /, *args: Any, **keywords: Any) -> None:
        original(optimizer, *args, **keywords)
        events.has_optimizer = True
        if not has_hooks and type(optimizer) not in wrapped:
            wrapped.add(type(optimizer))
            _replace(type(optimizer), "step", step)

    def scaled_step(
        original: Callable[..., Any], scaler: Any, /, optimizer: Any, *args: Any, **keywords: Any
    ) -> Any:
        """A step that is skipped because a gradient overflowed costs as much as any other."""
        steps, depth = events.optimizer_steps, events.depth
        result = original(scaler, optimizer, *args, **keywords)
        if steps == events.optimizer_steps and not depth and not hasattr(optimizer, "gradient_state"):
            after(optimizer)
        return result

    _replace(module.Optimizer, "__init__", construct)
    _replace(
        getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler,
        "step",
        scaled_step,
    )


def _watch_backward(torch: Any, events: _Events) -> None:
    after, running = events.guarded(events.after_backward), [False]

    def backward(original: Callable[..., None], /, *args: Any, **keywords: Any) -> None:
        if running[0]:  # activation checkpointing
            return original(*args, **keywords)
        running[0] = True
        try:
            original(*args, **keywords)
        finally:
            running[0] = False
        return after()

    _replace(torch.autograd, "backward", backward)


def _watch_batches(iterator_class: type, events: _Events) -> None:
    after = events.guarded(events.after_batch)

    def next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
        start = time.perf_counter()
        try:
            batch = original(iterator)
        except StopIteration:
            after(iterator, time.perf_counter() - start, True)
            raise
        after(iterator, time.perf_counter() - start, False)
        return batch

    _replace(iterator_class, "__next__", next_batch)
