"""The `sweep` source: steps counted from the script's text, times the site's step model."""

from slurm_predict.limit.policy import upper_bound
from slurm_predict.predict.question import Question, Site
from slurm_predict.predict.sources import work
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Training
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement import NO_GPU, Point, StepEstimate
from slurm_predict.units import format_duration


def estimate(question: Question, target: Target) -> Estimate:
    found = _unpadded(question, target)
    if found.runtime_s is None:
        return found
    upper_s, how = upper_bound(found.runtime_s, question.site.settings.risk)
    if found.bound_s is not None:
        upper_s, how = found.bound_s, found.bound_why
    factor, why = question.site.sweep_factor, "since a sweep measures a reference program, not this one"
    return replace(found, bound_s=upper_s * factor, bound_why=f"{how}; x {factor:.3g}, {why}")


def _unpadded(question: Question, target: Target) -> Estimate:
    site = question.site
    if missing := work.lacking(question.job, site.catalog):
        return Estimate(missing=missing)
    if (model := site.step_model) is None:
        wanted = "a model of this site: an admin runs `spredict sweep run`, then `spredict train`"
        return Estimate(missing=(wanted,))
    gpu = target.gpu
    if not gpu and target.node_type:
        gpu = model.gpu_of(target.node_type.name)
    if gpu:
        return _on(question, replace(target, gpu=gpu), model)
    # The GPU type is open, so the slowest measured one stands for it, and a slower one may exist.
    answers = [(_on(question, replace(target, gpu=gpu), model), gpu) for gpu in model.gpus() if gpu != NO_GPU]
    known = [(answer.runtime_s.value, gpu, answer) for answer, gpu in answers if answer.runtime_s]
    missing = ("the GPU type: request one, as in `--gres=gpu:a100:1`",)
    if not known:
        return Estimate(missing=missing)
    _, gpu, slowest = max(known, key=lambda entry: entry[0])
    working = (f"no GPU type is known, so this is for {gpu}, the slowest that was measured", *slowest.working)
    return replace(
        slowest, trust="lower bound", why="a slower GPU type may exist", missing=missing, working=working
    )


def _on(question: Question, target: Target, model: StepModel) -> Estimate:
    """Unless the GPUs are shown to share the work, the interval and the limit cover one doing it all."""
    found = _using_all(question, target, model)
    if target.gpus < 2 or not found.runtime_s or not _may_use_one_gpu(question.job):
        return found
    # Either the other GPUs stay idle, or every one of them goes through all the data.
    cases = ((question, replace(target, gpus=1, nodes=1)), (_unshared(question, target), target))
    answers = [_using_all(*case, model) for case in cases]
    alone_s = max((each.runtime_s for each in answers if each.runtime_s), key=lambda s: s.high, default=None)
    most_j = max((each.energy_j.high for each in answers if each.energy_j), default=0)
    if not alone_s or alone_s.high <= found.runtime_s.high:
        return found
    risk = question.site.settings.risk
    upper_s = max(alone_s.upper(risk), found.runtime_s.upper(risk))
    wanted = f"whether the program uses all its GPUs: if so, add `#SPREDICT gpus={target.gpus}`"
    return replace(
        found,
        runtime_s=replace(found.runtime_s, high=alone_s.high),
        energy_j=found.energy_j and replace(found.energy_j, high=max(found.energy_j.high, most_j)),
        bound_s=upper_s,
        bound_why=f"{format_duration(upper_s)} is the bound from sweep",
        total_steps_kind="at_least" if found.total_steps_kind == "exact" else found.total_steps_kind,
        missing=(*found.missing, wanted),
        working=(*found.working, f"with the work unshared it would take {format_duration(alone_s.value)}"),
    )


def _may_use_one_gpu(job: Job) -> bool:
    return any("unshared" in each.departures or not (each.gpus or each.in_parallel) for each in job.trainings)


def _unshared(question: Question, target: Target) -> Question:
    def whole(training: Training) -> Training:
        if not training.in_parallel or "unshared" not in training.departures:
            return training
        return replace(training, epoch_passes=training.epoch_passes * work.replicas(training, target))

    tasks = (replace(task, trainings=tuple(map(whole, task.trainings))) for task in question.job.tasks)
    return replace(question, job=replace(question.job, tasks=tuple(tasks)))


def _using_all(question: Question, target: Target, model: StepModel) -> Estimate:
    def step(training: Training) -> StepEstimate | str:
        point = point_for(training, target, question.site, cpus=question.job.request.cpus)
        if measured := model.estimate(point):
            return measured
        where = "CPUs" if target.gpu == NO_GPU else target.gpu
        return f"a measurement of {training.workload} on {where}: run `spredict probe`"

    return work.add_up(question, target, step, "sweep", "measured in sweeps")


def point_for(training: Training, target: Target, site: Site, cpus: int | None = None) -> Point:
    """The row of the measurement table that the training would be. An unknown name or batch is empty."""
    workload = training.workload or ""
    facts = site.catalog.model(
        training.workload_written or workload,
        seq_len=training.seq_len,
        input_size=training.input_size,
        cwd=training.cwd,
    )
    node = target.node_type
    return Point(
        workload,
        target.gpu or "",
        training.batch_per_gpu or 0,
        dataset=training.dataset,
        gpus=work.gpus_used(training, target) or None,
        nodes=min(target.nodes, work.gpus_used(training, target) or target.nodes),
        grad_accum=training.grad_accum,
        precision=training.precision,
        optimizer=training.optimizer,
        power_limit_w=training.power_limit_w,
        input_size=training.input_size,
        seq_len=training.seq_len,
        loader_workers=training.loader_workers,
        node_type=node.name if node else None,
        cpus=cpus,
        params_m=facts.params_m if facts else None,
        gflops_per_sample=facts.gflops_per_sample if facts else None,
        activations_m=facts.activations_m if facts else None,
    )
