"""A row of the measurement table, and what the model answers for one. `None` is unknown."""

from collections.abc import Mapping
from dataclasses import field

from slurm_predict.records.frozen import frozen
from slurm_predict.records.interval import Interval

NO_GPU = "none"


@frozen
class Point:
    """The settings of a training step, and facts about its workload."""

    workload: str
    gpu: str
    batch_per_gpu: int
    dataset: str | None = None
    gpus: int | None = None
    nodes: int | None = None
    grad_accum: int | None = None
    precision: str | None = None
    optimizer: str | None = None
    power_limit_w: float | None = None
    input_size: int | None = None
    seq_len: int | None = None
    loader_workers: int | None = None
    node_type: str | None = None
    cpus: int | None = None
    cpu_freq_mhz: float | None = None
    host_memory_mib: float | None = None
    storage: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, hash=False)  # the opt_NAME columns, by NAME
    params_m: float | None = None
    gflops_per_sample: float | None = None
    activations_m: float | None = None


@frozen
class Measurement:
    point: Point
    step_time_s: float  # one optimizer step, accumulation included
    startup_s: float | None = None
    power_w: float | None = None  # all the GPUs together
    cpu_power_w: float | None = None
    gpu_memory_mib: float | None = None  # peak, per GPU
    data_wait_s: float | None = None  # the part of a step spent waiting for input


@frozen
class StepEstimate:
    """The model's answer for a point."""

    step_time_s: Interval
    startup_s: float | None = None
    power_w: Interval | None = None
    cpu_power_w: float | None = None
    gpu_memory_mib: Interval | None = None
    data_wait_s: float | None = None
    measured_here: bool = True  # this workload was measured on this GPU type
    basis: str = ""  # what the answer rests on, in words


@frozen
class LayerCurve:
    """The summed time of a workload's layers, each timed alone, over a dense range of batch sizes."""

    point: Point  # its batch size is ignored
    batches: tuple[int, ...]
    times_s: tuple[float, ...]
