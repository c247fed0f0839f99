"""What a script was seen to do: its commands, and its findings, which add up over branches and loops."""

import os
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from slurm_predict.records.frozen import replace
from slurm_predict.records.job import SETTINGS, Origin, Task, Training

_LIKELIHOOD = ("training", "likely", "hidden", "work")
WRITES = ">"  # the name under which a redirection to a file is listed


class Finding(NamedTuple):
    """Its kind is training, likely, hidden (may hold trainings), work (of unknown length), wait or requeue.

    A likely training is one unless another is surer: `--steps 50 --batch-size 4` also suits a sampler.
    A hidden program, or one that shows no sign of training, has a `training` in case there is no likelier.
    """

    kind: str
    origin: Origin
    training: Training | None = None
    background: bool = False
    optional: bool = False  # a condition that cannot be decided may skip it
    node_rank: str | None = None  # where a launcher is started for each node of one training


def _likeliest(findings: Sequence[Finding]) -> str | None:
    kinds = {found.kind for found in findings if found.training}
    return next((kind for kind in _LIKELIHOOD if kind in kinds), None)


def either(one: Sequence[Finding], other: Sequence[Finding], is_guard: bool) -> list[Finding]:
    """Merges the findings of two branches. Trainings are paired in order, and keep what they agree on.

    A guard only stops a job that has gone wrong, so it makes no training optional.
    """
    best = _likeliest([*one, *other])
    ours, theirs = (
        [found for found in side if found.training and found.kind == best] for side in (one, other)
    )
    paired = {id(found) for found in (*ours, *theirs)}
    if len(theirs) > len(ours):
        one, other, ours, theirs = other, one, theirs, ours
    partners = dict(zip_longest(map(id, ours), (found.training for found in theirs)))
    merged = []
    for found in one:
        partner = partners.get(id(found))
        if found.training and partner:
            merged.append(found._replace(training=_agreed(found.training, partner)))
        elif theirs and id(found) in paired:  # the branches disagree on how many there are
            merged += repeated([found])
        else:
            merged.append(found._replace(optional=found.optional or not is_guard))
    return merged + [found for found in other if id(found) not in paired and found not in one]


def repeated(findings: Sequence[Finding]) -> list[Finding]:
    """The same findings, with each training marked as running an unknown number of times."""
    return [f._replace(training=replace(f.training, repeats=None)) if f.training else f for f in findings]


def _agreed(one: Training, other: Training) -> Training:
    changes: dict[str, Any] = {}
    conflicts = {**other.conflicts, **one.conflicts}
    for name in SETTINGS:
        if getattr(one, name) != getattr(other, name):
            changes[name] = None
            conflicts[name] = tuple(dict.fromkeys((*_candidates(one, name), *_candidates(other, name))))
    for name in ("repeats", "program", "cwd", "container", "workload_written", "epoch_batches"):
        changes[name] = getattr(one, name) if getattr(one, name) == getattr(other, name) else None
    for name in ("resumes", "resumes_unasked", "stops_early", "overridable"):
        changes[name] = getattr(one, name) or getattr(other, name)
    return replace(
        one,
        **changes,
        model_parallel=max(one.model_parallel, other.model_parallel),
        resumes_itself=one.resumes_itself and other.resumes_itself,
        in_parallel=one.in_parallel and other.in_parallel,
        epoch_passes=max(one.epoch_passes, other.epoch_passes),
        departures={**other.departures, **one.departures},
        origins={k: v for k, v in {**other.origins, **one.origins}.items() if k not in conflicts},
        conflicts=conflicts,
        arguments=_shared_arguments(one, other),
        files=tuple(dict.fromkeys((*one.files, *other.files))),
    )


def candidate(value: object, origin: Origin | None) -> str:
    if value is None:
        return f"unknown ({origin})"
    return f"{value:g} ({origin})" if isinstance(value, float) else f"{value} ({origin})"


def _candidates(training: Training, name: str) -> tuple[str, ...]:
    origin = training.origins.get(name, training.origin)
    return training.conflicts.get(name) or (candidate(getattr(training, name), origin),)


def _shared_arguments(one: Training, other: Training) -> tuple[str | None, ...]:
    return tuple(a if a == b else None for a, b in zip_longest(one.arguments, other.arguments))


def likeness(training: Training) -> tuple[object, ...]:
    """A key that is equal for trainings that do the same amount of work, as far as can be read."""
    flags = ("resumes", "stops_early", "overridable", "epoch_passes", "epoch_batches")
    names = (*SETTINGS, *flags, "model_parallel", "program", "origin", "container", "files")
    return (*(getattr(training, name) for name in names), frozenset(training.departures))


def _same_settings(one: Training, other: Training) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in (*SETTINGS, "program"))


def as_task(findings: Sequence[Finding]) -> Task:
    """A program that only may train is taken for a training if no other is sure to."""
    best = _likeliest(findings)
    trainings: list[Training] = []
    others: list[Origin] = []
    running, concurrent, complete = False, False, True
    ranks: set[str] = set()  # of the nodes on which the last training was started
    for kind, origin, training, background, _, rank in findings:
        if kind == "wait":
            running = False
        elif training and kind == best:
            if running and rank and ranks and rank not in ranks and _same_settings(trainings[-1], training):
                ranks.add(rank)
                running = background
                continue
            ranks = {rank} if rank else set()
            if running or (background and training.repeats is None):
                concurrent = True
            running = running or background
            if trainings and likeness(last := trainings[-1]) == likeness(training):
                repeats = last.repeats + training.repeats if last.repeats and training.repeats else None
                trainings[-1] = replace(last, repeats=repeats, arguments=_shared_arguments(last, training))
            else:
                trainings.append(training)
        elif kind in _LIKELIHOOD:
            others.append(origin)
            complete = complete and kind == "work"
    may_skip = any(found.optional and found.training and found.kind == best for found in findings)
    return Task(tuple(trainings), (), tuple(dict.fromkeys(others)), complete, concurrent, may_skip)


class Call(NamedTuple):
    """One command that a script runs. A trace lists them in order, with both sides of an open condition."""

    words: tuple[str, ...]  # evaluated, so parts of them may be unknown
    origin: Origin
    cwd: str
    kind: str = ""  # that of its finding; empty for a quick command
    is_program: bool = False  # it is no common tool, so it may read and write any file
    training: Training | None = None
    input: str = ""
    variables: tuple[tuple[str, str], ...] = ()  # those that the script has exported

    @property
    def name(self) -> str:
        return os.path.basename(self.words[0])

    @property
    def is_long(self) -> bool:
        """Tools that copy or unpack take time too, but they only prepare for the work or tidy after it."""
        return bool(self.kind) and (self.is_program or self.name in ("sleep", "make"))
