"""Running a command so that its input, output, signals and exit status are as if we were not there."""

import ctypes
import errno
import fcntl
import os
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from slurm_predict.measure.apart import PR_SET_PDEATHSIG
from slurm_predict.measure.progress import ProgressScanner
from slurm_predict.measure.usage import Progress

_CHUNK = 1 << 16
_MOST_HELD_BYTES = 1 << 20  # no pipe holds more, unless root raised fs.pipe-max-size
_NAMES = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM URG XCPU VTALRM PROF WINCH IO PWR"
RELAYED = {signal.Signals[f"SIG{name}"].value for name in _NAMES.split()}


class OutputTap:
    """Copies a command's output from `inlet` to `target`. If `target` is a terminal, so is `inlet`."""

    def __init__(self, target: int, on_progress: Callable[[Progress], None]) -> None:
        self._target, self._on_progress, self._scanner = target, on_progress, ProgressScanner()
        self._outlet, self.inlet = os.openpty() if os.isatty(target) else os.pipe()
        if os.isatty(self.inlet):
            modes = termios.tcgetattr(self.inlet)
            modes[1] &= ~termios.OPOST  # the real terminal translates line ends
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
            self.resize()
        self._woken, self._wake = os.pipe()
        self.thread = threading.Thread(target=self._pump, daemon=True)

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, size)

    def start(self) -> None:
        """Start copying. Call this once the command has been started, since it closes our copy of `inlet`."""
        os.close(self.inlet)
        self.thread.start()

    def finish(self) -> None:
        """Say that the command has ended. `thread` ends once all that it wrote has been passed on."""
        os.close(self._wake)

    def _pump(self) -> None:
        waiting = select.poll()
        for descriptor in (self._outlet, self._woken):
            waiting.register(descriptor, select.POLLIN)
        flowing = True
        while flowing and self._woken not in dict(waiting.poll()):
            flowing = self._copy() > 0
        # Pass on what is left in the pipe, but do not go on following a process that outlives the command.
        waiting.unregister(self._woken)
        left = _MOST_HELD_BYTES
        while flowing and left > 0 and waiting.poll(0):
            copied = self._copy()
            flowing, left = copied > 0, left - copied
        if flowing:  # the command left a process behind, which must still be able to write
            with suppress(OSError):
                subprocess.Popen(["cat"], stdin=self._outlet, stdout=self._target, stderr=subprocess.DEVNULL)
        os.close(self._outlet)  # if the reader has gone, this gives the command its SIGPIPE
        os.close(self._woken)

    def _copy(self) -> int:
        """Copy one chunk and return its size, or zero if the command or its reader has closed."""
        try:
            data = os.read(self._outlet, _CHUNK)
        except OSError:  # how a terminal reports the end
            return 0
        for progress in self._scanner.feed(data or b"\n"):
            self._on_progress(progress)
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._target, rest) :]
            except BlockingIOError:
                select.select([], [self._target], [])
            except BrokenPipeError:
                return 0
            except OSError:  # a full disk loses output, but must not end the command
                break
        return len(data)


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
