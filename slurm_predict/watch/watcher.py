"""A process that only meters: beside a recorded job's script, or on another of a job's nodes.

    python -m slurm_predict.watch.watcher job METERINGS_FOLDER SHELL_PID 3>&1
    python -m slurm_predict.watch.watcher node RUN_FOLDER INVOCATION

Jobs wait in the queue while spredict is upgraded, so the first form must keep working.
"""

import os
import select
import shlex
import signal
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from slurm_predict.measure.child import hold_signals
from slurm_predict.measure.progress import ProgressScanner
from slurm_predict.records.metering import Progress
from slurm_predict.store.files import make_folder, unique_name
from slurm_predict.store.hook import hook_env
from slurm_predict.store.meterings import steps_folder
from slurm_predict.watch import allocation
from slurm_predict.watch.other_nodes import READY
from slurm_predict.watch.recorder import Recorder
from slurm_predict.watch.step_count import hooked_steps

_TO_THE_SHELL = 3
_JOB_ENDS = {signal.SIGCONT, signal.SIGTERM}  # Slurm sends both; `--signal=TERM` comes alone
_MOST_DELAY_S = 30
_MOST_READ_BYTES = 1 << 20  # of a job's output, each time


class _JobProgress:
    """Progress lines in the job's output files or, until one appears, the hook's counts."""

    def __init__(self, run_folder: Path, shell: int) -> None:
        self._folder, self._start, self._printed, self._done = run_folder, time.time(), False, 0
        files = {}
        for descriptor in (1, 2):
            with suppress(OSError):
                status = os.stat(path := f"/proc/{shell}/fd/{descriptor}")
                if stat.S_ISREG(status.st_mode) and status.st_ino not in files:
                    files[status.st_ino] = os.open(path, os.O_RDONLY)
                    os.lseek(files[status.st_ino], 0, os.SEEK_END)
        self._outputs = [(descriptor, ProgressScanner()) for descriptor in files.values()]

    def __call__(self, recorder: Recorder) -> None:
        with suppress(OSError):
            for descriptor, scanner in self._outputs:
                newest = max(
                    os.fstat(descriptor).st_size - _MOST_READ_BYTES, os.lseek(descriptor, 0, os.SEEK_CUR)
                )
                os.lseek(descriptor, newest, os.SEEK_SET)
                for progress in scanner.feed(os.read(descriptor, _MOST_READ_BYTES)):
                    self._printed = True
                    recorder.add_progress(progress)
            count = None if self._printed else hooked_steps(self._folder, self._start, time.time())
            if count and count.done > self._done:
                self._done = count.done
                recorder.add_progress(
                    Progress(count.done, count.total, count.samples, None, count.data_wait_s, count.last)
                )


def watch_job(meterings: Path, shell: int) -> None:
    """Tell the shell how to load the hook, and go on in the background until it has ended."""
    signal.alarm(_MOST_DELAY_S)  # the script is waiting for us, perhaps on a file system that hangs
    run_id = allocation.run_id(os.environ)
    if run_id is None or not meterings.is_dir():  # not on a file system that this node shares
        return
    folder = meterings / run_id
    make_folder(steps_folder(folder), private=True)
    progress = _JobProgress(folder, shell)
    os.write(_TO_THE_SHELL, os.fsencode(_loading_the_hook(steps_folder(folder))))
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    hold_signals()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    signal.alarm(_MOST_DELAY_S)
    with Recorder(os.environ, folder, unique_name(), "batch", all_nodes=True, before_save=progress):
        signal.alarm(0)
        os.close(_TO_THE_SHELL)
        while os.path.exists(f"/proc/{shell}/exe"):
            time.sleep(0.25)


def _loading_the_hook(folder: Path) -> str:
    added = hook_env(os.environ, folder)
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in added.items()]
    # This shell has read the user's own BASH_ENV already, and must not do so twice.
    startup = f'[ -z "${{BASH_VERSION-}}" ] || SPREDICT_BASH_ENV= . {shlex.quote(added["BASH_ENV"])}\n'
    return "".join([*exports, startup])


def watch_node(run_folder: Path, invocation: str) -> None:
    """Until the end of standard input or of the job. Other signals are meant for the job's own steps."""
    hold_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_ENDS)
    if not run_folder.is_dir():
        sys.exit(f"{os.uname().nodename} does not share {run_folder}")
    rank = f"node-{os.environ['SLURM_JOB_ID']}.{os.environ['SLURM_PROCID']}"
    with Recorder(os.environ, run_folder, invocation, rank, ran_command=False):
        os.write(1, READY)
        while not (select.select([0], [], [], 0.2)[0] or signal.sigpending() >= _JOB_ENDS):
            pass


if __name__ == "__main__":
    role, place, which = sys.argv[1:]
    if role == "job":
        watch_job(Path(place), int(which))
    else:
        watch_node(Path(place), which)
