"""What a caller asks of a submission, and gets back."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from slurm_predict.predict.answer import Answer


class Choices(NamedTuple):
    hints: Sequence[str] = ()
    dry_run: bool = False
    record: bool | None = None  # None: as the settings say
    probe: bool = False
    yes: bool = False  # probe even where nothing can keep it from writing
    choose: str | None = None  # soonest or thriftiest


class Voice(NamedTuple):
    """Where a submission's words go."""

    tell: Callable[[str], None]  # one line of spredict's
    show: Callable[["Answer"], None]
    output: Callable[[bytes], None]  # sbatch's stdout


class SubmitResult(NamedTuple):
    status: int  # negative for a signal
    job_id: str | None = None
    answer: "Answer | None" = None
