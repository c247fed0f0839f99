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
from types import FrameType
from typing import Any

from .source import passes_through, stack
from .unnoticed import is_the_programs
from .watch import Watch

_TAKES_OVER_AFTER = 3  # steps in a row, by an optimizer that has never alternated with the counted one
# Between whoever decides on a step and the hook, these only pass the call on.
_FORWARDERS = (__package__, "torch.optim", "torch.amp", "torch.cuda.amp", "torch._dynamo", "torch.utils",
               "accelerate.optimizer", "lightning.fabric", "lightning_fabric")  # fmt: skip


class _Dynamo:
    """Keeps `torch.compile` from compiling the hook's functions when they are called after a graph break."""

    def __init__(self, torch: Any) -> None:
        self._frames: Any = getattr(getattr(getattr(torch, "_C", None), "_dynamo", None), "eval_frame", None)
        self.is_tracing = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        # Sets the callback that compiles frames, and returns the one before.
        self.set_callback = getattr(self._frames, "set_eval_frame", lambda _: None)

    def skip(self, function: Callable[..., Any]) -> None:
        frames = self._frames
        if hasattr(frames, "_FrameExecStrategy"):  # since PyTorch 2.7
            only_this = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, only_this)
        elif hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)


class _Events:
    def __init__(self, torch: Any, make_watch: Callable[[], Watch]) -> None:
        self._make_watch = make_watch
        self.dynamo = _Dynamo(torch)
        self.has_optimizer = False
        self.restart()

    def restart(self) -> None:
        self.watch, self.broken = self._make_watch(), False
        self.depth = self.optimizer_steps = 0
        self.has_compiled_step = False
        self._is_fed = False  # a backward pass or a batch has come since the last step
        self._in_a_row: dict[int, int] = {}
        self._companions: set[int] = set()

    def guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        """A fault of ours ends the watching, and never reaches the program."""

        is_tracing, set_callback = self.dynamo.is_tracing, self.dynamo.set_callback

        def call(*args: Any) -> None:
            if is_tracing() or self.broken:
                return
            callback = set_callback(None)
            try:
                action(*args)
            except Exception as error:
                if is_the_programs(error):
                    raise
                self.broken = True
            finally:
                set_callback(callback)

        self.dynamo.skip(call)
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
        elif not self._is_fed and watch.backwards and _is_a_librarys(sys._getframe()):
            return  # DeepSpeed's ZeRO steps once for each parameter group
        self._is_fed = False
        self._companions.update(self._in_a_row)
        self._in_a_row.clear()
        watch.step(sys._getframe())

    def after_backward(self, loss: Any) -> None:
        if not self.watch.steps:
            self.watch.device = _device_of(loss)
        self._is_fed = True
        self.watch.backwards += 1
        self.depth = 0  # in case a step ended in an exception
        if self.has_compiled_step and self.watch.optimizer is None:
            if not self.watch.steps:
                self.watch.steps = self.watch.backwards - 1
            self.watch.step(sys._getframe())
        elif not self.has_optimizer:
            self.watch.step(sys._getframe())

    def end(self) -> None:
        self.watch.end()

    def after_batch(self, iterator: Any, waited_s: float, ended: bool) -> None:
        self._is_fed = True
        self.watch.batch(iterator, waited_s, ended)


def _is_a_librarys(frame: FrameType) -> bool:
    """Whether a library decided on the step. The program's own calls all count, as in its rehearsal."""
    for each in stack(frame):
        if not str(each.f_globals.get("__name__")).startswith(_FORWARDERS):
            return passes_through(each.f_code.co_filename)
    return False


def _device_of(loss: Any) -> Any:
    first = loss[0] if type(loss) in (list, tuple) and loss else loss
    return getattr(first, "device", None)


def attach(torch: Any, make_watch: Callable[[], Watch]) -> None:
    events = _Events(torch, make_watch)
    _watch_optimizers(torch, events)
    _watch_backward(torch, events)
    with suppress(AttributeError):
        _watch_batches(torch.utils.data.dataloader._BaseDataLoaderIter, events)
    os.register_at_fork(after_in_child=events.guarded(events.restart))
    atexit.register(events.guarded(events.end))
    events.watch.begin()


def _replace(owner: Any, name: str, around: Callable[..., Any], dynamo: _Dynamo) -> None:
    """`around` is called with the original function, then its arguments."""
    original, is_tracing = getattr(owner, name), dynamo.is_tracing

    @functools.wraps(original)
    def call(*args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return original(*args, **keywords)
        return around(original, *args, **keywords)

    dynamo.skip(call)
    dynamo.skip(around)
    setattr(owner, name, call)


def _watch_optimizers(torch: Any, events: _Events) -> None:
    module = sys.modules["torch.optim.optimizer"]
    before, after = events.guarded(events.before_step), events.guarded(events.after_step)
    is_tracing = events.dynamo.is_tracing

    def post_hook(optimizer: Any, *_: Any) -> None:
        """Of a compiled step, only an assignment is repeated. Backward passes are then counted instead."""
        if is_tracing():
            events.has_compiled_step = True
        else:
            after(optimizer)

    events.dynamo.skip(post_hook)
    has_hooks = hasattr(module, "register_optimizer_step_post_hook")  # since PyTorch 2.0
    if has_hooks:
        module.register_optimizer_step_pre_hook(before)
        module.register_optimizer_step_post_hook(post_hook)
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
            _replace(type(optimizer), "step", step, events.dynamo)

    def scaled_step(
        original: Callable[..., Any], scaler: Any, /, optimizer: Any, *args: Any, **keywords: Any
    ) -> Any:
        """A step that is skipped because a gradient overflowed costs as much as any other."""
        steps, depth = events.optimizer_steps, events.depth
        result = original(scaler, optimizer, *args, **keywords)
        if steps == events.optimizer_steps and not depth and not hasattr(optimizer, "gradient_state"):
            after(optimizer)
        return result

    _replace(module.Optimizer, "__init__", construct, events.dynamo)
    scaler_class = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    with suppress(AttributeError):  # `torch.compile` traces a wrapper of `step` itself, but never of this
        _replace(scaler_class, "_maybe_opt_step", scaled_step, events.dynamo)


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
        return after(args[0] if args else None)

    _replace(torch.autograd, "backward", backward, events.dynamo)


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

    _replace(iterator_class, "__next__", next_batch, events.dynamo)
