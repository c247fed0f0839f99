"""The points of a sweep, and what became of them. `None` is unknown or not set."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import field, fields
from functools import cached_property
from typing import Literal

from slurm_predict.measure.usage import Usage
from slurm_predict.records.frozen import frozen

Ending = Literal["measured", "out_of_memory", "skipped", "failed"]


@frozen
class SweepTrial:
    """One point of a sweep: what is run, and on what."""

    workload: str
    node_type: str
    batch_per_gpu: int
    precision: str = "fp32"
    gpu: str | None = None  # Slurm's name for the GPU type
    gpus_per_node: int = 0
    nodes: int = 1
    power_limit_w: float | None = None
    power_limit_share: float | None = None  # of the card's default limit
    cpus: int | None = None  # per node
    loader_workers: int | None = None  # per process
    cpu_freq_mhz: float | None = None
    host_memory_mib: float | None = None  # per node
    storage: str | None = None
    input_size: int | None = None
    seq_len: int | None = None
    cpu_energy: bool = False
    command: str | None = None  # of a site's own workload
    layer_batches: tuple[int, ...] = ()  # if any, the layers are timed alone at these batch sizes

    @cached_property
    def key(self) -> str:
        """A lasting name for this point. It ignores defaults, so a new field renames no old point."""
        given = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def limits_power(self) -> bool:
        return bool(self.power_limit_w or self.power_limit_share)

    @property
    def exclusive(self) -> bool:
        """Whether it needs a whole node, because it changes or measures something that jobs there share."""
        return self.limits_power or bool(self.cpu_freq_mhz) or self.cpu_energy

    @property
    def processes_per_node(self) -> int:
        return max(self.gpus_per_node, 1)


@frozen
class Timing:
    """How long a point runs. Each phase lasts until it has both its steps and its seconds."""

    warmup_steps: int = 3
    warmup_s: float = 5.0
    measure_steps: int = 10
    measure_s: float = 15.0
    timeout_s: float = 600.0


@frozen
class SweepLayout:
    """What a sweep was last asked to measure."""

    trials: tuple[SweepTrial, ...]


@frozen
class Array:
    """One submission. Task N runs trial N."""

    name: str  # names sort by age
    trials: tuple[SweepTrial, ...]
    timing: Timing
    local: bool = False
    gpus_held: int = 0  # by one task, on all its nodes
    job_id: str | None = None
    refusal: str | None = None  # sbatch's message, if it refused the array
    process: str | None = None  # the one that is submitting it, or running it if it is local
    claimed: float = 0  # the Unix time at which that process began to


@frozen
class Steady:
    """The steps after the warm-up."""

    start: float  # Unix time
    end: float
    steps: float
    step_time_s: float  # mean
    step_time_sd_s: float | None  # between progress lines
    startup_s: float  # all the time before `start` that steady steps do not explain
    data_wait_s: float | None = None  # in one step


@frozen
class Result:
    """What one node saw of one trial. Only the first node knows the steps."""

    trial: SweepTrial
    ending: Ending
    host: str
    started: float  # Unix time
    ended: float
    reason: str | None = None
    steady: Steady | None = None
    usage: Usage | None = None  # during the steady steps
    layer_times_s: tuple[float, ...] = ()  # one for each of the trial's `layer_batches` that was reached
    about: Mapping[str, str] = field(default_factory=dict)  # what the program said of itself
    versions: Mapping[str, str] = field(default_factory=dict)
