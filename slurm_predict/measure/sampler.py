"""One device's readings as spans of energy, without those that cannot be true."""

from slurm_predict.measure.apart import SensorReading
from slurm_predict.measure.usage import Gpu, Span, Track, mean, thinned
from slurm_predict.records.frozen import replace

MOST_SPANS = 4096  # a longer series is thinned to half
_LEAST_W = 0.1  # a counter that rises more slowly is stuck
COUNTER_LAG_S = 0.2  # a counter moves in ticks, so over a short time it may show this much more or less
_ABOVE_POWER, _BELOW_POWER = 2.5, 4  # how far a sound counter strays from power that is only sampled
_STRAY_S = 2  # how long a counter is given to come back on course, if there is no power to go by
_BRIDGED_S = 60  # two readings of power say nothing about a longer time between them
_MOST_UNSEEN = 0.05  # of the time; so much may be taken to have been like the rest


class Sampler:
    def __init__(self, now: float, first: SensorReading) -> None:
        self.gpu: Gpu | None = first.gpu
        self.fault: str | None = first.problem  # the latest
        self._spans: list[Span] = []
        self._first, self._last, self._before = now, now, first
        self._peak_w = first.power_w or 0.0
        self._latest_w: float | None = None
        self._counted_s = self._integrated_s = self._unseen_s = 0.0
        self._stood_s = self._advanced_j = 0.0  # since the counter last moved

    def add(self, now: float, reading: SensorReading) -> None:
        elapsed_s, before = now - self._last, self._before
        if elapsed_s <= 0:
            return
        self.fault = reading.problem or self.fault
        if reading.problem and not before.problem:
            return  # keep the last good reading: if the device recovers, its counter covers the gap
        energy_j = self._energy_j(reading, elapsed_s)
        if energy_j is not None:
            self._latest_w = energy_j / elapsed_s
        else:
            if not reading.problem and not before.problem:
                self.fault = "its energy counter stood still or jumped, and no power was read"
                if elapsed_s < _STRAY_S:
                    return
            self._unseen_s += elapsed_s
            energy_j = None if self._latest_w is None else self._latest_w * elapsed_s
        reasons = reading.throttle_reasons
        throttled_share = None if reasons is None else float(bool(reasons))
        load = (reading.utilisation, reading.memory_utilisation, reading.memory_mib, reading.temperature_c)
        self._spans.append(Span(self._last, now, energy_j, *load, throttled_share, reasons or ()))
        self._last, self._before = now, reading
        if len(self._spans) > MOST_SPANS:
            self._spans = thinned(self._filled(self._first, now), MOST_SPANS // 2)

    def _energy_j(self, after: SensorReading, elapsed_s: float) -> float | None:
        """From the counter if it agrees with the power, and otherwise from the power."""
        before = self._before
        powers_w = [each.power_w for each in (before, after) if each.power_w]
        self._peak_w = max([self._peak_w, *powers_w])
        can_bridge, has_stood = bool(powers_w) and elapsed_s <= _BRIDGED_S, False
        if before.counter_j is not None and after.counter_j is not None:
            counted_j, period_s = after.counter_j - before.counter_j, self._stood_s + elapsed_s
            has_stood = counted_j == 0
            least_w = min(powers_w) / _BELOW_POWER if powers_w else _LEAST_W
            most_w = min(self._peak_w * _ABOVE_POWER, after.most_w) if can_bridge else after.most_w
            is_possible = (
                least_w * (period_s - COUNTER_LAG_S) <= counted_j <= most_w * (period_s + COUNTER_LAG_S)
            )
            if counted_j > 0 and is_possible:
                energy_j = max(counted_j - self._advanced_j, 0)
                self._counted_s += elapsed_s
                self._stood_s = self._advanced_j = 0.0
                return energy_j
        if not can_bridge:
            return None
        energy_j = sum(powers_w) / len(powers_w) * elapsed_s
        self._integrated_s += elapsed_s
        # What the power gives while the counter stands is taken off again when the counter catches up.
        self._stood_s = self._stood_s + elapsed_s if has_stood else 0.0
        self._advanced_j = self._advanced_j + energy_j if has_stood else 0.0
        return energy_j

    def problem(self, start: float, end: float) -> str | None:
        """Say why the energy of a period is unknown, if it is."""
        unseen_s = self._unseen_s + max(self._first - start, 0) + max(end - self._last, 0)
        if unseen_s <= _MOST_UNSEEN * max(end - start, 0):
            return None
        return self.fault or "too few readings"

    def track(self, node: str, start: float, end: float, most_spans: int) -> Track:
        method: str | None = None
        if self.gpu is None:
            method = "RAPL"
        elif self._integrated_s > self._counted_s:
            method = "integrated NVML power"
        elif self._counted_s:
            method = "NVML energy counter"
        spans = self._spans if self.problem(start, end) else self._filled(start, end)
        return Track(node, self.gpu, method, tuple(thinned(spans, most_spans)))

    def _filled(self, start: float, end: float) -> list[Span]:
        """The spans from `start` to `end`, with the mean power wherever the energy was not seen."""
        known = [(span.energy_j, span.end - span.start) for span in self._spans if span.energy_j is not None]
        mean_w = mean((energy_j / length_s, length_s) for energy_j, length_s in known)
        if mean_w is None:
            return self._spans
        return [
            replace(span, energy_j=mean_w * (span.end - span.start)) if span.energy_j is None else span
            for span in (Span(start, self._first), *self._spans, Span(self._last, end))
            if span.end > span.start
        ]
