"""Setting a node up for one point: its variables, GPUs, CPUs, power limit and frequency."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template

from slurm_predict.errors import SpredictError
from slurm_predict.measure.gpus import job_gpus
from slurm_predict.resources import shipped_words
from slurm_predict.sweep.points import SweepTrial
from slurm_predict.sweep.power_limit import power_limit

CPUS = Path("/sys/devices/system/cpu")
FREQUENCY_TOLERANCE = 0.07  # Slurm takes the nearest step that the processor has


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


def keep_to_cpus(count: int) -> None:
    """Confine this process and its children to some CPUs, as Slurm would have on a cluster."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def check_frequency(mhz: float, cpus: Path = CPUS) -> None:
    """Raise unless the CPUs are held to this frequency. Slurm starts a step even if it could not set it."""
    first_cpu = cpus / f"cpu{min(os.sched_getaffinity(0))}"
    try:
        most_mhz = int((first_cpu / "cpufreq" / "scaling_max_freq").read_text()) / 1000
    except (OSError, ValueError):
        raise SpredictError("CPU frequencies are left out: this node has no cpufreq driver") from None
    if abs(most_mhz / mhz - 1) > FREQUENCY_TOLERANCE:
        raise SpredictError(f"Slurm did not set the CPUs to {mhz:g} MHz: they may run at {most_mhz:g} MHz")


@contextmanager
def applied(trial: SweepTrial, env: Mapping[str, str]) -> Iterator[None]:
    """Check the trial's CPU frequency and hold its power limit. Raises SpredictError if the node refuses."""
    if trial.cpu_freq_mhz:
        check_frequency(trial.cpu_freq_mhz)
    if not trial.limits_power:
        yield
        return
    watts = trial.power_limit_w
    if trial.power_limit_share:
        defaults_w = [gpu.default_power_limit_w for gpu in job_gpus(env) if gpu.default_power_limit_w]
        if not defaults_w:
            raise SpredictError("power limits are left out: NVML gives no default limit on this node")
        watts = round(min(defaults_w) * trial.power_limit_share)
    with power_limit(watts or 0, env):
        yield


def oom_kills() -> int:
    """Count the processes that the kernel has killed for lack of memory, on the node or in a cgroup."""
    with suppress(OSError, KeyError, ValueError):
        counters = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
        return int(counters["oom_kill"])
    return 0
