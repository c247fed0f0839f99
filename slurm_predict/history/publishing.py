"""Training and publishing the history model."""

from slurm_predict.errors import SpredictError
from slurm_predict.history.archive import load_jobs
from slurm_predict.history.fitting import FEWEST_JOBS, cases, example, fit
from slurm_predict.history.job_features import known_at
from slurm_predict.history.published import HistoryModel, publish_history_model
from slurm_predict.history.recent_jobs import HALVES, as_requested
from slurm_predict.limit.service_files import original_limits
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import OnDamage
from slurm_predict.site.places import Places

MOST_JOBS = 125_000  # only the latest jobs count, since older ones say little about today's users


@frozen
class HistoryTraining:
    jobs: int
    published: bool
    left_out: tuple[str, ...] = ()  # damaged files
    trial: str = ""  # how the model fared against the simple rule

    @property
    def summary(self) -> str:
        if self.published:
            return f"history model published, from {self.jobs:,} jobs{self.trial}"
        need = f"{FEWEST_JOBS} completed jobs that follow a similar one"
        return f"no history model yet: it needs {need}, and the {self.jobs:,} imported have fewer"


def imported_jobs(places: Places, most: int | None, on_damage: OnDamage) -> list[AccountedJob]:
    """The site's jobs, with the limits that they would have had without the service."""
    jobs = load_jobs(places, most=most, on_damage=on_damage)
    return list(as_requested(jobs, original_limits(places, jobs[0].submit or 0))) if jobs else []


def train_history(places: Places) -> HistoryTraining | None:
    """Publish a model for jobs with a request and one for jobs without. None if nothing is imported."""
    damage: list[str] = []
    jobs = imported_jobs(places, MOST_JOBS, lambda error: damage.append(str(error)))
    if not jobs and not damage:
        return None
    document, trial = {}, ""
    for with_requests, half in HALVES.items():
        pairs = zip(jobs, cases(jobs, with_requests=with_requests), strict=True)
        found = (example(job, case) for job, (case, _) in pairs)
        examples = [job for job in found if job and bool(job.case.request_s) == with_requests]
        if fitted := fit(examples, max(map(known_at, jobs), default=0)):
            document[half] = fitted.document()
            if with_requests:
                (model, rule), setter = fitted.freed, "the rule" if fitted.terms.rule_risks else "the model"
                trial = (
                    f"; on the latest it freed {model:.0%} of the over-request and a simple rule {rule:.0%}"
                )
                trial += f", and {setter} sets the limits"
            try:
                HistoryModel(document[half])
            except ValueError as error:
                raise SpredictError(f"the new history model is not published: {error}") from error
    if document:
        publish_history_model(places, document)
    return HistoryTraining(len(jobs), bool(document), tuple(damage), trial)
