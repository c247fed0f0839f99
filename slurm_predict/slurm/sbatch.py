"""Calling sbatch on a user's behalf, so that they cannot tell the difference."""

import os
import re
import select
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from slurm_predict.errors import SlurmError
from slurm_predict.slurm.calling import sbatch_env, signals_passed_to
from slurm_predict.slurm.client import job_id_in

# The controller's verdicts. After any other failure, such as a socket that timed out, the job may exist.
_REFUSAL = re.compile(
    rb"Batch job submission failed: .*(limit|policy|Invalid|denied|permitted|Unspecified error|not available"
    rb"|[Rr]equested|specification|No partition|parameter too long|disabled|maintenance)"
    rb"|cli_filter plugin terminated"
)
_HELD_S = 1  # sbatch's messages are held back for no longer than this


class Refused(Exception):
    """sbatch has certainly created no job."""


def call_sbatch(
    args: Sequence[str],
    stdin: bytes | None,
    env: Mapping[str, str],
    on_output: Callable[[bytes], None],
    on_job_id: Callable[[str], None],
    *,
    is_last: bool,
) -> int:
    """Run sbatch and return its exit status, which is negative if a signal ended it.

    sbatch inherits every open descriptor. `stdin` is what we already took from standard input. The job's id
    is reported as soon as it is printed, since with --wait sbatch lives as long as the job. Unless the call
    is the last that will be tried, a definite refusal is raised as `Refused`, and not shown.
    """
    with ExitStack() as stack:
        script = None
        if stdin is not None:
            script = stack.enter_context(open(os.memfd_create("script"), "w+b"))
            script.write(stdin)
            script.seek(0)
        held = stack.enter_context(open(os.memfd_create("stderr"), "w+b"))
        messages = _HeldMessages(held)
        try:
            child = subprocess.Popen(
                ["sbatch", *args], stdin=script, stdout=subprocess.PIPE, stderr=None if is_last else held,
                env=sbatch_env(env), close_fds=False, bufsize=0,
            )  # fmt: skip
        except OSError as error:
            raise SlurmError(f"cannot run sbatch: {error.strerror}; without Slurm, use --local") from error
        with child, signals_passed_to(child):
            job_id = None
            while child.stdout and (line := _next_line(child.stdout, messages)):
                with suppress(OSError):  # a closed pipe must not end sbatch half way
                    on_output(line)
                if job_id is None and (job_id := job_id_in(line.decode(errors="replace"))):
                    on_job_id(job_id)
            status = child.wait()
        if status > 0 and job_id is None and _REFUSAL.search(said := messages.everything()):
            raise Refused(said.decode(errors="replace").splitlines()[0].removeprefix("sbatch: error: "))
        messages.show()
        return status


class _HeldMessages:
    """A copy of sbatch's stderr, which is passed on when asked."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor, self._shown = file.fileno(), 0

    def everything(self) -> bytes:
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def show(self) -> None:
        with suppress(OSError):
            self._shown += os.write(2, self.everything()[self._shown :])


def _next_line(stdout: IO[bytes], messages: _HeldMessages) -> bytes:
    while not select.select([stdout], [], [], _HELD_S)[0]:
        messages.show()
    if line := stdout.readline():
        messages.show()
    return line
