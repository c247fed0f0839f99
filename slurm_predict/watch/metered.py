"""The meterings of all ranks, nodes and slices of a run, as one account in which nothing counts twice."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from slurm_predict.measure.usage import (
    NO_GPUS,
    Metering,
    Progress,
    Track,
    Usage,
    combined,
    once_each,
    usage_of,
    within,
)
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.places import Places, meterings_folder
from slurm_predict.watch.metering_files import load_meterings
from slurm_predict.watch.step_count import StepCount, hooked_steps, printed_steps

_SAVED_WITHIN_S = 60


@frozen
class Metered:
    start: float
    end: float
    finished: bool
    usage: Usage  # its elapsed time leaves out pauses, such as the wait after a requeue
    nodes: Mapping[str, Usage]
    tracks: tuple[Track, ...]  # one for each device
    progress: tuple[Progress, ...]  # of the latest slice or command that reported any
    steps: StepCount | None

    def rate(self, count: str, *, since: float = 0) -> float | None:
        """Of "step", "samples" or "tokens", in a second. Start-up is left out where two lines allow it."""
        points = [(p.time, n) for p in self.progress if p.time and (n := getattr(p, count)) is not None]
        if not points:
            return None
        (end, last), earlier = points[-1], [point for point in points if point[0] < points[-1][0]]
        fallback = earlier[-1] if earlier else (self.start, 0)
        start, first = next((point for point in earlier if point[0] >= since), fallback)
        return float((last - first) / (end - start)) if end > start else None

    def timeline(self, points: int = 200) -> list[tuple[float, Usage]]:
        """The whole job over equal windows, each with the seconds from the start to its middle."""
        points = min(points, max((len(track.spans) for track in self.tracks), default=0))
        width_s = (self.end - self.start) / max(points, 1)
        reasons = {node: usage.not_measured for node, usage in self.nodes.items()}
        unmetered, series = reasons.keys() - {track.node for track in self.tracks}, []
        for n in range(points):
            start, end = self.start + n * width_s, self.start + (n + 1) * width_s
            # After a requeue the job has other nodes.
            tracks = [track for track in self.tracks if within(track.spans, start, end)]
            nodes = {track.node for track in tracks} | unmetered
            usages = _by_node(tracks, {node: reasons[node] for node in nodes}, start, end)
            series.append(((n + 0.5) * width_s, combined(list(usages.values()))))
        return series


def load_metered(places: Places, run_id: str, *, since: float = 0) -> Metered | None:
    """`run_id` is a job's id as sacct prints it. `since` keeps out an older job that had the same id."""
    folder = meterings_folder(places) / run_id
    meterings = load_meterings(folder)
    metered = summarise([metering for metering in meterings if metering.end >= since])
    if metered is None:
        return None
    # The steps of a start that is left out do not count, however soon the next start followed it.
    left_out = [metering.end for metering in meterings if metering.end < since]
    earliest = max([metered.start - _SAVED_WITHIN_S, *left_out])
    hooked = hooked_steps(folder, earliest, metered.end + _SAVED_WITHIN_S)
    return replace(metered, steps=hooked or metered.steps)


def summarise(meterings: Sequence[Metering]) -> Metered | None:
    commands = sorted((m for m in meterings if m.ran_command), key=lambda metering: metering.start)
    if not commands:
        return None
    windows: dict[str, tuple[float, float]] = {}
    for metering in commands:
        first, last = windows.get(metering.invocation, (metering.start, metering.end))
        windows[metering.invocation] = first, max(last, metering.end)
    # A watcher starts before the command and ends after it.
    tracks = once_each(
        replace(track, spans=tuple(within(track.spans, *windows[metering.invocation])))
        for metering in meterings
        if metering.invocation in windows
        for track in metering.tracks
    )
    start, end = commands[0].start, max(metering.end for metering in commands)
    elapsed_s = _covered_s(windows.values())
    by_node = _by_node(tracks, _reasons(meterings, tracks), start, end)
    nodes = {node: replace(usage, elapsed_s=elapsed_s) for node, usage in by_node.items()}
    progress = max(commands, key=lambda m: (m.progress[-1].time or 0) if m.progress else 0).progress
    latest = max(windows, key=lambda name: windows[name][1])
    finished = all(metering.finished for metering in commands if metering.invocation == latest)
    usage = replace(combined(list(nodes.values())), elapsed_s=elapsed_s)
    return Metered(start, end, finished, usage, nodes, tuple(tracks), progress, printed_steps(progress))


def _covered_s(windows: Iterable[tuple[float, float]]) -> float:
    covered_s, reached = 0.0, 0.0
    for start, end in sorted(windows):
        covered_s += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return covered_s


def _reasons(meterings: Sequence[Metering], tracks: Sequence[Track]) -> dict[str, dict[str, str]]:
    """By node. That one rank had no GPU says nothing about its node."""
    reasons: dict[str, dict[str, str]] = defaultdict(dict)
    with_gpus = {track.node for track in tracks if track.gpu}
    for metering in sorted(meterings, key=lambda m: m.not_measured.get("gpu") != NO_GPUS):
        if metering.tracks or metering.not_measured:
            reasons[metering.node] |= {
                kind: reason
                for kind, reason in metering.not_measured.items()
                if reason != NO_GPUS or metering.node not in with_gpus
            }
    return reasons


def _by_node(
    tracks: Sequence[Track], reasons: Mapping[str, Mapping[str, str]], start: float, end: float
) -> dict[str, Usage]:
    return {
        node: usage_of([track for track in tracks if track.node == node], start, end, reasons[node])
        for node in sorted(reasons)
    }
