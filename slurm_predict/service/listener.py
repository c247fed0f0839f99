"""The Unix socket, which only Slurm's user can open."""

import os
import pwd
import socket
import stat
import struct
from pathlib import Path

from slurm_predict.errors import SpredictError
from slurm_predict.site.atomic_files import make_folder

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def answers(path: Path) -> bool:
    """Tell whether anything listens on the socket. Raises PermissionError if the caller may not connect."""
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(1)
        try:
            client.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:  # its backlog is full
            pass
    return True


def listen(path: Path, owner: pwd.struct_passwd) -> socket.socket:
    make_folder(path.parent)
    if path.parent.stat().st_mode & stat.S_IWOTH:
        raise SpredictError(f"anyone could replace a socket in {path.parent}; choose another folder for it")
    if os.path.lexists(path):
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise SpredictError(f"{path} exists and is not a socket")
        if answers(path):
            raise SpredictError(f"a service is running already at {path}")
        path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o177)
    try:
        listener.bind(str(path))
    except OSError as error:
        listener.close()
        raise SpredictError(f"cannot listen at {path}: {error.strerror}") from error
    finally:
        os.umask(umask)
    os.chown(path, owner.pw_uid, -1, follow_symlinks=False)
    listener.listen(16)
    return listener


def from_slurm(connection: socket.socket) -> bool:
    """Tell whether the peer is root or our own user, in case someone has loosened the socket's mode."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, _ = _CREDENTIALS.unpack(credentials)
    return uid in (0, os.geteuid())


def abandoned(connection: socket.socket) -> bool:
    """Whether the plugin has stopped waiting."""
    timeout_s = connection.gettimeout()
    connection.setblocking(False)
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    finally:
        connection.settimeout(timeout_s)
