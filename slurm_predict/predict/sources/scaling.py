"""Carrying what was seen of a program to other lengths, batch sizes and hardware."""

from dataclasses import fields
from functools import reduce
from operator import mul
from typing import NamedTuple

from slurm_predict.hostlist import array_ids
from slurm_predict.predict.question import Question, Site
from slurm_predict.predict.sources import work
from slurm_predict.records.estimate import Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job, Training
from slurm_predict.runs.identity import identify
from slurm_predict.runs.run_record import Identity, Observation, Stage

SAME = Interval(1, 1, 1)
# Half-widths of the 90% interval, as factors. They are judgement, on the side of caution.
_EDITED_CODE, _CHANGED_DATA, _OTHER_DATA = 1.6, 1.3, Interval.around(1, 4.0)
_OTHER_NODE_TYPE, _UNKNOWN_GPU, _UNSURE_NODE_TYPE = 2.0, 2.5, 1.25
_MORE_GPUS = Interval(1.1, 1, 2)  # what communication adds to a step, where no sweep tells
_CODE_NOTE, _DATA_NOTE = "the code has changed", "the data has changed"
_FAR_MORE_DATA = 10
_USUAL_BATCH = 32  # stands in for one that is not known, and so has not changed
_BATCH_EXPONENT = 0.85  # likewise: a step grows with its batch, but no faster


class Carried(NamedTuple):
    """Each is what is asked about over what was seen."""

    steps: Interval = SAME
    step_time: Interval = SAME
    power: Interval | None = SAME  # of all the GPUs together
    doubt: Interval = SAME  # on the whole runtime: changed code, data or nodes
    same_memory: bool = True  # whether the GPU memory that was seen still holds
    notes: tuple[str, ...] = ()
    unbounded: str = ""  # a change that could multiply the work unseen, if there is one
    is_edited: bool = False
    has_other_data: bool = False

    @property
    def training_time(self) -> Interval:
        return self.steps * self.step_time


def observe(job: Job, target: Target) -> Observation:
    """To be stored with whatever is measured of the job on that target."""
    node_types = (target.node_type.name,) if target.node_type else ()
    tasks, cpus = tuple(_different_tasks(job)), _cpus(job, target)
    return Observation(identify(job), tasks, target.gpu, target.gpus, target.nodes, cpus, node_types)


def carry(seen: Observation, question: Question, target: Target) -> Carried | None:
    """None for another program, and for a change whose effect nothing tells."""
    job, identity = question.job, identify(question.job)
    tasks = _different_tasks(job)
    if identity.key != seen.identity.key:
        return None
    pairs = _paired(seen, tasks)
    parts = [_training(seen, old, new, target, question.site) for old, new in pairs or ()]
    known = [part for part in parts if part]
    if not known or len(known) < len(parts):
        return None
    counted = any(old.samples and old.samples != new.samples for old, new in pairs or ())
    by_epochs = all(new.epochs and not new.steps for _, new in pairs or ())
    doubts = {
        **_edits(seen.identity, identity, counted=counted, by_epochs=by_epochs),
        **_nodes(seen, target, _cpus(job, target)),
    }
    powers = [part.power for part in known if part.power]
    steps = _spanning([part.steps for part in known])
    return Carried(
        steps,
        _spanning([part.step_time for part in known]),
        _spanning(powers) if len(powers) == len(known) else None,
        reduce(mul, doubts.values(), SAME),
        all(part.same_memory for part in known) and identity.code == seen.identity.code,
        (*dict.fromkeys(note for part in known for note in part.notes), *doubts),
        _only_a_part(seen.identity, identity, steps, job)
        or _unbounded(doubts, [new for _, new in pairs or ()]),
        is_edited=identity.code != seen.identity.code,
        has_other_data=_DATA_NOTE in doubts,
    )


def _only_a_part(old: Identity, new: Identity, steps: Interval, job: Job) -> str:
    """Why what was seen may have been less than the whole job."""
    never_resumes = "resumes" in job.hints and not any(
        t.resumes for task in job.tasks for t in task.trainings
    )
    if old.checkpoints and not never_resumes and (old.checkpoints != new.checkpoints or steps != SAME):
        return "the last may have resumed from a checkpoint; if it never does, add `#SPREDICT resumes=no`"
    if old.cuts and old.cuts != new.cuts:
        return "a line of its code that may cut it short has changed"
    if old.files.keys() - new.files.keys():
        return "a file that it may have reused is gone"
    if new.array != old.array and not {*array_ids(new.array)} <= {*array_ids(old.array)}:
        return "its array has tasks that were not seen"
    return ""


def _unbounded(doubts: dict[str, Interval], trainings: list[Training]) -> str:
    """A short trial on small data, then the real thing, is how most programs are first run."""
    if doubts.get(_DATA_NOTE) == _OTHER_DATA:
        return "its data has changed, to a size that is not known"
    if (data := doubts.get(_DATA_NOTE)) and data.high > _FAR_MORE_DATA * data.value:
        return "its data has grown many times over"
    if _CODE_NOTE in doubts and not all(training.epochs or training.steps for training in trainings):
        return "its code has changed, and may set its length"
    return ""


def _cpus(job: Job, target: Target) -> int:
    whole_node = target.node_type if job.request.options.get("exclusive") == "" else None
    return job.request.cpus or (whole_node.cpus if whole_node else 1)


def _stage(training: Training) -> Stage:
    return Stage(**{field.name: getattr(training, field.name) for field in fields(Stage)})


def _different_tasks(job: Job) -> dict[tuple[Stage, ...], tuple[Training, ...]]:
    """A job in which no training was recognised counts as one of which nothing is known."""
    series = (task.trainings or (Training(),) for task in job.tasks)
    return {tuple(map(_stage, trainings)): trainings for trainings in series}


def _paired(
    seen: Observation, tasks: dict[tuple[Stage, ...], tuple[Training, ...]]
) -> list[tuple[Stage, Training]] | None:
    """Each training with what it was. Tasks of an array are paired in order, if they differ."""
    before = seen.tasks * len(tasks) if len(seen.tasks) == 1 else seen.tasks
    if list(map(len, before)) != list(map(len, tasks)):
        return None
    return [
        pair for old, new in zip(before, tasks.values(), strict=True) for pair in zip(old, new, strict=True)
    ]


def _spanning(ratios: list[Interval]) -> Interval:
    """How the time was shared among the trainings is not known."""
    value = sum(ratio.value for ratio in ratios) / len(ratios)
    return Interval(value, min(ratio.low for ratio in ratios), max(ratio.high for ratio in ratios))


def _between(value: float, *bounds: float) -> Interval:
    return Interval(value, min(value, *bounds), max(value, *bounds))


def _training(seen: Observation, stage: Stage, new: Training, target: Target, site: Site) -> Carried | None:
    old = replace(new, **{field.name: getattr(stage, field.name) for field in fields(Stage)})
    then = Target(seen.gpu, seen.gpus, seen.nodes)
    if bool(old.batch_per_gpu) != bool(new.batch_per_gpu) or bool(old.repeats) != bool(new.repeats):
        return None
    steps, speed = _steps(old, then, new, target, site), _speed(old, then, new, target, site)
    if steps is None or speed is None:
        return None
    step_time, power = speed
    step_time *= (new.grad_accum or 1) / (old.grad_accum or 1)
    if old.loader_workers != new.loader_workers:
        step_time *= _between(1, (old.loader_workers or 1) / (new.loader_workers or 1))
    changes = {field.name: (getattr(old, field.name), getattr(new, field.name)) for field in fields(Stage)}
    changes |= {"gpus": (work.gpus_used(old, then), work.gpus_used(new, target))}
    changes |= {} if _same_gpu(seen.gpu, target.gpu, site) else {"GPU": (seen.gpu, target.gpu)}
    notes = [f"{name} {_short(a)} -> {_short(b)}" for name, (a, b) in changes.items() if a != b]
    steps *= (new.repeats or 1) / (old.repeats or 1)
    return Carried(steps, step_time, power, SAME, old.batch_per_gpu == new.batch_per_gpu, tuple(notes))


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else "unknown" if value is None else str(value)


def _steps(old: Training, then: Target, new: Training, now: Target, site: Site) -> Interval | None:
    replicas = work.replicas(new, now) / work.replicas(old, then)
    batch = (
        (new.batch_per_gpu or 1) * (new.grad_accum or 1) / (old.batch_per_gpu or 1) / (old.grad_accum or 1)
    )
    before, after = work.total_steps(old, then, site.catalog), work.total_steps(new, now, site.catalog)
    if before and after:
        ratio = after / before
    elif old.steps is None and new.steps is None and old.epochs and new.epochs:
        ratio = new.epochs / old.epochs / batch / replicas
    elif (old.steps, old.epochs, new.steps, new.epochs) == (None,) * 4:
        # The program may count in steps, or in passes over its data.
        samples = new.samples / old.samples if old.samples and new.samples else 1
        by_epochs = samples / batch / replicas
        return _between(by_epochs**0.5, by_epochs, 1)
    else:
        return None
    if old.steps and new.steps and old.epochs and new.epochs:  # some programs stop at whichever comes first
        by_epochs = new.epochs / old.epochs / batch / replicas
        is_by_epochs = old.steps == new.steps and old.epochs != new.epochs
        return _between(by_epochs if is_by_epochs else ratio, ratio, by_epochs)
    # Unless its launcher says so, a program may leave more GPUs idle.
    return _between(ratio, ratio * replicas if new.gpus is None and new.steps is None else ratio)


def _same_gpu(old: str | None, new: str | None, site: Site) -> bool:
    return old is None or new is None or old == new or bool(site.catalog.matching_gpus(new, [old]))


def _speed(
    old: Training, then: Target, new: Training, now: Target, site: Site
) -> tuple[Interval, Interval | None] | None:
    """The ratios of the time of one pass, and of power."""
    if bool(then.gpus) != bool(now.gpus):
        return None
    gpus = work.gpus_used(new, now) / work.gpus_used(old, then) if now.gpus else 1
    batch = (new.batch_per_gpu or 1) / (old.batch_per_gpu or 1)
    same_card = _same_gpu(then.gpu, now.gpu, site) and old.power_limit_w == new.power_limit_w
    if same_card and gpus == batch == 1 and (then.nodes == now.nodes or not now.gpus):
        return SAME, SAME
    if then.gpu and now.gpu and (new.batch_per_gpu or new.program) and (model := site.step_model):
        from slurm_predict.predict.sources.from_sweeps import point_for
        from slurm_predict.stepmodel.transfer import transfer

        old = replace(old, grad_accum=new.grad_accum, loader_workers=new.loader_workers)
        points = point_for(old, then, site), point_for(new, now, site)
        if ratios := transfer(
            model, *(replace(p, batch_per_gpu=p.batch_per_gpu or _USUAL_BATCH) for p in points)
        ):
            return ratios
    if not same_card:
        return None
    step_time = _between(batch**_BATCH_EXPONENT, batch, 1)
    if gpus > 1 or now.nodes > then.nodes:
        step_time *= _MORE_GPUS
    elif gpus < 1:
        step_time *= Interval(1 / _MORE_GPUS.value, 1 / _MORE_GPUS.high, 1)
    return step_time, Interval.around(gpus, 1.3)


def _edits(old: Identity, new: Identity, *, counted: bool, by_epochs: bool) -> dict[str, Interval]:
    """`counted`: the change in the number of samples is in the steps already."""
    doubts = {_CODE_NOTE: Interval.around(1, _EDITED_CODE)} if old.code != new.code else {}
    sizes = [(old.files[name], size) for name, size in new.files.items() if name in old.files]
    if old.data.keys() == new.data.keys():
        # What was not there before may be what the program downloads.
        sizes += [(before, new.data[name] or 0) for name, before in old.data.items() if before]
        if all(before == after for before, after in sizes):
            return doubts
    else:
        sizes += zip(*([n or 0 for n in side.data.values()] or [0] for side in (old, new)), strict=False)
    changed = [(before, after) for before, after in sizes if before != after or before <= 0]
    if counted or not changed:
        ratio = Interval.around(1, _CHANGED_DATA)
    elif all(before > 0 and after > 0 for before, after in changed):
        grown = sum(abs(after) for _, after in sizes) / sum(abs(before) for before, _ in sizes)
        wide = _between(1, grown)  # time follows the size only in a program that counts in epochs
        is_named = any(size != new.data.get(name) for name, size in old.data.items())
        ratio = Interval(
            grown if by_epochs and is_named and grown > 2 else 1,
            wide.low / _CHANGED_DATA,
            wide.high * _CHANGED_DATA,
        )
    else:
        ratio = _OTHER_DATA
    return doubts | {_DATA_NOTE: ratio}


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
