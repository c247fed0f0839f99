"""A Python that starts the training in another process may start more afterwards.

The child cannot see that, so the parent leaves a note for it.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def watch(folder: str) -> dict[str, Callable[[Any], None]]:
    """What to do to each module that starts processes, when it is imported."""

    def noting(owner: Any, name: str) -> None:
        start = getattr(owner, name)

        @functools.wraps(start)
        def call(*args: Any, **keywords: Any) -> Any:
            with suppress(Exception):
                from .rehearsal.repeats import launches_again

                reason = launches_again(sys._getframe(1))
                with open(_note(folder, os.getpid()), "w", encoding="utf-8", errors="replace") as note:
                    note.write(reason)
            return start(*args, **keywords)

        setattr(owner, name, call)

    noting(os, "system")
    return {
        "subprocess": lambda module: noting(module.Popen, "__init__"),
        "multiprocessing.process": lambda module: noting(module.BaseProcess, "start"),
    }


def _note(folder: str, pid: int) -> str:
    return os.path.join(folder, f"launcher-{os.uname().nodename}-{pid}")


def repeated(folder: str) -> str:
    """Why this process may be one of several in turn; empty if no ancestor has said so."""
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1:
            with suppress(FileNotFoundError), open(_note(folder, pid), encoding="utf-8") as note:
                if reason := note.read():
                    return reason
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    return ""
