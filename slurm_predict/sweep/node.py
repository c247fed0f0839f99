"""Runs on each node of a sweep's job: sets it up for one point, meters the workload, stores the result.

The first node reads the progress lines and decides when enough has been seen. The others follow
it through the result files.
"""

import os
import platform
import select
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from string import Template
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired
from typing import Literal

from slurm_predict import __version__
from slurm_predict.errors import SpredictError
from slurm_predict.measure.gpus import job_gpus
from slurm_predict.measure.meter import Meter, node_name
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.resources import shipped_words
from slurm_predict.slurm.this_machine import interpreter
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.points import Array, Ending, Result, SweepTrial
from slurm_predict.sweep.power_limit import power_limit
from slurm_predict.sweep.workload_output import WorkloadOutput
from slurm_predict.textfiles import printable
from slurm_predict.watch.hook_report import hook_env, read_reports

POLL_S = 0.25
GRACE_S = 5  # between SIGTERM and SIGKILL
PEER_PATIENCE_S = 120  # NFS may hide another node's file for a minute
MOST_LOG_BYTES = 1 << 20
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
Stop = Literal["enough", "exit", "deadline", "peer"]
CPUS = Path("/sys/devices/system/cpu")
FREQUENCY_TOLERANCE = 0.07  # Slurm takes the nearest step that the processor has


@frozen
class NodeTask:
    folder: SweepFolder
    array: Array
    index: int
    node: int  # 0 on the job's first node

    @property
    def trial(self) -> SweepTrial:
        return self.array.trials[self.index]

    def peers(self) -> dict[int, Result]:
        """Load the results that the trial's other nodes have stored so far."""
        if self.trial.nodes == 1:
            return {}
        found = self.folder.results(self.array.name, only_task=self.index).get(self.index, {})
        return {node: result for node, result in found.items() if node != self.node}

    def save(self, result: Result) -> None:
        self.folder.save_result(self.array.name, self.index, self.node, result)


def measure(task: NodeTask, outer_env: Mapping[str, str]) -> Result:
    versions = {"spredict": __version__, "kernel": platform.release()}
    result = Result(task.trial, "skipped", node_name(outer_env), time.time(), time.time(), versions=versions)
    if task.array.local and task.trial.cpus:  # on a cluster, Slurm has done this
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: task.trial.cpus])
    with ExitStack() as stack:
        try:
            env = environment(task.trial, outer_env)
            if task.trial.cpu_freq_mhz:
                check_frequency(task.trial.cpu_freq_mhz)
            if watts := _power_limit_w(task.trial, env):
                stack.enter_context(power_limit(watts, env))
        except SpredictError as error:
            task.save(result := replace(result, reason=str(error)))
            return result
        meter = stack.enter_context(Meter(env))
        result = _run(task, env, result)
        first: Result | None = result
        if task.node:
            task.save(result)  # at once, so that the first node stops waiting if this one has failed
            first = _first_nodes_result(task)
        if first:
            # Every node reports its usage for the period in which the first node saw steady steps.
            window = (first.steady.start, first.steady.end) if first.steady else ()
            result = replace(result, usage=meter.usage(*window))
        task.save(result)
    return result


def _first_nodes_result(task: NodeTask) -> Result | None:
    deadline = time.monotonic() + PEER_PATIENCE_S
    while not (first := task.peers().get(0)) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return first


def _run(task: NodeTask, env: Mapping[str, str], result: Result) -> Result:
    trial, timing = task.trial, task.array.timing
    kills_before, started = oom_kills(), time.time()
    watcher = WorkloadOutput(trial, timing, started)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as reports:
        env = {**env, **hook_env(env, Path(reports), "sweep")}
        with _workload(task.folder.script(task.array.name, task.index), env) as process:
            stop = _watch(task, process, watcher)
            status = process.returncode
        for report in read_reports(Path(reports)):
            if report.fingerprint:
                watcher.complete_about(report.fingerprint)
    if status is not None and -status in _STOPS:
        raise KeyboardInterrupt  # the job is being cancelled, which says nothing about the point
    steady = watcher.steady()
    is_first_node = task.node == 0
    killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL) or "kill" in watcher.last_words().lower()
    # `python train.py | tee log` exits with 0 even if Python ran out of memory, so the output counts too.
    # Only the first node prints steps, so only there can a crash be told from a recovery.
    crashed = bool(status) or (is_first_node and stop == "exit" and watcher.ran_out)
    has_figures = bool(watcher.layer_times_s or steady) and stop != "peer"
    ending: Ending = "failed"
    reason = None
    if not crashed and (has_figures or not is_first_node):
        ending = "measured"
    elif crashed and (reason := watcher.memory_error()):
        ending = "measured" if watcher.layer_times_s else "out_of_memory"
    elif status is not None and killed and oom_kills() > kills_before:
        ending, reason = "out_of_memory", "the kernel killed it for want of host memory"
    else:
        reason = _failure(stop, status, watcher, timing.timeout_s)
    return replace(
        result,
        ending=ending,
        reason=reason,
        ended=time.time(),
        steady=steady if ending == "measured" else None,
        layer_times_s=tuple(watcher.layer_times_s),
        about=watcher.about,
    )


def _failure(stop: Stop, status: int | None, watcher: WorkloadOutput, timeout_s: float) -> str:
    if stop == "peer":
        return "another node stopped first"
    if stop == "deadline":
        return f"{watcher.steps:g} step(s) in timeout_s = {timeout_s:g}, too few to measure"
    if not status:
        return "it ended without two SPREDICT_PROGRESS lines that count steps"
    how = f"exit status {status}" if status > 0 else signal.strsignal(-status)
    return f"{how}: {watcher.last_words()}"


@contextmanager
def _workload(script: Path, env: Mapping[str, str]) -> Iterator["Popen[bytes]"]:
    """Run the script in a process group of its own, so that its ranks and loaders can be ended with it."""
    argv = [*interpreter(script.read_bytes()), os.fspath(script)]
    with Popen(argv, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, process_group=0) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(GRACE_S)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _watch(task: NodeTask, process: "Popen[bytes]", watcher: WorkloadOutput) -> Stop:
    """Pass the workload's output to the watcher and the log, and return the reason for stopping."""
    assert process.stdout
    deadline, next_look = time.monotonic() + task.array.timing.timeout_s, 0.0
    room = MOST_LOG_BYTES
    while task.node or not watcher.has_enough:
        exited = process.poll() is not None
        data = b""
        readable, _, _ = select.select([process.stdout], [], [], 0 if exited else POLL_S)
        if readable:
            data = os.read(process.stdout.fileno(), 1 << 16)
            if not data and not exited:
                time.sleep(POLL_S / 10)  # the workload has closed its output, so select no longer waits
            watcher.feed(data, time.time())
            with suppress(OSError):  # a log that cannot be written spoils no measurement
                room -= os.write(1, data[:room])
        if exited and not data:
            watcher.feed(b"\n", time.time())
            return "exit"
        if (now := time.monotonic()) > deadline:
            return "deadline"
        if now > next_look:
            next_look = now + 4 * POLL_S
            # Stop once the first node has finished, or any other has failed.
            if any(node == 0 or peer.ending != "measured" for node, peer in task.peers().items()):
                return "peer"
    return "enough"


def environment(trial: SweepTrial, env: Mapping[str, str]) -> dict[str, str]:
    """Build the workload's environment. The meter gets the same one, so that both see the same GPUs."""
    passed = shipped_words("axes.toml", "names")["passed"]
    values = {f"SPREDICT_{name.upper()}": getattr(trial, name) for name in passed}
    values["PYTHONUNBUFFERED"] = 1
    if trial.storage:
        try:
            values["SPREDICT_STORAGE"] = Template(trial.storage).substitute(env)
        except (KeyError, ValueError) as error:
            raise SpredictError(f"storage {trial.storage}: not a variable of this node: {error}") from None
    if trial.cpus:
        cpus = min(trial.cpus, len(os.sched_getaffinity(0)))
        values["OMP_NUM_THREADS"] = max(cpus // trial.processes_per_node, 1)
    if len(gpus := job_gpus(env)) > trial.gpus_per_node:
        values["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus[: trial.gpus_per_node])
    if trial.nodes > 1:
        # srun is started by the batch script, which Slurm runs on the job's first node.
        values["MASTER_ADDR"] = env.get("MASTER_ADDR") or env["SLURM_LAUNCH_NODE_IPADDR"]
        values["NODE_RANK"] = env["SLURM_NODEID"]
    return {**env, **{name: str(value) for name, value in values.items() if value is not None}}


def check_frequency(mhz: float, cpus: Path = CPUS) -> None:
    """Raise unless the CPUs are held to this frequency. Slurm starts a step even if it could not set it."""
    first_cpu = cpus / f"cpu{min(os.sched_getaffinity(0))}"
    try:
        most_mhz = int((first_cpu / "cpufreq" / "scaling_max_freq").read_text()) / 1000
    except (OSError, ValueError):
        raise SpredictError("CPU frequencies are left out: this node has no cpufreq driver") from None
    if abs(most_mhz / mhz - 1) > FREQUENCY_TOLERANCE:
        raise SpredictError(f"Slurm did not set the CPUs to {mhz:g} MHz: they may run at {most_mhz:g} MHz")


def _power_limit_w(trial: SweepTrial, env: Mapping[str, str]) -> float | None:
    if not trial.power_limit_share:
        return trial.power_limit_w
    defaults_w = [gpu.default_power_limit_w for gpu in job_gpus(env) if gpu.default_power_limit_w]
    if not defaults_w:
        raise SpredictError("power limits are left out: NVML gives no default limit on this node")
    return round(min(defaults_w) * trial.power_limit_share)


def oom_kills() -> int:
    """Count the processes that the kernel has killed for lack of memory, on the node or in a cgroup."""
    with suppress(OSError, KeyError, ValueError):
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counters["oom_kill"])
    return 0


def main(args: list[str], env: Mapping[str, str]) -> int:
    if args == ["--free-port"]:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            print(probe.getsockname()[1])
        return 0
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        folder = SweepFolder(Path(args[0]))
        array = folder.array(args[1])
        node = 0 if array.local else int(env.get("SLURM_NODEID", 0))
        result = measure(NodeTask(folder, array, int(env["SLURM_ARRAY_TASK_ID"]), node), env)
    except KeyboardInterrupt:
        print("spredict: stopped by a signal", file=sys.stderr)
        return 1
    except (SpredictError, OSError) as error:
        print(f"spredict: {printable(str(error))}", file=sys.stderr)
        return 1
    return 1 if result.ending == "failed" and node == 0 else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], os.environ))
