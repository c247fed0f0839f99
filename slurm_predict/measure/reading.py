"""What a sensor answers."""

from typing import NamedTuple

from slurm_predict.errors import SpredictError


class Unmeasurable(SpredictError):
    """A device cannot be read. The message is the reason that users see after "not measured"."""


class SensorReading(NamedTuple):
    """A device at one instant."""

    counter_j: float | None = None  # energy since some earlier time
    power_w: float | None = None
    problem: str | None = None  # why both the counter and the power are unknown
    utilisation: float | None = None
    memory_utilisation: float | None = None
    memory_mib: float | None = None
    temperature_c: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
