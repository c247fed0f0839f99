"""One node of a probe: its sandbox, its broker and its meter."""

import os
import select
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

from slurm_predict.errors import SpredictError
from slurm_predict.measure.meter import Meter
from slurm_predict.payload.totals import LEAST_STEPS
from slurm_predict.probe.broker import Broker
from slurm_predict.probe.processes import Members
from slurm_predict.probe.work_folder import Entrance, NodeReport, SandboxLayout, Window, Work, command
from slurm_predict.watch.hook_report import HookReport, read_reports
from slurm_predict.watch.other_nodes import READY

POLL_S = 0.25


class ProbeNode:
    """It stands until `stack` is closed. `best` is the best confinement to try."""

    def __init__(self, stack: ExitStack, work: Work, name: str, best: str) -> None:
        self._frozen = False
        self.notes: list[str] = []
        scratch = Path(tempfile.mkdtemp(prefix="spredict-probe-", dir=_local_disk())).resolve()
        layout = work.get("layout", SandboxLayout)
        stack.callback(Broker(work, layout, name, scratch, self.notes.append).close)
        argv = command(work, "guard", str(scratch), best)
        guard = stack.enter_context(Popen(argv, stdin=PIPE, stdout=PIPE, start_new_session=True))
        if (said := guard.stdout.readline() if guard.stdout else b"") != b"\n":
            raise SpredictError(os.fsdecode(said).strip() or "the sandbox could not be built")
        self.entrance = work.get(f"entrance-{name}", Entrance)
        self.notes += self.entrance.notes
        self.members = Members(self.entrance)
        stack.callback(self.members.close)
        self._meter = stack.enter_context(Meter())

    def freeze_once(self, trainers: Sequence[HookReport]) -> None:
        if not self._frozen:
            self._frozen = True
            self.members.freeze_shells([each.pid for each in trainers if each.host == os.uname().nodename])

    def report(self, window: Window | None) -> NodeReport:
        notes = tuple(dict.fromkeys(self.notes))
        if window is None:
            return NodeReport(None, None, notes)
        startup = self._meter.usage(window.start, window.first_step)
        return NodeReport(startup, self._meter.usage(window.first_step, window.last_step), notes)


def _local_disk() -> str:
    """TMPDIR may be on a network file system, which cannot hold an overlay's changes."""
    with open("/proc/self/mounts", errors="replace") as mounts:
        kinds = {fields[1]: fields[2] for fields in map(str.split, mounts)}
    folders = [Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")]
    for folder in folders:
        kind = next((kinds[str(each)] for each in (folder, *folder.parents) if str(each) in kinds), "")
        if kind in ("btrfs", "ext3", "ext4", "f2fs", "tmpfs", "xfs", "zfs") and os.access(folder, os.W_OK):
            return str(folder)
    return str(folders[0])


def trainers(reports: Sequence[HookReport]) -> list[HookReport]:
    return [report for report in reports if report.steps >= LEAST_STEPS]


def keep_other_node(work: Work, name: str, head: str, confinement: str) -> None:
    """Until standard input ends."""
    with ExitStack() as stack:
        node = None if name == head else ProbeNode(stack, work, name, confinement)
        if node and node.entrance.confinement != confinement:
            raise SpredictError(f"{name} cannot confine the job as {head} does: {node.notes[0]}")
        os.write(sys.stdout.fileno(), READY)
        while not select.select([sys.stdin], [], [], POLL_S)[0]:
            if node and (found := trainers(read_reports(work.reports))):
                node.freeze_once(found)
        if node:
            windows = work.every("window", Window)
            work.put(f"node-{name}", node.report(windows[0] if windows else None))
