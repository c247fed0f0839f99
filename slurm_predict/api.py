"""spredict for workflow tools. Nothing else in the package is public.

    from slurm_predict import api

    answer = api.predict(["--partition=gpu", "train.sh"], hints={"epochs": 90})
    job = api.submit(["train.sh"])

`job` is what would follow `sbatch` on a command line. Relative paths start at the working folder.
"""

import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_type_hints

from slurm_predict.errors import InputError, SlurmError, SpredictError
from slurm_predict.predict.answer import Answer, answer
from slurm_predict.predict.question import Site, ask
from slurm_predict.runs.listing import Listed, latest_jobs
from slurm_predict.submit import flow
from slurm_predict.submit.choices import Choices, Voice
from slurm_predict.submit.foresee import foresee

if TYPE_CHECKING:
    import pandas

__all__ = ["Answer", "InputError", "SlurmError", "SpredictError", "Submitted", "predict", "runs", "submit"]

_Words = Sequence[str | os.PathLike[str]]
_Hints = Mapping[str, str | float]
_DTYPES = {bool: "bool", int: "int64", float: "float64", int | None: "float64", float | None: "float64"}


@dataclass(frozen=True, kw_only=True)
class Submitted:
    job_id: str | None  # None if sbatch printed none, as with --quiet or --test-only
    answer: Answer | None  # None if the job went unchanged because spredict failed


def predict(job: _Words, *, hints: _Hints | None = None, local: bool = False) -> Answer:
    """What `spredict predict --json` prints. Raises InputError for a job that sbatch would refuse."""
    question = ask(_words(job), Site.open(), hints=_hints(hints))
    return answer(question, foresee(question, local=local))


def submit(job: _Words, *, hints: _Hints | None = None) -> Submitted:
    """`spredict submit`. Its remarks go to the logger `spredict`, and sbatch's to stderr.

    Raises SlurmError if sbatch fails. Look at the queue before trying again: sbatch can time out
    on a job that was queued.
    """
    voice = Voice(logging.getLogger("spredict").warning, lambda _: None, lambda _: None)
    outcome = flow.submit(_words(job), Choices(_hints(hints)), voice)
    if outcome.status and outcome.job_id is None:
        raise SlurmError(f"sbatch exited with status {outcome.status}")
    return Submitted(job_id=outcome.job_id, answer=outcome.answer)


def runs() -> "pandas.DataFrame":
    """All the user's runs, oldest first, with the columns of `spredict jobs --json`. Probes are left out."""
    import pandas

    jobs, remark = latest_jobs(Site.open(), sys.maxsize, time.time())
    if remark:
        logging.getLogger("spredict").warning(remark)
    dtypes = {name: _DTYPES.get(kind, "string") for name, kind in get_type_hints(Listed).items()}
    rows = [[getattr(job, name) for name in dtypes] for job in jobs if job.job_id]
    return pandas.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def _words(job: _Words) -> list[str]:
    if isinstance(job, str):
        raise TypeError("job is a list of words, such as ['train.sh']")
    return [os.fspath(word) for word in job]


def _hints(hints: _Hints | None) -> list[str]:
    return [f"{name}={value}" for name, value in (hints or {}).items()]
