"""A prediction on up-to-date evidence, however slow Slurm is."""

from contextlib import suppress
from typing import cast

from slurm_predict.errors import SlurmError
from slurm_predict.limit.ceiling import NO_CLUSTER
from slurm_predict.predict.cluster_facts import cached_cluster, known_allowance, local_scheduler
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question
from slurm_predict.predict.sources import from_history
from slurm_predict.records.estimate import Policy, Prediction
from slurm_predict.records.frozen import replace
from slurm_predict.runs.learning import settle
from slurm_predict.slurm.client import SlurmClient

SLURM_BUDGET_S = 1.3  # for all queries together; with our own work, sbatch must be called within 2 s


def policy_for(question: Question) -> Policy:
    """The job's own hint, else the user's or the site's setting."""
    policy = question.job.hints.get("policy", question.site.settings.policy)
    return "advise" if policy == "off" else cast(Policy, policy)


def foresee(question: Question, *, local: bool) -> Prediction:
    policy, site = policy_for(question), question.site
    if local:
        return predict(question, local_scheduler().cluster(), policy=policy)
    client = SlurmClient(SLURM_BUDGET_S)
    try:
        cluster = cached_cluster(site, client)
    except SlurmError as error:
        prediction = predict(question, None, policy=policy)
        limit = prediction.limit
        reason = f"{NO_CLUSTER} ({error})" if limit.reason == NO_CLUSTER else limit.reason
        return replace(prediction, limit=replace(limit, reason=reason))
    allowance = known_allowance(site, client, cluster, question.user)
    with suppress(SlurmError):  # out of time: the evidence at hand will do
        client.within_budget(lambda timeout_s: settle(site, question.now, timeout_s))
        client.within_budget(lambda timeout_s: from_history.refresh(question, timeout_s))
    return predict(question, cluster, allowance, policy=policy)
