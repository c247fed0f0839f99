"""Running a command so that its input, output, signals and exit status are as if we were not there."""

import ctypes
import errno
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from slurm_predict.measure.apart import PR_SET_PDEATHSIG
from slurm_predict.measure.output_tap import OutputTap
from slurm_predict.measure.usage import Progress

_NAMES = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM URG XCPU VTALRM PROF WINCH IO PWR"
RELAYED = {signal.Signals[f"SIG{name}"].value for name in _NAMES.split()}
RELAYED.update(range(signal.SIGRTMIN, signal.SIGRTMAX + 1))
_BROADCAST_TAKES_S = 0.1


def hold_signals() -> set[int]:
    """Block the signals that we relay, and return those blocked before. Call it before threads start."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, {*RELAYED, signal.SIGCHLD}))


class _Witness:
    """Tells a signal for us alone from one that reached the command too.

    A terminal signals the whole process group, and Slurm the whole step. Relaying those would deliver
    them twice, and a second SIGINT or SIGUSR1 aborts a program that was saving its state. The witness
    is an idle process beside us with all signals blocked, so that /proc lists those that it was sent.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._seen: set[int] = set()
        self._replace()

    def saw(self, number: int) -> bool:
        """Tell whether the witness got this signal too, allowing a moment for it to arrive."""
        deadline = time.monotonic() + _BROADCAST_TAKES_S
        while number not in self._seen and time.monotonic() < deadline:
            time.sleep(0.005)
            if _pending(self._process):
                self._replace()
        seen = number in self._seen
        self._seen.discard(number)
        return seen

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _replace(self) -> None:
        """Note the witness's pending signals and start a new witness, since they cannot be cleared."""
        fresh, quiet = None, subprocess.DEVNULL
        with suppress(OSError):
            fresh = subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        self._seen |= _pending(self._process)
        self.close()
        self._process = fresh


def _pending(process: subprocess.Popen[bytes] | None) -> set[int]:
    """Read from /proc which of the relayed signals are waiting to be delivered to a process."""
    if process is None:
        return set()
    try:
        status = Path(f"/proc/{process.pid}/status").read_text()
    except OSError:
        return set()
    match = re.search(r"ShdPnd:\s*(\w+)", status)
    mask = int(match[1], 16) if match else 0
    return {number for number in RELAYED if mask & (1 << (number - 1))}


class Child:
    """A running command. `blocked` is the result of `hold_signals`. Raises OSError if it cannot start."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        blocked: set[int],
        on_progress: Callable[[Progress], None],
    ) -> None:
        # A stream that was closed when we started is None, and gets no tap.
        stdout_tap = OutputTap(1, on_progress) if sys.__stdout__ else None
        if not sys.__stderr__:
            stderr_tap = None
        elif stdout_tap and os.path.sameopenfile(1, 2):
            stderr_tap = stdout_tap  # streams that go to the same place share a tap, to keep their order
        else:
            stderr_tap = OutputTap(2, on_progress)
        self._taps = [tap for tap in dict.fromkeys((stdout_tap, stderr_tap)) if tap]
        stdout = stdout_tap.inlet if stdout_tap else None
        stderr = stderr_tap.inlet if stderr_tap else None
        prctl = ctypes.CDLL(None).prctl

        def prepare() -> None:
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # we cannot relay SIGKILL, so the kernel does it
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

        def spawn(words: Sequence[str]) -> subprocess.Popen[bytes]:
            # Descriptors stay open, since MPI reaches its launcher through one.
            return subprocess.Popen(
                words, env=env, stdout=stdout, stderr=stderr, close_fds=False,
                preexec_fn=prepare,  # noqa: PLW1509 (it takes no lock that a thread could hold)
            )  # fmt: skip

        try:
            self._process = spawn(argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # It is a script without a #! line, which a shell would run with sh.
            self._process = spawn(["/bin/sh", shutil.which(argv[0]) or argv[0], *argv[1:]])
        self._witness = _Witness()
        for tap in self._taps:
            tap.start()

    def wait(self) -> int:
        """Relay signals until the command ends. Returns its status, negative if a signal ended it."""
        while (status := self._process.poll()) is None:
            received = signal.sigtimedwait({*RELAYED, signal.SIGCHLD}, 1)
            if received and received.si_signo != signal.SIGCHLD:
                self._relay(received.si_signo)
        self._witness.close()
        for tap in self._taps:
            tap.finish()
        return status

    def drain(self) -> None:
        """Wait until all output has been passed on, or its reader is stuck and someone asks us to end."""
        for tap in self._taps:
            tap.thread.join(1)
            while tap.thread.is_alive() and not signal.sigpending() & {signal.SIGINT, signal.SIGTERM}:
                tap.thread.join(0.1)

    def _relay(self, number: int) -> None:
        if number == signal.SIGWINCH:
            for tap in self._taps:
                tap.resize()
        with suppress(ProcessLookupError, PermissionError):
            if not self._witness.saw(number) or os.getpgid(self._process.pid) != os.getpgrp():
                self._process.send_signal(number)


def exit_like(status: int) -> NoReturn:
    """End this process as the command ended."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would overwrite the command's
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    raise SystemExit(status if status >= 0 else 128 - status)
