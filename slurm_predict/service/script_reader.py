"""The service's end of the process that reads scripts."""

import json
import os
import pwd
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.records.codec import decode, encode
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Submission
from slurm_predict.service import protocol
from slurm_predict.service.job_desc import submission_of, with_terms

_MOST_ANSWER_BYTES = 1 << 20
_START_S = 60
_NOT_OF_THE_JOB = ("wait_ms", "site_most_time")
_NO_SUBMISSION = encode(Submission((), None, (), b"", Path("/"), {}))  # the reader sends none back


class ScriptReader:
    def __init__(self, user: pwd.struct_passwd, site_dir: Path) -> None:
        """Start the reader as `user`. This must happen before the service gives up root's rights."""
        self._last: tuple[protocol.Fields, Job] | None = None
        self._unanswered: dict[str, socket.socket] = {}  # by user: the connection of a script being read
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        is_other_user = os.geteuid() != user.pw_uid
        module = f"{__package__}.reader_process"
        argv = [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(site_dir)]
        env = {name: os.environ[name] for name in ("PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
        cannot = f"user {user.pw_name} cannot run the script reader; let it read {sys.prefix} and {site_dir}"
        try:
            with theirs:
                self._process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=env,
                    start_new_session=True,
                    user=user.pw_uid if is_other_user else None,
                    group=user.pw_gid if is_other_user else None,
                    extra_groups=[] if is_other_user else None,
                )
            # Linux may share the CPU out by session, and the reader's new session lacks our priority.
            with suppress(OSError):
                niceness = os.getpriority(os.PRIO_PROCESS, 0)
                Path(f"/proc/{self._process.pid}/autogroup").write_text(str(niceness))
            self._control.setblocking(False)
            self.sample = self.read({"script": protocol.WARM_UP_SCRIPT}, _START_S)
        except (OSError, ValueError) as error:
            self._control.close()
            raise SpredictError(cannot) from error

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def read(self, fields: protocol.Fields, wait_s: float) -> Job:
        """Have the script read. An InputError is for the job's owner; other errors are the reader's."""
        fields = {name: value for name, value in fields.items() if name not in _NOT_OF_THE_JOB}
        if self._last is None or self._last[0] != fields:  # a loop often submits the same job many times
            self._last = fields, self._ask(fields, wait_s)
        return self._last[1]

    def _ask(self, fields: protocol.Fields, wait_s: float) -> Job:
        deadline = time.monotonic() + wait_s
        request, text, user = protocol.message(fields), b"", fields.get("user_id", "")
        self._forget_answered()
        if user in self._unanswered:
            raise TimeoutError("an earlier script of that user is still being read")
        ours, theirs = socket.socketpair()
        self._unanswered[user] = ours
        ours.settimeout(max(wait_s, 1e-3))
        with theirs:
            # The request is sent before the socket is handed over, so that the worker wakes only once.
            sent = ours.send(request)
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        if sent < len(request):
            ours.sendall(request[sent:])
        while not text.endswith(b"\n"):
            ours.settimeout(max(deadline - time.monotonic(), 1e-3))
            if not (more := ours.recv(1 << 16)):
                break
            text += more
            if len(text) > _MOST_ANSWER_BYTES:
                raise ValueError("the reader's answer is too long")
        self._unanswered.pop(user).close()
        answer = json.loads(text)
        if "refused" in answer:
            raise InputError(str(answer["refused"]))
        if "job" not in answer:
            raise SpredictError(f"the script reader failed with {str(answer.get('fault'))[:80]!r}")
        job = decode(Job, answer["job"] | {"submission": _NO_SUBMISSION})
        return with_terms(replace(job, submission=submission_of(fields)), fields)

    def _forget_answered(self) -> None:
        for user, connection in list(self._unanswered.items()):
            if select.select([connection], [], [], 0)[0]:
                self._unanswered.pop(user).close()

    def close(self) -> None:
        """End the reader by closing its socket. It belongs to another user, so we cannot send it a signal."""
        for connection in (self._control, *self._unanswered.values()):
            connection.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired as error:
            raise SpredictError(f"the script reader (process {self._process.pid}) does not end") from error
