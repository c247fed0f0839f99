"""What the hook changes in the program's libraries, in a probe alone.

Experiment trackers stay off, also where the script or the program switches them on. And a Python that starts
the training in another process leaves a note of whether it may start more, which the child cannot see.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

TRACKERS_OFF = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_MODE": "disabled",
}
# By module: a function, and the keywords forced on it; None if it must do nothing at all.
_OVERRIDES: dict[str, list[tuple[str, dict[str, Any] | None]]] = {
    "comet_ml": [("Experiment.__init__", {"disabled": True}), ("start", {"online": False})],
    "huggingface_hub.hf_api": [("HfApi.create_commit", None), ("create_commit", None)],
    "mlflow": [("set_tracking_uri", None), ("set_registry_uri", None)],
    "neptune": [("Run.__init__", {"mode": "debug"})],
    "swanlab": [("init", {"mode": "disabled"})],
    "wandb": [("init", {"mode": "disabled"})],
}


def apply(folder: str) -> dict[str, Callable[[Any], None]]:
    """Changes what can be changed now, and returns what to do to each module when it is imported."""
    os.environ.update(TRACKERS_OFF)
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow then writes to the working folder
    _note_launches(os, "system", folder)
    return {
        "subprocess": lambda module: _note_launches(module.Popen, "__init__", folder),
        "multiprocessing.process": lambda module: _note_launches(module.BaseProcess, "start", folder),
        **{name: functools.partial(_override, overrides) for name, overrides in _OVERRIDES.items()},
    }


def _override(overrides: list[tuple[str, dict[str, Any] | None]], module: Any) -> None:
    for path, forced in overrides:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and hasattr(owner, name):
            setattr(owner, name, _forcing(getattr(owner, name), forced))


def _forcing(function: Callable[..., Any], forced: dict[str, Any] | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return None if forced is None else function(*args, **{**keywords, **forced})

    return call


def _note_launches(owner: Any, name: str, folder: str) -> None:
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
