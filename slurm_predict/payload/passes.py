"""How far each DataLoader has come. It holds no iterator or data set alive."""

from __future__ import annotations

import weakref
from typing import Any

_MOST_KEPT = 32


class Passes:
    def __init__(self) -> None:
        self._running: dict[int, weakref.ref[Any]] = {}  # the one that gave a batch last comes last
        self._ended: list[tuple[int, int, int]] = []  # the ids of a sampler and a data set, and a length

    def note(self, iterator: Any, ended: bool) -> None:
        self._running.pop(id(iterator), None)
        if ended:
            self._ended = [
                *self._ended[-_MOST_KEPT:],
                (*_identity(iterator, "_dataset"), iterator._num_yielded),
            ]
            return
        self._running[id(iterator)] = weakref.ref(iterator)
        if len(self._running) > _MOST_KEPT:
            self._running = {key: ref for key, ref in self._running.items() if ref() is not None}

    def position(self, loader: Any) -> int | None:
        """How many batches its running iterator has given."""
        running = (ref() for ref in reversed(self._running.values()))
        ours = (
            it
            for it in running
            if it is not None and _identity(it, "_dataset") == _identity(loader, "dataset")
        )
        return next((int(iterator._num_yielded) for iterator in ours), None)

    def lengths(self, loader: Any) -> list[int]:
        """Of its latest passes that came to an end."""
        return [length for *key, length in self._ended if tuple(key) == _identity(loader, "dataset")]


def _identity(owner: Any, dataset: str) -> tuple[int, int]:
    return id(owner._index_sampler), id(getattr(owner, dataset))
