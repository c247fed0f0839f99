"""sbatch's arguments -> the question that the sources answer."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from slurm_predict.predict.question import Question, Site
from slurm_predict.records.job import Submission
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job
from slurm_predict.site.installation import current_user


def ask(args: Sequence[str], site: Site, *, hints: Sequence[str] = ()) -> Question:
    """Read a job as sbatch would if this process called it."""
    submission = load_submission(args, cwd=Path.cwd(), env=os.environ, hints=hints, read_stdin=_read_stdin)
    return question_for(submission, site)


def _read_stdin() -> bytes:
    return sys.stdin.buffer.read() if sys.stdin else b""  # None if it was closed


def question_for(submission: Submission, site: Site) -> Question:
    return Question(read_job(submission, site_dir=site.places.site), site, current_user(), time.time())
