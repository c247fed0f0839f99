"""A watcher on every node of the allocation, in a step of its own that takes nothing from the job's."""

import re
import select
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from slurm_predict.errors import SlurmError
from slurm_predict.slurm.calling import run
from slurm_predict.watch.allocation import node_counts

READY = b"spredict-ready\n"
_PATIENCE_S = 20
# Before this release an overlapping step still counted against the CPUs and memory of the others.
_OVERLAPS_SINCE = (22, 5)
_OPTIONS = (
    "--job-name=spredict-meter --overlap --whole --ntasks-per-node=1 --gpu-bind=none "
    "--mpi=none --export=ALL --input=all --kill-on-bad-exit=0 --wait=0 --quiet --chdir=/"
)
# srun reads the job's own request from its variables, and would apply it to our step.
_KEPT = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTER", "SLURM_WORKING_CLUSTER")
_PER_TASK = re.compile(r"gres[:/]gpu[^,]*[:=](\d+)(?:,|$)")


class OtherNodes:
    """The watchers run from construction until `stop`, or until this process ends.

    `command` is one watcher. It must print READY, and leave at the end of its input.
    """

    def __init__(self, env: Mapping[str, str], command: Sequence[str]) -> None:
        self.problem: str | None = None
        self._steps: list[subprocess.Popen[bytes]] = []
        clean = {k: v for k, v in env.items() if k.startswith(_KEPT) or not k.startswith(("SLURM_", "SRUN_"))}
        clean.pop("CUDA_VISIBLE_DEVICES", None)
        deadline = time.monotonic() + _PATIENCE_S
        try:
            _check_version(clean)
            for nodes, options in _groups(env):
                argv = ["srun", f"--jobid={env['SLURM_JOB_ID']}", f"--nodes={nodes}", f"--ntasks={nodes}"]
                argv += _OPTIONS.split() + options
                step = subprocess.Popen(
                    [*argv, *command], env=clean, bufsize=0,
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                    start_new_session=True,
                )  # fmt: skip
                self._steps.append(step)
                _await_ready(step, nodes, deadline)
        except (SlurmError, OSError) as error:
            self.problem = str(error)

    def stop(self) -> None:
        """The end of their input tells the watchers to save and leave."""
        for step in self._steps:
            with suppress(subprocess.TimeoutExpired):
                step.communicate(timeout=1 if self.problem else _PATIENCE_S)
            step.kill()
            step.wait()


def _groups(env: Mapping[str, str]) -> Iterator[tuple[int, list[str]]]:
    """For each step, its number of nodes, and the options that give it those with the job's GPUs there."""
    counts = node_counts(env)
    # A step gets all the job's GPUs by default, unless the job asked for them by the task.
    newer = _PER_TASK.search(env.get("SLURM_TRES_PER_TASK", ""))
    per_task = newer[1] if newer else env.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    alike = re.findall(r"(\d+)(?:\(x(\d+)\))?", env.get("SLURM_TASKS_PER_NODE", ""))
    if len(counts) > 1:
        yield from ((nodes, [f"--het-group={at}"]) for at, nodes in enumerate(counts))
        return
    if not per_task.isdecimal() or not alike:
        yield from ((nodes, []) for nodes in counts)
        return
    first = 0
    for tasks, repeats in alike:
        nodes, gpus = int(repeats or 1), int(tasks) * int(per_task)
        # Slurm 22.05 refuses the first form, and 24.11 shares out the second unevenly.
        yield nodes, [f"--relative={first}", f"--gres=gpu:{gpus}" if newer else f"--gpus={gpus * nodes}"]
        first += nodes


def _check_version(env: Mapping[str, str]) -> None:
    release = re.search(r"(\d+)\.(\d+)", run(["srun", "--version"], timeout_s=_PATIENCE_S, env=env))
    if release and (int(release[1]), int(release[2])) < _OVERLAPS_SINCE:
        raise SlurmError("that needs Slurm 22.05; use `srun spredict run -- COMMAND`")


def _await_ready(step: subprocess.Popen[bytes], nodes: int, deadline: float) -> None:
    assert step.stdout
    said = b""
    while said.count(READY) < nodes:
        if not select.select([step.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise SlurmError(f"only {said.count(READY)} of {nodes} nodes answered within {_PATIENCE_S} s")
        if not (more := step.stdout.read(4096)):
            lines = said.replace(READY, b"").decode(errors="replace").strip().splitlines()
            raise SlurmError("; ".join(lines[:2]) or "srun ended at once")
        said += more
