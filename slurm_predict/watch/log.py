"""`status --log`: the forecast from a log alone, as of its last progress."""

from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.frozen import frozen
from slurm_predict.watch.counters import Counters
from slurm_predict.watch.follower import Unit, printed_course
from slurm_predict.watch.output import Lines
from slurm_predict.watch.plan import Outline
from slurm_predict.watch.rescue import RESTARTING

MOST_LOG_BYTES = 256 << 20


@frozen
class LogForecast:
    """Times run from the log's first progress. `None` is unknown."""

    runtime_s: float | None = None
    runtime_low_s: float | None = None
    runtime_high_s: float | None = None
    elapsed_s: float | None = None
    left_s: float | None = None
    unit: Unit | None = None
    steps: int | None = None
    total_steps: int | None = None
    total_steps_kind: StepsKind | None = None
    missing: tuple[str, ...] = ()


def forecast_log(path: Path) -> LogForecast:
    series = _counters(path).best()
    if series is None:
        wanted = "two lines of progress with their times: a progress line, a bar, or a logger's `step 5/90`"
        return LogForecast(missing=(wanted,))
    course = printed_course(series, Outline())
    elapsed_s, left_s = course.last - course.first, course.left_s
    if left_s is None:
        missing = ("a total: the log does not show where its counter ends",)
        return LogForecast(elapsed_s=elapsed_s, unit=course.unit, steps=course.done, missing=missing)
    runtimes_s = (elapsed_s + left_s.value, elapsed_s + left_s.low, elapsed_s + left_s.high)
    return LogForecast(
        *runtimes_s, elapsed_s, left_s.value, course.unit, course.done, course.total, course.kind
    )


def _counters(path: Path) -> Counters:
    """Of a job that was restarted, only the last start counts."""
    counters, lines, size = Counters(), Lines(), 0
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            while size <= MOST_LOG_BYTES and (data := file.read(1 << 20)):
                if not path.is_file():
                    size += len(data)
                for line in lines.feed(data):
                    if line.startswith("spredict: ") and RESTARTING in line:
                        counters = Counters()
                    else:
                        counters.read(line, None)
    except OSError as error:
        raise InputError(error.strerror or str(error), path) from error
    if size > MOST_LOG_BYTES:
        raise InputError(f"larger than the limit of {MOST_LOG_BYTES >> 20} MiB; give `tail` of it", path)
    for line in lines.feed(b"\n"):
        counters.read(line, None)
    return counters
