"""`spredict run`: a command, metered on every node of its allocation."""

from collections.abc import Mapping, Sequence

from slurm_predict.errors import SpredictError
from slurm_predict.measure.child import Child, hold_signals
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import unique_name
from slurm_predict.site.places import locate, meterings_folder
from slurm_predict.slurm.this_machine import local_job_id
from slurm_predict.watch import allocation
from slurm_predict.watch.metered import Metered, join_invocation, leave_invocation, load_meterings, summarise
from slurm_predict.watch.recorder import Recorder

_NOT_FOUND, _NOT_EXECUTABLE = 127, 126  # as shells have it


@frozen
class Ran:
    status: int  # negative for a signal
    run_id: str | None = None  # under which it is stored, if it is
    metered: Metered | None = None  # None for the ranks that leave the summary to another
    remark: str | None = None


def run_metered(argv: Sequence[str], env: Mapping[str, str]) -> Ran:
    """Signals stay blocked afterwards, so that a late one cannot replace the command's exit status."""
    blocked = hold_signals()
    run_id, step = allocation.run_id(env) or local_job_id(), allocation.step(env)
    rank = env.get("SLURM_PROCID", "0") if step else "0"
    ranks = int(env.get("SLURM_STEP_NUM_TASKS", "1")) if step else 1
    invocation, folder, unsaved = unique_name(), None, None
    try:
        folder = meterings_folder(locate(env)[0], create=True) / run_id
        if step and ranks > 1:
            invocation = join_invocation(folder, step, rank)
    except (SpredictError, OSError) as error:
        folder, unsaved = None, str(error)

    with Recorder(env, folder, invocation, rank, all_nodes=step is None) as recorder:
        try:
            child = Child(argv, env, blocked, recorder.add_progress)
        except OSError as error:
            status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
            return Ran(status, remark=f"cannot run {argv[0]}: {error.strerror}")
        status = child.wait()
        recorder.stop_clock()
        child.drain()

    unsaved = unsaved or recorder.unsaved
    if folder and not unsaved:
        try:
            if ranks > 1 and not leave_invocation(folder, invocation, rank, ranks):
                return Ran(status, run_id)
            return Ran(status, run_id, summarise(load_meterings(folder, invocation)))
        except OSError as error:
            unsaved = str(error)
    remark = f"nothing is stored, and this is what one process saw: {unsaved}"
    return Ran(status, None, summarise(recorder.meterings), remark)
