"""A job's output as it appears: from a pipe, from its log, and from the files to which it redirects."""

import os
import re
import select
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from slurm_predict.watch.counters import MOST_LINE_CHARACTERS

_LINE_END = re.compile(rb"[\r\n]|\x08+")
_CHUNK, _MOST_FILES, _LINES_KEPT = 1 << 16, 16, 20
_NEW_FILE_BYTES = 4096  # a redirected log with no more than this in it is read from its start


class Lines:
    """Cuts a stream that arrives in arbitrary pieces into lines of bounded length."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[str]:
        *lines, rest = _LINE_END.split(self._unfinished + data)
        self._unfinished = rest[-MOST_LINE_CHARACTERS:]
        # A bar begins with its line break, so the newest one is always unfinished.
        if rest.endswith(b"]") and lines:
            lines.append(rest)
        return [line[-4 * MOST_LINE_CHARACTERS :].decode(errors="replace") for line in lines if line.strip()]


class Output:
    """`on_line` gets each line with the time at which it was read. Of a flood, only the end is read."""

    def __init__(self, on_line: Callable[[str, float], None], pipe: int | None = None) -> None:
        self._on_line, self._pipe = on_line, pipe
        self._files: dict[tuple[int, int], int] = {}
        self._lines: dict[int, Lines] = {}
        self.tail: deque[str] = deque(maxlen=_LINES_KEPT)

    def read_for(self, seconds: float) -> None:
        """Read the pipe for that long, and then the files."""
        until = time.monotonic() + seconds
        while self._pipe is not None and (left_s := until - time.monotonic()) > 0:
            if select.select([self._pipe], [], [], left_s)[0] and not self._take(self._pipe):
                time.sleep(left_s)
        self.read_files()

    def read_files(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                size, position = os.fstat(file).st_size, os.lseek(file, 0, os.SEEK_CUR)
                if size < position or size > position + _CHUNK:  # it was emptied, or is flooded
                    os.lseek(file, max(size - _CHUNK, 0), os.SEEK_SET)
                self._take(file)

    def follow(self, pids: Iterable[int]) -> None:
        """Also read the files to which those processes write their standard output and errors."""
        for pid in pids:
            for stream in (1, 2):
                self.follow_file(f"/proc/{pid}/fd/{stream}", new_bytes=_NEW_FILE_BYTES)

    def follow_file(self, path: str, new_bytes: int = 0) -> None:
        """What a file holds already may be an earlier run's, unless that is at most `new_bytes`."""
        with suppress(OSError):
            status = os.stat(path)
            key = status.st_dev, status.st_ino
            if not stat.S_ISREG(status.st_mode) or key in self._files:
                return
            if len(self._files) >= _MOST_FILES:  # the first two are the job's own log
                retired = self._files.pop(list(self._files)[2])
                self._lines.pop(retired, None)
                os.close(retired)
            self._files[key] = os.open(path, os.O_RDONLY)
            if status.st_size > new_bytes:
                os.lseek(self._files[key], status.st_size, os.SEEK_SET)

    def _take(self, source: int) -> bool:
        data, now = os.read(source, _CHUNK), time.time()
        for line in self._lines.setdefault(source, Lines()).feed(data):
            if not line.startswith("Traceback ("):
                self.tail.append(line[:MOST_LINE_CHARACTERS])
            self._on_line(line, now)
        return bool(data)

    def close(self) -> None:
        for source in (self._pipe, *self._files.values()):
            if source is not None:
                os.close(source)
