"""What a meter saw. `None` is not measured; times are Unix times; shares run from 0 to 1."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from slurm_predict.records.estimate import EnergyScope
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen, replace

NO_GPUS = "the job has no GPUs"


@frozen
class Gpu:
    uuid: str
    name: str  # empty if the driver gave none that could be read
    memory_mib: float | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    power_limit_range_w: tuple[float, float] | None = None
    driver: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """One device over a stretch of time."""

    start: float
    end: float
    energy_j: float | None = None
    utilisation: float | None = None
    memory_utilisation: float | None = None  # of the memory controller
    memory_mib: float | None = None  # peak
    temperature_c: float | None = None  # peak
    throttled_share: float | None = None
    throttle_reasons: tuple[str, ...] = ()


@frozen
class Track:
    """One GPU, or all the CPUs of a node, over time."""

    node: str
    gpu: Gpu | None
    method: str | None = None
    spans: tuple[Span, ...] = ()
    is_shared: bool = False  # other jobs may have run on these processors too


@frozen
class Progress:
    """What a program has done since its start."""

    step: int | None = None  # optimizer steps finished
    total_steps: int | None = None
    samples: int | None = None  # over all ranks
    tokens: int | None = None  # over all ranks
    data_wait_s: float | None = None
    time: float | None = None  # by the program's own clock, since output may be buffered


@frozen
class Metering:
    """All that one process saw of one command on one node."""

    invocation: str  # shared by the processes that meter the same command
    node: str
    rank: str  # tells those processes apart
    start: float
    end: float  # so far, unless `finished`
    finished: bool = False
    ran_command: bool = True  # False for a process that only watched its node
    tracks: tuple[Track, ...] = ()
    not_measured: Mapping[str, str] = field(default_factory=dict)  # the reason, by "gpu" or "cpu"
    progress: tuple[Progress, ...] = ()  # each with its time


@frozen
class Usage:
    """Some devices over a window of time. An energy that is known for only some of them is None."""

    elapsed_s: float
    gpu_energy_j: float | None = None
    cpu_energy_j: float | None = None  # of whole processors, whoever else ran on them
    gpu_method: str | None = None
    gpu_utilisation: float | None = None
    memory_utilisation: float | None = None
    gpu_memory_mib: float | None = None  # peak of any one GPU
    temperature_c: float | None = None  # peak of any one GPU
    throttled_share: float | None = None
    throttle_reasons: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    not_measured: Mapping[str, str] = field(default_factory=dict)  # the reason, by "gpu" or "cpu"
    cpus_shared: bool = False  # then their energy is not the job's, and no part of `energy_j`

    @property
    def gpu_power_w(self) -> float | None:
        """Of all the GPUs together."""
        return self._power_w(self.gpu_energy_j)

    @property
    def cpu_power_w(self) -> float | None:
        return self._power_w(self.cpu_energy_j)

    @property
    def energy_j(self) -> float | None:
        """Of `energy_scope`."""
        return None if self.energy_scope is None else (self.gpu_energy_j or 0) + (self._own_cpu_j or 0)

    @property
    def _own_cpu_j(self) -> float | None:
        return None if self.cpus_shared else self.cpu_energy_j

    @property
    def energy_scope(self) -> EnergyScope | None:
        if self.gpu_energy_j is None:
            return None if self._own_cpu_j is None else "cpu"
        return "gpu" if self._own_cpu_j is None else "gpu+cpu"

    @property
    def energy_method(self) -> str | None:
        gpu = self.gpu_method if self.gpu_energy_j is not None else None
        return " + ".join(filter(None, (gpu, None if self._own_cpu_j is None else "RAPL"))) or None

    def _power_w(self, energy_j: float | None) -> float | None:
        return None if energy_j is None or self.elapsed_s <= 0 else energy_j / self.elapsed_s


def total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is, or if there is none."""
    parts = list(values)
    return None if not parts or None in parts else sum(part or 0.0 for part in parts)


def peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    """Of the values that are known."""
    known = [(value, weight) for value, weight in weighted if value is not None and weight > 0]
    return sum(v * w for v, w in known) / sum(w for _, w in known) if known else None


def combined(usages: Sequence[Usage]) -> Usage:
    """Different nodes over the same window."""
    on_gpus = [usage for usage in usages if usage.not_measured.get("gpu") != NO_GPUS] or usages
    reasons = {kind: usage.not_measured[kind] for kind, group in (("gpu", on_gpus), ("cpu", usages))
               for usage in group if kind in usage.not_measured}  # fmt: skip
    return Usage(
        elapsed_s=max((usage.elapsed_s for usage in usages), default=0.0),
        gpu_energy_j=total(usage.gpu_energy_j for usage in on_gpus),
        cpu_energy_j=total(usage.cpu_energy_j for usage in usages),
        gpu_method=" + ".join(sorted({usage.gpu_method for usage in on_gpus if usage.gpu_method})) or None,
        gpu_utilisation=mean((usage.gpu_utilisation, len(usage.gpus)) for usage in on_gpus),
        memory_utilisation=mean((usage.memory_utilisation, len(usage.gpus)) for usage in on_gpus),
        gpu_memory_mib=peak(usage.gpu_memory_mib for usage in on_gpus),
        temperature_c=peak(usage.temperature_c for usage in on_gpus),
        throttled_share=mean((usage.throttled_share, len(usage.gpus)) for usage in on_gpus),
        throttle_reasons=tuple(sorted({reason for usage in on_gpus for reason in usage.throttle_reasons})),
        gpus=tuple(gpu for usage in on_gpus for gpu in usage.gpus),
        not_measured=reasons,
        cpus_shared=any(usage.cpus_shared for usage in usages),
    )


def metered_fingerprint(counted: Fingerprint | None, usage: Usage | None) -> Fingerprint | None:
    """What the hook counted, with what the meter saw of the GPUs while the program trained."""
    if usage is None or not usage.gpus:
        return counted
    return replace(
        counted or Fingerprint(),
        utilisation=usage.gpu_utilisation,
        memory_utilisation=usage.memory_utilisation,
        power_w=usage.gpu_power_w and usage.gpu_power_w / len(usage.gpus),
        gpu_memory_mib=usage.gpu_memory_mib or (counted.gpu_memory_mib if counted else None),
    )
