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
    is_exclusive: bool = False  # every job gets whole nodes
    cpus_per_gpu: int | None = None  # for a job that asks for no CPUs
    memory_per_cpu_mib: int | None = None  # for a job that asks for no memory
    most_memory_per_cpu_mib: int | None = None  # a job that asks for more is given more CPUs
    billing_weights: str = ""  # TRESBillingWeights, as Slurm prints them
    memory_per_node_mib: int | None = None  # these two are also for a job that asks for no memory
    memory_per_gpu_mib: int | None = None


@frozen
class Reservation:
    name: str
    start: float  # Unix time
    end: float
    nodes: tuple[str, ...] = ()
    repeats: bool = False
    is_maintenance: bool = False
    is_flexible: bool = False  # its jobs are not bound to its time


@frozen
class Cluster:
    node_types: tuple[NodeType, ...] = ()  # empty where the site keeps its nodes private
    partitions: tuple[Partition, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    name: str = ""
    enforces_limits: bool = False  # those of associations and QOS
    enforces_budgets: bool = False  # a job starts only if its whole limit fits in what is left of them
    needs_all_partitions: bool = False  # a job for several is refused unless each of them allows its limit
    bills_the_largest: bool = False  # of a job's weighted resources, and not their sum
    has_submit_plugin: bool = False
    is_remote: bool = False  # this machine submits to it with --clusters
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
    group_minutes: Mapping[str, int] = field(default_factory=dict)  # by rule and TRES: "GrpTRESRunMins cpu"


@frozen
class Qos:
    name: str
    max_time_s: int | None = None
    max_tres_minutes: Mapping[str, int] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    usage_factor: float = 1
    group_minutes: Mapping[str, int] = field(default_factory=dict)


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
    partition: str | None = None
    cpus: int | None = None  # that it would be given


@frozen
class Ruling:
    """What Slurm has said of one job, beyond what the rules that it shows would imply."""

    typed_partition: str | None = None  # where the site's plugin sends the job as it was typed
    partition: str | None = None  # where that sends it with our limit
    admitted: tuple[str, ...] = ()  # those of the job's several partitions that would each take it
    cpus: int | None = None
    most_s: int | None = None  # the longest limit that was accepted, after a longer one was refused
    refusal: str = ""  # why the job can have no limit of ours
    default_s: int = 0  # what the site's plugin gave an earlier job that asked for no limit


@frozen
class QueuedJob:
    """A job that the controller still knows."""

    job_id: str  # as squeue prints it: 27, 27_3 or 28+1
    state: str
    reason: str = ""
    elapsed_s: float = 0
    time_limit_s: int | None = None
