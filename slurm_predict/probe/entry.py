"""Where each process of a probe begins: it takes up the role that its command line names."""

import json
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from slurm_predict.errors import SpredictError


def main(argv: Sequence[str]) -> None:
    file, role, *args = argv
    try:
        sys.exit(_play(Path(file).parent, role, args))
    except (SpredictError, OSError) as error:
        sys.exit(f"spredict: {error}")


def _play(folder: Path, role: str, args: list[str]) -> int:
    """Each role imports only its own part, since tasks and shims start often."""
    if role == "shim":
        return _shim(args[0], args[1:])
    from slurm_predict.probe.work_folder import Work

    work, node = Work(folder), os.environ.get("SLURMD_NODENAME", "local")
    if role == "task":
        from slurm_predict.probe.sandbox import enter

        origin, cwd, changes, *argv = args
        enter(work, node, cwd, changes if origin != node else "", argv)
    if role == "guard":
        from slurm_predict.probe.sandbox import guard

        guard(work, node, Path(args[0]), args[1])
    elif role == "node":
        from slurm_predict.probe.probe_node import keep_other_node

        keep_other_node(work, node, *args)
    else:
        from slurm_predict.probe.supervisor import supervise

        supervise(work, node)
    return 0


def _shim(address: str, argv: Sequence[str]) -> int:
    """Inside the sandbox: stands in for a command by handing its arguments and streams to the broker."""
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
