"""One user's view of a site: its folders, its settings and its catalog."""

import os
import pwd
from collections.abc import Mapping
from functools import cached_property
from typing import Self

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.records.frozen import frozen
from slurm_predict.site.places import Places, locate
from slurm_predict.site.settings import Settings


@frozen
class Installation:
    places: Places
    settings: Settings
    personal: bool = True  # False in the service, which opens none of a user's files

    @classmethod
    def open(cls, env: Mapping[str, str] | None = None, *, personal: bool = True) -> Self:
        return cls(*locate(os.environ if env is None else env, personal=personal), personal)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.places.site, self.settings.gpu_names, os.environ if self.personal else None)


def current_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # in a container
        return os.environ.get("USER") or str(os.getuid())
