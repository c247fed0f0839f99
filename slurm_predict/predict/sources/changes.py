"""What differs between a sighting and a job, and the ratios that the known differences imply."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from statistics import fmean
from typing import NamedTuple

from slurm_predict.predict.question import Question, Site
from slurm_predict.predict.sources import work
from slurm_predict.predict.sources.effects import Difference
from slurm_predict.predict.sources.from_sweeps import point_for
from slurm_predict.predict.sources.setting_changes import CODE, SAME, KindOf, code_change, setting_changes
from slurm_predict.records.estimate import Target
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Task, Training
from slurm_predict.runs.run_record import Observation, Signature, Stage
from slurm_predict.runs.setting_values import as_number
from slurm_predict.runs.sightings import Sighting
from slurm_predict.runs.signing import RUNS, cpus_of

# Half-widths of the 90% interval, as factors. They are judgement, on the side of caution.
_CHANGED_DATA, _OTHER_DATA, _OTHER_LENGTH = 1.3, 4.0, 3.0
_OTHER_NODE_TYPE, _UNKNOWN_GPU, _UNSURE_NODE_TYPE = 2.0, 2.5, 1.25
_MORE_GPUS = Interval(1.1, 1, 2)  # what communication adds to a step, where no sweep tells
_USUAL_BATCH = 32  # stands in for one that is not known, and so has not changed
_BATCH_EXPONENT = 0.85  # likewise: a step grows with its batch, but no faster


class Change(NamedTuple):
    """Each ratio is the job's over the sighting's."""

    steps: Interval = SAME
    step_time: Interval = SAME
    power: Interval | None = SAME  # of all the GPUs together
    repeats: float = 1  # of the trainings in turn; `steps` includes it
    doubt: Interval = SAME  # on the whole runtime, from other data or nodes
    unknown: dict[str, Difference] = {}  # noqa: RUF012 (it is never changed)
    of_memory: dict[str, Difference] = {}  # noqa: RUF012
    same_memory: bool = True  # whether the GPU memory that was seen still holds
    is_opaque: bool = False
    notes: tuple[str, ...] = ()
    why: str = ""  # a change whose effect could only be guessed, other than those in `unknown`

    @property
    def is_length_only(self) -> bool:
        is_exact = self.steps.low == self.steps.high
        return is_exact and self.step_time == SAME and not self.unknown and not self.why


def change(
    sighting: Sighting,
    signature: Signature,
    task: Task,
    question: Question,
    target: Target,
    lengths: set[str],
    kind_of: KindOf,
    digest_of: Callable[[str], str],
) -> Change | None:
    """None if only one of the two has GPUs. `lengths` are the family's names for a length."""
    seen, old = sighting.seen, sighting.seen.signature
    if bool(seen.gpus) != bool(target.gpus):
        return None
    found = _of_trainings(sighting, task.trainings or (Training(),), target, question.site)
    doubts = _nodes(seen, target, cpus_of(question.job, target))
    if old.family != signature.family:  # it was found by the job's name, and has no settings to compare
        return found._replace(doubt=reduce(mul, doubts.values(), Interval.around(1, _CHANGED_DATA)))

    settings = setting_changes(old, signature, lengths, kind_of)
    unknown, notes, why = dict(settings.unknown), [*found.notes, *settings.notes], found.why
    if edit := code_change(sighting, signature, digest_of):
        unknown[CODE] = edit[1]
        notes.append(f"{os.path.basename(edit[0])} edited")
    old_runs, runs = (as_number(each.settings.get(RUNS, "")) or 1 for each in (old, signature))
    if old_runs != runs:
        notes.append(f"{RUNS} {old_runs:g} -> {runs:g}")
    if data := _data(old, signature):
        doubts["other data"], why = data, "its data has changed"
    if settings.length.low != settings.length.high:
        why = "a setting that may be its length has changed"
    sizes = {name: each for name, each in settings.known.items() if kind_of(name) not in ("epochs", "steps")}
    return found._replace(
        steps=found.steps * settings.length * _between(runs / old_runs, 1),  # they may run side by side
        repeats=found.repeats * runs / old_runs,
        doubt=reduce(mul, doubts.values(), SAME),
        unknown=unknown,
        of_memory=unknown | sizes,
        same_memory=found.same_memory and not unknown,
        is_opaque=signature.is_opaque,
        notes=(*notes, *doubts),
        why=why,
    )


def _of_trainings(sighting: Sighting, trainings: Sequence[Training], target: Target, site: Site) -> Change:
    """How the time was shared among several trainings is not known, so their ratios are spanned."""
    stages = sighting.seen.signature.stages
    parts = [_training(sighting, *pair, target, site) for pair in zip(stages, trainings, strict=False)]
    powers = [part.power for part in parts if part.power]
    found = Change(
        Interval.spanning([part.steps for part in parts], fmean),
        Interval.spanning([part.step_time for part in parts], fmean),
        Interval.spanning(powers, fmean) if len(powers) == len(parts) else None,
        fmean(part.repeats for part in parts),
        same_memory=all(part.same_memory for part in parts),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        why=next((part.why for part in parts if part.why), ""),
    )
    if len(stages) == len(trainings):
        return found
    ratio = len(trainings) / len(stages)
    return found._replace(
        steps=found.steps * _between(ratio, 1, ratio**2),
        notes=(*found.notes, f"trainings {len(stages)} -> {len(trainings)}"),
        why="it has other trainings",
    )


def _between(value: float, *bounds: float) -> Interval:
    return Interval(value, min(value, *bounds), max(value, *bounds))


def _training(sighting: Sighting, stage: Stage, new: Training, target: Target, site: Site) -> Change:
    seen, why = sighting.seen, ""
    old, then = replace(new, **vars(stage)), Target(seen.gpu, seen.gpus, seen.nodes)
    changes = {name: (before, getattr(new, name)) for name, before in vars(stage).items()}
    changes["gpus"] = (work.gpus_used(old, then), work.gpus_used(new, target))
    if not _same_gpu(seen.gpu, target.gpu, site):
        changes["GPU"] = (seen.gpu, target.gpu)
    notes = [f"{name} {_short(a)} -> {_short(b)}" for name, (a, b) in changes.items() if a != b]
    if bool(old.batch_per_gpu) != bool(new.batch_per_gpu):
        old, why = replace(old, batch_per_gpu=new.batch_per_gpu), "its batch size cannot be compared"

    steps = _steps(old, then, new, target, site)
    if steps is None and new.steps and sighting.steps:
        steps = SAME * (new.steps * (old.repeats or 1) / sighting.steps)
    elif steps is None or bool(old.repeats) != bool(new.repeats):
        steps, why = Interval.around(1, _OTHER_LENGTH), "its length cannot be compared"
    speed = _speed(old, then, new, target, site, sighting.fingerprint)
    if speed is None:
        speed, why = (Interval.around(1, _UNKNOWN_GPU), None), "no sweep compares its GPUs"
    elif "GPU" in changes and site.step_model is None:
        why = "only datasheets compare its GPUs"
    step_time, power = speed
    step_time *= (new.grad_accum or 1) / (old.grad_accum or 1)
    if old.loader_workers != new.loader_workers:
        step_time *= _between(1, (old.loader_workers or 1) / (new.loader_workers or 1))
    repeats = (new.repeats or 1) / (old.repeats or 1)
    same_memory = old.batch_per_gpu == new.batch_per_gpu
    return Change(
        steps * repeats, step_time, power, repeats, same_memory=same_memory, notes=tuple(notes), why=why
    )


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "unknown" if value is None else str(value)


def _steps(old: Training, then: Target, new: Training, now: Target, site: Site) -> Interval | None:
    replicas = work.replicas(new, now) / work.replicas(old, then)
    batch = work.samples_per_step(new, now) / work.samples_per_step(old, then)
    before, after = work.total_steps(old, then, site.catalog), work.total_steps(new, now, site.catalog)
    if before and after:
        ratio = after / before
    elif old.steps is None and new.steps is None and old.epochs and new.epochs:
        ratio = new.epochs / old.epochs / batch
    elif (old.steps, old.epochs, new.steps, new.epochs) == (None,) * 4:
        # The program may count in steps, or in passes over its data.
        samples = new.samples / old.samples if old.samples and new.samples else 1
        by_epochs = samples / batch
        return _between(by_epochs**0.5, by_epochs, 1)
    else:
        return None
    if old.steps and new.steps and old.epochs and new.epochs:  # some programs stop at whichever comes first
        by_epochs = new.epochs / old.epochs / batch
        is_by_epochs = old.steps == new.steps and old.epochs != new.epochs
        return _between(by_epochs if is_by_epochs else ratio, ratio, by_epochs)
    # Unless its launcher says so, a program may leave more GPUs idle.
    return _between(ratio, ratio * replicas if new.gpus is None and new.steps is None else ratio)


def _same_gpu(old: str | None, new: str | None, site: Site) -> bool:
    return old is None or new is None or old == new or bool(site.catalog.matching_gpus(new, [old]))


def _speed(
    old: Training, then: Target, new: Training, now: Target, site: Site, fingerprint: Fingerprint | None
) -> tuple[Interval, Interval | None] | None:
    """The ratios of the time of one pass, and of power."""
    gpus = work.gpus_used(new, now) / work.gpus_used(old, then) if now.gpus else 1
    batch = (new.batch_per_gpu or 1) / (old.batch_per_gpu or 1)
    same_card = _same_gpu(then.gpu, now.gpu, site) and old.power_limit_w == new.power_limit_w
    if same_card and gpus == batch == 1 and (then.nodes == now.nodes or not now.gpus):
        return SAME, SAME
    if then.gpu and now.gpu and (new.batch_per_gpu or new.program) and (site.step_model or not same_card):
        from slurm_predict.stepmodel.transfer import transfer

        old = replace(old, grad_accum=new.grad_accum, loader_workers=new.loader_workers)
        points = point_for(old, then, site), point_for(new, now, site)
        seen, asked = (replace(each, batch_per_gpu=each.batch_per_gpu or _USUAL_BATCH) for each in points)
        if ratios := transfer(site.step_model, seen, asked, fingerprint):
            return ratios
    if not same_card:
        return None
    step_time = _between(batch**_BATCH_EXPONENT, batch, 1)
    if gpus > 1 or now.nodes > then.nodes:
        step_time *= _MORE_GPUS
    elif gpus < 1:
        step_time *= Interval(1 / _MORE_GPUS.value, 1 / _MORE_GPUS.high, 1)
    return step_time, Interval.around(gpus, 1.3)


def _data(old: Signature, new: Signature) -> Interval | None:
    """What other data does to the runtime; None if the data is the same."""
    if old.data.keys() == new.data.keys():
        # What was not there before may be what the program downloads.
        sizes = [(before, new.data[name] or 0) for name, before in old.data.items() if before]
        if all(before == after for before, after in sizes):
            return None
    else:
        sizes = [(sum(size or 0 for size in old.data.values()), sum(size or 0 for size in new.data.values()))]
    pairs = list(zip(old.stages, new.stages, strict=False))
    if any(before.samples and before.samples != after.samples for before, after in pairs):
        return Interval.around(1, _CHANGED_DATA)  # the new number of samples is in the steps already
    if any(before <= 0 or after <= 0 for before, after in sizes):  # a size that is missing, or only sampled
        return Interval.around(1, _OTHER_DATA)
    grown = sum(after for _, after in sizes) / sum(before for before, _ in sizes)
    # Time follows the size only in a program that counts in epochs.
    by_epochs = all(stage.epochs and not stage.steps for stage in new.stages)
    return _between(grown if by_epochs else 1, grown, 1) * Interval.around(1, _CHANGED_DATA)


def _nodes(seen: Observation, target: Target, cpus: int) -> dict[str, Interval]:
    doubts = {}
    if target.gpus and (seen.gpu is None or target.gpu is None):
        if target.node_type is None or seen.node_types != (target.node_type.name,):
            doubts["the GPU type may differ"] = Interval.around(1, _UNKNOWN_GPU)
    elif not target.gpus and target.node_type and seen.node_types != (target.node_type.name,):
        unsure = target.node_type.name in seen.node_types
        doubts["the CPUs may differ"] = Interval.around(1, _UNSURE_NODE_TYPE if unsure else _OTHER_NODE_TYPE)
    # A job is given CPUs for each GPU, and may be bound by them.
    before = (seen.cpus or 1) * seen.nodes / (seen.gpus or 1)
    if (fewer := before / (cpus * target.nodes / (target.gpus or 1))) != 1:
        doubts[f"{1 / fewer:.3g} times the CPUs"] = _between(1 if target.gpus else fewer**0.5, fewer, 1)
    return doubts
