"""How the one training that a probe timed relates to all that the job does."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slurm_predict.records.frozen import replace
from slurm_predict.records.job import SETTINGS, Job, Task, Training
from slurm_predict.runs.probe_record import ProbedPace
from slurm_predict.runs.signing import same_settings
from slurm_predict.script.knowledge import IRRELEVANT, OUTPUT, load_knowledge
from slurm_predict.script.reader import read_job


class JobScope(NamedTuple):
    pace: ProbedPace  # with the kind that holds for the whole job
    trainings: int
    untimed: str | None


def probed_training(task: Task, program: str | None = None) -> int | None:
    """The index of the first training that runs the program, or that is surely one."""
    trainings = list(enumerate(task.trainings))
    if program:
        names = {*Path(program).with_suffix("").parts[-2:]}
        return next((at for at, t in trainings if not t.program or _stem(t.program) in names), None)
    return next((at for at, t in trainings if t.certain), 0 if trainings else None)


def _stem(program: str) -> str:
    return os.path.basename(program).removesuffix(".py").rpartition(".")[2]


def whole_job(job: Job, pace: ProbedPace, program: str | None, *, reached: bool) -> JobScope:
    """The hook saw `program` train, if it saw any. `reached` says that the last training command began."""
    task = job.tasks[0]
    at = probed_training(task, program)
    if at is None and reached:
        at = len(task.trainings) - 1
    if at is None:
        reason = "the script's commands could not be followed to this training"
        return JobScope(at_least(pace, reason), 1, None)
    timed, *later = task.trainings[at:]
    alike = [each for each in later if _alike(job, timed, each)]
    counts = [_launches(job, each, hooked=program is not None) for each in (timed, *alike)]
    count = sum(each or 1 for each in counts)
    other = next((each for each in later if each not in alike), None)
    after = [origin for origin in task.other_work if not (timed.origin and origin.precedes(timed.origin))]
    if other:
        pace = at_least(pace, f"{other.origin} {'trains' if other.certain else 'may train'} too")
    elif None in counts or (not task.complete and (after or not task.other_work)):
        pace = at_least(pace, "the script may run more trainings than could be counted")
    elif count > 1 and (setting := _varied(job, timed)):
        pace, count = at_least(pace, f"its later runs may differ in {setting}"), 1
    elif (job.request.array_tasks or 1) > 1 and _tasks_differ(job):
        pace = at_least(pace, "the array's other tasks may train differently")
    elif count > 1 and (timed.resumes or task.concurrent or task.may_skip) and pace.kind == "exact":
        pace = replace(pace, kind="at_most", reason="later trainings may resume, be skipped or overlap")
    return JobScope(pace, count, f"the command at {after[0]}" if after else None)


def _launches(job: Job, training: Training, *, hooked: bool) -> int | None:
    """How often the script starts it. `repeats` is unknown too where the program itself trains again."""
    if training.repeats is not None or not hooked:
        return training.repeats
    # The hook has counted what the program repeats, so the script is read again without it.
    alone = read_job(job.submission, site_dir=job.site_dir, open_files=False).tasks[0].trainings
    counts = [each.repeats for each in alone if each.origin == training.origin]
    return counts[0] if len(counts) == 1 else None


def _varied(job: Job, training: Training) -> str | None:
    """The first argument that is not the same in all runs of the command, and may matter."""
    words, kind_of = training.arguments, load_knowledge(job.site_dir).kind_of
    for name, word in zip(("", *words), words, strict=False):
        if word is None and kind_of(name or "") not in (IRRELEVANT, OUTPUT):
            return name if name and name.startswith("-") else "an argument"
    return None


def at_least(pace: ProbedPace, reason: str) -> ProbedPace:
    """Makes the pace a lower bound, from which no limit is taken."""
    if pace.kind != "at_most":
        return replace(pace, kind="at_least", reason=pace.reason if pace.kind == "at_least" else reason)
    # Of a ceiling, only the steps that were seen are certain.
    seen_s = pace.training_s * (pace.steps_seen / pace.total_steps)
    return replace(pace, kind="at_least", reason=reason, total_steps=pace.steps_seen, training_s=seen_s)


def _alike(job: Job, one: Training, other: Training) -> bool:
    """They differ at most in seeds, output folders and the like."""
    if any(getattr(one, name) != getattr(other, name) for name in SETTINGS) or _varied(job, other):
        return False
    return same_settings(one, other, job.site_dir)


def _tasks_differ(job: Job) -> bool:
    first = job.tasks[0].trainings
    if any(_varied(job, training) for training in first):
        return True
    for file in (file for training in first for file in training.files if file.endswith(".py")):
        with suppress(OSError):
            if b"SLURM_ARRAY_TASK_ID" in Path(file).read_bytes():
                return True
    # Tasks count as one while their known settings agree, so the samples show their other arguments.
    for task in (*job.tasks[1:], *job.sampled_tasks.values()):
        pairs = zip(first, task.trainings, strict=False)
        alike = (_alike(job, one, other) and one.repeats == other.repeats for one, other in pairs)
        if len(task.trainings) != len(first) or not all(alike):
            return True
    return False
