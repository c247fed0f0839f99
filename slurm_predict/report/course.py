"""A metered job over time: its charts, and what set its pace."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from slurm_predict.compare.comparison import waiting
from slurm_predict.measure.usage import NO_GPUS, Usage, mean, usage_of
from slurm_predict.report.page import Plot, PlotSeries, Style
from slurm_predict.watch.metered import Metered

_MOST_POINTS, _MOST_GPUS = 240, 8
_THROTTLED = 0.25  # a window is shaded if a GPU was throttled for this share of it
_COUNTS = {"tokens": "tokens", "samples": "samples", "step": "steps"}

Timeline = Sequence[tuple[float, Usage]]
_BUSY, _MEMORY_BUSY, _OFTEN, _LONG_STARTUP = 0.8, 0.7, 0.25, 0.3  # shares of the time


class CourseCharts:
    def __init__(self, metered: Metered) -> None:
        self._metered, length_s = metered, metered.end - metered.start
        self._unit_s, self._unit = _time_unit(length_s)
        self._whole = metered.timeline(_MOST_POINTS)
        self._half_s = length_s / max(len(self._whole), 1) / 2
        self._by_gpu = self._each_gpu() or {"all GPUs": self._whole}

    def plots(self) -> tuple[Plot, ...]:
        """A plot for each quantity that was measured."""
        power = [
            self._series("all GPUs", self._whole, lambda usage: usage.gpu_power_w, "area"),
            self._series("CPUs", self._whole, lambda usage: usage.cpu_power_w, "area"),
        ]
        limits = [gpu.power_limit_w for gpu in self._metered.usage.gpus]
        if all(limits) and any(power[0].y):
            total_w = sum(filter(None, limits))
            power.append(self._series("power limit", self._whole, lambda _: total_w, "dashed"))
        busy = self._per_gpu(lambda usage: _scaled(usage.gpu_utilisation, 100))
        busy += [self._series("memory controller", self._whole, lambda u: _scaled(u.memory_utilisation, 100))]
        memory = self._per_gpu(lambda usage: _scaled(usage.gpu_memory_mib, 1 / 1024))
        sizes = [gpu.memory_mib / 1024 for gpu in self._metered.usage.gpus if gpu.memory_mib]
        if sizes and any(y for series in memory for y in series.y):
            memory.append(self._series("capacity", self._whole, lambda _: min(sizes), "dashed"))
        plots = (
            self._plot("Power", "watts", power, shade=True),
            self._plot("Temperature", "°C", self._per_gpu(lambda usage: usage.temperature_c), shade=True),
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
        timelines: dict[str, Timeline] = {}
        for track in tracks:
            label = f"{track.node} {track.gpu.uuid[:12] if track.gpu else ''}"
            timelines[label] = [
                (at, usage_of([track], start + at - half_s, start + at + half_s, {})) for at, _ in self._whole
            ]
        return timelines

    def _per_gpu(self, value: Callable[[Usage], float | None]) -> list[PlotSeries]:
        return [self._series(label, timeline, value) for label, timeline in self._by_gpu.items()]

    def _series(
        self, label: str, timeline: Timeline, value: Callable[[Usage], float | None], style: Style = "line"
    ) -> PlotSeries:
        return PlotSeries.of(label, ((at / self._unit_s, value(usage)) for at, usage in timeline), style)

    def _throttled(self) -> list[tuple[float, float]]:
        stretches: list[tuple[float, float]] = []
        for at, usage in self._whole:
            if (usage.throttled_share or 0) * max(len(usage.gpus), 1) >= _THROTTLED:
                start, end = (at - self._half_s) / self._unit_s, (at + self._half_s) / self._unit_s
                if stretches and start - stretches[-1][1] < self._half_s / self._unit_s:
                    start, _ = stretches.pop()  # it adjoins the stretch before, so the two are joined
                stretches.append((start, end))
        return stretches

    def _progress(self) -> list[Plot]:
        for count, word in _COUNTS.items():
            stated = ((line.time, getattr(line, count)) for line in self._metered.progress)
            by_time = {time: n for time, n in stated if time and n is not None}
            points = [((time - self._metered.start) / self._unit_s, n) for time, n in sorted(by_time.items())]
            if len(points) > 1:
                stride = len(points) // _MOST_POINTS + 1
                points = points[::-stride][::-1]  # thinned out from the end, so that the last one stays
                # A count that falls is a new training, and has no rate.
                rates = []
                for (start, first), (end, last) in pairwise(points):
                    rate = (last - first) / (end - start) / self._unit_s if last >= first else None
                    rates += [(start, rate), (end, rate)]
                return [self._plot("Throughput", f"{word} a second", [PlotSeries.of(word, rates, "area")])]
        return []

    def _plot(
        self, title: str, y_label: str, series: list[PlotSeries], shade: bool = False, top: int | None = None
    ) -> Plot:
        """With `shade`, the stretches in which a GPU was throttled are marked."""
        throttled = self._throttled() if shade else []
        return Plot(
            title,
            f"{self._unit} from the start",
            y_label,
            tuple(one for one in series if any(y is not None for y in one.y)),
            x_end=(self._metered.end - self._metered.start) / self._unit_s,
            y_top=top,
            shaded=tuple(throttled),
            shaded_label=f"throttled: {', '.join(self._metered.usage.throttle_reasons)}" if throttled else "",
        )


def _time_unit(length_s: float) -> tuple[int, str]:
    if length_s > 4 * 3600:
        return 3600, "hours"
    return (60, "minutes") if length_s > 4 * 60 else (1, "seconds")


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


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
