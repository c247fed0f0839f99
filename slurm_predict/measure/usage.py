"""What a meter saw, and its sums over time and nodes. Thinning keeps a series' energy, means and peaks.

`None` is not measured; times are Unix times; shares run from 0 to 1.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from slurm_predict.records.estimate import EnergyScope
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen, replace

NO_GPUS = "the job has no GPUs"


@frozen
class Gpu:
    uuid: str
    name: str  # empty if the driver gave none that could be read
    memory_mib: float | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    power_limit_range_w: tuple[float, float] | None = None
    driver: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """One device over a stretch of time."""

    start: float
    end: float
    energy_j: float | None = None
    utilisation: float | None = None
    memory_utilisation: float | None = None  # of the memory controller
    memory_mib: float | None = None  # peak
    temperature_c: float | None = None  # peak
    throttled_share: float | None = None
    throttle_reasons: tuple[str, ...] = ()


@frozen
class Track:
    """One GPU, or all the CPUs of a node, over time."""

    node: str
    gpu: Gpu | None
    method: str | None = None
    spans: tuple[Span, ...] = ()
    is_shared: bool = False  # other jobs may have run on these processors too


@frozen
class Progress:
    """What a program has done since its start."""

    step: int | None = None  # optimizer steps finished
    total_steps: int | None = None
    samples: int | None = None  # over all ranks
    tokens: int | None = None  # over all ranks
    data_wait_s: float | None = None
    time: float | None = None  # by the program's own clock, since output may be buffered


@frozen
class Metering:
    """All that one process saw of one command on one node."""

    invocation: str  # shared by the processes that meter the same command
    node: str
    rank: str  # tells those processes apart
    start: float
    end: float  # so far, unless `finished`
    finished: bool = False
    ran_command: bool = True  # False for a process that only watched its node
    tracks: tuple[Track, ...] = ()
    not_measured: Mapping[str, str] = field(default_factory=dict)  # the reason, by "gpu" or "cpu"
    progress: tuple[Progress, ...] = ()  # each with its time


@frozen
class Usage:
    """Some devices over a window of time. An energy that is known for only some of them is None."""

    elapsed_s: float
    gpu_energy_j: float | None = None
    cpu_energy_j: float | None = None  # of whole processors, whoever else ran on them
    gpu_method: str | None = None
    gpu_utilisation: float | None = None
    memory_utilisation: float | None = None
    gpu_memory_mib: float | None = None  # peak of any one GPU
    temperature_c: float | None = None  # peak of any one GPU
    throttled_share: float | None = None
    throttle_reasons: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    not_measured: Mapping[str, str] = field(default_factory=dict)  # the reason, by "gpu" or "cpu"
    cpus_shared: bool = False  # then their energy is not the job's, and no part of `energy_j`

    @property
    def gpu_power_w(self) -> float | None:
        """Of all the GPUs together."""
        return self._power_w(self.gpu_energy_j)

    @property
    def cpu_power_w(self) -> float | None:
        return self._power_w(self.cpu_energy_j)

    @property
    def energy_j(self) -> float | None:
        """Of `energy_scope`."""
        return None if self.energy_scope is None else (self.gpu_energy_j or 0) + (self._own_cpu_j or 0)

    @property
    def _own_cpu_j(self) -> float | None:
        return None if self.cpus_shared else self.cpu_energy_j

    @property
    def energy_scope(self) -> EnergyScope | None:
        if self.gpu_energy_j is None:
            return None if self._own_cpu_j is None else "cpu"
        return "gpu" if self._own_cpu_j is None else "gpu+cpu"

    @property
    def energy_method(self) -> str | None:
        gpu = self.gpu_method if self.gpu_energy_j is not None else None
        return " + ".join(filter(None, (gpu, None if self._own_cpu_j is None else "RAPL"))) or None

    def _power_w(self, energy_j: float | None) -> float | None:
        return None if energy_j is None or self.elapsed_s <= 0 else energy_j / self.elapsed_s


def total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is, or if there is none."""
    parts = list(values)
    return None if not parts or None in parts else sum(part or 0.0 for part in parts)


def peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def mean(weighted: Iterable[tuple[float | None, float]]) -> float | None:
    """Of the values that are known."""
    known = [(value, weight) for value, weight in weighted if value is not None and weight > 0]
    return sum(v * w for v, w in known) / sum(w for _, w in known) if known else None


def combined(usages: Sequence[Usage]) -> Usage:
    """Different nodes over the same window."""
    on_gpus = [usage for usage in usages if usage.not_measured.get("gpu") != NO_GPUS] or usages
    reasons = {kind: usage.not_measured[kind] for kind, group in (("gpu", on_gpus), ("cpu", usages))
               for usage in group if kind in usage.not_measured}  # fmt: skip
    return Usage(
        elapsed_s=max((usage.elapsed_s for usage in usages), default=0.0),
        gpu_energy_j=total(usage.gpu_energy_j for usage in on_gpus),
        cpu_energy_j=total(usage.cpu_energy_j for usage in usages),
        gpu_method=" + ".join(sorted({usage.gpu_method for usage in on_gpus if usage.gpu_method})) or None,
        gpu_utilisation=mean((usage.gpu_utilisation, len(usage.gpus)) for usage in on_gpus),
        memory_utilisation=mean((usage.memory_utilisation, len(usage.gpus)) for usage in on_gpus),
        gpu_memory_mib=peak(usage.gpu_memory_mib for usage in on_gpus),
        temperature_c=peak(usage.temperature_c for usage in on_gpus),
        throttled_share=mean((usage.throttled_share, len(usage.gpus)) for usage in on_gpus),
        throttle_reasons=tuple(sorted({reason for usage in on_gpus for reason in usage.throttle_reasons})),
        gpus=tuple(gpu for usage in on_gpus for gpu in usage.gpus),
        not_measured=reasons,
        cpus_shared=any(usage.cpus_shared for usage in usages),
    )


def metered_fingerprint(counted: Fingerprint | None, usage: Usage | None) -> Fingerprint | None:
    """What the hook counted, with what the meter saw of the GPUs while the program trained."""
    if usage is None or not usage.gpus:
        return counted
    return replace(
        counted or Fingerprint(),
        utilisation=usage.gpu_utilisation,
        memory_utilisation=usage.memory_utilisation,
        power_w=usage.gpu_power_w and usage.gpu_power_w / len(usage.gpus),
        gpu_memory_mib=usage.gpu_memory_mib or (counted.gpu_memory_mib if counted else None),
    )


def joined(spans: Sequence[Span]) -> Span:
    """Join successive spans of one device into one."""
    lengths = [span.end - span.start for span in spans]

    def average(values: Iterable[float | None]) -> float | None:
        return mean(zip(values, lengths, strict=True))

    return Span(
        spans[0].start,
        spans[-1].end,
        energy_j=total(span.energy_j for span in spans),
        utilisation=average(span.utilisation for span in spans),
        memory_utilisation=average(span.memory_utilisation for span in spans),
        memory_mib=peak(span.memory_mib for span in spans),
        temperature_c=peak(span.temperature_c for span in spans),
        throttled_share=average(span.throttled_share for span in spans),
        throttle_reasons=tuple(sorted({reason for span in spans for reason in span.throttle_reasons})),
    )


def thinned(spans: Sequence[Span], most: int) -> list[Span]:
    """Join neighbouring spans until there are at most `most`, of about equal length."""
    if len(spans) <= most:
        return list(spans)
    # Any two neighbouring groups are together longer than this, which bounds their number.
    longest_s = 2 * (spans[-1].end - spans[0].start) / most
    groups: list[list[Span]] = []
    for span in spans:
        if not groups or span.end - groups[-1][0].start > longest_s:
            groups.append([])
        groups[-1].append(span)
    return [joined(group) if len(group) > 1 else group[0] for group in groups]


def within(spans: Sequence[Span], start: float, end: float) -> list[Span]:
    """Cut spans down to a period. Where that splits a span, its power is taken to have been constant."""
    if end <= start:
        return []
    first = bisect_right(spans, start, key=lambda span: span.end)
    after_last = bisect_left(spans, end, key=lambda span: span.start)
    inside = list(spans[first:after_last])
    if not inside:
        return []
    for at in {0, len(inside) - 1}:
        span = inside[at]
        cut = replace(span, start=max(span.start, start), end=min(span.end, end))
        share = (cut.end - cut.start) / (span.end - span.start)
        inside[at] = replace(cut, energy_j=None if span.energy_j is None else span.energy_j * share)
    return inside


def once_each(tracks: Iterable[Track]) -> list[Track]:
    """Merge the tracks into one for each device. A period that several meters saw is counted once."""
    merged: dict[tuple[str, str], Track] = {}
    for track in sorted(tracks, key=lambda track: -len(track.spans)):
        device = ("gpu", track.gpu.uuid) if track.gpu else ("cpu", track.node)
        known = merged.setdefault(device, track)
        if known is not track:
            # The other track is used only to fill the gaps in the one that is known already.
            ends = [float("-inf"), *(span.end for span in known.spans)]
            starts = [*(span.start for span in known.spans), float("inf")]
            new = [span for gap in zip(ends, starts, strict=True) for span in within(track.spans, *gap)]
            spans = tuple(sorted((*known.spans, *new), key=lambda span: span.start))
            merged[device] = replace(known, spans=spans)
    return [merged[device] for device in sorted(merged)]


def usage_of(tracks: Sequence[Track], start: float, end: float, not_measured: Mapping[str, str]) -> Usage:
    """Sum up a period on one node. There must be only one track for each device."""
    seen = [(track, joined(spans)) for track in tracks if (spans := within(track.spans, start, end))]
    gpus = [span for track, span in seen if track.gpu]
    cpus = [span for track, span in seen if not track.gpu]
    return Usage(
        elapsed_s=max(end - start, 0.0),
        gpu_energy_j=None if "gpu" in not_measured else total(span.energy_j for span in gpus),
        cpu_energy_j=None if "cpu" in not_measured else total(span.energy_j for span in cpus),
        gpu_method=" + ".join(sorted({t.method for t in tracks if t.gpu and t.method})) or None,
        gpu_utilisation=mean((span.utilisation, 1) for span in gpus),
        memory_utilisation=mean((span.memory_utilisation, 1) for span in gpus),
        gpu_memory_mib=peak(span.memory_mib for span in gpus),
        temperature_c=peak(span.temperature_c for span in gpus),
        throttled_share=mean((span.throttled_share, 1) for span in gpus),
        throttle_reasons=tuple(sorted({reason for span in gpus for reason in span.throttle_reasons})),
        gpus=tuple(track.gpu for track in tracks if track.gpu),
        not_measured=dict(not_measured),
        cpus_shared=any(track.is_shared for track in tracks),
    )
