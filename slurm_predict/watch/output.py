"""The probed job's output, from its pipe and from the files to which its processes redirect it."""

import os
import re
import select
import stat
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from slurm_predict.watch.counters import MOST_LINE_CHARACTERS, Bars

_LINE_END = re.compile(rb"[\r\n]|\x08+")
_CHUNK, _MOST_FILES, _LINES_KEPT = 1 << 16, 16, 20


class Output:
    def __init__(self, pipe: int, bars: Bars) -> None:
        self._pipe, self._bars = pipe, bars
        self._files: dict[tuple[int, int], int] = {}
        self._unfinished: dict[int, bytes] = {}
        self.tail: deque[str] = deque(maxlen=_LINES_KEPT)

    def read_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0:
            if select.select([self._pipe], [], [], left_s)[0] and not self._take(self._pipe):
                time.sleep(left_s)
        for file in self._files.values():
            if os.fstat(file).st_size > os.lseek(file, 0, os.SEEK_CUR) + _CHUNK:
                os.lseek(file, -_CHUNK, os.SEEK_END)
            self._take(file)

    def follow(self, pids: Iterable[int]) -> None:
        for path in (f"/proc/{pid}/fd/{stream}" for pid in pids for stream in (1, 2)):
            with suppress(OSError):
                status = os.stat(path)
                key = status.st_dev, status.st_ino
                if stat.S_ISREG(status.st_mode) and key not in self._files and len(self._files) < _MOST_FILES:
                    self._files[key] = os.open(path, os.O_RDONLY)
                    # What a log holds already may be an earlier run's.
                    os.lseek(self._files[key], status.st_size * (status.st_size > _CHUNK // 16), os.SEEK_SET)

    def _take(self, source: int) -> bool:
        data = os.read(source, _CHUNK)
        *lines, rest = _LINE_END.split(self._unfinished.get(source, b"") + data)
        self._unfinished[source] = rest[-MOST_LINE_CHARACTERS:]
        now = time.time()
        texts = [line.decode(errors="replace") for line in lines if line.strip()]
        self.tail.extend(text[:MOST_LINE_CHARACTERS] for text in texts if not text.startswith("Traceback ("))
        # A bar begins with its line break, so the newest one is always unfinished.
        for text in (
            *texts,
            *[rest.decode(errors="replace")] * (data[:1] in b"\r\b" and rest.endswith(b"]")),
        ):
            self._bars.read(text, now)
        return bool(data)

    def close(self) -> None:
        for source in (self._pipe, *self._files.values()):
            os.close(source)
