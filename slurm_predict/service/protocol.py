"""How the plugin reaches the service: a Unix socket that only Slurm's user can open.

Each connection carries one request and one answer. Both are `spredict/1 BYTES\\n` and then
`NAME=VALUE` pairs, each ended by a zero byte.
"""

import os
import pwd
import re
import socket
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from slurm_predict.errors import SpredictError
from slurm_predict.site.atomic_files import make_folder

MOST_REQUEST_BYTES = 1 << 20
_MOST_HEADER_BYTES = 32
_HEADER = re.compile(rb"spredict/1 (\d{1,8})\n")

Fields = Mapping[str, str]
# This script is read once at start-up, so that no user has to wait for modules and tables to load.
WARM_UP_SCRIPT = (
    "#!/bin/bash\ntorchrun train.py --model resnet50 --dataset imagenet --batch-size 32 --epochs 1\n"
)
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def message(fields: Fields) -> bytes:
    body = os.fsencode("".join([f"{name}={value}\0" for name, value in fields.items()]))
    return b"spredict/1 %d\n%s" % (len(body), body)


def receive(connection: socket.socket) -> Fields:
    """Read one message. Raises ValueError if it is malformed or cut short, or else OSError."""
    text = _more(connection)
    while b"\n" not in text and len(text) < _MOST_HEADER_BYTES:
        text += _more(connection)
    if not (header := _HEADER.match(text)) or int(header[1]) > MOST_REQUEST_BYTES:
        raise ValueError("not a message of spredict's plugin")
    end = header.end() + int(header[1])
    while len(text) < end:
        text += _more(connection)
    body = os.fsdecode(text[header.end() : end])
    pairs = [pair.partition("=") for pair in body.split("\0")[:-1]]
    return {name: value for name, _, value in pairs}


def _more(connection: socket.socket) -> bytes:
    if text := connection.recv(1 << 16):
        return text
    raise ValueError("the message is cut short")


def _answers(path: Path) -> bool:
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
        if _answers(path):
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
