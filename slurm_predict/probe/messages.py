"""What the processes of one probe tell each other while it runs."""

from collections.abc import Mapping
from pathlib import Path

from slurm_predict.measure.usage import Usage
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import frozen
from slurm_predict.runs.probe_record import Confinement, Probe


@frozen
class ProbePlan:
    """The job as it was submitted, and how to probe it."""

    options: tuple[str, ...]
    script_path: str | None
    script_args: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]
    hints: Mapping[str, str]
    local: bool
    seconds: float  # how long to let it train
    patience_s: float  # how long to wait for the first step
    limit_s: float  # how long the whole probe may take
    yes: bool  # probe even where the kernel cannot keep the job from changing files
    awaited: bool  # someone waits for the result, and will remove the folder
    policy: Policy | None = None  # for the limit of the real job, if one follows


@frozen
class SandboxLayout:
    """What the sandbox of every node is built from."""

    places: tuple[str, ...]  # where the job may want to write
    forced: Mapping[str, str]  # variables that every process of the job gets
    local: bool
    deadline: float  # Unix time
    yes: bool
    script: str  # the script's name as the user gave it


@frozen
class Entrance:
    """The way into one node's sandbox."""

    confinement: Confinement
    scratch: Path
    holder: int | None = None  # the process whose namespaces are the overlay's
    notes: tuple[str, ...] = ()


@frozen
class Window:
    """The Unix times between which every node reports what its meter saw."""

    start: float
    first_step: float
    last_step: float


@frozen
class NodeReport:
    startup: Usage | None
    training: Usage | None
    notes: tuple[str, ...]


@frozen
class ProbeStatus:
    trained_s: float | None = None  # None until the first step
    result: Probe | None = None
    output: tuple[str, ...] = ()  # the job's last lines; given together with the result
