"""One node's sandbox. A guard process builds it, and ends all that is in it when its input ends.

So the job is ended and its writes are dropped even if the supervisor is killed.
"""

import fcntl
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from slurm_predict.errors import SpredictError
from slurm_predict.probe import kernel, overlay
from slurm_predict.probe.processes import MARK, Members
from slurm_predict.probe.tree_copies import copy_small
from slurm_predict.probe.work_folder import Entrance, SandboxLayout, Work, remove_tree
from slurm_predict.watch.hook_report import hook_env

CHOICES = ("overlay", "landlock", "none")  # best first
_UNCONFINED = "nothing here can keep the job from changing files"


def shims(scratch: Path) -> Path:
    """The stand-ins for commands that would act outside the sandbox."""
    return scratch / "bin"


def guard(work: Work, node: str, scratch: Path, best: str) -> None:
    """Prints an empty line once the sandbox stands, or why it cannot."""
    layout = work.get("layout", SandboxLayout)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    members = None
    try:
        entrance = _build(work, layout, scratch, CHOICES[CHOICES.index(best) :])
        members = Members(entrance)
        work.put(f"entrance-{node}", entrance)
        print(flush=True)
        select.select([sys.stdin], [], [], max(0, layout.deadline - time.time()))
    except SpredictError as error:
        print(error, flush=True)
    finally:
        shutil.rmtree(shims(scratch), ignore_errors=True)  # `enter` lets no one in after this
        if members:
            members.end()
            members.close()
        remove_tree(scratch)


def _build(work: Work, layout: SandboxLayout, scratch: Path, choices: Sequence[str]) -> Entrance:
    why_not = []
    if "overlay" in choices:
        try:
            return _hold_overlay(work, layout, scratch)
        except OSError as error:
            why_not.append(f"no overlay: {error}")
    if "landlock" in choices:
        if kernel.landlock_version() >= kernel.STOPS_TRUNCATION:
            note = "the job runs in a copy of its folder, and Landlock keeps it from writing anywhere else"
            return Entrance("landlock", scratch, notes=("; ".join([*why_not, note]),))
        why_not.append("no Landlock, or one older than Linux 6.2")
    cause = f"{_UNCONFINED} ({'; '.join(why_not) or 'SPREDICT_SANDBOX=none'})"
    if not layout.yes:
        raise SpredictError(f"{cause}; add --yes to probe it all the same")
    return Entrance("none", scratch, notes=(f"{cause}, but for those that it finds in a copy of its folder",))


def _hold_overlay(work: Work, layout: SandboxLayout, scratch: Path) -> Entrance:
    """A child makes the view, and stays in it so that others can join."""
    installed = {shim: shutil.which(shim.name) for shim in shims(scratch).iterdir()}
    real = {Path(found).resolve(): shim for shim, found in installed.items() if found}
    hear, say = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(sys.stdout.fileno())
            bare = overlay.isolate(layout.places, scratch, work.reports, shims(scratch), real)
            if Path(os.path.realpath(layout.places[0])) in bare:
                raise OSError(f"{layout.places[0]} cannot be overlaid")
            os.write(say, os.fsencode("+" + ", ".join(map(str, bare[:8]))))
            os.close(say)
            signal.pause()
        except Exception as error:
            os.write(say, os.fsencode(f"-{getattr(error, 'strerror', None) or error}"))
        finally:
            os._exit(0)
    os.close(say)
    with open(hear, "rb") as pipe:
        answer = os.fsdecode(pipe.read())
    if not answer.startswith("+"):
        os.waitpid(child, 0)
        raise OSError(answer[1:])
    note = f"read-only in the probe, since no overlay could be put there: {answer[1:]}"
    return Entrance("overlay", scratch, child, (note,) if answer[1:] else ())


def enter(work: Work, node: str, cwd: str, changes: str, argv: Sequence[str]) -> NoReturn:
    """Become the command, inside this node's sandbox. `changes` are what the script wrote on its own node."""
    layout, entrance = work.get("layout", SandboxLayout), work.get(f"entrance-{node}", Entrance)
    scratch, is_task = entrance.scratch, "SLURM_STEP_ID" in os.environ and not layout.local
    env = {**os.environ, **layout.forced, MARK: str(scratch), "SPREDICT_SHIMS": str(shims(scratch))}
    env |= hook_env(env, work.reports, "probe")
    env["PATH"] = f"{shims(scratch)}:{env.get('PATH', os.defpath)}"
    with open(scratch / "changes-applied", "a+") as applied:
        if entrance.holder:
            kernel.join_namespaces(entrance.holder)
            fcntl.flock(applied, fcntl.LOCK_EX)
            applied.seek(0)
            if changes and changes not in applied.read().split("\n"):
                copy_small(work.changes / changes, Path("/"))
                print(changes, file=applied)
    if not entrance.holder:
        (scratch / "tmp").mkdir(exist_ok=True)
        caches = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor", "TMPDIR": ""}
        env |= {name: str(scratch / "tmp" / folder) for name, folder in caches.items()}
        env["SLURM_CONF"] = os.devnull  # for a command that is called by its full path
    if entrance.confinement == "landlock":
        ours = dict.fromkeys((scratch / "tmp", work.reports, work.mirror, Path("/dev/shm")), kernel.WRITE_ALL)
        kernel.landlock(ours | dict.fromkeys((Path("/dev"), Path("/proc")), kernel.WRITE_FILES))
    elif entrance.holder and not is_task:  # Landlock would also keep MPI ranks out of each other's memory
        kernel.landlock(None)
    if not any(shims(scratch).iterdir()):
        raise SpredictError("the probe has ended")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the job would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.chdir(cwd)
    os.execvpe(argv[0], list(argv), env | {"PWD": cwd})
