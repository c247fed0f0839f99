"""What a probe found. `None` is not measured."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from slurm_predict.measure.usage import Usage
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen
from slurm_predict.records.interval import Interval
from slurm_predict.runs.run_record import Observation

Confinement = Literal["overlay", "landlock", "none"]


@frozen
class ProbedPace:
    """One training, timed for a while and extended to its end."""

    steps_seen: int
    step_s: float  # mean, after warm-up and without pauses
    pause_s: float | None  # mean extra time at an epoch's end or a validation; None if none was reached
    training_s: Interval  # from the first step to the last
    total_steps: int
    kind: StepsKind
    reason: str  # how the total was found, or why it is only a bound
    data_wait_share: float | None = None
    working: tuple[str, ...] = ()


@frozen
class Probe:
    time: float  # Unix time at its end
    seen: Observation
    confinement: Confinement | None = None
    problem: str | None = None  # why it has no pace
    startup_s: float | None = None  # from the script's start to the first step
    pace: ProbedPace | None = None
    trainings: int = 1  # how many trainings like the timed one the job runs in turn
    untimed: str | None = None  # what the job does after the training
    startup_usage: Usage | None = None
    usage: Usage | None = None  # while training
    gpu_memory_mib: float | None = None
    notes: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()  # of the loops around its step
    code: Mapping[str, str] = field(default_factory=dict)  # digests of the modules that it loaded, by path
    fingerprint: Fingerprint | None = None
