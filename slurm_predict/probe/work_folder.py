"""The folder through which the processes of one probe talk. Every node sees it until the probe ends."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from slurm_predict.records.codec import decode
from slurm_predict.site.atomic_files import Format, make_folder, unique_name

T = TypeVar("T")
_ENTRY = "slurm_predict.probe.entry"
_MESSAGE = Format("probe-message", private=True)
_ABANDONED_AFTER_S = 60 * 86400  # a probe that was cancelled in the queue leaves its folder


class Work:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runner = folder / "run.py"
        self.batch_script = folder / "probe.sh"
        self.batch_output = folder / "probe.out"
        self.scripts = folder / "script"  # holds the copy of the user's script
        self.reports = folder / "reports"  # the step-counting hook reports here, so the job may write to it
        self.mirror = folder / "mirror"
        self.changes = folder / "changes"

    @classmethod
    def create(cls, state: Path) -> "Work":
        parent = state / "probing"
        make_folder(parent, private=True)
        for old in parent.iterdir():
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                    cls(old).remove()
        work = cls(parent / unique_name())
        for folder in (work.folder, work.scripts, work.reports):
            make_folder(folder, private=True)
        return work

    def put(self, name: str, message: object) -> None:
        _MESSAGE.write(self.folder / f"{name}.json", message)

    def get(self, name: str, kind: type[T]) -> T:
        return decode(kind, _MESSAGE.read(self.folder / f"{name}.json"))

    def every(self, pattern: str, kind: type[T]) -> list[T]:
        """Read the messages that match a pattern. Listing the folder makes NFS notice new files."""
        names = sorted(path.stem for path in self.folder.iterdir() if path.match(f"{pattern}.json"))
        return [self.get(name, kind) for name in names]

    def take(self, name: str, kind: type[T]) -> T:
        message = self.get(name, kind)
        (self.folder / f"{name}.json").unlink()
        return message

    def remove(self) -> None:
        remove_tree(self.folder)


def remove_tree(folder: Path) -> None:
    """Remove a folder, even if overlayfs or a job left parts without permissions. No link is followed."""
    waiting = [folder]
    for each in waiting:
        with suppress(OSError):
            each.chmod(0o700)
            waiting += [child for child in each.iterdir() if not child.is_symlink() and child.is_dir()]
    shutil.rmtree(folder, ignore_errors=True)


def runner() -> str:
    """The text of the program that `command` runs: it finds spredict where this process did."""
    path = [os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :]]
    home = str(Path(__file__).parents[2])
    return f"import sys\nsys.path[:] = {[*path, home]!a}\nfrom {_ENTRY} import main\nmain(sys.argv)\n"


def command(work: Work, role: str, *args: str) -> list[str]:
    """How each process of a probe is started, whatever the job does to its environment."""
    return [sys.executable, "-I", str(work.runner), role, *args]
