"""What Slurm says of the cluster and the user, asked at most once in `cache_s`."""

import os
import time
import zlib

from slurm_predict.errors import SlurmError
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Allowance, Cluster
from slurm_predict.site.cache import cached
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.slurm.this_machine import LocalScheduler


def local_scheduler() -> LocalScheduler:
    from slurm_predict.measure.gpus import job_gpus

    return LocalScheduler([gpu.name for gpu in job_gpus(os.environ)])


def cached_cluster(site: Site, client: SlurmClient) -> Cluster:
    return cached(site.places, "cluster", Cluster, client.cluster, time.time(), site.settings.cache_s)


def known_cluster(site: Site, local: bool = False) -> Cluster | None:
    """None without Slurm."""
    try:
        return local_scheduler().cluster() if local else cached_cluster(site, SlurmClient(budget_s=10))
    except SlurmError:
        return None


def known_allowance(site: Site, client: SlurmClient, cluster: Cluster, user: str) -> Allowance | None:
    """None if the cluster enforces limits and accounting does not tell them."""
    if not cluster.enforces_limits:
        return Allowance()
    name, keep_s = f"allowance-{zlib.crc32(user.encode()):08x}", site.settings.cache_s
    try:
        return cached(
            site.places, name, Allowance, lambda: client.allowance(user, cluster), time.time(), keep_s
        )
    except SlurmError:
        return None
