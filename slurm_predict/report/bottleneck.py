"""What set a metered job's pace."""

from slurm_predict.predict.bound import waiting
from slurm_predict.records.metering import NO_GPUS, mean
from slurm_predict.watch.metered import Metered

_BUSY, _MEMORY_BUSY, _OFTEN, _LONG_STARTUP = 0.8, 0.7, 0.25, 0.3  # shares of the time


def bottleneck(metered: Metered) -> tuple[str, tuple[str, ...]]:
    """A verdict and its evidence, the strongest first."""
    usage, steps = metered.usage, metered.steps
    found = []
    if steps and usage.elapsed_s and (share := 1 - steps.stepping_s / usage.elapsed_s) >= _LONG_STARTUP:
        found.append(
            (share, "start-up", f"{share:.0%} of the time lay before the first step or after the last.")
        )
    waits = [
        (line.time, line.data_wait_s)
        for line in metered.progress
        if line.time and line.data_wait_s is not None
    ]
    if waits and waits[-1][0] > waits[0][0]:
        share = min((waits[-1][1] - waits[0][1]) / (waits[-1][0] - waits[0][0]), 1)
        if text := waiting(share):
            found.append(
                (1 + share, "input", f"{text}. Try more CPUs and loader workers, or faster storage.")
            )
    if (share := usage.throttled_share or 0) >= _OFTEN:
        reasons = " and ".join(usage.throttle_reasons) or "throttling"
        found.append((share, reasons, f"The GPUs were throttled {share:.0%} of the time, by {reasons}."))
    training = [
        u for at, u in metered.timeline() if not steps or steps.first <= metered.start + at <= steps.last
    ]
    busy = mean((window.gpu_utilisation, 1) for window in training or [usage])
    memory_busy = mean((window.memory_utilisation, 1) for window in training or [usage]) or 0
    if busy is not None and busy < _BUSY:
        text = f"The GPUs were idle {1 - busy:.0%} of the training, waiting for input or for each other."
        found.append((1 - busy, "the host", text))
    elif busy is not None and memory_busy >= _MEMORY_BUSY:
        found.append((_OFTEN, "GPU memory", f"The GPUs' memory controllers were {memory_busy:.0%} busy."))
    elif busy is not None:
        found.append((_OFTEN, "the GPU", f"The GPUs were {busy:.0%} busy during training."))
    elif usage.not_measured.get("gpu") == NO_GPUS:
        found.append((_OFTEN, "the CPUs", "The job had no GPUs."))
    else:
        found.append(
            (0, "unknown", f"The GPUs were not measured: {usage.not_measured.get('gpu', 'no readings')}.")
        )
    found.sort(key=lambda entry: -entry[0])
    return found[0][1], tuple(text for _, _, text in found)
