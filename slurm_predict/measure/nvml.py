"""All contact with NVIDIA's management library. Its errors become `Unmeasurable` or `None` here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from slurm_predict.errors import SpredictError
from slurm_predict.measure.reading import SensorReading, Unmeasurable
from slurm_predict.measure.usage import Gpu
from slurm_predict.records.frozen import frozen

_CAUSES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "the NVIDIA driver refused permission",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "the GPU does not support it",
    pynvml.NVML_ERROR_GPU_IS_LOST: "the GPU has fallen off the bus",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA driver and its library differ; reboot the node",
}
# The bits of nvmlClocksEventReasons that mean throttling. Idling and deliberately set clocks do not.
_THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x60: "temperature", 0x80: "power brake"}


def _cause(error: Any) -> str:
    return _CAUSES.get(error.value, f"NVML error: {error}")


def _ask(function: str, *args: object) -> Any:
    """Call an NVML function by name. Returns None if the card, the driver or the binding lacks it."""
    try:
        return getattr(pynvml, function)(*args) if hasattr(pynvml, function) else None
    except pynvml.NVMLError:
        return None


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


@frozen
class Card:
    """A physical GPU. It can be used only inside the `with cards()` block that opened it."""

    handle: Any
    uuid: str
    name: str

    def describe(self) -> Gpu:
        memory = _ask("nvmlDeviceGetMemoryInfo", self.handle)
        bounds = _ask("nvmlDeviceGetPowerManagementLimitConstraints", self.handle)
        default_limit_mw = _ask("nvmlDeviceGetPowerManagementDefaultLimit", self.handle)
        return Gpu(
            self.uuid,
            self.name,
            memory_mib=None if memory is None else memory.total / 2**20,
            power_limit_w=_scaled(_ask("nvmlDeviceGetPowerManagementLimit", self.handle), 1000),
            default_power_limit_w=_scaled(default_limit_mw, 1000),
            power_limit_range_w=None if bounds is None else (bounds[0] / 1000, bounds[1] / 1000),
            driver=_ask("nvmlSystemGetDriverVersion"),
        )

    def is_sliced(self) -> bool:
        mode = _ask("nvmlDeviceGetMigMode", self.handle)
        return mode is not None and bool(mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    def read(self) -> SensorReading:
        counter_j = _scaled(_ask("nvmlDeviceGetTotalEnergyConsumption", self.handle), 1000)
        try:
            power_w, problem = pynvml.nvmlDeviceGetPowerUsage(self.handle) / 1000, None
        except pynvml.NVMLError as error:
            power_w, problem = None, f"cannot read the power of {self.name}: {_cause(error)}"
        rates = _ask("nvmlDeviceGetUtilizationRates", self.handle)
        # Only the second version leaves out what the driver reserves for itself.
        memory = self._either(("nvmlDeviceGetMemoryInfo", pynvml.nvmlMemory_v2), ("nvmlDeviceGetMemoryInfo",))
        bits = self._either(
            ("nvmlDeviceGetCurrentClocksEventReasons",), ("nvmlDeviceGetCurrentClocksThrottleReasons",)
        )
        throttle_reasons = None
        if bits is not None:
            throttle_reasons = tuple(reason for mask, reason in _THROTTLES.items() if bits & mask)
        sensor = pynvml.NVML_TEMPERATURE_GPU
        degrees = self._either(("nvmlDeviceGetTemperatureV", sensor), ("nvmlDeviceGetTemperature", sensor))
        return SensorReading(
            counter_j=counter_j,
            power_w=power_w,
            problem=problem if counter_j is None else None,
            utilisation=None if rates is None else rates.gpu / 100,
            memory_utilisation=None if rates is None else rates.memory / 100,
            memory_mib=None if memory is None else memory.used / 2**20,
            temperature_c=degrees,
            throttle_reasons=throttle_reasons,
        )

    def set_power_limit(self, watts: float) -> None:
        try:
            pynvml.nvmlDeviceSetPowerManagementLimit(self.handle, round(watts * 1000))
        except pynvml.NVMLError as error:
            message = f"cannot limit {self.name} to {watts:g} W: {_cause(error)}"
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                message += "; that needs root"
            raise SpredictError(message) from error

    def _either(self, newer: tuple[Any, ...], older: tuple[Any, ...]) -> Any:
        """Try a newer NVML call, and then the older one that it replaced, for the sake of old drivers."""
        answer = _ask(newer[0], self.handle, *newer[1:])
        return _ask(older[0], self.handle, *older[1:]) if answer is None else answer


@contextmanager
def cards() -> Iterator[list[Card | Unmeasurable]]:
    """Open every GPU, in NVML's order. For one that cannot be opened, the list holds the error."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise Unmeasurable(_cause(error)) from error
    try:
        yield [_open(index) for index in range(_ask("nvmlDeviceGetCount") or 0)]
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _open(index: int) -> Card | Unmeasurable:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        return Card(handle, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
    except pynvml.NVMLError as error:
        return Unmeasurable(f"cannot open GPU {index}: {_cause(error)}")
