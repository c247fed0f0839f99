"""All contact with NVIDIA's management library. Any call may hang or crash, so use it through `apart`."""

from typing import Any

import pynvml

from slurm_predict.errors import SpredictError
from slurm_predict.measure.apart import MOST_DEVICE_W, SensorReading, Unmeasurable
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
_MOST_GPUS, _MOST_MEMORY_MIB, _MOST_DEGREES = 128, 2**22, 150
_ABOVE_LIMIT = 2  # a card exceeds its highest power limit only briefly, and by less than this


def _cause(error: Exception) -> str:
    return _CAUSES.get(getattr(error, "value", None), f"NVML error: {error}")


def _ask(function: str, *args: object) -> Any:
    """Call an NVML function by name. Returns None if the card, the driver or the binding fails at it."""
    try:
        return getattr(pynvml, function)(*args)
    except Exception:
        return None


def _scaled(value: float | None, divisor: float, most: float) -> float | None:
    """Convert a value to our unit. One that cannot be true is unknown."""
    return value / divisor if value is not None and 0 <= value / divisor <= most else None


def _watts(milliwatts: float | None, most_w: float = MOST_DEVICE_W) -> float | None:
    return _scaled(milliwatts, 1000, most_w) or None


@frozen
class Card:
    """A physical GPU. It can be used only in the process that opened it."""

    handle: Any
    uuid: str
    name: str  # empty if the driver gives none that can be read

    def describe(self) -> Gpu:
        memory = _ask("nvmlDeviceGetMemoryInfo", self.handle)
        bounds_mw = _ask("nvmlDeviceGetPowerManagementLimitConstraints", self.handle)
        most_w = _watts(bounds_mw[1]) if bounds_mw else None
        return Gpu(
            self.uuid,
            self.name,
            memory_mib=_scaled(memory.total, 2**20, _MOST_MEMORY_MIB) if memory else None,
            power_limit_w=_watts(_ask("nvmlDeviceGetPowerManagementLimit", self.handle)),
            default_power_limit_w=_watts(_ask("nvmlDeviceGetPowerManagementDefaultLimit", self.handle)),
            power_limit_range_w=(bounds_mw[0] / 1000, most_w) if most_w else None,
            driver=_ask("nvmlSystemGetDriverVersion"),
        )

    def is_sliced(self) -> bool:
        mode = _ask("nvmlDeviceGetMigMode", self.handle)
        return mode is not None and bool(mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    def minor_number(self) -> int | None:
        """The N of its device file /dev/nvidiaN."""
        number: int | None = _ask("nvmlDeviceGetMinorNumber", self.handle)
        return number

    def read(self, gpu: Gpu) -> SensorReading:
        """`gpu` is the card's description."""
        most_w = _ABOVE_LIMIT * gpu.power_limit_range_w[1] if gpu.power_limit_range_w else MOST_DEVICE_W
        counter_mj = _ask("nvmlDeviceGetTotalEnergyConsumption", self.handle)
        try:
            power_mw = pynvml.nvmlDeviceGetPowerUsage(self.handle)
            power_w, cause = _watts(power_mw, most_w), f"{power_mw / 1000:g} W cannot be true"
        except Exception as error:
            power_w, cause = None, _cause(error)
        is_unknown = counter_mj is None and power_w is None
        rates = _ask("nvmlDeviceGetUtilizationRates", self.handle)
        # Only the second version leaves out what the driver reserves for itself.
        second = getattr(pynvml, "nvmlMemory_v2", None)
        memory = self._either(("nvmlDeviceGetMemoryInfo", second), ("nvmlDeviceGetMemoryInfo",))
        bits = self._either(
            ("nvmlDeviceGetCurrentClocksEventReasons",), ("nvmlDeviceGetCurrentClocksThrottleReasons",)
        )
        throttle_reasons = None
        if bits is not None:
            throttle_reasons = tuple(reason for mask, reason in _THROTTLES.items() if bits & mask)
        sensor = pynvml.NVML_TEMPERATURE_GPU
        degrees = self._either(("nvmlDeviceGetTemperatureV", sensor), ("nvmlDeviceGetTemperature", sensor))
        return SensorReading(
            gpu,
            most_w,
            counter_j=None if counter_mj is None else counter_mj / 1000,
            power_w=power_w,
            problem=f"cannot read the power of {self.name or self.uuid}: {cause}" if is_unknown else None,
            utilisation=_scaled(rates.gpu, 100, 1) if rates else None,
            memory_utilisation=_scaled(rates.memory, 100, 1) if rates else None,
            memory_mib=_scaled(memory.used, 2**20, gpu.memory_mib or _MOST_MEMORY_MIB) if memory else None,
            temperature_c=_scaled(degrees, 1, _MOST_DEGREES),
            throttle_reasons=throttle_reasons,
        )

    def set_power_limit(self, watts: float) -> None:
        try:
            pynvml.nvmlDeviceSetPowerManagementLimit(self.handle, round(watts * 1000))
        except pynvml.NVMLError as error:
            message = f"cannot limit {self.name or self.uuid} to {watts:g} W: {_cause(error)}"
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                message += "; that needs root"
            raise SpredictError(message) from error

    def _either(self, newer: tuple[Any, ...], older: tuple[Any, ...]) -> Any:
        """Try a newer NVML call, and then the older one that it replaced, for the sake of old drivers."""
        answer = _ask(newer[0], self.handle, *newer[1:])
        return _ask(older[0], self.handle, *older[1:]) if answer is None else answer


def cards() -> list[Card | Unmeasurable]:
    """Open every GPU, in NVML's order. For one that cannot be opened, the list holds the error."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise Unmeasurable(_cause(error)) from error
    if (count := _ask("nvmlDeviceGetCount") or 0) > _MOST_GPUS:
        raise Unmeasurable(f"the NVIDIA driver counts {count} GPUs, which cannot be true")
    return [_open(index) for index in range(count)]


def _open(index: int) -> Card | Unmeasurable:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
    except Exception as error:
        return Unmeasurable(f"cannot open GPU {index}: {_cause(error)}")
    name = _ask("nvmlDeviceGetName", handle)
    return Card(handle, uuid, name if isinstance(name, str) and name.isprintable() else "")
