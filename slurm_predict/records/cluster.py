"""What a cluster has and allows. A limit of `None` is no limit."""

from collections.abc import Mapping
from dataclasses import field

from slurm_predict.records.frozen import frozen


@frozen
class NodeType:
    """Nodes that are alike in GPUs, CPUs, memory and features."""

    name: str
    gpu: str | None = None  # Slurm's word for it; None without GPUs, or if Slurm gives them no type
    gpus: int = 0  # per node
    cpus: int = 1
    memory_mib: int = 0
    features: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


@frozen
class Partition:
    name: str
    default_time_s: int | None = None
    max_time_s: int | None = None
    is_default: bool = False
    qos: str | None = None


@frozen
class Reservation:
    name: str
    start: float  # Unix time
    end: float
    nodes: tuple[str, ...] = ()
    repeats: bool = False


@frozen
class Cluster:
    node_types: tuple[NodeType, ...] = ()
    partitions: tuple[Partition, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    name: str = ""
    enforces_limits: bool = False  # those of associations and QOS
    requeues: bool = False  # JobRequeue: a job may be requeued unless it says otherwise
    appends_output: bool = False  # JobFileAppend
    has_soft_limits: bool = False  # Slurm plans with --time-min, and kills only at --time


@frozen
class Association:
    account: str
    partition: str | None = None
    default_qos: str | None = None
    max_time_s: int | None = None
    max_tres_minutes: Mapping[str, int] = field(default_factory=dict)  # per job, by TRES


@frozen
class Qos:
    name: str
    max_time_s: int | None = None
    max_tres_minutes: Mapping[str, int] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


@frozen
class Allowance:
    """What accounting lets one user ask for."""

    default_account: str | None = None
    associations: tuple[Association, ...] = ()
    qos: tuple[Qos, ...] = ()


@frozen
class Admission:
    """What Slurm would do with a job. If it did not say, nothing is set."""

    start: float | None = None  # Unix time
    refusal: str | None = None
    is_barred: bool = False  # the refusal is of this user in this partition, whatever the job


@frozen
class QueuedJob:
    """A job that the controller still knows."""

    job_id: str  # as squeue prints it: 27, 27_3 or 28+1
    state: str
    reason: str = ""
    elapsed_s: float = 0
    time_limit_s: int | None = None
