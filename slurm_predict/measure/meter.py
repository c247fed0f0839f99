"""Metering the job's GPUs and the CPUs of this node, from a background thread."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Self

from slurm_predict.measure.gpus import job_cards
from slurm_predict.measure.rapl import Packages
from slurm_predict.measure.reading import SensorReading, Unmeasurable
from slurm_predict.measure.series import thinned, usage_of
from slurm_predict.measure.usage import Gpu, Span, Track, Usage

MOST_SPANS = 4096  # for each device; a longer series is thinned to half


def node_name(env: Mapping[str, str]) -> str:
    return env.get("SLURMD_NODENAME") or os.uname().nodename


class Sampler:
    """Turns one device's readings into spans."""

    def __init__(self, read: Callable[[], SensorReading], gpu: Gpu | None) -> None:
        self._read, self.gpu = read, gpu
        self.spans: list[Span] = []
        self.problem: str | None = None  # why the energy up to the latest sample is unknown
        self._last: tuple[float, SensorReading] | None = None
        self._counted_s = self._integrated_s = 0.0

    @property
    def method(self) -> str | None:
        if self.gpu is None:
            return "RAPL"
        if not self._counted_s and not self._integrated_s:
            return None
        return "NVML energy counter" if self._counted_s >= self._integrated_s else "integrated NVML power"

    def sample(self, now: float) -> None:
        reading = self._read()
        start, before = self._last or (now, reading)
        if self._last and now <= start:
            return
        self.problem = reading.problem
        if reading.problem and not before.problem:
            return  # keep the last good reading: if the device recovers, its counter covers the gap
        self._last = now, reading
        if now == start:
            return
        energy_j = self._energy_j(before, reading, now - start)
        reasons = reading.throttle_reasons
        throttled_share = None
        if reasons is not None:
            throttled_share = 1.0 if reasons else 0.0
        load = (reading.utilisation, reading.memory_utilisation, reading.memory_mib, reading.temperature_c)
        self.spans.append(Span(start, now, energy_j, *load, throttled_share, reasons or ()))
        if len(self.spans) > MOST_SPANS:
            self.spans = thinned(self.spans, MOST_SPANS // 2)

    def _energy_j(self, before: SensorReading, after: SensorReading, elapsed_s: float) -> float | None:
        # The counter is used unless it has gone back, as it does when the driver is reloaded.
        start_j, end_j = before.counter_j, after.counter_j
        if start_j is not None and end_j is not None and end_j >= start_j:
            self._counted_s += elapsed_s
            return end_j - start_j
        powers_w = [power_w for power_w in (before.power_w, after.power_w) if power_w is not None]
        if not powers_w:
            return None
        self._integrated_s += elapsed_s
        return sum(powers_w) / len(powers_w) * elapsed_s


class Meter:
    """Samples devices during a `with` block. One that fails is named in `Usage.not_measured`."""

    def __init__(
        self,
        env: Mapping[str, str] = os.environ,
        interval_s: float = 0.2,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._env, self._interval_s, self._clock = env, interval_s, clock
        self.node = node_name(env)
        self.start = self.end = clock()  # the period that has been sampled so far
        self._samplers: list[Sampler] = []
        self._missing: dict[str, str] = {}
        self._open = ExitStack()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> Self:
        try:
            cards = self._open.enter_context(job_cards(self._env))
            self._samplers += [Sampler(card.read, card.describe()) for card in cards]
        except Unmeasurable as error:
            self._missing["gpu"] = str(error)
        try:
            self._samplers.append(Sampler(Packages(self._env).read, None))
        except Unmeasurable as error:
            self._missing["cpu"] = str(error)
        self.sample()
        self.start = self.end
        if self._samplers:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.sample()
        with self._lock:
            self._stopped.set()
            self._open.close()

    def sample(self) -> None:
        """Read every device now, so that the energy of a period that starts or ends now is exact."""
        with self._lock:
            if not self._stopped.is_set():
                self.end = self._clock()
                for sampler in self._samplers:
                    sampler.sample(self.end)

    def not_measured(self) -> dict[str, str]:
        """Say why energy is unknown, under the keys "gpu" and "cpu"."""
        reasons = {}
        for sampler in self._samplers:
            if sampler.problem:
                reasons["gpu" if sampler.gpu else "cpu"] = sampler.problem
        return reasons | self._missing

    def tracks(self, most_spans: int = MOST_SPANS) -> tuple[Track, ...]:
        with self._lock:
            return tuple(
                Track(self.node, s.gpu, s.method, tuple(thinned(s.spans, most_spans))) for s in self._samplers
            )

    def usage(self, start: float | None = None, end: float | None = None) -> Usage:
        """Sum up the usage between two Unix times, as far as that period has been sampled."""
        self.sample()
        start = self.start if start is None else max(start, self.start)
        end = self.end if end is None else min(end, self.end)
        return usage_of(self.tracks(), start, end, self.not_measured())

    def _keep_sampling(self) -> None:
        while not self._stopped.wait(self._interval_s):
            self.sample()
