"""What `submit` tells a job's watcher. It travels in the job's environment, and is stored nowhere."""

import math
from pathlib import Path

from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Job, Training
from slurm_predict.site.atomic_files import Format

PLAN_VARIABLE, BACKSTOP_VARIABLE = "SPREDICT_WATCH", "SPREDICT_WATCH_BACKSTOP"
# A job may wait in the queue while spredict is upgraded, so new fields need defaults.
PLAN = Format("watch-plan")
_MOST_FILES = 16


@frozen
class Outline:
    """What the script shows of the work, to complete what the running program shows."""

    pattern: str | None = None  # the hint `progress`
    files: tuple[str, ...] = ()  # the program's source
    epochs: float | None = None
    steps: int | None = None
    stops_early: bool = False
    may_resume: bool = False
    repeats: int = 1  # how often the script runs this one training in turn
    more_may_follow: bool = False  # the script has other trainings, or ones that could not be counted


@frozen
class Terms:
    """What may be done about the job's time limit. An infinite limit is none, or one that is not known."""

    limit_s: float = math.inf  # as the job was submitted
    full_s: float = math.inf  # what the job would have had without spredict
    is_own: bool = False  # the user gave `full_s`
    may_restart: bool = False
    covers_own: bool = False  # `rescue = "always"`
    resumes: bool = False  # after a restart it goes on from its latest checkpoint
    most_s: float = math.inf  # the longest limit that its owner may set
    end_by: float = math.inf  # the Unix time of its deadline, or of its reservation's end
    may_be_trimmed: bool = False  # Slurm may start it with less than `limit_s`, as `--time-min` allows
    signal_lead_s: int = 0  # how long before the limit its `--signal` may come
    risk: float = 0.01
    warns: bool = True  # False for a job that is meant to reach its limit, since it requeues itself


@frozen
class Plan:
    meterings: Path  # the folder under which each run has its own
    submitted: float  # Unix time
    outline: Outline
    terms: Terms
    all_nodes: bool = False  # the job's other nodes are metered too
    hooked: bool = True  # the job's Pythons load the step counter
    export: str | None = None  # the job's own `--export`, if that leaves variables out


def outline_of(job: Job, training: Training | None = None) -> Outline:
    """With `training`, the outline is of that one alone."""
    pattern = job.hints.get("progress")
    trainings = [training] if training else job.trainings
    is_counted = all(task.complete for task in job.tasks)
    if len(trainings) != 1:  # several, or one for each task of an array, so no single length holds
        return Outline(
            pattern,
            stops_early=any(each.stops_early for each in trainings),
            may_resume=any(each.resumes for each in trainings) or job.resumes_itself,
            more_may_follow=not is_counted or any(len(task.trainings) > 1 for task in job.tasks),
        )
    only, task = trainings[0], job.tasks[0]
    runs_in_turn = not task.concurrent and not task.may_skip
    return Outline(
        pattern,
        tuple(file for file in only.files if file.endswith(".py"))[:_MOST_FILES],
        only.epochs,
        only.steps,
        only.stops_early,
        only.resumes or job.resumes_itself,
        repeats=only.repeats if only.repeats and runs_in_turn else 1,
        more_may_follow=not is_counted or only.repeats is None or (only.repeats > 1 and not runs_in_turn),
    )
