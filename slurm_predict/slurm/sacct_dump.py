"""Reads a saved sacct dump, gzipped or not. It is read as a stream, since it may be of any length."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, cast

from slurm_predict.errors import InputError
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.slurm.sacct import read_slices
from slurm_predict.slurm.sacct_rows import DumpHeader

MOST_LINE_CHARS = 4 << 20
_LINES_PER_STEP = 20_000  # the progress bar moves after this many lines
_OTHER_PACKERS = {b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd"}

Show = Callable[[float, float | None], None]


def read_dump(
    path: Path, on_bad: Callable[[InputError], None], show: Show = lambda done, total: None
) -> Iterator[Iterator[AccountedJob]]:
    """Yield the slices of each dump that was joined into the file, since two may name one job differently.

    A new dump begins where the columns change. The path `-` means standard input.
    """
    for _, part in groupby(_headed(path, on_bad, show), key=lambda pair: pair[0].names):
        yield (row for _, row in part)


def _headed(
    path: Path, on_bad: Callable[[InputError], None], show: Show
) -> Iterator[tuple[DumpHeader, AccountedJob]]:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size if file.seekable() else None

            def step() -> None:
                show(file.tell() if size else 0, size)

            yield from read_slices(_lines(_text(file, name), name, on_bad, step), name, on_bad)
    except OSError as error:
        raise InputError(error.strerror or str(error), name) from error
    except (EOFError, zlib.error) as error:
        raise InputError("the gzip file is cut short or damaged", name) from error


def _text(file: BinaryIO, name: str) -> io.TextIOWrapper:
    stream = cast(io.BufferedReader, file)
    if packer := _OTHER_PACKERS.get(stream.peek(4)[:4]):
        raise InputError(f"packed with {packer}; give sacct's text, plain or gzipped", name)
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = cast(io.BufferedReader, gzip.GzipFile(fileobj=file))
    return io.TextIOWrapper(stream, "utf-8-sig", errors="replace")


def _lines(
    text: io.TextIOWrapper, name: str, on_bad: Callable[[InputError], None], step: Callable[[], None]
) -> Iterator[str]:
    """Yield each line without its end. A line that is too long is reported and replaced by an empty one."""
    number = 0
    try:
        while line := text.readline(MOST_LINE_CHARS):
            number += 1
            if len(line) == MOST_LINE_CHARS and line[-1] != "\n":
                error = InputError(f"longer than the limit of {MOST_LINE_CHARS:,} characters", name, number)
                if number == 1:
                    raise error
                on_bad(error)
                while line and line[-1] != "\n":
                    line = text.readline(MOST_LINE_CHARS)
                line = ""
            if number % _LINES_PER_STEP == 0:
                step()
            yield line.removesuffix("\n")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        if not number:
            raise
        on_bad(InputError("the gzip file is cut short or damaged; the rest cannot be read", name, number + 1))
