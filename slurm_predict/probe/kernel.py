"""The Linux system calls that Python 3.11 does not offer. Each raises OSError."""

import ctypes
import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
# A remount in a user namespace must repeat these, and they go by these names in mountinfo.
LOCKED_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8, "nosymfollow": 256}

# Landlock. The calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
WRITE_FILES = 1 << 1 | 1 << 14  # write and truncate
WRITE_ALL = WRITE_FILES | sum(1 << bit for bit in range(4, 14))  # also remove, make and move
_SCOPE_SIGNALS, _NO_NEW_PRIVILEGES = 2, 38
STOPS_TRUNCATION, STOPS_SIGNALS = 3, 6  # the versions that came with Linux 6.2 and 6.12

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, what: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "unshare")


def join_namespaces(pid: int) -> None:
    """Move into the mounts of another process, and into its user namespace if that differs from ours."""
    names = [name for name in ("user", "mnt") if namespace(pid, name) != namespace(os.getpid(), name)]
    if "mnt" not in names:
        raise OSError(f"process {pid} holds no sandbox")
    for descriptor in [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in names]:
        _checked(_libc.setns(descriptor, 0), "setns")
        os.close(descriptor)


def namespace(pid: int, name: str) -> str:
    return os.readlink(f"/proc/{pid}/ns/{name}")


def mount(source: str | Path, target: str | Path, flags: int = 0, kind: str = "", options: str = "") -> None:
    words = os.fsencode(source), os.fsencode(target), kind.encode() or None
    _checked(_libc.mount(*words, ctypes.c_ulong(flags), os.fsencode(options) or None), f"mount on {target}")


def _call(number: int, *args: int | bytes | None) -> int:
    wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    return _checked(_libc.syscall(ctypes.c_long(number), *wide), "Landlock")


def landlock_version() -> int:
    """The version of Landlock's interface, or 0 if the kernel has none."""
    with suppress(OSError):
        return _call(_CREATE_RULESET, None, 0, 1)
    return 0


def landlock(writable: Mapping[Path, int] | None) -> None:
    """For this process and its descendants: no writes but those, and no signals to any other process.

    With None, writes are left alone.
    """
    scopes = _SCOPE_SIGNALS if landlock_version() >= STOPS_SIGNALS else 0
    if writable is None and not scopes:
        return
    handled = struct.pack("=QQQ", 0 if writable is None else WRITE_ALL, 0, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    for folder, rights in (writable or {}).items():
        with suppress(FileNotFoundError):
            _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, os.open(folder, os.O_PATH)), 0)
    if writable is not None:  # in the overlay's namespace we have the privilege that does instead
        _checked(_libc.prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVILEGES, 1, 0, 0, 0))), "prctl")
    _call(_RESTRICT_SELF, ruleset, 0)
