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

from .rehearsal.source import passes_through, stack
from .unnoticed import is_the_programs
from .watch import Watch

Function = Callable[..., Any]
_TAKES_OVER_AFTER = 3  # steps in a row, by an optimizer that has never alternated with the counted one
# Between whoever decides on a step and the hook, these only pass the call on.
_FORWARDERS = (__package__, "torch.optim", "torch.amp", "torch.cuda.amp", "torch._dynamo", "torch.utils",
               "accelerate.optimizer", "lightning.fabric", "lightning_fabric")  # fmt: skip


class _Dynamo:
    """Keeps `torch.compile` from compiling the hook's functions when they are called after a graph break."""

    def __init__(self, torch: Any) -> None:
        self._frames: Any = getattr(getattr(getattr(torch, "_C", None), "_dynamo", None), "eval_frame", None)
        compiler = getattr(torch, "compiler", None)
        self.is_tracing = getattr(compiler, "is_dynamo_compiling", getattr(compiler, "is_compiling", bool))

    def skip(self, function: Function, *, with_callees: bool = False) -> Function:
        frames = self._frames
        if hasattr(frames, "_FrameExecStrategy"):  # since PyTorch 2.7
            actions = frames._FrameAction
            for_callees = actions.SKIP if with_callees else actions.DEFAULT
            strategy = frames._FrameExecStrategy(actions.SKIP, for_callees)
            frames.set_code_exec_strategy(function.__code__, strategy)
        elif hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
            if with_callees:

                def uncompiled(*args: Any) -> None:
                    callback = frames.set_eval_frame(None)
                    try:
                        function(*args)
                    finally:
                        frames.set_eval_frame(callback)

                return self.skip(uncompiled)
        return function

    def replace(self, owner: Any, name: str, wrapper: Function) -> None:
        setattr(owner, name, functools.wraps(getattr(owner, name))(self.skip(wrapper)))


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
        self._in_a_row: dict[int, int] = {}
        self._companions: set[int] = set()

    def guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        """A fault of ours ends the watching, and never reaches the program."""

        def call(*args: Any) -> None:
            if self.broken:
                return
            try:
                action(*args)
            except Exception as error:
                if is_the_programs(error):
                    raise
                self.broken = True

        return self.dynamo.skip(call, with_callees=True)

    def after_step(self, optimizer: Any) -> None:
        """Of an optimizer that wraps another, only the outer one counts."""
        if self.depth > 1:
            self.depth -= 1
            return
        self.depth = 0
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
        elif not watch.is_fed and watch.backwards and _is_a_librarys(sys._getframe()):
            return  # DeepSpeed's ZeRO steps once for each parameter group
        watch.is_fed = False
        if self._in_a_row:
            self._companions.update(self._in_a_row)
            self._in_a_row.clear()
        watch.step(sys._getframe())

    def after_backward(self, losses: Any) -> None:
        """Called only while no optimizer's steps are counted."""
        if not self.watch.steps:
            loss = losses[0] if type(losses) in (list, tuple) and losses else losses
            self.watch.device = getattr(loss, "device", None)
        if self.has_compiled_step:
            if not self.watch.steps:
                self.watch.steps = self.watch.backwards - 1
            self.watch.step(sys._getframe())
        elif not self.has_optimizer:
            self.watch.step(sys._getframe())

    def end(self) -> None:
        self.watch.end()

    def after_batch(self, iterator: Any, waited_s: float, ended: bool) -> None:
        self.watch.batch(iterator, waited_s, ended)


def _is_a_librarys(frame: FrameType) -> bool:
    """Whether a library decided on the step. The program's own calls all count, as in its rehearsal."""
    for each in stack(frame):
        if not str(each.f_globals.get("__name__")).startswith(_FORWARDERS):
            return passes_through(each.f_code.co_filename)
    return False


def attach(torch: Any, make_watch: Callable[[], Watch]) -> None:
    events = _Events(torch, make_watch)
    _watch_optimizers(torch, events)
    _watch_backward(torch, events)
    with suppress(AttributeError):
        _watch_scaler(torch, events)
    with suppress(AttributeError):
        _watch_batches(torch.utils.data.dataloader._BaseDataLoaderIter, events)
    os.register_at_fork(after_in_child=events.guarded(events.restart))
    atexit.register(events.guarded(events.end))
    events.watch.begin()


def _watch_optimizers(torch: Any, events: _Events) -> None:
    module, dynamo = sys.modules["torch.optim.optimizer"], events.dynamo
    after, is_tracing = events.guarded(events.after_step), dynamo.is_tracing

    @dynamo.skip
    def pre_hook(*_: Any) -> None:
        if not is_tracing():
            events.depth += 1

    @dynamo.skip
    def post_hook(optimizer: Any, *_: Any) -> None:
        """Of a compiled step, only an assignment is repeated. Backward passes are then counted instead."""
        if is_tracing():
            events.has_compiled_step = True
        else:
            after(optimizer)

    has_hooks = hasattr(module, "register_optimizer_step_post_hook")  # since PyTorch 2.0
    if has_hooks:
        module.register_optimizer_step_pre_hook(pre_hook)
        module.register_optimizer_step_post_hook(post_hook)
    wrapped: weakref.WeakSet[type] = weakref.WeakSet()
    initialize = module.Optimizer.__init__

    def construct(optimizer: Any, /, *args: Any, **keywords: Any) -> None:
        initialize(optimizer, *args, **keywords)
        events.has_optimizer = True
        if not has_hooks and type(optimizer) not in wrapped:
            wrapped.add(type(optimizer))
            original = type(optimizer).step

            def step(optimizer: Any, /, *args: Any, **keywords: Any) -> Any:
                pre_hook()
                result = original(optimizer, *args, **keywords)
                post_hook(optimizer)
                return result

            dynamo.replace(type(optimizer), "step", step)

    dynamo.replace(module.Optimizer, "__init__", construct)


def _watch_scaler(torch: Any, events: _Events) -> None:
    """A step that is skipped because a gradient overflowed costs as much as any other."""
    scaler_class = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    # A wrapper of `step` itself would add a graph break.
    original, after = scaler_class._maybe_opt_step, events.guarded(events.after_step)

    def scaled_step(scaler: Any, /, optimizer: Any, *args: Any, **keywords: Any) -> Any:
        steps, depth = events.optimizer_steps, events.depth
        result = original(scaler, optimizer, *args, **keywords)
        was_skipped = steps == events.optimizer_steps and not depth and not events.has_compiled_step
        if was_skipped and not hasattr(optimizer, "gradient_state") and not events.dynamo.is_tracing():
            after(optimizer)
        return result

    events.dynamo.replace(scaler_class, "_maybe_opt_step", scaled_step)


def _watch_backward(torch: Any, events: _Events) -> None:
    original, after = torch.autograd.backward, events.guarded(events.after_backward)
    is_tracing, running = events.dynamo.is_tracing, False

    def backward(*args: Any, **keywords: Any) -> Any:
        nonlocal running
        if is_tracing():
            return original(*args, **keywords)
        census = events.watch.census
        if census.is_counting:
            census.attempt(census.graph, args[0] if args else keywords.get("tensors"), running)
        if running:  # activation checkpointing starts one inside another
            return original(*args, **keywords)
        running = True
        try:
            original(*args, **keywords)
        finally:
            running = False
        watch = events.watch
        watch.backwards += 1
        watch.is_fed = True
        events.depth = 0  # in case a step ended in an exception
        if watch.optimizer is None:
            after(args[0] if args else None)
        return None

    events.dynamo.replace(torch.autograd, "backward", backward)


def _watch_batches(iterator_class: Any, events: _Events) -> None:
    original, after = iterator_class.__next__, events.guarded(events.after_batch)
    is_tracing, clock = events.dynamo.is_tracing, time.perf_counter

    def next_batch(iterator: Any) -> Any:
        if is_tracing():
            return original(iterator)
        start = clock()
        try:
            batch = original(iterator)
        except StopIteration:
            after(iterator, clock() - start, True)
            raise
        after(iterator, clock() - start, False)
        return batch

    events.dynamo.replace(iterator_class, "__next__", next_batch)
