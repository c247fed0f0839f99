"""How far each DataLoader has come. It holds no iterator or data set alive."""

from __future__ import annotations

import weakref
from typing import Any

_MOST_KEPT = 32


class Passes:
    def __init__(self) -> None:
        self._running: dict[int, weakref.ref[Any]] = {}  # the one that gave a batch last comes last
        self._latest: weakref.ref[Any] | None = None
        self._ended: list[tuple[int, int, int]] = []  # the ids of a sampler and a data set, and a length

    def note(self, iterator: Any, ended: bool) -> None:
        if not ended and self._latest and self._latest() is iterator:
            return
        self._latest = None
        self._running.pop(id(iterator), None)
        if ended:
            self._ended.append((*_identity(iterator, "_dataset"), iterator._num_yielded))
            del self._ended[: -_MOST_KEPT - 1]
            return
        self._latest = self._running[id(iterator)] = weakref.ref(iterator)
        if len(self._running) > _MOST_KEPT:
            self._running = {key: ref for key, ref in self._running.items() if ref() is not None}

    def position(self, loader: Any) -> int | None:
        """How many batches its running iterator has given."""
        for ref in reversed(self._running.values()):
            iterator = ref()
            if iterator is not None and _identity(iterator, "_dataset") == _identity(loader, "dataset"):
                return int(iterator._num_yielded)
        return None

    def lengths(self, loader: Any) -> list[int]:
        """How many batches each of the loader's latest whole passes gave."""
        return [length for *key, length in self._ended if tuple(key) == _identity(loader, "dataset")]


def _identity(owner: Any, dataset: str) -> tuple[int, int]:
    return id(owner._index_sampler), id(getattr(owner, dataset))
