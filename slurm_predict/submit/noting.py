"""Noting a submission, so that the next one of the same program can learn from it."""

from slurm_predict.predict.cluster_facts import known_cluster
from slurm_predict.predict.question import Question
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.estimate import Estimate, Prediction, Target
from slurm_predict.records.frozen import replace
from slurm_predict.runs.run_record import Run, save_run
from slurm_predict.runs.signing import job_name, observe, signatures
from slurm_predict.stepmodel.measurement import NO_GPU


def note_submission(
    question: Question, prediction: Prediction | None, job_id: str, recorded: bool = False
) -> None:
    """A recorded job is noted even where learning is off, since `status` needs it."""
    if named := question.job.request.options.get("clusters"):
        cluster = known_cluster(question.site)
        if cluster is None or cluster.name != named:  # here, its id may be that of another job
            return
    if question.site.settings.learn or recorded:
        save_run(question.site.places, _run(question, prediction, job_id, recorded))


def note_local_run(
    question: Question,
    prediction: Prediction | None,
    job_id: str,
    elapsed_s: float,
    exit_status: int,
    recorded: bool = False,
) -> None:
    from slurm_predict.runs.outcomes import store_ended  # a submission to Slurm may not need it

    if question.site.settings.learn or recorded:
        run = replace(_run(question, prediction, job_id, recorded), limit_s=None)
        state = "COMPLETED" if exit_status == 0 else "CANCELLED" if exit_status < 0 else "FAILED"
        job = AccountedJob(job_id, state, elapsed_s=elapsed_s)
        store_ended(run, [job], question.site)


def _run(question: Question, prediction: Prediction | None, job_id: str, recorded: bool) -> Run:
    job, request = question.job, question.job.request
    asked = Target(request.gpu_type if request.gpus else NO_GPU, request.gpus or 0, request.nodes or 1)
    targets = [target for target, _ in prediction.by_target] if prediction else []
    targets = targets or [asked]
    node_type_gpus = {target.node_type.name: target.gpu for target in targets if target.node_type}
    gpus = {target.gpu for target in targets}
    only_gpu = gpus.pop() if len(gpus) == 1 else None
    seen = replace(observe(job, targets[0]), gpu=only_gpu, node_types=tuple(node_type_gpus))
    predicted, limit_s = Estimate(), request.time_limit_s
    if prediction:
        predicted = replace(prediction.estimate, missing=(), warnings=(), working=())
        limit_s = prediction.limit.limit_s if prediction.limit.apply else prediction.limit.otherwise_s
    run = Run(
        job_id,
        job_name(job),
        question.now,
        seen,
        predicted,
        limit_s,
        request.array_tasks,
        recorded,
        node_type_gpus,
        tasks={str(index): found for index, (found, _) in signatures(job).items() if index is not None},
        hides_failure=job.hides_failure,
        signal_lead_s=request.signal_lead_s,
    )
    if prediction is None:
        return run
    return replace(run, protection=prediction.limit.protection, is_shortened=prediction.limit.shortens)
