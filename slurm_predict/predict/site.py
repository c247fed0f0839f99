"""A site's settings and evidence, each read when it is first needed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from slurm_predict.config.catalog import Catalog
from slurm_predict.config.settings import Settings
from slurm_predict.model.steps import StepModel
from slurm_predict.records.job import Job
from slurm_predict.store.models import load_step_model
from slurm_predict.store.places import Places, locate


@dataclass(frozen=True)
class Site:
    places: Places
    settings: Settings
    personal: bool = True  # False in the service, which opens none of a user's files

    @classmethod
    def open(cls, env: Mapping[str, str] = os.environ, *, personal: bool = True) -> "Site":
        return cls(*locate(env, personal=personal), personal)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.places.site, self.settings.gpu_names)

    @cached_property
    def step_model(self) -> StepModel | None:
        """None until `spredict train` has published one."""
        document = load_step_model(self.places)
        return None if document is None else StepModel(document, self.catalog)


@dataclass(frozen=True)
class Question:
    """What every source of evidence is asked: `estimate(question, target) -> Estimate`."""

    job: Job
    site: Site
    user: str
    now: float
    guarded: bool = False  # the service's guard would extend a limit that proves too short
