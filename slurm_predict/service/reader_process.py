"""The process that reads users' scripts for the service. It runs as a user without rights in Slurm.

The service cannot start such a process again once it has given up root, so this one only supervises:
its workers do the reading, and one that crashes or overruns is replaced. For each script a worker gets
a connection of its own, so an answer that comes late goes nowhere.
"""

import gc
import json
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.records.codec import fields_of
from slurm_predict.script.reader import read_job
from slurm_predict.service import protocol
from slurm_predict.service.job_desc import submission_of

_WORKERS = 3  # no user gets more than one, so slow scripts do not hold up other users'
_UNUSED = ("submission", "origins", "arguments", "files", "shell", "shebang")
_MOST_S = 5
_MOST_GARBAGE = 20_000  # objects
_MOST_BYTES = 2 << 30  # it shares the machine with slurmctld


def describe(fields: protocol.Fields, site_dir: Path) -> dict[str, object]:
    try:
        job = read_job(submission_of(fields), site_dir=site_dir, open_files=False)
    except InputError as error:
        return {"refused": str(error)}
    return {"job": job}


def _slim(record: object) -> dict[str, object]:
    """Encode a record without its defaults and unused fields, since slurmctld waits while it is sent."""
    fields = fields_of(type(record))
    used = {name: item for name, item in vars(record).items() if name not in _UNUSED}
    return {name: item for name, item in used.items() if item != fields[name].default}


def _work(control: socket.socket, site_dir: Path) -> None:
    """Read one script for each connection that the service hands over, until it closes the control socket."""
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        signal.alarm(_MOST_S)  # the alarm kills this worker, even inside the parser's C code
        with socket.socket(fileno=descriptors[0]) as connection, suppress(OSError, ValueError):
            fields = protocol.receive(connection)
            try:
                answer = describe(fields, site_dir)
            except Exception as error:
                answer = {"fault": type(error).__name__}  # its message may quote the script
            connection.sendall(json.dumps(answer, default=_slim).encode() + b"\n")
        signal.alarm(0)
        if gc.get_count()[0] > _MOST_GARBAGE:
            gc.collect()


def _start_worker(control: socket.socket, site_dir: Path) -> None:
    if os.fork() == 0:
        try:
            _work(control, site_dir)
            os._exit(0)
        finally:
            os._exit(1)


def main(descriptor: int, site_dir: Path) -> None:
    control = socket.socket(fileno=descriptor)
    os.chdir("/")
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    describe({"script": protocol.WARM_UP_SCRIPT}, site_dir)  # workers inherit the loaded modules and tables
    gc.freeze()
    gc.disable()  # the workers collect garbage between scripts, when nobody is waiting
    for _ in range(_WORKERS):
        _start_worker(control, site_dir)
    with suppress(ChildProcessError):
        while True:
            _, status = os.wait()
            if status != 0:
                _start_worker(control, site_dir)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
