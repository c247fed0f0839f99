"""The lines that tell spredict what ran, and how far it has got."""

from __future__ import annotations

import platform
import shlex
import time
from collections.abc import Iterator
from typing import Any

import torch

from .inputs import Batch

# Progress is printed only this often. Each line waits for the GPU, and doing that at every step
# would stop the host from working ahead as it does in real programs.
INTERVAL_S = 0.25


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def say_about(device: torch.device, **facts: object) -> None:
    facts |= {"gpu": "none", "python": platform.python_version(), "torch": torch.__version__}
    if device.type == "cuda":
        cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        facts |= {"gpu": torch.cuda.get_device_name(device), "cuda": torch.version.cuda, "cudnn": cudnn}
    pairs = (f"{name}={shlex.quote(str(value))}" for name, value in facts.items() if value is not None)
    print("SPREDICT_ABOUT", *pairs, flush=True)


class Reporter:
    """Counts steps and the time for which the device had to wait for input."""

    def __init__(self, device: torch.device, total_steps: int, per_step: dict[str, int]) -> None:
        self._device, self._total_steps, self._per_step = device, total_steps, per_step
        self._wait_s = 0.0
        self._waits: list[tuple[Any, Any]] = []
        self._due = 0.0

    def next_batch(self, batches: Iterator[Batch]) -> Batch:
        if self._device.type != "cuda":
            start = time.perf_counter()
            batch = next(batches)
            self._wait_s += time.perf_counter() - start
            return batch
        # The host may wait while the GPU still has work. Only a gap on the GPU's own clock is lost time.
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        before.record()
        batch = next(batches)
        after.record()
        self._waits.append((before, after))
        return batch

    def finished(self, step: int) -> None:
        if time.monotonic() < self._due and step < self._total_steps:
            return
        synchronise(self._device)
        now, self._due = time.time(), time.monotonic() + INTERVAL_S
        self._wait_s += sum(before.elapsed_time(after) for before, after in self._waits) / 1000
        self._waits.clear()
        counts = " ".join(f"{name}={step * count}" for name, count in self._per_step.items())
        times = f"data_wait_s={self._wait_s:.6f} time={now:.6f}"
        print(f"SPREDICT_PROGRESS step={step} total_steps={self._total_steps} {counts} {times}", flush=True)
