"""The meterings of all ranks, nodes and slices of a run, as one account in which nothing counts twice.

They lie in `runs/meterings/RUN/INVOCATION/RANK.json` in the user's state folder. RUN is the job's id as
sacct prints it. Each process rewrites only its own file.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path

from slurm_predict.errors import InputError
from slurm_predict.measure.usage import (
    NO_GPUS,
    Metering,
    Progress,
    Span,
    Track,
    Usage,
    combined,
    once_each,
    total,
    usage_of,
    within,
)
from slurm_predict.records.codec import decode, encode
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.atomic_files import Format, make_folder
from slurm_predict.site.places import Places, meterings_folder
from slurm_predict.watch.hook_report import HookReport, read_reports

_FORMAT = Format("metering", private=True)
_COLUMNS = [field.name for field in fields(Span)]
_SAVED_WITHIN_S = 60


def steps_folder(run_folder: Path) -> Path:
    """Where the hook in a recorded job reports."""
    return run_folder / "steps"


def save_metering(run_folder: Path, metering: Metering) -> None:
    """Spans are stored as rows under one header, which makes the file a third of the size."""
    document = encode(replace(metering, tracks=()))
    document["columns"] = _COLUMNS
    document["tracks"] = [
        encode(replace(track, spans=()))
        | {"spans": [[_short(getattr(span, name)) for name in _COLUMNS] for span in track.spans]}
        for track in metering.tracks
    ]
    _FORMAT.write(run_folder / metering.invocation / f"{metering.rank}.json", document)


def _short(value: object) -> object:
    return round(value, 6) if isinstance(value, float) else value


def load_meterings(run_folder: Path, invocation: str = "*") -> list[Metering]:
    """A file that cannot be read is left out."""
    meterings = []
    of_the_hook = set(steps_folder(run_folder).glob("*"))
    for path in sorted(set(run_folder.glob(f"{invocation}/*.json")) - of_the_hook):
        with suppress(FileNotFoundError, InputError, ValueError, KeyError, TypeError):
            document = _FORMAT.read(path)
            for track in document["tracks"]:
                track["spans"] = [dict(zip(document["columns"], row, strict=True)) for row in track["spans"]]
            meterings.append(decode(Metering, document))
    return meterings


def join_invocation(run_folder: Path, step: str, rank: str) -> str:
    """The name that the ranks of a step agree on for their next command, without talking to each other."""
    return next(name for n in count() if _claim(run_folder / (name := f"{step}.{n}") / f"{rank}.started"))


def leave_invocation(run_folder: Path, invocation: str, rank: str, ranks: int) -> bool:
    """True for exactly one of the ranks, once all have left."""
    folder = run_folder / invocation
    (folder / f"{rank}.ended").touch(0o600)
    return sum(name.endswith(".ended") for name in os.listdir(folder)) >= ranks and _claim(folder / "summed")


def _claim(path: Path) -> bool:
    make_folder(path.parent, private=True)
    try:
        path.touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


@frozen
class StepCount:
    """How far a program has come, from the hook's reports or from its own progress lines."""

    done: int  # over all trainings and slices
    total: int | None  # to the end of the latest training
    kind: StepsKind | None
    first: float  # Unix time of the first step
    last: float
    stepping_s: float  # from each training's first step to its last
    step_time_s: float | None  # of the latest training, with its validation and checkpoints
    samples: int | None = None
    data_wait_s: float | None = None
    fingerprint: Fingerprint | None = None  # of the latest training


def count_steps(all_ranks: Sequence[HookReport]) -> StepCount | None:
    reports = [
        (report, report.first_step, report.last_step)
        for report in all_ranks
        if report.rank == 0 and report.first_step and report.last_step
    ]
    if not reports:
        return None
    done = sum(report.steps for report, _, _ in reports)
    latest, first, last = max(reports, key=lambda entry: entry[2])
    forecast = latest.forecast
    return StepCount(
        done,
        done + max(forecast.total_steps - latest.steps, 0) if forecast else None,
        forecast.kind if forecast else None,
        min(first for _, first, _ in reports),
        last,
        sum(last - first for _, first, last in reports),
        (last - first) / (latest.steps - 1) if latest.steps > 1 else None,
        None if (samples := total(report.samples for report, _, _ in reports)) is None else int(samples),
        total(report.data_wait_s for report, _, _ in reports),
        latest.fingerprint,
    )


def printed_steps(progress: Sequence[Progress]) -> StepCount | None:
    points = [(line.time, line.step) for line in progress if line.time and line.step]
    if not points:
        return None
    (first, before), (last, done), planned = points[0], points[-1], progress[-1].total_steps
    step_time_s = (last - first) / (done - before) if done > before and last > first else None
    # The first line may come many steps in.
    first -= (step_time_s or 0) * (before - 1)
    return StepCount(done, planned, "exact" if planned else None, first, last, last - first, step_time_s)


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

    def rate(self, count: str) -> float | None:
        """Of "step", "samples" or "tokens", in a second. Start-up is left out where two lines allow it."""
        points = [(p.time, n) for p in self.progress if p.time and (n := getattr(p, count)) is not None]
        if not points:
            return None
        (end, last), earlier = points[-1], [point for point in points if point[0] < points[-1][0]]
        start, first = earlier[0] if earlier else (self.start, 0)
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
    latest = metered.end + _SAVED_WITHIN_S
    reports = read_reports(steps_folder(folder))
    hooked = count_steps([report for report in reports if earliest <= report.started <= latest])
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
