"""`spredict inspect`: what was read from a job, and where."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from slurm_predict.cli.declaring import JobCommand
from slurm_predict.cli.printing import json_option, print_json, print_table, say
from slurm_predict.records.job import SETTINGS, Job, Request, Task, Training
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job
from slurm_predict.script.summary import summary
from slurm_predict.site.places import locate
from slurm_predict.units import slurm_duration

Row = tuple[str, object, object]
_ALWAYS_SHOWN = ("workload", "batch_per_gpu", "precision")
_MOST_SHOWN = 12  # the most tasks that are shown, and the most trainings of one task
_GPU_OPTIONS = "gpus gpus-per-node gres gpus-per-task tres-per-task gpus-per-socket ntasks-per-gpu"


@click.command("inspect", cls=JobCommand)
@json_option
def command(as_json: bool, hints: tuple[str, ...], job: tuple[str, ...]) -> None:
    """Show what is read from a script and the files beside it, and where. Nothing is run."""
    submission = load_submission(job, cwd=Path.cwd(), env=os.environ, hints=hints, read_stdin=_standard_input)
    found = read_job(submission, site_dir=locate(os.environ)[0].site)
    if as_json:
        print_json(summary(found) | _sources(found))
    else:
        _show(found)


def _standard_input() -> bytes:
    if sys.stdin.isatty():
        raise click.UsageError("name a batch script, or pipe one in")
    return sys.stdin.buffer.read()


def _sources(job: Job) -> dict[str, Any]:
    trainings = [training for task in job.tasks for training in task.trainings]
    origins = {name: str(origin) for name, _, origin in _request_rows(job.request) if origin}
    for training in reversed(trainings):
        origins |= {"gpus_used" if name == "gpus" else name: str(at) for name, at in training.origins.items()}
    conflicts = {name: both for training in trainings for name, both in training.conflicts.items()}
    return {"origins": origins, "conflicts": conflicts}


def _show(job: Job) -> None:
    for at, request in enumerate((job.request, *job.more_components)):
        print_table([f"Component {at}" if job.more_components else "Request", "", ""], _request_rows(request))
    for task in job.tasks[:_MOST_SHOWN]:
        _show_task(task, len(job.tasks) > 1)
    if len(job.tasks) > _MOST_SHOWN:
        say(f"Note: {len(job.tasks) - _MOST_SHOWN} more kinds of array task; see one with --array=N")
    if job.requeues_itself:
        say("Note: the job requeues or resubmits itself, so its limit is one slice")
    if job.runs_once:
        say(f"Note: the job cannot be restarted with a longer limit: {job.runs_once}")
    for text in job.notes:
        say(f"Note: {text}")


def _request_rows(request: Request) -> Iterator[Row]:
    """Yield the name, value and origin of each thing that the job asks Slurm for."""

    def origin(*options: str) -> object:
        return next((request.origins[option] for option in options if option in request.origins), "")

    if request.partition is not None:
        yield "partition", request.partition, origin("partition")
    if request.nodes is not None:
        nodes = f"at least {request.nodes}" if request.nodes and request.nodes_vary else str(request.nodes)
        yield "nodes", nodes, origin("nodes", "nodelist", "ntasks")
    if request.gpus is not None:
        yield "gpus", request.gpus, origin(*_GPU_OPTIONS.split())
    if request.gpu_type:
        yield "gpu_type", request.gpu_type, origin(*_GPU_OPTIONS.split())
    elif request.gpu_feature is not None:
        yield "gpu_type", request.gpu_feature, origin("constraint")
    if request.array_tasks is not None:
        yield "array_tasks", request.array_tasks, origin("array")
    limit = slurm_duration(request.time_limit_s) if request.time_limit_s else "not set"
    yield "time_limit_s", "unlimited" if request.time_unlimited else limit, origin("time")


def _show_task(task: Task, is_one_of_many: bool) -> None:
    if is_one_of_many:
        ids = ", ".join(map(str, task.array_ids[:8]))
        if len(task.array_ids) > 8:
            ids += f" and {len(task.array_ids) - 8} more"
        say(f"\nArray tasks {ids}" if len(task.array_ids) > 1 else f"\nArray task {ids}")
    for training in task.trainings[:_MOST_SHOWN]:
        title = "Training" if training.certain else "Perhaps a training"
        say()
        print_table([title, "", ""], _training_rows(training))
    if len(task.trainings) > _MOST_SHOWN:
        say(f"\n{len(task.trainings) - _MOST_SHOWN} more trainings are not shown.")
    if not task.trainings:
        say("\nNo training was found. State one with a line such as: #SPREDICT workload=resnet50 epochs=90")
    if task.other_work:
        say(f"\nOther work, of unknown length: {', '.join(map(str, task.other_work[:_MOST_SHOWN]))}")
    if task.concurrent:
        say("Some of the trainings run side by side.")
    if task.may_skip:
        say("Some of the trainings may be skipped.")
    if not task.complete:
        say("More trainings may run than were found.")


def _training_rows(training: Training) -> Iterator[Row]:
    program = os.path.relpath(training.program) if training.program and training.files else training.program
    yield "program", program, training.origin or ""
    has_length = training.epochs is not None or training.steps is not None
    for name in SETTINGS:
        value = getattr(training, name)
        if value is not None:
            yield name, f"{value:g}" if isinstance(value, float) else value, training.origins.get(name, "")
        elif name in training.conflicts:
            yield name, "unknown", f"either {' or '.join(training.conflicts[name])}"
        elif name in _ALWAYS_SHOWN or (name in ("epochs", "steps") and not has_length):
            yield name, "unknown", ""
    # These are shown only where a training differs from the usual.
    peculiarities = {
        "repeats": None if training.repeats == 1 else training.repeats or "unknown",
        "model_parallel": None if training.model_parallel == 1 else training.model_parallel,
        "container": training.container,
        "resumes": "yes" if training.resumes else None,
        "stops_early": "may" if training.stops_early else None,
    }
    yield from ((name, text, training.origins.get(name, "")) for name, text in peculiarities.items() if text)
