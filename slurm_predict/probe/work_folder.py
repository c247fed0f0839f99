"""The folder through which the processes of one probe talk, and their messages. Every node sees it."""

import os
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from slurm_predict.measure.usage import Usage
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import frozen
from slurm_predict.runs.probe_record import Confinement, Probe
from slurm_predict.site.atomic_files import Format, make_folder, unique_name

T = TypeVar("T")
_ENTRY = "slurm_predict.probe.entry"
_MESSAGE = Format("probe-message", private=True)
_ABANDONED_AFTER_S = 60 * 86400  # a probe that was cancelled in the queue leaves its folder


@frozen
class ProbePlan:
    """The job as it was submitted, and how to probe it."""

    options: tuple[str, ...]
    script_path: str | None
    script_args: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    hints: Mapping[str, str]
    local: bool
    seconds: float  # how long to let it train
    patience_s: float  # how long to wait for the first step
    limit_s: float  # how long the whole probe may take
    yes: bool  # probe even where the kernel cannot keep the job from changing files
    awaited: bool  # someone waits for the result, and will remove the folder
    policy: Policy | None = None  # for the limit of the real job, if one follows


@frozen
class SandboxLayout:
    """What the sandbox of every node is built from."""

    places: tuple[str, ...]  # where the job may want to write
    forced: Mapping[str, str]  # variables that every process of the job gets
    local: bool
    deadline: float  # Unix time
    yes: bool
    script: str  # the script's name as the user gave it


@frozen
class Entrance:
    """The way into one node's sandbox."""

    confinement: Confinement
    scratch: Path
    holder: int | None = None  # the process whose namespaces are the overlay's
    notes: tuple[str, ...] = ()


@frozen
class Window:
    """The Unix times between which every node reports what its meter saw."""

    start: float
    first_step: float
    last_step: float


@frozen
class NodeReport:
    startup: Usage | None
    training: Usage | None
    notes: tuple[str, ...]


@frozen
class ProbeStatus:
    trained_s: float | None = None  # None until the first step
    result: Probe | None = None
    output: tuple[str, ...] = ()  # the job's last lines; given together with the result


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
        return _MESSAGE.read_record(self.folder / f"{name}.json", kind)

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
