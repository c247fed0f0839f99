"""Work that may fail or hang without costing the job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from slurm_predict.errors import SpredictError

PATIENCE_S = 20  # for a hung file system; Slurm's commands have a much shorter budget of their own


class _Late(BaseException):
    """Not an Exception, so that no handler on the way swallows it."""


@contextmanager
def optional(
    tell: Callable[[str], None], consequence: str, patience_s: float | None = PATIENCE_S
) -> Iterator[None]:
    """Any failure in the block becomes one line that ends with `consequence`."""
    try:
        with _alarm(patience_s):
            yield
        return
    except _Late:
        cause = f"no answer within {patience_s} s"
    except SpredictError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    with suppress(Exception):
        tell(f"{' '.join(cause.split())}; {consequence}")


@contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not seconds or not is_main_thread or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def ring(*_: object) -> None:
        raise _Late

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
