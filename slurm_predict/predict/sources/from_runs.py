"""The `runs` source: this user's finished runs of the same program."""

from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Estimate, Target
from slurm_predict.runs.run_files import has_programs, program_runs


def estimate(question: Question, target: Target) -> Estimate:
    site = question.site
    if not site.settings.learn or not has_programs(site.places):
        return Estimate()
    from slurm_predict.runs.identity import identify

    if not (runs := program_runs(site.places, identify(question.job).key)):
        return Estimate()
    from slurm_predict.predict.sources.pooling import pooled

    return pooled(runs, question, target)
