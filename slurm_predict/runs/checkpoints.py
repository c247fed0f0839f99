"""Whether a training would start from a checkpoint. If so, what it takes says little of a fresh start."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

MOST_ENTRIES, MOST_DEPTH = 3000, 4  # looked at below one folder
_CHECKPOINT = re.compile(r".*\.(pt|pth|ckpt|tar|h5|keras|pkl|index)|(checkpoint|ckpt|step|iter)[-_]?\d+")
_USUAL_FOLDER = re.compile(r"(checkpoints?|ckpts?|weights|backup|saved?(_models)?)?")


def checkpoints(cwd: Path, named: Collection[str]) -> list[tuple[str, int]]:
    """Each with its time. `named` are the places or run names that the job gives, perhaps unknown in part."""
    found = {path for name in named for path in _below(os.fspath(cwd / name))}
    labels = {os.path.basename(name.rstrip("/")) for name in named}
    for path in _below(os.fspath(cwd)):
        folder = os.path.dirname(os.path.relpath(path, cwd))
        if not named or _USUAL_FOLDER.fullmatch(folder) or labels.intersection(folder.split("/")):
            found.add(path)
    stamps = []
    for path in sorted(found):
        with suppress(OSError):
            stamps.append((path, os.stat(path).st_mtime_ns))
    return stamps


def _below(top: str) -> Iterator[str]:
    if _CHECKPOINT.fullmatch(os.path.basename(top)):
        yield top
    folders, left = [(top, 1)], MOST_ENTRIES
    for folder, depth in folders:
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in islice(entries, min(left, MOST_ENTRIES // 3)):
                left -= 1
                if _CHECKPOINT.fullmatch(entry.name):
                    yield entry.path
                elif depth < MOST_DEPTH and not entry.name.startswith((".", "__")) and entry.is_dir():
                    folders.append((entry.path, depth + 1))
        if left <= 0:
            return
