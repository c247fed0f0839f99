"""Writing to the hook's folder, where each Python notes which of the user's own files it has loaded.

Every Python of the job imports this as it exits, so it imports little.
"""

from __future__ import annotations

import _thread
import os
import sys
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PATIENCE_S, LAST_PATIENCE_S = 0.02, 5.0
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_NOT_THE_USERS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_PYTORCHS = ("torch", "_remote_module_non_scriptable")  # it writes some modules to temporary folders
_MOST_FILES, _MOST_NOTES = 300, 200


class Writer:
    """Writes from a thread that `threading` does not list, so that a hung file system holds no step up."""

    def __init__(self) -> None:
        self._busy = _thread.allocate_lock()

    def attempt(self, write: Callable[[], None], *, is_last: bool) -> None:
        """While an earlier write hangs, only the last one waits for its turn."""
        patience_s = LAST_PATIENCE_S if is_last else PATIENCE_S
        if not self._busy.acquire(timeout=patience_s if is_last else 0):
            return
        try:
            _thread.start_new_thread(self._run, (write,))
        except RuntimeError:  # no thread is to be had, as when Python 3.12 exits
            self._run(write)
        if self._busy.acquire(timeout=patience_s):
            self._busy.release()

    def _run(self, write: Callable[[], None]) -> None:
        try:  # noqa: SIM105 (contextlib would slow every exit)
            write()
        except Exception:  # a full disk may have room again by the next report
            pass
        self._busy.release()


def write_record(path: str, kind: str, data: dict[str, object]) -> None:
    import json

    temporary = os.path.join(os.path.dirname(path), f".{kind}-{os.uname().nodename}-{os.getpid()}.tmp")
    with open(temporary, "wb") as file:
        file.write(json.dumps({"format": kind, "version": 1, "data": data}).encode())
    os.replace(temporary, path)


def stated_rank() -> int:
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0)


def file_of(module: object) -> str:
    """A module's `__file__`, read in a way that does not make a lazy module load."""
    fields = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
    file = fields.get("__file__")
    return file if isinstance(file, str) else ""


def _own_files() -> list[str]:
    """The main script comes first."""
    modules = sys.modules.copy()
    files = [file_of(module) for name, module in modules.items() if name.split(".")[0] not in _PYTORCHS]
    files = sorted(file for file in files if file.endswith(".py"))
    # By the time that Python exits, it has taken `__file__` from the main script.
    script = getattr(modules["__main__"].__loader__, "path", "")
    is_a_command = os.path.dirname(script).endswith("bin") and not script.endswith(".py")  # such as pip
    if script and not is_a_command:
        files.insert(0, script)
    own = (file for file in files if not file.startswith(_NOT_THE_USERS) and "-packages/" not in file)
    return list(dict.fromkeys(map(os.path.abspath, own)))[:_MOST_FILES]


def note_modules(folder: str, started: float, *, at_exit: bool) -> None:
    """A note is named by its contents, so a script that starts one program very often leaves only one."""
    copy = os.environ.get("SPREDICT_MIRROR", "")  # where a probe works in a copy of the job's folder
    files, failed = [file.removeprefix(copy) for file in _own_files()], hasattr(sys, "last_value")
    contents = ascii((files, failed, os.environ.get("SLURM_RESTART_COUNT")))
    path = os.path.join(folder, f"modules-{zlib.crc32(contents.encode()):08x}.json")

    def write() -> None:
        if not os.path.exists(path) and (not at_exit or len(os.listdir(folder)) < _MOST_NOTES):
            write_record(path, "hook-modules", {"started": started, "files": files, "failed": failed})

    if files:
        Writer().attempt(write, is_last=at_exit)
