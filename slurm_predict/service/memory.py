"""What answers rest on. It is kept in memory, since slurmctld cannot be asked while it awaits an answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slurm_predict.history.recent_jobs import SiteHistory
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Allowance, Cluster


@dataclass
class ServiceKnowledge:
    """Background threads replace a field whole; they never change its value in place."""

    site: Site
    history: SiteHistory | None = None
    cluster: Cluster | None = None
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by user
