"""All that an answer rests on, held in memory: slurmctld is locked while it waits, and cannot be asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_predict.predict.site import Site
from slurm_predict.predict.site_history import SiteHistory
from slurm_predict.records.cluster import Allowance, Cluster


@dataclass
class Knowledge:
    """Background threads replace a field whole; they never change its value in place."""

    site: Site
    history: SiteHistory | None = None
    cluster: Cluster | None = None
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by user
