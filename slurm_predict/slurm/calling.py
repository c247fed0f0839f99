"""Running Slurm's commands, always with a time limit."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from slurm_predict.errors import SlurmError, SlurmSilence

PATIENCE_S = 60.0
# Users' own defaults for these commands would filter or reshape what we read.
_USER_DEFAULTS = ("SINFO_", "SQUEUE_", "SACCT_", "SCONTROL_", "SCANCEL_", "SLURM_TIME_FORMAT")
_NOT_SET_UP = re.compile(r"configuration source|process configuration file|resolve_ctls|slurm\.conf")
_UNREACHABLE = re.compile(
    r"Unable to contact|Socket timed out|Zero Bytes|Connection (reset|timed out)|connection failure"
)


def query_env(env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the environment for a command whose output we parse, without the user's own output settings."""
    return {k: v for k, v in (os.environ if env is None else env).items() if not k.startswith(_USER_DEFAULTS)}


def sbatch_env(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for a call of sbatch. It tells a shim not to hand the call back to us."""
    return {**env, "SPREDICT_SBATCH": str(os.getpid())}


def run(
    argv: Sequence[str],
    *,
    timeout_s: float = PATIENCE_S,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    from_stderr: bool = False,
) -> str:
    """Run a command and return its output. If it fails, raise SlurmError with the command's own message."""
    try:
        done = subprocess.run(
            argv, input=stdin, capture_output=True, timeout=timeout_s, check=False, cwd=cwd,
            env=query_env() if env is None else env,
        )  # fmt: skip
    except FileNotFoundError as error:
        raise SlurmError(f"{argv[0]} is not on PATH; is Slurm installed here?") from error
    except OSError as error:
        raise SlurmError(f"cannot run {argv[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise SlurmSilence(f"{argv[0]} did not answer within {timeout_s:.2g} s") from error
    if done.returncode:
        raise _failure(argv[0], done.returncode, (done.stderr or done.stdout).decode(errors="replace"))
    return (done.stderr if from_stderr else done.stdout).decode(errors="replace")


def _failure(command: str, status: int, said: str) -> SlurmError:
    if _NOT_SET_UP.search(said):
        return SlurmError("Slurm's commands are installed, but this machine is not set up for a cluster")
    if "Munge" in said:
        return SlurmError("this machine cannot identify you to Slurm, since munge does not answer")
    if _UNREACHABLE.search(said):
        return SlurmSilence(f"Slurm did not answer {command}; its controller is down or busy")
    return SlurmError("; ".join(said.strip().splitlines()[-3:]) or f"{command} exited with status {status}")


@contextmanager
def signals_passed_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Forward the signals that ask us to stop to the child, for as long as the block runs."""
    before = {}
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            before[number] = signal.signal(number, lambda received, _: child.send_signal(received))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
