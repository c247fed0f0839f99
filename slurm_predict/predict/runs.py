"""The `runs` source: this user's finished runs of the same program."""

from slurm_predict.predict.site import Question
from slurm_predict.records.estimate import Estimate, Target


def estimate(question: Question, target: Target) -> Estimate:
    return Estimate()
