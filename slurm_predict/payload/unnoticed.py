"""Doing the hook's work so that the program cannot tell."""

from __future__ import annotations

import gc
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# By module: the functions that get and set the state of its global random generator.
_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch.random": ("get_rng_state", "set_rng_state"),
}
_IGNORE_THE_PARSER = ("ignore", None, Warning, re.compile("<unknown>"), 0)


@contextmanager
def reading_source() -> Iterator[None]:
    """Silences the parser's warnings, and holds off the collector, which would scan each new tree often.

    `warnings.catch_warnings` would make Python show again each warning that it has shown once.
    """
    filters: Any = warnings.filters
    collects = gc.isenabled()
    filters.insert(0, _IGNORE_THE_PARSER)
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
        with suppress(ValueError):
            filters.remove(_IGNORE_THE_PARSER)


@contextmanager
def random_state_kept() -> Iterator[None]:
    saved = [
        (getattr(sys.modules[name], setter), getattr(sys.modules[name], getter)())
        for name, (getter, setter) in _GENERATORS.items()
        if name in sys.modules
    ]
    try:
        yield
    finally:
        for restore, state in saved:
            restore(state)


def is_the_programs(error: Exception) -> bool:
    """Whether a signal handler raised it. One may run at any moment, also in the midst of the hook."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
