"""What a sensor answers."""

from typing import NamedTuple

from slurm_predict.errors import SpredictError
from slurm_predict.measure.usage import Gpu

MOST_DEVICE_W = 3000  # more than any one GPU or processor draws


class Unmeasurable(SpredictError):
    """A device cannot be read. The message is the reason that users see after "not measured"."""


class SensorReading(NamedTuple):
    """A device at one instant."""

    gpu: Gpu | None = None  # None for the node's processors
    most_w: float = MOST_DEVICE_W  # it cannot draw more
    counter_j: float | None = None  # energy since some earlier time
    power_w: float | None = None
    problem: str | None = None  # why both the counter and the power are unknown
    utilisation: float | None = None
    memory_utilisation: float | None = None
    memory_mib: float | None = None
    temperature_c: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
