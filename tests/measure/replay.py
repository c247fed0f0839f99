"""Recording what NVML answers, and playing it back through the stand-in."""

import time

import pynvml

from slurm_predict.measure.meter import Meter

# By the stand-in's names.
QUESTIONS = {
    "name": pynvml.nvmlDeviceGetName,
    "energy_mj": pynvml.nvmlDeviceGetTotalEnergyConsumption,
    "power_mw": pynvml.nvmlDeviceGetPowerUsage,
    "temperature_c": lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    "throttle_bits": pynvml.nvmlDeviceGetCurrentClocksThrottleReasons,
    "utilisation": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "memory_utilisation": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).memory,
    "memory_used": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
}


def record(handle, seconds, interval_s):
    def answer(question):
        try:
            return question(handle)
        except pynvml.NVMLError as error:
            return f"!{error.value}"

    frames, end = [], time.time() + seconds
    while len(frames) < 2 or time.time() < end:
        frames.append({"time": time.time()} | {name: answer(ask) for name, ask in QUESTIONS.items()})
        time.sleep(interval_s)
    return frames


def replay(frames, gpu, **overrides):
    """The usage that a meter finds on the stand-in's `gpu`."""
    frame = frames[0]

    def show():
        gpu.set(**({name: frame[name] for name in QUESTIONS} | overrides))

    show()
    with Meter({"CUDA_VISIBLE_DEVICES": gpu.uuid}, interval_s=3600, clock=lambda: frame["time"]) as meter:
        for frame in frames[1:]:  # noqa: B007 (the clock and `show` read it)
            show()
            meter.sample()
    return meter.usage()
