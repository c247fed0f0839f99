"""The processes of one node's sandbox: finding, freezing and ending them, and no others."""

import os
import signal
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slurm_predict.probe.kernel import namespace
from slurm_predict.probe.work_folder import Entrance

MARK = "SPREDICT_SANDBOX_OF"  # in the environment of all that the job starts
_SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"})
_DYING_S = 20


class Process(NamedTuple):
    parent: int
    program: str


class Members:
    """Those that carry the mark or share the overlay's mounts, and their descendants."""

    def __init__(self, entrance: Entrance) -> None:
        self._mark = os.fsencode(f"{MARK}={entrance.scratch}")
        self._mounts = namespace(entrance.holder, "mnt") if entrance.holder else None
        # While it is open, no later namespace can get its number.
        self._held = open(f"/proc/{entrance.holder}/ns/mnt", "rb") if entrance.holder else None  # noqa: SIM115

    def find(self) -> dict[int, Process]:
        everyone, marked = {}, []
        for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with suppress(OSError):  # it has ended, or is another user's
                program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
                parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
                everyone[pid] = Process(int(parent), program)
                if namespace(pid, "mnt") == self._mounts or self._is_marked(pid):
                    marked.append(pid)
        return {pid: everyone[pid] for pid in _with_descendants(marked, everyone)}

    def _is_marked(self, pid: int) -> bool:
        return self._mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")

    def freeze_shells(self, trainers: Collection[int]) -> None:
        """A stopped shell cannot run its next line, and its children go on."""
        members = self.find()
        spared = _with_descendants([pid for pid in trainers if pid in members], members)
        shells = [pid for pid, each in members.items() if each.program in _SHELLS and pid not in spared]
        _send(shells, signal.SIGSTOP)

    def end(self) -> None:
        """All are frozen before any is killed, so that none can react to another's death."""
        give_up = time.monotonic() + _DYING_S
        frozen: set[int] = set()
        while (members := self.find()) and time.monotonic() < give_up:
            _send(members, signal.SIGKILL if frozen.issuperset(members) else signal.SIGSTOP)
            frozen.update(members)
            time.sleep(0.01)

    def close(self) -> None:
        if self._held:
            self._held.close()


def only_shells(members: dict[int, Process]) -> bool:
    return all(each.program in (*_SHELLS, "sleep", "tee") for each in members.values())


def _with_descendants(roots: list[int], processes: dict[int, Process]) -> list[int]:
    """Parents before their children."""
    found = sorted(roots, key=lambda pid: processes[pid].parent in roots)
    for pid in found:
        found += [child for child, each in processes.items() if each.parent == pid and child not in found]
    return found


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
