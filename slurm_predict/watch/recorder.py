"""One process's metering of a command, saved as it goes, since Slurm may end it without notice.

On each of a job's other nodes, `python -m slurm_predict.watch.recorder RUN_FOLDER INVOCATION` only meters.
"""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from slurm_predict.errors import SpredictError
from slurm_predict.measure.child import hold_signals
from slurm_predict.measure.meter import Meter
from slurm_predict.measure.progress import ProgressLog
from slurm_predict.measure.usage import NO_GPUS, Metering, Progress
from slurm_predict.records.frozen import replace
from slurm_predict.site.atomic_files import make_folder
from slurm_predict.watch import allocation
from slurm_predict.watch.metered import save_metering
from slurm_predict.watch.other_nodes import READY, OtherNodes

BATCH = "batch"  # the rank of the watcher beside a job's script
MOST_STORED_SPANS = 400  # for each device
_INTERVAL_S = 0.5
_SAVE_EVERY = 0.02  # of the time so far, within these bounds:
_LEAST_SAVE_S, _MOST_SAVE_S = 1.0, 60.0
_NODE_METER = (sys.executable, "-P", "-m", "slurm_predict.watch.recorder")
_JOB_ENDS = {signal.SIGCONT, signal.SIGTERM}  # Slurm sends both; `--signal=TERM` comes alone


def save_interval_s(elapsed_s: float) -> float:
    """A short job is saved often, and a long one spares the file system."""
    return min(max(elapsed_s * _SAVE_EVERY, _LEAST_SAVE_S), _MOST_SAVE_S)


class Recorder:
    """A context manager. With `all_nodes` it has the job's other nodes metered too.

    `run_folder` is None where nothing can be stored.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        run_folder: Path | None,
        invocation: str,
        rank: str,
        *,
        all_nodes: bool = False,
        ran_command: bool = True,
    ) -> None:
        self._env, self._folder, self._all_nodes = env, run_folder, all_nodes
        self._meter, self._log = Meter(env, _INTERVAL_S), ProgressLog()
        self._own_node = allocation.on_own_node(env)
        self._blank = Metering(invocation, self._meter.node, rank, 0, 0, ran_command=ran_command)
        self._unreached: str | None = None
        self._open, self._stopped = ExitStack(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self.meterings: list[Metering] = []  # as last saved
        self.unsaved: str | None = None  # why they could not be

    def _watch_other_nodes(self, folder: Path) -> str | None:
        """Returns why that failed, if it did."""
        try:
            make_folder(folder, private=True)
        except OSError as error:
            return str(error)
        others = OtherNodes(self._env, [*_NODE_METER, str(folder), self._blank.invocation])
        self._open.callback(others.stop)
        return others.problem

    def __enter__(self) -> Self:
        has_other_nodes = not self._own_node or sum(allocation.node_counts(self._env)) > 1
        if has_other_nodes and not self._all_nodes and self._blank.rank == BATCH:
            self._unreached = "only `submit --record` meters the job's other nodes"
        elif has_other_nodes and self._all_nodes:
            self._unreached = "the job's other nodes have no folder to report to"
            if self._folder:
                problem = self._watch_other_nodes(self._folder)
                self._unreached = problem and f"no meter could be started on the job's other nodes: {problem}"
        if self._own_node:
            self._open.enter_context(self._meter)
        else:
            self._meter.sample()
            self._meter.start = self._meter.end
        self._thread.start()
        return self

    def stop_clock(self) -> None:
        """The command has ended; progress may still be added."""
        self._meter.__exit__()

    def __exit__(self, *_: object) -> None:
        self.stop_clock()
        self._stopped.set()
        self._thread.join()
        self._save(finished=True)
        self._open.close()

    def add_progress(self, progress: Progress) -> None:
        self._log.add(progress, time.time())

    def _keep_saving(self) -> None:
        wait_s = 0.0
        while not self._stopped.wait(wait_s):
            self._save(finished=False)
            wait_s = save_interval_s(self._meter.end - self._meter.start)

    def _save(self, *, finished: bool) -> None:
        self._meter.sample()
        tracks, reasons = self._meter.so_far(MOST_STORED_SPANS)
        if self._env.get("SLURM_LOCALID", "0") != "0" and sum(bool(track.gpu) for track in tracks) != 1:
            # The node's first rank has the same devices in full. This only covers time that it missed.
            tracks, reasons = self._meter.so_far(MOST_STORED_SPANS // 20)
        frame = replace(self._blank, start=self._meter.start, end=self._meter.end, finished=finished)
        self.meterings = [replace(frame, tracks=tracks, not_measured=reasons, progress=self._log.history())]
        if self._unreached:
            gaps = {"cpu": reasons.get("cpu", self._unreached), "gpu": self._unreached}
            gaps |= {"gpu": NO_GPUS} if reasons.get("gpu") == NO_GPUS else {}
            others = replace(frame, node="other nodes", rank="unreached", ran_command=False)
            self.meterings.append(replace(others, not_measured=gaps))
        if self._folder is None:
            return
        try:
            for metering in self.meterings:
                save_metering(self._folder, metering)
            self.unsaved = None
        except (SpredictError, OSError) as error:
            self.unsaved = str(error)


def meter_node(run_folder: Path, invocation: str) -> None:
    """Meter until the end of standard input or of the job. Other signals are meant for the job's steps."""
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
    meter_node(Path(sys.argv[1]), sys.argv[2])
