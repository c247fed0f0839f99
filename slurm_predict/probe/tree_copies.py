"""Copying the small files of a tree, within limits."""

import os
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

MOST_FILE_BYTES, MOST_BYTES, MOST_ENTRIES, MOST_IN_A_FOLDER = 4 << 20, 128 << 20, 5000, 1000


def copy_small(
    source: Path, target: Path, *, link_the_rest: bool = False, without: Path | None = None
) -> None:
    """Folders nearest the top come first.

    With `link_the_rest`, whatever is not copied gets a link to the original.
    """
    room_bytes, room_entries = MOST_BYTES, MOST_ENTRIES
    waiting = [(source, target)]
    for folder, copy in waiting:
        with suppress(OSError):
            is_top = folder == source
            with os.scandir(folder) as listing:
                entries = list(listing if is_top else islice(listing, MOST_IN_A_FOLDER + 1))
            if not is_top and (len(entries) > min(MOST_IN_A_FOLDER, room_entries) or folder == without):
                copy.symlink_to(folder) if link_the_rest else copy.mkdir()
                continue
            copy.mkdir(parents=True, exist_ok=True)
            room_entries -= len(entries)
            for entry in entries:
                with suppress(OSError):
                    size = entry.stat(follow_symlinks=False).st_size
                    if entry.is_symlink():
                        (copy / entry.name).symlink_to(os.readlink(entry))
                    elif entry.is_dir():
                        waiting.append((Path(entry), copy / entry.name))
                    elif entry.is_file() and size <= min(MOST_FILE_BYTES, room_bytes):
                        room_bytes -= size
                        shutil.copy2(entry, copy / entry.name)
                    elif link_the_rest:
                        (copy / entry.name).symlink_to(entry.path)


def mirror(folder: Path, root: Path) -> Path:
    """A stand-in for a working folder that cannot be overlaid, from which `..` leads to the same files."""
    copy = root / folder.relative_to("/")
    copy_small(folder, copy, link_the_rest=True, without=root.parent)
    for real, stand_in in zip(folder.parents, copy.parents, strict=False):
        with suppress(OSError), os.scandir(real) as entries:
            for entry in islice(entries, MOST_IN_A_FOLDER):
                with suppress(FileExistsError):
                    (stand_in / entry.name).symlink_to(entry.path)
    return copy
