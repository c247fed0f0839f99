"""Digests of text and sizes of data, each at a bounded cost."""

import os
import stat
from pathlib import Path
from zlib import crc32

MOST_FILE_BYTES = 1 << 20
MOST_ENTRIES = 128  # looked at in one folder of data, with its subfolders


def digest(*values: object) -> str:
    """64 bits. It need not resist forgery, and importing hashlib would slow every submission."""
    data = ascii(values).encode()
    return f"{crc32(data):08x}{crc32(data[::-1]):08x}"


def file_text(path: Path) -> str:
    """Empty for what is no readable regular file. Of a very large one, its start and its size."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return ""
        with path.open("rb") as file:
            text = file.read(MOST_FILE_BYTES).decode(errors="replace")
    except (OSError, ValueError):
        return ""
    return text + f"\n{status.st_size}" * (status.st_size > MOST_FILE_BYTES)


def data_bytes(path: Path) -> int | None:
    """None if it is not there. Of a folder too large to walk, minus the bytes in a fixed sample."""
    try:
        status = path.stat()
        if not stat.S_ISDIR(status.st_mode):
            return status.st_size
        folders, size, left = [os.fspath(path)], 0, MOST_ENTRIES
        while folders:
            with os.scandir(folders.pop()) as found:
                for entry in found:
                    if (left := left - 1) < 0:
                        return -size - status.st_size - status.st_nlink
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        size += entry.stat().st_size
    except (OSError, ValueError):
        return None
    return size


def meaningful_lines(text: str) -> list[str]:
    """The lines of code or of a configuration, without empty lines and lines of comment."""
    lines = (line.rstrip() for line in text.split("\n"))
    return [line for line in lines if line and not line.lstrip().startswith("#")]


def code_digest(path: str) -> str:
    return digest(meaningful_lines(file_text(Path(path))))
