"""Inside the sandbox: stands in for a command by handing its arguments and streams to the broker."""

import json
import os
import socket
from collections.abc import Sequence


def shim(address: str, argv: Sequence[str]) -> int:
    with socket.socket(socket.AF_UNIX) as broker:
        cwd = os.getcwd()
        os.chdir(os.path.dirname(address))  # a socket's name is limited to 107 bytes
        broker.connect(os.path.basename(address))
        socket.send_fds(broker, [b"\n"], [0, 1, 2])
        broker.sendall(json.dumps({"argv": argv, "cwd": cwd, "env": dict(os.environ)}).encode() + b"\n")
        answer = json.loads(broker.makefile("rb").readline() or b'{"status": 1}')
    if "command" in answer:
        os.chdir(answer["cwd"])
        os.execvp(answer["command"][0], answer["command"])
    return int(answer["status"])
