"""What a submission requests and what it trains. `None` always means unknown or not set."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from slurm_predict.records.frozen import frozen


@frozen
class Origin:
    """Where a value was read: a file and line, "command line", or a variable's name."""

    place: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.place}:{self.line}" if self.line else self.place

    def precedes(self, other: "Origin") -> bool:
        return self.place == other.place and (self.line or 0) < (other.line or 0)


@frozen
class Submission:
    """One call of sbatch, before anything is understood of it."""

    options: tuple[str, ...]  # sbatch's own words as typed, up to the script; `--wrap` included
    script_path: str | None  # as typed; None for standard input and --wrap
    script_args: tuple[str, ...]
    script: bytes  # as sbatch would store it, so with --wrap the script that sbatch makes up
    cwd: Path
    env: Mapping[str, str]
    hints: Mapping[str, str] = field(default_factory=dict)  # from --set


@frozen
class Request:
    """The resources of a job, or of one component of a heterogeneous job."""

    options: Mapping[str, str] = field(default_factory=dict)  # in force, by long name; a flag's value is ""
    origins: Mapping[str, Origin] = field(default_factory=dict)  # by the same names
    partition: str | None = None  # may be a comma-separated list
    nodes: int | None = None
    ntasks: int | None = None
    cpus: int | None = None  # per node
    memory_mib: float | None = None  # per node
    gpus: int | None = None  # over all nodes; of one array task
    gpu_type: str | None = None
    array_tasks: int | None = None
    time_limit_s: int | None = None
    time_unlimited: bool = False
    time_min_s: int | None = None
    signal_lead_s: int | None = None
    nodes_vary: bool = False  # a range of nodes was asked for; `nodes` and `gpus` are its least
    gpu_feature: str | None = None  # the node feature in --constraint that names a GPU
    shared_gpu: str | None = None  # the type of a GPU of which it asks for a share; empty for any type

    @property
    def has_own_limit(self) -> bool:
        return bool(self.time_limit_s or self.time_unlimited)


@frozen
class Training:
    """One training command. The settings mean what they mean in `inspect --json`."""

    workload: str | None = None
    dataset: str | None = None
    batch_per_gpu: int | None = None
    grad_accum: int | None = None
    epochs: float | None = None
    steps: int | None = None  # optimizer steps; where known, these decide the length
    samples: int | None = None  # in one epoch
    precision: str | None = None
    optimizer: str | None = None
    seq_len: int | None = None
    input_size: int | None = None
    loader_workers: int | None = None
    power_limit_w: float | None = None
    gpus: int | None = None  # that the command uses, where its launcher says so
    model_parallel: int = 1  # GPUs that share one batch
    repeats: int | None = 1  # how often the command runs in turn; None in a loop of unknown length
    resumes: bool = False
    stops_early: bool = False
    overridable: bool = False  # an unknown word after its options may change its length
    origins: Mapping[str, Origin] = field(default_factory=dict)  # by field name
    conflicts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # "value (origin)" by field name
    origin: Origin | None = None  # of the command
    cwd: str | None = None
    program: str | None = None  # absolute path if known, else the module or command as written
    arguments: tuple[str | None, ...] = ()  # the program's own; None for an unknown word
    files: tuple[str, ...] = ()  # absolute paths of the code, configuration and lists read for it
    container: str | None = None  # the runtime that it runs under, such as "apptainer"
    certain: bool = True  # False for a program that only may be a training
    workload_written: str | None = None  # in its own letter case, which a path needs
    resumes_unasked: bool = False  # its source looks for a checkpoint, whatever its settings say
    resumes_itself: bool = False  # started again, it goes on from its own latest checkpoint
    makes_folder: Origin | None = None  # where its source makes a folder that must not be there yet
    in_parallel: bool = False  # a launcher such as torchrun, or srun with several tasks, starts it
    epoch_passes: float = 1  # how often an epoch goes through the samples
    epoch_batches: int | None = None  # the most batches that a process takes in an epoch
    # The sign of each way in which it may be unlike a sweep's: "unshared", or a kind in frameworks.toml.
    departures: Mapping[str, str] = field(default_factory=dict)


# The fields of a Training that are read from its program, and are None where unknown.
_SETTINGS = (
    "workload dataset batch_per_gpu grad_accum epochs steps samples precision optimizer seq_len input_size "
    "loader_workers power_limit_w gpus"
)
SETTINGS = tuple(_SETTINGS.split())


@frozen
class Command:
    """One command that a script runs, without its launchers. An unknown part of a text is a NUL."""

    words: tuple[str, ...]
    origin: Origin
    cwd: str
    takes_time: bool = False
    is_program: bool = False  # it is no common tool
    input: str = ""  # its standard input, where the script shows that
    variables: tuple[tuple[str, str], ...] = ()  # those that the script has exported to a program


@frozen
class Task:
    """What a job does; for an array, what those of its tasks do that train alike."""

    trainings: tuple[Training, ...] = ()
    array_ids: tuple[int, ...] = ()
    other_work: tuple[Origin, ...] = ()  # commands of unknown length that are no training
    complete: bool = True  # False if more trainings may run than were found
    concurrent: bool = False  # some trainings run side by side, so their sum is only an upper bound
    may_skip: bool = False  # some run only on a condition that cannot be decided; all are listed
    commands: tuple[Command, ...] = ()  # in order; only where the user's files may be opened


@frozen
class Job:
    """All that was read from a submission."""

    submission: Submission
    request: Request  # of the first component
    more_components: tuple[Request, ...] = ()
    tasks: tuple[Task, ...] = ()  # at least one
    requeues_itself: bool = False
    hints: Mapping[str, str] = field(default_factory=dict)  # #SPREDICT lines, and --set over them
    notes: tuple[str, ...] = ()  # why reading stopped short, if it did
    shell: str | None = None  # the interpreter that the `#!` line names, such as "bash" or "python3"
    runs_once: str = ""  # why it would fail if it were interrupted and started again, as a clause
    resumes_itself: bool = False  # started again, it goes on from its own latest checkpoint
    reads_its_limit: bool = False  # it looks up its time limit or its end, and so may stop by itself
    traps_a_warning: bool = False  # it has a trap for the signals that --signal usually names
    asks_its_path: bool = False  # it asks Slurm for the path of its script
    tail_s: float | None = None  # the hinted time of what follows the training
    shebang: tuple[str, ...] = ()  # the program of the `#!` line and, as one word, the rest of that line
    # The rest is worked out only where the user's files may be opened, so not for the site's service.
    hides_failure: bool = False  # its exit status may be 0 although a training failed
    sampled_tasks: Mapping[int, Task] = field(default_factory=dict)  # by index, if an array reads that
    paths: tuple[str, ...] = ()  # the absolute paths that it names
    site_dir: Path | None = None  # the site whose vocabulary it was read with

    @property
    def trainings(self) -> list[Training]:
        return [training for task in self.tasks for training in task.trainings]
