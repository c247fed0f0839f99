"""Calling sbatch on a user's behalf, so that they cannot tell the difference."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from slurm_predict.errors import SlurmError
from slurm_predict.slurm.calling import sbatch_env, signals_passed_to
from slurm_predict.slurm.client import job_id_in


def call_sbatch(
    args: Sequence[str],
    *,
    stdin: bytes | None,
    env: Mapping[str, str],
    on_output: Callable[[bytes], None],
    on_job_id: Callable[[str], None],
) -> int:
    """Run sbatch and return its exit status, which is negative if a signal ended it.

    sbatch inherits stderr and every open descriptor. `stdin` is what we already took from standard input. The
    job's id is reported as soon as it is printed, since with --wait sbatch lives as long as the job.
    """
    with ExitStack() as stack:
        script = None
        if stdin is not None:
            script = stack.enter_context(open(os.memfd_create("script"), "w+b"))
            script.write(stdin)
            script.seek(0)
        try:
            child = subprocess.Popen(
                ["sbatch", *args], stdin=script, stdout=subprocess.PIPE, env=sbatch_env(env), close_fds=False
            )
        except OSError as error:
            raise SlurmError(f"cannot run sbatch: {error.strerror}; without Slurm, use --local") from error
        with child, signals_passed_to(child):
            job_id = None
            for line in child.stdout or ():
                with suppress(OSError):  # a closed pipe must not end sbatch half way
                    on_output(line)
                if job_id is None and (job_id := job_id_in(line.decode(errors="replace"))):
                    on_job_id(job_id)
            return child.wait()
