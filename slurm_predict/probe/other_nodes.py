"""A sandbox's keeper on every node of the job, started in the way that a meter's watcher is."""

import subprocess
import time
from collections.abc import Mapping, Sequence

from slurm_predict.errors import SlurmError
from slurm_predict.runs import other_nodes as watchers


class OtherNodes(watchers.OtherNodes):
    """`command` must print READY, and leave at the end of its input."""

    def __init__(self, env: Mapping[str, str], command: Sequence[str]) -> None:
        self.problem, self._steps = None, []
        inherited = (name for name in env if name.startswith(("SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES")))
        dropped = {name for name in inherited if not name.startswith(watchers._KEPT)}
        clean = {name: value for name, value in env.items() if name not in dropped}
        nodes = int(env["SLURM_JOB_NUM_NODES"])
        argv = ["srun", f"--jobid={env['SLURM_JOB_ID']}", f"--nodes={nodes}", f"--ntasks={nodes}"]
        try:
            watchers._check_version(clean)
            step = subprocess.Popen(
                [*argv, *watchers._OPTIONS.split(), *watchers._all_gpus(env), *command], env=clean, bufsize=0,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                start_new_session=True,
            )  # fmt: skip
            self._steps.append(step)
            watchers._await_ready(step, nodes, time.monotonic() + watchers._PATIENCE_S)
        except (SlurmError, OSError) as error:
            self.problem = str(error)
