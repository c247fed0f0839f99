"""The work that a script's text states: its steps, and their sum at a given speed."""

import math
from collections.abc import Callable

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import EnergyScope, Estimate, Source, StepsKind, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job, Task, Training
from slurm_predict.stepmodel.measurement import StepEstimate
from slurm_predict.units import format_duration, significant

StepOf = Callable[[Training], StepEstimate | str]  # the cost of a step, or what is missing
_NOTHING = Interval(0, 0, 0)
_UNMEASURED_STARTUP = Interval(0, 0, 120)
_OTHER_METHOD_SPREAD = 2  # adapters save up to half of a step; recomputing activations adds a third
# The departures whose cost has no bound, and what each leaves unknown.
_UNBOUNDED = {
    "longer_epoch": "how many samples make an epoch, given {}: add `#SPREDICT samples=N`",
    "costly_method": "how long a step takes with {}: run `spredict probe`",
    "costly_validation": "how long validation takes with {}: a finished run will tell",
}
_STARTUP_SPREAD = 2  # a cold file cache is enough to double it


def gpus_used(training: Training, target: Target) -> int:
    return min(training.gpus or target.gpus, target.gpus)


def replicas(training: Training, target: Target) -> int:
    """How many batches are worked on at once."""
    return max(gpus_used(training, target) // training.model_parallel, 1)


def samples_per_step(training: Training, target: Target) -> int:
    """Over all GPUs. A batch size that is not known counts as one."""
    return (training.batch_per_gpu or 1) * (training.grad_accum or 1) * replicas(training, target)


def samples_per_epoch(training: Training, catalog: Catalog) -> int | None:
    if training.samples or not training.dataset:
        return training.samples
    facts = catalog.dataset(training.dataset)
    return facts.samples if facts else None


def total_steps(training: Training, target: Target, catalog: Catalog) -> int | None:
    """The optimizer steps in one run of the training command."""
    if training.steps is not None:
        return training.steps
    samples = samples_per_epoch(training, catalog)
    if training.epochs is None or not samples or not training.batch_per_gpu:
        return None
    at_once = training.batch_per_gpu * replicas(training, target)
    batches = math.ceil(samples * training.epoch_passes / at_once)
    batches = min(batches, training.epoch_batches or batches)
    return math.ceil(training.epochs * math.ceil(batches / (training.grad_accum or 1)))


def departures(training: Training) -> dict[str, str]:
    """Those that bear on its time. What an epoch is does not matter where the length is given in steps."""
    by_epochs = training.steps is None
    return {kind: sign for kind, sign in training.departures.items() if by_epochs or "epoch" not in kind}


def lacking(job: Job, catalog: Catalog) -> tuple[str, ...]:
    """What must be stated before the job can be predicted from its text."""
    if not job.trainings:
        return ("a training command: none was found; run `spredict probe`, or add `#SPREDICT` hints",)
    lines = []
    for training in job.trainings:
        needs: dict[str, tuple[object, str, str]] = {
            "workload": (training.workload, "the model", "NAME"),
            "batch_per_gpu": (training.batch_per_gpu, "the batch size", "N"),
        }
        if training.steps is None:
            size = f"the size of data set {training.dataset}" if training.dataset else "the data set's size"
            needs["epochs"] = (training.epochs, "the number of epochs", "N")
            needs["samples"] = (samples_per_epoch(training, catalog), size, "N")
        for name, (value, what, example) in needs.items():
            if value is None:
                candidates = " or ".join(training.conflicts.get(name, ()))
                subject = f"{what} ({candidates})" if candidates else what
                lines.append(f"{subject}: add `#SPREDICT {name}={example}`")
    return tuple(dict.fromkeys(lines))


def add_up(question: Question, target: Target, step_of: StepOf, source: Source, method: str) -> Estimate:
    """Estimates the job's longest task. `method` says how the power of a step was found."""
    answers = [_task(task, target, question.site.catalog, step_of) for task in question.job.tasks]
    known = [answer for answer in answers if answer.runtime_s]
    missing = tuple(dict.fromkeys(line for answer in answers for line in answer.missing))
    if not known:
        return Estimate(missing=missing)
    is_partial = len(known) < len(answers) or any(answer.lower_bound for answer in known)
    longest = max(known, key=lambda answer: answer.runtime_s.high if answer.runtime_s else 0)
    memories = [answer.gpu_memory_mib for answer in known if answer.gpu_memory_mib]
    return replace(
        longest,
        source=source,
        trust="lower bound" if is_partial else "firm",
        why="part of the job's work is of unknown length" if is_partial else "",
        energy_method=method if longest.energy_j else None,
        gpu_memory_mib=max(memories, key=lambda memory: memory.value, default=None),
        missing=missing,
    )


def _task(task: Task, target: Target, catalog: Catalog, step_of: StepOf) -> Estimate:
    parts: list[tuple[Training, int, StepEstimate]] = []
    for training in task.trainings:
        step = step_of(training)
        if isinstance(step, str):
            return Estimate(missing=(step,))
        if training.departures.keys() & {"other_method", "costly_method"}:
            spread = Interval.around(1, _OTHER_METHOD_SPREAD)
            step = replace(step, step_time_s=step.step_time_s * spread, gpu_memory_mib=None)
        parts.append((training, total_steps(training, target, catalog) or 0, step))
    if not parts:
        return Estimate()

    runtime_s, energy_j, waiting_s, working = _NOTHING, _NOTHING, 0.0, []
    scope = _scope([step for _, _, step in parts])
    for training, steps, step in parts:
        startup_s = _UNMEASURED_STARTUP
        if step.startup_s is not None:
            startup_s = Interval.around(step.startup_s, _STARTUP_SPREAD)
        stepping_s, times = step.step_time_s * steps, training.repeats or 1
        runtime_s += (startup_s + stepping_s) * times
        # Power during start-up is not in the table: it lies between nothing and that of a step.
        power_w = _power_w(step, scope)
        startup_j = Interval(0, 0, startup_s.high * power_w.high)
        energy_j += (stepping_s * power_w + startup_j) * times
        waiting_s += (step.data_wait_s or 0) * steps * times
        working += _explain(training, target, step, catalog)

    more = not task.complete or any(training.repeats is None for training in task.trainings)
    unsure = [training.origin for training in task.trainings if training.overridable]
    signs = {kind: sign for training in task.trainings for kind, sign in departures(training).items()}
    unbounded = [text.format(signs[kind]) for kind, text in _UNBOUNDED.items() if kind in signs]
    fewer = task.may_skip or any(training.stops_early or training.resumes for training in task.trainings)
    if signs.keys() & {"shorter_epoch", "longer_epoch"}:  # an epoch of another length may be a shorter one
        fewer = True
    kind = None if unsure else _steps_kind(more or "longer_epoch" in signs, fewer)
    all_steps = sum(steps * (training.repeats or 1) for training, steps, _ in parts)
    if fewer:
        energy_j = replace(energy_j, low=0)
    untimed = task.other_work[:3]
    missing = [f"how long the command at {origin} takes: a finished run will tell" for origin in untimed]
    if more:
        missing.append("how many trainings run: add `#SPREDICT trainings=N`")
    if unsure:
        doubt = f"whether an unknown word at {unsure[0]} changes the length"
        missing.append(f"{doubt}: add `#SPREDICT epochs=N` or `steps=N`")
    memories = [step.gpu_memory_mib for _, _, step in parts if step.gpu_memory_mib]
    return Estimate(
        runtime_s=replace(runtime_s, low=0) if fewer or task.concurrent else runtime_s,
        trust="lower bound" if more or task.other_work or unsure or unbounded else "firm",
        energy_j=energy_j if scope else None,
        energy_scope=scope,
        total_steps=all_steps if kind else None,
        total_steps_kind=kind,
        gpu_memory_mib=max(memories, key=lambda memory: memory.value, default=None),
        data_wait_share=waiting_s / runtime_s.value if waiting_s else None,
        missing=(*missing, *unbounded),
        working=tuple(working),
    )


def _steps_kind(may_be_more: bool, may_be_fewer: bool) -> StepsKind | None:
    if may_be_more:
        return None if may_be_fewer else "at_least"
    return "at_most" if may_be_fewer else "exact"


def _scope(steps: list[StepEstimate]) -> EnergyScope | None:
    gpu, cpu = all(step.power_w for step in steps), all(step.cpu_power_w for step in steps)
    if gpu:
        return "gpu+cpu" if cpu else "gpu"
    return "cpu" if cpu else None


def _power_w(step: StepEstimate, scope: EnergyScope | None) -> Interval:
    gpu_w = step.power_w if step.power_w and scope in ("gpu", "gpu+cpu") else _NOTHING
    cpu_w = step.cpu_power_w if step.cpu_power_w and scope in ("cpu", "gpu+cpu") else 0
    return gpu_w + cpu_w


def _explain(training: Training, target: Target, step: StepEstimate, catalog: Catalog) -> list[str]:
    steps, origins = total_steps(training, target, catalog) or 0, training.origins
    lines = [f"{name} = {getattr(training, name, '?')} ({origin})" for name, origin in origins.items()]
    if training.steps is None:
        per_step = f"{training.batch_per_gpu} x {replicas(training, target)} x {training.grad_accum or 1}"
        samples = samples_per_epoch(training, catalog)
        epoch = f"{round((samples or 0) * training.epoch_passes):,} samples / ({per_step} a step)"
        if training.epoch_batches:
            epoch += f", of at most {training.epoch_batches:,} batches"
        lines.append(f"{training.epochs:g} epochs x {epoch} = {steps:,} steps")
    lines += [f"{kind.replace('_', ' ')}: {sign}" for kind, sign in departures(training).items()]
    basis = f": {step.basis}" if step.basis else ""
    lines.append(f"one step takes {step.step_time_s.value:.4g} s{basis}")
    startup = "unmeasured" if step.startup_s is None else format_duration(step.startup_s)
    total_s = step.step_time_s.value * steps + (step.startup_s or 0)
    times = f", {training.repeats} times" if (training.repeats or 1) > 1 else ""
    lines.append(f"{startup} start-up + {steps:,} steps = {format_duration(total_s)}{times}")
    if step.power_w:
        lines.append(f"the GPUs draw {significant(step.power_w.value)} W during the steps")
    return lines
