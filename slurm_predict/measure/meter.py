"""Metering the job's GPUs and the CPUs of this node, from a background thread."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Self

from slurm_predict.measure.apart import NVIDIA_DRIVER, Apart, SensorReading, Unanswered, Unmeasurable
from slurm_predict.measure.gpus import card_readings
from slurm_predict.measure.rapl import package_readings, shares_processors
from slurm_predict.measure.sampler import MOST_SPANS, Sampler
from slurm_predict.measure.usage import Track, Usage, usage_of
from slurm_predict.records.frozen import replace

PATIENCE_S = 2.0  # a sensor that has once taken longer is never waited for again


def node_name(env: Mapping[str, str]) -> str:
    return env.get("SLURMD_NODENAME") or os.uname().nodename


class _Sensor:
    """The job's GPUs, or the node's processors."""

    def __init__(self, what: str, readings: Iterator[list[SensorReading]]) -> None:
        self.samplers: list[Sampler] = []
        self._patience_s = PATIENCE_S
        self._fault: str | None = None
        self.process: Apart[list[SensorReading]] | None = None
        try:
            self.process = Apart(what, readings)
        except Unmeasurable as error:
            self._fault = str(error)

    def sample(self, now: float) -> None:
        if self.process is None:
            return
        try:
            readings = self.process.ask(self._patience_s)
        except Unmeasurable as error:
            self._fault, self._patience_s = str(error), 0
            if not isinstance(error, Unanswered):
                self.close()
            return
        self._fault = None
        self.samplers = self.samplers or [Sampler(now, reading) for reading in readings]
        for sampler, reading in zip(self.samplers, readings, strict=False):
            sampler.add(now, reading)

    def problem(self, start: float, end: float) -> str | None:
        problems = [problem for sampler in self.samplers if (problem := sampler.problem(start, end))]
        if problems:
            return self._fault or problems[0]
        return None if self.samplers else self._fault

    def close(self) -> None:
        if self.process:
            self.process.close()
            self.process = None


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
        self._sensors: dict[str, _Sensor] = {}
        self._lock, self._stopped = threading.RLock(), threading.Event()

    def __enter__(self) -> Self:
        self._sensors = {
            "gpu": _Sensor(NVIDIA_DRIVER, card_readings(self._env)),
            "cpu": _Sensor("the RAPL driver", package_readings(self._env)),
        }
        self.sample()
        self.start = self.end = self._clock()
        if any(sensor.process for sensor in self._sensors.values()):
            threading.Thread(target=self._keep_sampling, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.sample()
            self._stopped.set()
            for sensor in self._sensors.values():
                sensor.close()

    def sample(self) -> None:
        """Read every device now, so that the energy of a period that starts or ends now is exact."""
        with self._lock:
            if not self._stopped.is_set():
                self.end = self._clock()
                for sensor in self._sensors.values():
                    sensor.sample(self.end)

    def so_far(self, most_spans: int = MOST_SPANS) -> tuple[tuple[Track, ...], dict[str, str]]:
        """Return the tracks, and why energy is unknown, under the keys "gpu" and "cpu"."""
        return self._between(self.start, self.end, most_spans)

    def usage(self, start: float | None = None, end: float | None = None) -> Usage:
        """Sum up the usage between two Unix times, as far as that period has been sampled."""
        self.sample()
        start = self.start if start is None else max(start, self.start)
        end = self.end if end is None else min(end, self.end)
        tracks, not_measured = self._between(start, end, MOST_SPANS)
        return usage_of(tracks, start, end, not_measured)

    def _between(self, start: float, end: float, most_spans: int) -> tuple[tuple[Track, ...], dict[str, str]]:
        with self._lock:
            samplers = [sampler for sensor in self._sensors.values() for sampler in sensor.samplers]
            tracks = [sampler.track(self.node, start, end, most_spans) for sampler in samplers]
            problems = {kind: sensor.problem(start, end) for kind, sensor in self._sensors.items()}
        is_shared = shares_processors(self._env)
        return (
            tuple(track if track.gpu else replace(track, is_shared=is_shared) for track in tracks),
            {kind: problem for kind, problem in problems.items() if problem},
        )

    def _keep_sampling(self) -> None:
        while not self._stopped.wait(self._interval_s):
            self.sample()
