"""The question that the sources answer: a job, and a site whose evidence is read when first needed."""

import os
import sys
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_predict.limit.sweep_factor import DEFAULT_SWEEP_FACTOR, load_sweep_factor
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Job, Submission
from slurm_predict.site.installation import Installation, current_user
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.model_files import load_step_model

if TYPE_CHECKING:
    from slurm_predict.history.recent_jobs import SiteHistory


@frozen
class Site(Installation):
    """An installation with the models that the site has published."""

    @cached_property
    def sweep_factor(self) -> float:
        """The margin on a limit from sweeps alone: as set, else as measured on the site's jobs."""
        return self.settings.sweep_factor or load_sweep_factor(self.places) or DEFAULT_SWEEP_FACTOR

    @cached_property
    def step_model(self) -> StepModel | None:
        """None until `spredict train` has published one."""
        document = load_step_model(self.places)
        return None if document is None else StepModel(document, self.catalog)


@frozen
class Question:
    """What every source of evidence is asked: `estimate(question, target) -> Estimate`."""

    job: Job
    site: Site
    user: str
    now: float
    guarded: bool = False  # the service's guard would extend a limit that proves too short
    history: "SiteHistory | None" = None  # the whole site's, which only the service has
    record: bool | None = None  # `--record` or `--no-record`; None leaves it to the settings
    is_late: bool = False  # the job is in the queue already, so the site's service will not see its limit

    @property
    def is_watched(self) -> bool:
        return self.records is not False

    @property
    def records(self) -> bool | None:
        """True if all the job's nodes are to be metered, and False if it is not to be watched."""
        return self.site.settings.record if self.record is None else self.record


def ask(args: Sequence[str], site: Site, *, hints: Sequence[str] = ()) -> Question:
    """Read a job as sbatch would if this process called it."""
    from slurm_predict.script.command_line import load_submission

    submission = load_submission(args, cwd=Path.cwd(), env=os.environ, hints=hints, read_stdin=_read_stdin)
    return question_for(submission, site)


def _read_stdin() -> bytes:
    return sys.stdin.buffer.read() if sys.stdin else b""  # None if it was closed


def question_for(submission: Submission, site: Site) -> Question:
    from slurm_predict.script.reader import read_job  # most commands need a site, but read no script

    return Question(read_job(submission, site_dir=site.places.site), site, current_user(), time.time())
