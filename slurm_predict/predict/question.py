"""A site's settings and evidence, each read when it is first needed."""

from functools import cached_property
from typing import TYPE_CHECKING

from slurm_predict.limit.sweep_factor import DEFAULT_SWEEP_FACTOR, load_sweep_factor
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Job
from slurm_predict.site.installation import Installation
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
