"""When Slurm would start a job, asked a bounded number of times and for a bounded time."""

from contextlib import suppress

from slurm_predict.errors import SlurmError
from slurm_predict.limit.targets import partitions_of
from slurm_predict.predict.cluster_facts import admission, closed_partitions, known_allowance
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question
from slurm_predict.records.cluster import Admission, Cluster
from slurm_predict.records.estimate import Policy
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import slurm_duration

MOST_ASKED = 24
_BUDGET_S = 5.0


class WaitingRoom:
    """Asks about jobs as `submit` would send them. An answer is used again for `keep_s` at most."""

    def __init__(self, cluster: Cluster, policy: Policy, keep_s: float) -> None:
        self._cluster, self._policy, self._keep_s = cluster, policy, keep_s
        self._client, self._asks_left = SlurmClient(_BUDGET_S), MOST_ASKED

    def admission(self, question: Question) -> Admission:
        self._asks_left -= 1
        with suppress(SlurmError):
            return self._ask(question)
        return Admission()

    def _ask(self, question: Question) -> Admission:
        site, request, cluster = question.site, question.job.request, self._cluster
        keep_s = min(self._keep_s, site.settings.cache_s)
        closed = closed_partitions(question, self._client, cluster, keep_s)
        partitions = [p for p in partitions_of(request, cluster) if p.name not in closed]
        if not partitions:
            return Admission(
                refusal="the partition is down, or closed to your account or QOS", is_barred=True
            )
        if self._asks_left < 0:
            return Admission()

        allowance = known_allowance(site, self._client, cluster, question.user)
        limit = predict(question, cluster, allowance, policy=self._policy).limit
        limit_s = limit.limit_s if limit.apply else request.time_limit_s
        options = {}
        if limit_s:
            options["time"] = slurm_duration(limit_s)
            # Slurm gives a start even where the limit would keep the job waiting for ever.
            partitions = [p for p in partitions if limit_s <= (p.max_time_s or limit_s)]
            if not partitions:
                return Admission()
        if request.partition:
            options["partition"] = ",".join(p.name for p in partitions)
        return admission(question, self._client, options, keep_s)
