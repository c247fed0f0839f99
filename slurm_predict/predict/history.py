"""The `history` source: a job's runtime from its user's similar jobs in accounting."""

from slurm_predict.predict.site import Question
from slurm_predict.records.estimate import Estimate, Target


def refresh(question: Question) -> None:
    """Bring the user's own recent jobs up to date. Never raises."""


def estimate(question: Question, target: Target) -> Estimate:
    return Estimate()
