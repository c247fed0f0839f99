"""An `srun` of the job's, rewritten so that its tasks run in the sandbox and Slurm writes no file for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.script.sbatch_options import OptionTable, is_option

# As in script/sbatch_options.py. Any other long option is taken to need a value.
_SRUN = OptionTable("""
account/A= bcast? begin/b= chdir/D= clusters/M= compress? constraint/C= contiguous core-spec/S=
cpus-per-task/c= dependency/d= disable-status/X distribution/m= epilog= error/e= exact exclude/x= exclusive?
export= extra-node-info/B= gpus/G= help/h hold/H immediate/I? input/i= job-name/J= jobid=
kill-on-bad-exit/K? label/l licenses/L= mail-type= mail-user= mem= multi-prog nice? no-allocate/Z no-kill/k?
nodefile/F= nodelist/w= nodes/N= ntasks/n= output/o= overcommit/O overlap? oversubscribe/s partition/p=
preserve-env/E prolog= propagate? pty? qos/q= quiet/Q quit-on-interrupt reboot relative/r= resv-ports?
send-libs? spread-job task-epilog= task-prolog= test-only threads/T= time/t= unbuffered/u usage
use-min-nodes verbose/v version/V wait/W= whole x11? consolidate-segments external-launcher oom-kill-step?
spread-segments wait-for-children container= container-entrypoint container-entrypoint-log
container-mount-home container-readonly container-remap-root container-writable no-container-entrypoint
no-container-mount-home no-container-remap-root
""")
# Slurm's own daemons would carry these out, outside the sandbox.
_DROPPED = frozenset({
    "bcast", "chdir", "clusters", "container-save", "epilog", "error", "input", "jobid", "mail-type",
    "mail-user", "no-allocate", "output", "prolog", "pty", "send-libs", "task-epilog", "task-prolog",
})  # fmt: skip
_DROPPED_VARIABLES = frozenset({
    "SLURM_BCAST", "SLURM_CLUSTERS", "SLURM_EPILOG", "SLURM_PROLOG", "SLURM_REMOTE_CWD", "SLURM_STDERRMODE",
    "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_TASK_EPILOG", "SLURM_TASK_PROLOG", "SLURM_WORKING_DIR",
    "SRUN_CONTAINER", "SRUN_ERROR", "SRUN_INPUT", "SRUN_OUTPUT",
})  # fmt: skip


class Step(NamedTuple):
    options: list[str]  # each is one word, so that a misread option cannot swallow or expose the command
    command: list[str]
    chdir: str
    in_container: bool  # that Slurm itself sets up, where spredict is out of reach


def read_step(args: Sequence[str]) -> Step:
    found: list[tuple[str, str]] = []
    at = 0
    while at < len(args) and args[at].startswith("-"):
        word, at = args[at], at + 1
        if word == "--":
            break
        options, takes_next = _SRUN.split(word)
        if takes_next is not False and at < len(args) and (takes_next or not is_option(args[at])):
            options[-1], at = (options[-1][0], args[at]), at + 1
        found += options
    names = {name for name, _ in found}
    if "multi-prog" in names or ":" in args[at:]:
        raise SpredictError("an srun that starts several programs cannot be probed")
    # Whatever may be short for a dropped option goes too.
    kept = [
        (name, value)
        for name, value in found
        if name in _SRUN.kinds.keys() - _DROPPED or not _may_be_dropped(name)
    ]
    return Step(
        [f"--{name}={value}" if value else f"--{name}" for name, value in kept],
        list(args[at:]),
        dict(found).get("chdir", ""),
        not names.isdisjoint({"container", "container-image", "container-name"}),
    )


def _may_be_dropped(name: str) -> bool:
    return any(dropped.startswith(name) for dropped in _DROPPED)


def step_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _DROPPED_VARIABLES}
