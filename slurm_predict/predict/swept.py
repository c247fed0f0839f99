"""The `sweep` source: steps counted from the script's text, times the site's step model."""

from dataclasses import replace

from slurm_predict.model.steps import StepModel
from slurm_predict.predict import work
from slurm_predict.predict.site import Question, Site
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.records.job import Training
from slurm_predict.records.measurement import NO_GPU, Point, StepEstimate


def estimate(question: Question, target: Target) -> Estimate:
    site = question.site
    if missing := work.lacking(question.job, site.catalog):
        return Estimate(missing=missing)
    if (model := site.step_model) is None:
        return Estimate(
            missing=("a model of this site: an admin runs `spredict sweep run`, then `spredict train`",)
        )
    if gpu := target.gpu or (target.node_type and model.gpu_of(target.node_type.name)):
        return _on(question, replace(target, gpu=gpu), model)
    # The GPU type is open, so the slowest measured one stands for it, and a slower one may exist.
    answers = [(_on(question, replace(target, gpu=gpu), model), gpu) for gpu in model.gpus() if gpu != NO_GPU]
    known = [(answer.runtime_s.value, gpu, answer) for answer, gpu in answers if answer.runtime_s]
    missing = ("the GPU type: request one, as in `--gres=gpu:a100:1`",)
    if not known:
        return Estimate(missing=missing)
    _, gpu, slowest = max(known, key=lambda entry: entry[0])
    working = (f"no GPU type is known, so this is for {gpu}, the slowest that was measured", *slowest.working)
    return replace(slowest, lower_bound=True, missing=missing, working=working)


def _on(question: Question, target: Target, model: StepModel) -> Estimate:
    def step(training: Training) -> StepEstimate | str:
        point = point_for(training, target, question.site, cpus=question.job.request.cpus)
        where = "CPUs" if target.gpu == NO_GPU else target.gpu
        return (
            model.estimate(point) or f"a measurement of {training.workload} on {where}: run `spredict probe`"
        )

    return work.add_up(question, target, step, source="sweep", energy_method="measured in sweeps")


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
        nodes=target.nodes,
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
