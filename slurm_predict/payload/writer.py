"""Writing to the hook's folder. Every Python of the job imports this as it exits, so it imports little."""

from __future__ import annotations

import _thread
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PATIENCE_S, LAST_PATIENCE_S = 0.02, 5.0


class Writer:
    """Writes from a thread that `threading` does not list, so that a hung file system holds no step up."""

    def __init__(self) -> None:
        self._busy = _thread.allocate_lock()

    def attempt(self, write: Callable[[], None], *, is_last: bool) -> None:
        """While an earlier write hangs, only the last one waits for its turn."""
        patience_s = LAST_PATIENCE_S if is_last else PATIENCE_S
        if not self._busy.acquire(timeout=patience_s if is_last else 0):
            return
        try:
            _thread.start_new_thread(self._run, (write,))
        except RuntimeError:  # no thread is to be had, as when Python 3.12 exits
            self._run(write)
        if self._busy.acquire(timeout=patience_s):
            self._busy.release()

    def _run(self, write: Callable[[], None]) -> None:
        try:  # noqa: SIM105 (contextlib would slow every exit)
            write()
        except Exception:  # a full disk may have room again by the next report
            pass
        self._busy.release()


def write_record(path: str, kind: str, data: dict[str, object]) -> None:
    import json

    temporary = os.path.join(os.path.dirname(path), f".{kind}-{os.uname().nodename}-{os.getpid()}.tmp")
    with open(temporary, "wb") as file:
        file.write(json.dumps({"format": kind, "version": 1, "data": data}).encode())
    os.replace(temporary, path)
