"""A metered job over time, as charts."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from slurm_predict.measure.series import usage_of
from slurm_predict.records.metering import Usage
from slurm_predict.report.page import Plot, Series, Style
from slurm_predict.watch.metered import Metered

_MOST_POINTS, _MOST_GPUS = 240, 8
_THROTTLED = 0.25  # of a window, for it to be shaded
_COUNTS = {"tokens": "tokens", "samples": "samples", "step": "steps"}

Timeline = Sequence[tuple[float, Usage]]


class Course:
    def __init__(self, metered: Metered) -> None:
        self._metered, length_s = metered, metered.end - metered.start
        self._unit_s, self._unit = next(
            (unit for unit in ((3600, "hours"), (60, "minutes")) if length_s > 4 * unit[0]), (1, "seconds")
        )
        self._whole = metered.timeline(_MOST_POINTS)
        self._half_s = length_s / max(len(self._whole), 1) / 2
        self._by_gpu = self._each_gpu() or {"all GPUs": self._whole}

    def plots(self) -> tuple[Plot, ...]:
        """Only those of which something was measured."""
        power = [
            self._series("all GPUs", self._whole, lambda usage: usage.gpu_power_w, "area"),
            self._series("CPUs", self._whole, lambda usage: usage.cpu_power_w, "area"),
        ]
        limits = [gpu.power_limit_w for gpu in self._metered.usage.gpus]
        if all(limits) and any(power[0].y):
            power.append(
                self._series("power limit", self._whole, lambda _: sum(filter(None, limits)), "dashed")
            )
        busy = self._per_gpu(lambda usage: _scaled(usage.gpu_utilisation, 100))
        busy.append(
            self._series("memory controller", self._whole, lambda u: _scaled(u.memory_utilisation, 100))
        )
        memory = self._per_gpu(lambda usage: _scaled(usage.gpu_memory_mib, 1 / 1024))
        sizes = [gpu.memory_mib / 1024 for gpu in self._metered.usage.gpus if gpu.memory_mib]
        if sizes and any(y for series in memory for y in series.y):
            memory.append(self._series("capacity", self._whole, lambda _: min(sizes), "dashed"))
        throttled = self._throttled()
        plots = (
            self._plot("Power", "watts", power, throttled),
            self._plot("Temperature", "°C", self._per_gpu(lambda usage: usage.temperature_c), throttled),
            self._plot("GPU utilisation", "% of the time", busy, top=104),
            self._plot("GPU memory", "GiB", memory),
            *self._progress(),
        )
        return tuple(plot for plot in plots if plot.series)

    def _each_gpu(self) -> dict[str, Timeline]:
        """A slow or hot card hides in a mean, so a few GPUs get a line each."""
        tracks = [track for track in self._metered.tracks if track.gpu]
        if not 1 < len(tracks) <= _MOST_GPUS:
            return {}
        start, half_s = self._metered.start, self._half_s
        return {
            f"{track.node} {track.gpu.uuid[:12] if track.gpu else ''}": [
                (at, usage_of([track], start + at - half_s, start + at + half_s, {})) for at, _ in self._whole
            ]
            for track in tracks
        }

    def _per_gpu(self, value: Callable[[Usage], float | None]) -> list[Series]:
        return [self._series(label, timeline, value) for label, timeline in self._by_gpu.items()]

    def _series(
        self, label: str, timeline: Timeline, value: Callable[[Usage], float | None], style: Style = "line"
    ) -> Series:
        return Series.of(label, ((at / self._unit_s, value(usage)) for at, usage in timeline), style)

    def _throttled(self) -> list[tuple[float, float]]:
        stretches: list[tuple[float, float]] = []
        for at, usage in self._whole:
            if (usage.throttled_share or 0) * max(len(usage.gpus), 1) >= _THROTTLED:
                start, end = (at - self._half_s) / self._unit_s, (at + self._half_s) / self._unit_s
                joins = stretches and start - stretches[-1][1] < self._half_s / self._unit_s
                stretches.append((stretches.pop()[0] if joins else start, end))
        return stretches

    def _progress(self) -> list[Plot]:
        for count, word in _COUNTS.items():
            lines = {
                p.time: n for p in self._metered.progress if p.time and (n := getattr(p, count)) is not None
            }
            points = [((time - self._metered.start) / self._unit_s, n) for time, n in sorted(lines.items())]
            if len(points) > 1:
                points = points[:: -(len(points) // _MOST_POINTS + 1)][::-1]
                # A count that falls is a new training, and has no rate.
                rates = [
                    (at, (last - first) / (end - start) / self._unit_s if last >= first else None)
                    for (start, first), (end, last) in pairwise(points)
                    for at in (start, end)
                ]
                return [self._plot("Throughput", f"{word} a second", [Series.of(word, rates, "area")])]
        return []

    def _plot(
        self,
        title: str,
        y_label: str,
        series: Sequence[Series],
        throttled: Sequence[tuple[float, float]] = (),
        top: float | None = None,
    ) -> Plot:
        return Plot(
            title,
            f"{self._unit} from the start",
            y_label,
            tuple(one for one in series if any(y is not None for y in one.y)),
            x_end=(self._metered.end - self._metered.start) / self._unit_s,
            y_top=top,
            shaded=tuple(throttled),
            shaded_label=f"throttled: {', '.join(self._metered.usage.throttle_reasons)}" * bool(throttled),
        )


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
