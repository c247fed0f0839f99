"""What the callbacks of a framework's trainer may do to the total that it states."""

from __future__ import annotations

import re
from typing import Any

from .object_kinds import package_of
from .source import Function, Program, last_name, statements

_NEVER_STOP_LEARNING = frozenset({
    "CallbackList", "CheckpointCallback", "ConvertCallback", "EvalCallback", "EveryNTimesteps",
    "LogEveryNTimesteps", "ProgressBarCallback",
})  # fmt: skip
_LENGTH = re.compile(
    r"(trainer|_loop|state|net|args)\.(max_(epochs|steps)|limit_train_batches|accumulate_grad_batches)$"
)
_WITH_EACH_STEP = re.compile("batch|step|backward")


def meddling(program: Program, training: list[Function]) -> str:
    """Why a hook of the program's may add to the stated steps; empty if none does."""
    for hook in (each for name, named in program.named.items() if name.startswith("on_") for each in named):
        if hook in training and not _WITH_EACH_STEP.search(hook.name):
            return f"{hook.name} may train too"
        for node in statements(hook.body):
            for target in getattr(node, "targets", None) or [getattr(node, "target", node)]:
                holder = getattr(target, "value", None) or target
                if _LENGTH.search(f"{last_name(holder)}.{last_name(target)}"):
                    return f"{hook.name} may change the length of the training"
    return ""


def mentions(things: list[Any], flag: str, *harmless: str) -> str | None:
    """The first class among the objects' with a method that names the flag."""
    for kind in (kind for thing in things for kind in type(thing).__mro__):
        is_lightnings_base = package_of(kind).endswith("lightning") and "Module" in kind.__name__
        if kind.__name__ not in harmless and not is_lightnings_base:
            codes = (getattr(each, "__code__", None) for each in vars(kind).values())
            if any(code and flag in code.co_names for code in codes):
                return kind.__name__
    return None


def ends_epochs(module: Any) -> str | None:
    """Lightning skips the rest of an epoch if this hook returns -1."""
    code = getattr(type(module).on_train_batch_start, "__code__", None)
    return type(module).__name__ if code and -1 in code.co_consts else None


def stops_learning(callback: Any) -> str | None:
    """The name of the first of Stable-Baselines3's nested callbacks that may end the training."""
    if type(callback).__name__ not in _NEVER_STOP_LEARNING:
        return None if callback is None else type(callback).__name__
    fields = vars(callback)
    inner = (*fields.get("callbacks", ()), fields.get("callback"), fields.get("callback_on_new_best"))
    return next(filter(None, map(stops_learning, inner)), None)
