"""A user's own submissions, and what came of them. Of scripts and environments only digests are kept."""

from collections.abc import Mapping
from dataclasses import field

from slurm_predict.records.estimate import EnergyScope, Estimate, Protection, StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen

SIZE_OF = "size of "  # begins the name of a setting that holds the bytes of a file
UNREADABLE = "?"  # the value of a setting that comes from a command or from the scheduler


@frozen
class Stage:
    """The settings of a training whose effect on its time is known. See `Training`."""

    epochs: float | None = None
    steps: int | None = None
    samples: int | None = None
    batch_per_gpu: int | None = None
    grad_accum: int | None = None
    loader_workers: int | None = None
    power_limit_w: float | None = None
    gpus: int | None = None
    repeats: int | None = 1


@frozen
class Signature:
    """All that may bear on the time of a job, or of one task of an array. See `signing`."""

    family: str  # equal for submissions of the same program
    settings: Mapping[str, str] = field(default_factory=dict)  # a number, a truth value, or # and a digest
    stages: tuple[Stage, ...] = ()  # one for each training
    code: Mapping[str, str] = field(default_factory=dict)  # digests, by path
    shapes: Mapping[str, str] = field(default_factory=dict)  # likewise, without the constants in `settings`
    data: Mapping[str, int | None] = field(default_factory=dict)  # bytes, by a digest of the name
    outputs: str = ""  # a digest of the places that it writes to; empty if they are new each time
    is_opaque: bool = False  # its work is hidden in a pickle


@frozen
class Observation:
    """The circumstances in which a program was seen running."""

    signature: Signature
    gpu: str | None  # as in `Target`
    gpus: int = 0
    nodes: int = 1
    cpus: int | None = None  # per node
    node_types: tuple[str, ...] = ()  # it ran on one of these


@frozen
class Outcome:
    """How a job ended; for an array, its longest task."""

    state: str
    elapsed_s: float | None = None  # over all slices, but for those that a restart from the top repeated
    teaches: bool = False
    lower_bound: bool = False
    slices: int = 1
    energy_j: float | None = None
    energy_scope: EnergyScope | None = None
    energy_method: str | None = None
    # These are known only of a recorded job.
    startup_s: float | None = None  # up to the first step
    stepping_s: float | None = None  # from there to the last
    steps: int | None = None
    total_steps: int | None = None  # what the program meant to take
    total_steps_kind: StepsKind | None = None
    gpu_memory_mib: float | None = None
    paused_s: float | None = None  # of `stepping_s`: validations, checkpoints and the like
    tail_s: float | None = None  # from the last step to the job's end
    fingerprint: Fingerprint | None = None
    rescues: int = 0
    lost_s: float = 0  # the time of the slices that a restart from the top repeated
    host_memory_mib: float | None = None  # peak per node, of any task; only a lower bound unless it completed


@frozen
class Run:
    job_id: str  # as sbatch printed it
    name: str
    submitted: float  # Unix time
    seen: Observation
    predicted: Estimate
    limit_s: int | None = None
    array_tasks: int | None = None
    recorded: bool = False
    node_type_gpus: Mapping[str, str | None] = field(default_factory=dict)  # of those that it might get
    outcome: Outcome | None = None  # None until it has ended
    protection: Protection | None = None  # of its limit
    is_shortened: bool = False  # spredict gave it less than it would have had
    tasks: Mapping[str, Signature] = field(default_factory=dict)  # of an array, by index; see `signatures`
    hides_failure: bool = False  # its exit status may be 0 although a training failed
    signal_lead_s: int | None = None
