"""The `probe` source: what a short trial of the real job showed."""

from slurm_predict.predict.site import Question
from slurm_predict.records.estimate import Estimate, Target


def estimate(question: Question, target: Target) -> Estimate:
    return Estimate()
