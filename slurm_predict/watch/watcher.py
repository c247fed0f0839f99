"""The process beside a job's script that follows it, meters its node, and rescues it.

    python -m slurm_predict.watch.watcher SHELL_PID

payload/boot/watch.sh starts it, evaluates what it writes to descriptor 3, and waits until that is closed.
Descriptors 8 and 9 are the job's standard output and standard error.
"""

import os
import re
import shlex
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from slurm_predict.errors import SpredictError
from slurm_predict.measure.child import hold_signals
from slurm_predict.measure.progress import parse_progress
from slurm_predict.measure.usage import Progress
from slurm_predict.records.codec import decode
from slurm_predict.records.frozen import replace
from slurm_predict.site.atomic_files import make_folder, unique_name
from slurm_predict.slurm.own_job import OwnJob
from slurm_predict.watch import allocation
from slurm_predict.watch.follower import Course, Follower
from slurm_predict.watch.hook_report import LoadedModules, hook_env, loaded_code, read_modules, read_reports
from slurm_predict.watch.host_memory import MemoryPeak, descendants
from slurm_predict.watch.keeper import Keeper, tell_job
from slurm_predict.watch.metered import count_steps, steps_folder
from slurm_predict.watch.output import Output
from slurm_predict.watch.plan import BACKSTOP_VARIABLE, PLAN, PLAN_VARIABLE, Plan, Terms
from slurm_predict.watch.recorder import BATCH, Recorder, save_interval_s
from slurm_predict.watch.rescue import backstop
from slurm_predict.watch.slices import Slice, load_late_limit, load_slices, save_slice

_TO_THE_SHELL, _STDOUT, _STDERR = 3, 8, 9
_SHELL_LEAVES = signal.SIGURG  # the shell's EXIT trap sends it, and then waits for us
_MOST_DELAY_S = 30  # that the script waits for us at its start
_LAST_SAVE_S = 2  # and for the meter at its end
_POLL_S = 0.5
_CRASH = re.compile(  # in the last lines of the job's output
    r"^[\w.]*Error: |srun: error: |\(core dumped\)|Segmentation fault|oom.kill|\d Killed\b"
    r"|: (command )?not found$|can't open file|: error: |line \d+: .*(No such file|denied)"
)
_MOST_UNRECORDED_STARTS = 5  # the other bounds on restarts rest on records, which a full disk does not keep


class Watcher:
    def __init__(self, plan: Plan, run_id: str, shell: int) -> None:
        self._plan, self._shell, self._folder = plan, shell, plan.meterings / run_id
        self._follower = Follower(plan.outline)
        self._output = Output(self._read_line)
        for descriptor in (_STDOUT, _STDERR):
            self._output.follow_file(f"/proc/self/fd/{descriptor}")
        self._states_progress = False
        self._modules: set[LoadedModules] = set()
        self._course: Course | None = None
        self._stopped = threading.Event()
        self._memory = MemoryPeak()

        now, terms = time.time(), plan.terms
        if late_s := load_late_limit(plan.meterings, run_id.partition("_")[0], plan.submitted):
            terms = replace(terms, limit_s=late_s)
        restarts = int(os.environ.get("SLURM_RESTART_COUNT") or 0)
        earlier = load_slices(self._folder, plan.submitted) if restarts else []
        if restarts - len(earlier) >= _MOST_UNRECORDED_STARTS:
            terms = replace(terms, may_restart=False)
        record, tell = Slice(unique_name(), now, now), partial(tell_job, (_STDERR, _STDOUT))
        self.keeper = Keeper(OwnJob(run_id), terms, record, earlier, self._save, tell)
        self.stores = self._make_folder()
        folder = self._folder if self.stores else None
        self._recorder = Recorder(os.environ, folder, record.name, BATCH, all_nodes=plan.all_nodes)
        self.is_metering = threading.Event()
        self._meter = threading.Thread(target=self._keep_metering, daemon=True)

    def _make_folder(self) -> bool:
        """False on a node that does not share the user's state folder. The output is then still followed."""
        with suppress(OSError):
            if self._plan.meterings.is_dir():
                make_folder(self._folder, private=True)
                make_folder(steps_folder(self._folder), private=True)
                return True
        return False

    def start_metering(self) -> None:
        """It has a thread of its own, since starting it may take seconds."""
        self._meter.start()
        threading.Thread(target=self._memory.sample_until, args=[self._stopped], daemon=True).start()

    def _keep_metering(self) -> None:
        try:
            with self._recorder:
                self.is_metering.set()
                self._stopped.wait()
        finally:
            self.is_metering.set()

    def run(self) -> None:
        """Watch until the batch shell ends."""
        start, next_look, next_save = time.time(), 0.0, 0.0
        while not self._shell_has_left():
            now = time.time()
            with suppress(Exception):  # whatever goes wrong in following, the last resort must still come
                self._output.read_files()
                if now >= next_look:
                    next_look = now + min(max((now - start) / 100, 1), 10)
                    self._follow()
            if "SLURM_JOB_ID" in os.environ and "SPREDICT_JOB_ID" not in os.environ:
                self.keeper.look(self._course, time.time())
            if now >= next_save:
                next_save = now + save_interval_s(now - start)
                self._save(self.keeper.record)
        with suppress(Exception):
            self._output.read_files()
            self._follow()
        crashed = self.keeper.record.crashed or any(map(_CRASH.search, self._output.tail))
        self._save(replace(self.keeper.record, finished=True, crashed=crashed))
        self._stopped.set()
        self._meter.join(_LAST_SAVE_S)

    def _shell_has_left(self) -> bool:
        received = signal.sigtimedwait({_SHELL_LEAVES}, _POLL_S)
        if received and received.si_pid == self._shell:
            return True
        try:
            os.readlink(f"/proc/{self._shell}/exe")
        except OSError as error:
            # After `exec sg` or `exec apptainer` the process lives on, but may be closed to its own user.
            return not isinstance(error, PermissionError)
        return False

    def _read_line(self, line: str, now: float) -> None:
        self._follower.counters.read(line, now)
        if progress := parse_progress(line):
            self._states_progress = True
            self._recorder.add_progress(progress)

    def _follow(self) -> None:
        self._output.follow(descendants(self._shell))
        folder, since = steps_folder(self._folder), self.keeper.record.start - 5
        reports = [each for each in read_reports(folder) if each.started >= since]
        self._follower.note_reports(reports)
        self._note_modules([each for each in read_modules(folder) if each.started >= since])
        before, self._course = self._course, self._follower.course()
        if self._course is None or self._course == before:
            return
        first = min(self.keeper.record.first_progress or self._course.first, self._course.first)
        self.keeper.record = replace(self.keeper.record, first_progress=first, course=self._course)
        if self._course.done == self._course.total:  # Slurm may end us without notice soon after
            self._save(self.keeper.record)
        if not self._states_progress and (count := count_steps(reports)):
            progress = Progress(count.done, count.total, count.samples, None, count.data_wait_s, count.last)
            self._recorder.add_progress(progress)

    def _note_modules(self, notes: list[LoadedModules]) -> None:
        if new := [note for note in notes if note not in self._modules]:
            self._modules.update(new)
            record = self.keeper.record
            crashed = record.crashed or any(note.failed for note in new)
            self.keeper.record = replace(record, code=loaded_code(new) | dict(record.code), crashed=crashed)

    def _save(self, record: Slice) -> bool:
        with suppress(SpredictError):
            if self.stores:
                record = replace(record, seen=time.time(), host_memory_mib=self._memory.peak_mib)
                save_slice(self._folder, record)
                return True
        return False


def _shell_setup(plan: Plan, terms: Terms, hook_folder: Path | None) -> str:
    """Commands for the batch shell."""
    commands = [f"__spredict_watcher={os.getpid()}", f"{BACKSTOP_VARIABLE}={shlex.quote(backstop(terms))}"]
    if hook_folder is None:
        return "\n".join(commands)
    variables = hook_env(os.environ, hook_folder)
    variables["SPREDICT_HOOK_JOB"] = os.environ.get("SLURM_JOB_ID", "")
    variables["SPREDICT_HOOK_LOG"] = str(os.fstat(_STDOUT).st_ino)
    if plan.export is not None:
        variables["SLURM_EXPORT_ENV"] = _for_steps(plan.export, variables)
    commands += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join(commands)


def _for_steps(export: str, variables: dict[str, str]) -> str:
    """srun passes on only what the job's `--export` names. It must pass the hook, and nothing more."""
    own = [] if export.upper() == "NONE" else export.split(",")
    ours = [name for name in variables if name.startswith("SPREDICT_HOOK")]
    if not any(entry.partition("=")[0] == "PYTHONPATH" for entry in own):
        ours.append(f"PYTHONPATH={variables['SPREDICT_HOOK_PATH']}")
    return ",".join([*own, *ours])


def main(shell: int) -> None:
    signal.alarm(_MOST_DELAY_S)  # the script is waiting for us, perhaps on a file system that hangs
    plan = decode(Plan, PLAN.parse(os.fsencode(os.environ[PLAN_VARIABLE]), Path(PLAN_VARIABLE)))
    if (run_id := allocation.run_id(os.environ)) is None:
        return
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    hold_signals()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    signal.alarm(_MOST_DELAY_S)
    watcher = Watcher(plan, run_id, shell)
    watcher.keeper.mend_lost_update(time.time())
    if watcher.keeper.record.rescue:
        # The script must not start, and Slurm is about to end its shell.
        os.write(_TO_THE_SHELL, f"command -p sleep {_MOST_DELAY_S}".encode())
        return
    signal.alarm(0)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
    watcher.start_metering()
    # The other nodes' step must exist before the script starts its own.
    watcher.is_metering.wait(_MOST_DELAY_S if plan.all_nodes else 1)
    hook_folder = steps_folder(plan.meterings / run_id) if watcher.stores and plan.hooked else None
    os.write(_TO_THE_SHELL, os.fsencode(_shell_setup(plan, watcher.keeper.terms, hook_folder)))
    os.close(_TO_THE_SHELL)
    watcher.run()
    os._exit(0)  # a thread may be stuck on a file system


if __name__ == "__main__":
    main(int(sys.argv[1]))
