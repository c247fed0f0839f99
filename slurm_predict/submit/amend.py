"""What a prediction adds to a call of sbatch. The user's own words are never changed or dropped."""

from slurm_predict.predict.answer import annotation, appended
from slurm_predict.predict.question import Question
from slurm_predict.records.estimate import Prediction
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Submission
from slurm_predict.script.command_line import with_options
from slurm_predict.units import slurm_duration

MARK = "SPREDICT_SUBMIT"  # tells the site's service that the job was predicted, and what it would have had


def amended(question: Question, prediction: Prediction) -> Submission:
    job, limit = question.job, prediction.limit
    options, mark = [], "v=1"
    if limit.apply and limit.limit_s:
        options.append(f"--time={slurm_duration(limit.limit_s)}")
        options += [f"--time-min={slurm_duration(limit.time_min_s)}"] if limit.time_min_s else []
    if limit.soft_s:
        options.append(f"--time-min={slurm_duration(limit.soft_s)}")
    elif limit.apply:
        mark += f",limit_s={limit.limit_s},otherwise_s={limit.otherwise_s or ''}"
    comment = appended(job.request.options.get("comment"), annotation(prediction.estimate))
    if comment and question.site.settings.annotate and not job.more_components:
        options.append(f"--comment={comment}")
    return with_options(replace(job.submission, env={**job.submission.env, MARK: mark}), options)


def arguments(submission: Submission) -> list[str]:
    script = [] if submission.script_path is None else [submission.script_path]
    return [*submission.options, *script, *submission.script_args]
