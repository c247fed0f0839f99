"""Arithmetic on time series. Thinning one keeps its energy, its means and its peaks."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence

from slurm_predict.measure.usage import Span, Track, Usage, mean, peak, total
from slurm_predict.records.frozen import replace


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
