"""A program that waits for a slow Slurm, for later submissions. Its argument names a remote cluster."""

import sys
import time

from slurm_predict.history.own_jobs import ask_accounting
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance
from slurm_predict.predict.question import Site
from slurm_predict.records.frozen import replace
from slurm_predict.runs.learning import settle
from slurm_predict.site.installation import current_user
from slurm_predict.slurm.calling import PATIENCE_S
from slurm_predict.slurm.client import SlurmClient


def main(remote: str) -> None:
    site, client = Site.open(), SlurmClient(remote=remote)
    site = replace(site, settings=replace(site.settings, cache_s=0))  # the cache holds a recent failure
    known_allowance(site, client, cached_cluster(site, client), current_user())
    settle(site, time.time(), PATIENCE_S)
    ask_accounting(site.places, current_user(), time.time(), 0, PATIENCE_S)


if __name__ == "__main__":
    main(sys.argv[1])
