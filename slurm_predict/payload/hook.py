"""Waits for the program to import what it trains with. Every Python of the job pays for this module."""

from __future__ import annotations

import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


class AfterImport:
    """A finder that leaves the finding to the others, and acts on a module once it has loaded."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        action = self._actions.pop(name, None)
        if action is None:
            return None
        import importlib.util

        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._actions[name] = action
        loader: Any = spec and spec.loader
        if type(loader).__name__ != "SourceFileLoader":  # any other may serve many modules
            return spec

        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            try:  # noqa: SIM105 (contextlib would slow every start)
                action(module)
            except Exception:
                pass

        loader.exec_module = exec_module
        return spec


def install() -> None:
    mode, folder, started = os.environ.get("SPREDICT_HOOK"), os.environ["SPREDICT_HOOK_DIR"], time.time()

    def watch(torch: Any) -> None:
        from .pytorch import attach
        from .watch import Probing, Recording

        attach(torch, lambda: (Probing if mode == "probe" else Recording)(folder, started))

    def at_exit(pid: int) -> None:
        try:
            if os.getpid() == pid:  # a forked worker has only what its parent has
                from .writer import note_modules, stated_rank

                if stated_rank() == 0:
                    note_modules(folder, started, at_exit=True)
        except Exception:
            pass

    atexit.register(at_exit, os.getpid())
    actions = {"torch": watch}
    if mode == "probe":
        from . import patches

        actions.update(patches.apply(folder))
    sys.meta_path.insert(0, AfterImport(actions))  # type: ignore[arg-type]
