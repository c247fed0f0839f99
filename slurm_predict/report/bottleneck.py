"""What set a metered job's pace."""

from collections.abc import Iterator
from typing import NamedTuple

from slurm_predict.compare.comparison import waiting
from slurm_predict.measure.usage import NO_GPUS, mean
from slurm_predict.watch.metered import Metered

_BUSY, _MEMORY_BUSY, _OFTEN, _LONG_STARTUP = 0.8, 0.7, 0.25, 0.3  # shares of the time


class _Clue(NamedTuple):
    strength: float
    verdict: str
    text: str


def bottleneck(metered: Metered) -> tuple[str, tuple[str, ...]]:
    """What bound the job, and a sentence for each piece of evidence, the strongest first."""
    clues = sorted([*_delays(metered), _gpu_load(metered)], key=lambda clue: -clue.strength)
    return clues[0].verdict, tuple(clue.text for clue in clues)


def _delays(metered: Metered) -> Iterator[_Clue]:
    """Time that was lost to start-up, to waiting for input, or to throttling."""
    usage, steps = metered.usage, metered.steps
    if steps and usage.elapsed_s and (share := 1 - steps.stepping_s / usage.elapsed_s) >= _LONG_STARTUP:
        evidence = f"{share:.0%} of the time lay before the first step or after the last."
        yield _Clue(share, "start-up", evidence)
    waits = [(p.time, p.data_wait_s) for p in metered.progress if p.time and p.data_wait_s is not None]
    if waits:
        (start, first_wait_s), (end, last_wait_s) = waits[0], waits[-1]
        share = min((last_wait_s - first_wait_s) / (end - start), 1) if end > start else 0
        if text := waiting(share):  # the program measured this itself, so it outranks every other clue
            yield _Clue(1 + share, "input", f"{text}. Try more CPUs and loader workers, or faster storage.")
    if (share := usage.throttled_share or 0) >= _OFTEN:
        reasons = " and ".join(usage.throttle_reasons) or "throttling"
        yield _Clue(share, reasons, f"The GPUs were throttled {share:.0%} of the time, by {reasons}.")


def _gpu_load(metered: Metered) -> _Clue:
    """What the GPUs' utilisation between the first and the last step shows."""
    usage, steps = metered.usage, metered.steps
    training = [
        u for at, u in metered.timeline() if not steps or steps.first <= metered.start + at <= steps.last
    ]
    busy = mean((window.gpu_utilisation, 1) for window in training or [usage])
    memory_busy = mean((window.memory_utilisation, 1) for window in training or [usage]) or 0
    if busy is None:
        why = usage.not_measured.get("gpu", "no readings")
        if why == NO_GPUS:
            return _Clue(_OFTEN, "the CPUs", "The job had no GPUs.")
        return _Clue(0, "unknown", f"The GPUs were not measured: {why}.")
    if busy < _BUSY:
        text = f"The GPUs were idle {1 - busy:.0%} of the training, waiting for input or for each other."
        return _Clue(1 - busy, "the host", text)
    if memory_busy >= _MEMORY_BUSY:
        return _Clue(_OFTEN, "GPU memory", f"The GPUs' memory controllers were {memory_busy:.0%} busy.")
    return _Clue(_OFTEN, "the GPU", f"The GPUs were {busy:.0%} busy during training.")
