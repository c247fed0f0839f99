"""Bounds on how long the service may be stuck: its own for one answer, and systemd's for all of it."""

import signal
import socket
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FrameType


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
