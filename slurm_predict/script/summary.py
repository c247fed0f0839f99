"""A job as one flat table. A setting has a value only if all of the job's trainings agree on it."""

from typing import Any

from slurm_predict.records.job import SETTINGS, Job, Task


def summary(job: Job) -> dict[str, Any]:
    """The keys of `inspect --json`."""
    requests = (job.request, *job.more_components)
    varies = any(request.nodes_vary for request in requests)
    gpus = [request.gpus for request in requests if request.gpus is not None]
    types = [request.gpu_type or request.gpu_feature for request in requests if request.gpus or not gpus]
    limited = next((r for r in requests if r.has_own_limit), job.request)
    trainings = [training for task in job.tasks for training in task.trainings]
    # A task that could not be read may train something else.
    is_whole = all(task.trainings or task.complete for task in job.tasks)
    settings = {}
    for name in SETTINGS:
        value = _shared([getattr(training, name) for training in trainings]) if is_whole else None
        settings["gpus_used" if name == "gpus" else name] = _whole(value)
    nodes = [request.nodes for request in requests]
    return {
        "partition": job.request.partition,
        "nodes": None if varies or None in nodes else sum(filter(None, nodes)),
        "gpus": sum(gpus) if gpus and (not varies or "gpus" in job.request.options) else None,
        "gpu_type": _shared(types),
        "array_tasks": job.request.array_tasks,
        "time_limit_s": limited.time_limit_s,
        "time_unlimited": limited.time_unlimited,
        **settings,
        "trainings": _shared([_count(task) for task in job.tasks]),
        "resumes": any(training.resumes for training in trainings),
        "stops_early": any(training.stops_early for training in trainings),
        "requeues_itself": job.requeues_itself,
        "notes": list(job.notes),
    }


def _shared(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else None


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _count(task: Task) -> int | None:
    """How many trainings the task runs. It is never 0: what was taken for other work may train."""
    repeats = [training.repeats if training.certain else None for training in task.trainings]
    is_known = repeats and None not in repeats and task.complete and not task.concurrent and not task.may_skip
    return sum(filter(None, repeats)) if is_known else None
