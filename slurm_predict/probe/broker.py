"""Outside the sandbox: answers the job's calls of Slurm, and of other commands that reach beyond its node.

Questions are passed on, `srun` is rewritten, and everything else is left undone.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.probe import overlay
from slurm_predict.probe.processes import MARK
from slurm_predict.probe.sandbox import shims
from slurm_predict.probe.tree_copies import copy_small
from slurm_predict.probe.work_folder import SandboxLayout, Work, command
from slurm_predict.resources import shipped_words
from slurm_predict.script.command_line import OptionTable, is_option
from slurm_predict.site.atomic_files import unique_name

_COMMANDS = shipped_words("slurm.toml", "probe")
_SRUN = OptionTable(_COMMANDS["srun"])


class Step(NamedTuple):
    options: list[str]  # each is one word, so that a misread option cannot swallow or expose the command
    command: list[str]
    chdir: str
    in_container: bool  # that Slurm itself sets up, where spredict is out of reach


def read_step(args: Sequence[str]) -> Step:
    """An `srun` of the job's, without the options that would have Slurm act outside the sandbox."""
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
    kept = [(name, value) for name, value in found if not _may_be_dropped(name)]
    return Step(
        [f"--{name}={value}" if value else f"--{name}" for name, value in kept],
        list(args[at:]),
        dict(found).get("chdir", ""),
        not names.isdisjoint({"container", "container-image", "container-name"}),
    )


def _may_be_dropped(name: str) -> bool:
    """An option that is not listed may be short for one that is dropped."""
    dropped = _COMMANDS["dropped_from_srun"]
    return name in dropped if name in _SRUN.kinds else any(full.startswith(name) for full in dropped)


def step_env(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _COMMANDS["dropped_variables"]}


class Broker:
    def __init__(
        self, work: Work, layout: SandboxLayout, node: str, scratch: Path, note: Callable[[str], None]
    ) -> None:
        self._work, self._layout, self._node, self._scratch, self._note = work, layout, node, scratch, note
        self._steps: list[subprocess.Popen[bytes]] = []
        folder = shims(scratch)
        folder.mkdir()
        for name in ("srun", *_COMMANDS["questions"], *_COMMANDS["ignored"], *_COMMANDS["refused"]):
            if name.startswith("s") or shutil.which(name):
                call = shlex.join(command(work, "shim", str(folder / ".broker"), name))
                (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {call} "$@"\n'))
                (folder / name).chmod(0o700)
        self._listener = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)
        self._listener.bind(f"/proc/self/fd/{descriptor}/.broker")
        os.close(descriptor)
        self._listener.listen(128)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for step in self._steps:
            with suppress(subprocess.TimeoutExpired):
                step.wait(5)  # its tasks have been ended
            step.kill()

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._attend, args=self._listener.accept()[:1], daemon=True).start()

    def _attend(self, caller: socket.socket) -> None:
        with caller, suppress(OSError, ValueError):
            streams = socket.recv_fds(caller, 1, 3)[1]
            try:
                answer = self._answer(streams, **json.loads(caller.makefile("rb").readline()))
            except (SpredictError, OSError) as error:
                self._note(str(error))
                os.write(streams[2], os.fsencode(f"spredict: {error}\n"))
                answer = {"status": 255}
            finally:
                for stream in streams:
                    os.close(stream)
            caller.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(
        self, streams: Sequence[int], argv: list[str], cwd: str, env: Mapping[str, str]
    ) -> dict[str, Any]:
        name, *args = argv
        verb = next((word.lower() for word in args if not word.startswith("-")), "")
        step = read_step(args) if name == "srun" else None
        if step and step.command:
            cwd = os.path.join(cwd, step.chdir)
            if self._layout.local:
                return {"command": step.command, "cwd": cwd}
            return {"status": self._launch(step, streams, cwd, env)}
        is_question = name in _COMMANDS["questions"] or (name == "scontrol" and verb in ("show", "ping"))
        if is_question or args in (["-V"], ["--version"]):
            return {"status": self._pass_on(argv, streams, env)}
        if name in _COMMANDS["refused"]:
            raise SpredictError(f"`{name}` would act outside the probe's sandbox, and was refused")
        self._note(f"`{f'{name} {verb}' if name == 'scontrol' else name}` was not carried out")
        if name == "sbatch":
            os.write(streams[1], b"0\n" if "--parsable" in args else b"Submitted batch job 0\n")
        return {"status": 0}

    def _pass_on(self, argv: list[str], streams: Sequence[int], env: Mapping[str, str]) -> int:
        kept = {key: value for key, value in env.items() if key.startswith(("SQUEUE_", "SLURM_JOB_"))}
        done = subprocess.run(
            argv, stdin=DEVNULL, stdout=PIPE, stderr=streams[2], env=os.environ | kept, check=False
        )
        # Scripts ask Slurm for their own path.
        ours, theirs = os.fsencode(self._work.batch_script), os.fsencode(self._layout.script)
        with open(streams[1], "wb", closefd=False) as output:
            output.write(done.stdout.replace(ours, theirs))
        return done.returncode

    def _launch(self, step: Step, streams: Sequence[int], cwd: str, env: Mapping[str, str]) -> int:
        if step.in_container and not self._layout.yes:
            advice = "add --yes to probe it all the same"
            raise SpredictError(f"a container that srun starts cannot be confined; {advice}")
        if step.in_container:
            self._note("srun's container ran unconfined, and could change the files that are mounted in it")
            task, start_in = step.command, cwd
        else:
            task = command(self._work, "task", self._node, cwd, self._share_changes(), *step.command)
            start_in = "/"
        outside = {name: value for name, value in step_env(env).items() if name not in (MARK, "SLURM_CONF")}
        if "SLURM_CONF" in os.environ:
            outside["SLURM_CONF"] = os.environ["SLURM_CONF"]
        argv = [shutil.which("srun") or "srun", *step.options, f"--jobid={os.environ['SLURM_JOB_ID']}"]
        argv += [f"--chdir={start_in}", "--", *task]
        stdin, stdout, stderr = streams
        launched = subprocess.Popen(argv, env=outside, cwd="/", stdin=stdin, stdout=stdout, stderr=stderr)
        self._steps.append(launched)
        return launched.wait()

    def _share_changes(self) -> str:
        """Other nodes have overlays of their own, yet need the folders and settings that the script wrote."""
        if os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
            return ""
        name = unique_name()
        for place, upper in overlay.changes(self._scratch):
            if upper.is_dir() and any(upper.iterdir()):
                copy_small(upper, self._work.changes / name / place.relative_to("/"))
        return name
