"""A prediction on up-to-date evidence, however slow Slurm is."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import cast

from slurm_predict.errors import SlurmError
from slurm_predict.limit.ceiling import NO_CLUSTER
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance, local_scheduler
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question, Site
from slurm_predict.predict.sources import from_history
from slurm_predict.predict.vetting import Vetting
from slurm_predict.records.estimate import Policy, Prediction
from slurm_predict.records.frozen import replace
from slurm_predict.runs.learning import settle
from slurm_predict.site.cache import cached
from slurm_predict.site.installation import current_user
from slurm_predict.slurm.calling import PATIENCE_S
from slurm_predict.slurm.client import SlurmClient

SLURM_BUDGET_S = 1.3  # for all queries together; with our own work, sbatch must be called within 2 s
_VETTING_S, _HURRIED_VETTING_S = 3, 0.4  # more for a Slurm that has kept to that budget, and one that has not
_FETCH_EVERY_S = 20


def policy_for(question: Question) -> Policy:
    """The job's own hint, else the user's or the site's setting."""
    policy = question.job.hints.get("policy", question.site.settings.policy)
    return "advise" if policy == "off" else cast(Policy, policy)


def foresee(question: Question, *, local: bool) -> Prediction:
    policy, site = policy_for(question), question.site
    if local:
        return predict(question, local_scheduler().cluster(), policy=policy)
    remote = _remote(question)
    client = SlurmClient(SLURM_BUDGET_S, remote)
    try:
        cluster = cached_cluster(site, client)
    except SlurmError as error:
        _fetch_later(question, client)
        prediction = predict(question, None, policy=policy)
        limit = prediction.limit
        reason = f"{NO_CLUSTER}: {error}" if limit.reason == NO_CLUSTER else limit.reason
        return replace(prediction, limit=replace(limit, reason=reason))
    allowance = known_allowance(site, client, cluster, question.user)
    with suppress(SlurmError):  # out of time: the evidence at hand will do
        client.within_budget(lambda timeout_s: settle(site, question.now, timeout_s))
        client.within_budget(lambda timeout_s: from_history.refresh(question, timeout_s))
    _fetch_later(question, client)
    client = SlurmClient(_VETTING_S if client.timeout_s else _HURRIED_VETTING_S, remote)
    return Vetting(question, client, cluster, allowance, policy).prediction()


def _remote(question: Question) -> str:
    """The one cluster that the job names, unless that is this machine's own."""
    named = question.job.request.options.get("clusters", "")
    if not named or "," in named or named == "all":
        return ""
    with suppress(SlurmError):
        if cached_cluster(question.site, SlurmClient(SLURM_BUDGET_S / 2)).name == named:
            return ""
    return named


def _fetch_later(question: Question, client: SlurmClient) -> None:
    """If Slurm was too slow, leave a process behind that waits for it and fills the cache."""
    if client.timeout_s:
        return

    def start() -> int:
        argv = [sys.executable, "-P", "-m", "slurm_predict.submit.foresee", client.remote]
        closed = subprocess.DEVNULL
        return subprocess.Popen(argv, stdin=closed, stdout=closed, stderr=closed, start_new_session=True).pid

    with suppress(OSError):
        cached(question.site.places, "fetching", int, start, question.now, _FETCH_EVERY_S, [client.remote])


def _fetch_facts(remote: str) -> None:
    """Wait for a slow Slurm, for later submissions. This runs as a program of its own."""
    from slurm_predict.history.own_jobs import ask_accounting

    site, client = Site.open(), SlurmClient(remote=remote)
    site = replace(site, settings=replace(site.settings, cache_s=0))  # the cache holds a recent failure
    known_allowance(site, client, cached_cluster(site, client), current_user())
    settle(site, time.time(), PATIENCE_S)
    ask_accounting(site.places, current_user(), time.time(), 0, PATIENCE_S)


if __name__ == "__main__":
    _fetch_facts(sys.argv[1])
