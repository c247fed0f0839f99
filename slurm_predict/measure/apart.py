"""Asking a sensor from a process of its own, since any call to a driver may hang or crash its caller."""

import ctypes
import gc
import os
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Generic, NamedTuple, NoReturn, TypeVar

from slurm_predict.errors import SpredictError
from slurm_predict.measure.usage import Gpu

MOST_DEVICE_W = 3000  # more than any one GPU or processor draws
T = TypeVar("T")
NVIDIA_DRIVER = "the NVIDIA driver"
PR_SET_PDEATHSIG = 1


class Unmeasurable(SpredictError):
    """A device cannot be read. The message is the reason that users see after "not measured"."""


class SensorReading(NamedTuple):
    """A device at one instant."""

    gpu: Gpu | None = None  # None for the node's processors
    most_w: float = MOST_DEVICE_W  # it cannot draw more
    counter_j: float | None = None  # energy since some earlier time
    power_w: float | None = None
    problem: str | None = None  # why both the counter and the power are unknown
    utilisation: float | None = None
    memory_utilisation: float | None = None
    memory_mib: float | None = None
    temperature_c: float | None = None
    throttle_reasons: tuple[str, ...] | None = None


class Unanswered(Unmeasurable):
    """The answer has not come yet. It may still be fetched by asking again."""


class Apart(Generic[T]):
    """Runs a generator in a forked process, which lives until `close` or the end of the calling thread."""

    def __init__(self, what: str, answers: Iterator[T]) -> None:
        self._what, self._is_asked = what, False
        self._failure: Unmeasurable | None = None
        try:
            self._pipe, far_end = Pipe()
            self._pid = os.fork()
        except OSError as error:
            raise Unmeasurable(f"cannot start a process to ask {what}: {error.strerror}") from error
        if self._pid == 0:
            _serve(far_end, what, answers)
        far_end.close()

    def ask(self, patience_s: float) -> T:
        """Return the generator's next value. Whatever goes wrong is raised as Unmeasurable."""
        if self._failure:
            raise Unmeasurable(str(self._failure))
        try:
            if not self._is_asked:
                self._pipe.send(None)
                self._is_asked = True
            if not self._pipe.poll(patience_s):
                raise Unanswered(f"{self._what} does not answer")
            answer: T | Unmeasurable = self._pipe.recv()
        except (OSError, EOFError):
            answer = Unmeasurable(f"{self._what} crashed the process that asked it")
        self._is_asked = False
        if isinstance(answer, Unmeasurable):
            self._failure = answer
            self.close()
            raise Unmeasurable(str(answer))
        return answer

    def close(self) -> None:
        """A process that is stuck in the kernel outlives even SIGKILL, so nobody waits for it."""
        if not self._pipe.closed:
            self._pipe.close()
            with suppress(OSError, RuntimeError):
                os.kill(self._pid, signal.SIGKILL)
                threading.Thread(target=_reap, args=[self._pid], daemon=True).start()


def ask_driver(question: Callable[[], T], patience_s: float = 5) -> T:
    """Call a function that uses NVML once, apart. Raises Unmeasurable."""
    with closing(Apart(NVIDIA_DRIVER, iter(question, object()))) as driver:
        return driver.ask(patience_s)


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _serve(pipe: Connection, what: str, answers: Iterator[object]) -> NoReturn:
    """Keep none of the job's files open, ignore its signals, and leave no core file in its folder."""
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.freeze()  # the parent's garbage must not be finalised here as well
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {pipe.fileno(), nowhere}:
            os.dup2(nowhere, descriptor)
        while True:
            pipe.recv()
            pipe.send(next(answers))
    except SpredictError as error:
        pipe.send(Unmeasurable(str(error)))
    except Exception as error:
        pipe.send(Unmeasurable(f"asking {what} failed: {type(error).__name__}: {error}"))
    finally:
        os._exit(0)
