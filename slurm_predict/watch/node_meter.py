"""A process that only meters, on another of a job's nodes.

python -m slurm_predict.watch.node_meter RUN_FOLDER INVOCATION
"""

import os
import select
import signal
import sys
from pathlib import Path

from slurm_predict.measure.child import hold_signals
from slurm_predict.watch.other_nodes import READY
from slurm_predict.watch.recorder import Recorder

_JOB_ENDS = {signal.SIGCONT, signal.SIGTERM}  # Slurm sends both; `--signal=TERM` comes alone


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
