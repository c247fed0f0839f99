"""Keeps work that hangs from holding up the service: a thread for each chore, and bounds on the rest."""

import logging
import os
import re
import signal
import socket
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FrameType

from slurm_predict.errors import SpredictError

log = logging.getLogger(__name__)


def described(error: Exception) -> str:
    """Word an error for the log. An unexpected error's message may quote a script, so it is left out."""
    if isinstance(error, SpredictError | OSError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.filename}, line {frame.lineno}"


class FaultLog:
    """Logs each fault once. Faults that differ only in their numbers are the same."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def note(self, fault: str) -> None:
        kind = re.sub(r"[\w,\[\]-]*\d[\w,\[\]-]*", "", fault)
        if kind not in self._logged:
            self._logged.add(kind)
            log.error("%s", fault)

    def clear(self) -> None:
        """The faults are over, so a return of one is news."""
        self._logged.clear()


class Chores:
    """Work that recurs."""

    def __init__(self) -> None:
        self._logs: defaultdict[str, FaultLog] = defaultdict(FaultLog)
        self._stop = threading.Event()
        self._faults: dict[str, str] = {}

    @property
    def faults(self) -> tuple[str, ...]:
        return tuple(fault for fault in self._faults.copy().values() if fault)

    def attempt(self, what: str, step: Callable[[], object]) -> bool:
        """Run a step and return whether it worked. A fault is logged only when it begins and when it ends."""
        fault = ""
        try:
            step()
        except Exception as error:
            fault = f"cannot {what}: {described(error)}"
        if fault and not self._stop.is_set():
            self._logs[what].note(fault)
        elif not fault and self._faults.get(what):
            self._logs[what].clear()
            log.info("can %s again", what)
        self._faults[what] = fault
        return not fault

    def repeat(self, chore: Callable[[], float]) -> threading.Thread:
        """Keep calling `chore` in a new thread. It returns the seconds to wait before the next call."""

        def loop() -> None:
            # Give up the service's high priority, which only its answers need. On Linux this
            # affects just this thread and the processes that it starts.
            os.setpriority(os.PRIO_PROCESS, 0, max(0, os.getpriority(os.PRIO_PROCESS, 0)))
            wait_s = 0.0
            while not self._stop.wait(wait_s):
                wait_s = chore()

        thread = threading.Thread(target=loop, name=chore.__name__, daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        self._stop.set()


class Overdue(Exception):
    """Of its own kind, so that no handler in the interrupted code takes it for a fault that it knows."""


@contextmanager
def interrupted_after(seconds: float) -> Iterator[None]:
    """Raise Overdue in the block once the time is up. Only the main thread can use this."""

    def interrupt(_: int, frame: FrameType | None) -> None:
        # An import must finish, or every later job would begin it again.
        if not any("importlib" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
            raise Overdue

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0)


def tell_systemd(env: Mapping[str, str], state: str) -> None:
    """Send a state of sd_notify(3), if systemd has started us."""
    if address := env.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            abstract = address.startswith("@")
            systemd.sendto(state.encode(), socket.MSG_DONTWAIT, f"\0{address[1:]}" if abstract else address)
