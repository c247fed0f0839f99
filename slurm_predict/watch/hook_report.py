"""What the hook in the user's Python reports. `payload/` writes these as plain JSON."""

from typing import Literal

from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen


@frozen
class Forecast:
    """The work ahead of a process, as it looked after step `at_step`."""

    at_step: int
    total_steps: int
    kind: StepsKind
    reason: str = ""  # how the total was found, or why it is only a bound
    pauses: int = 0  # times that training will halt for a new epoch or a validation
    validation_batches: int = 0
    other_steps: int = 0  # of the total, those taken by code that has not run yet


@frozen
class LoadedModules:
    """The user's own files that a Python had loaded, at its first step or at its exit.

    Of Pythons that loaded the same files and ended alike, only the first leaves one.
    """

    started: float
    files: tuple[str, ...]  # absolute paths, the main script first
    failed: bool = False  # it ended in an uncaught exception


@frozen
class HookReport:
    """One Python process. All times are Unix times."""

    host: str
    pid: int
    state: Literal["loaded", "training", "enough", "finished", "failed"]
    started: float
    written: float
    rank: int = 0
    steps: int = 0  # optimizer steps; backward passes in a program without torch.optim
    samples: int | None = None  # over all ranks, if a DataLoader makes the batches
    first_step: float | None = None
    last_step: float | None = None
    data_wait_s: float | None = None  # since the first step
    paused_s: float | None = None  # since the first step: what gaps far longer than the usual step had extra
    pauses: int = 0  # the number of such gaps, which are validations, checkpoints and the like
    forecast: Forecast | None = None  # the best so far
    loop_lengths: tuple[int, ...] = ()  # of those loops around the step that are known, outermost first
    fingerprint: Fingerprint | None = None  # without what only a meter can tell
    # The rest is filled in only in a probe.
    forecasts: tuple[Forecast, ...] = ()  # each, as it was made
    gaps_s: tuple[float, ...] = ()  # from each step to the next, without the hook's own time
    backwards: int = 0
    program: str | None = None
    gpu_memory_mib: float | None = None
    error: str | None = None
