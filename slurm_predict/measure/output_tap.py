"""Passing a command's output on unchanged, while reading it for progress lines."""

import fcntl
import os
import select
import subprocess
import termios
import threading
from collections.abc import Callable
from contextlib import suppress

from slurm_predict.measure.progress import ProgressScanner
from slurm_predict.measure.usage import Progress

_CHUNK = 1 << 16
_MOST_HELD_BYTES = 1 << 20  # no pipe holds more, unless root raised fs.pipe-max-size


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
