"""A prediction whose limit Slurm has said that it would accept.

A site's plugin may refuse a limit or choose the partition by it, and no setting shows that. So the job is
put to `sbatch --test-only`, as typed and with our limit. Where Slurm does not answer, the rules that it
shows must do.
"""

import math
from bisect import bisect_left
from contextlib import suppress
from typing import Any

from slurm_predict.errors import SlurmError
from slurm_predict.limit.targets import partitions_of, sent_to
from slurm_predict.predict.cluster_facts import admission, closed_partitions, seen_default_s
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question
from slurm_predict.records.cluster import Admission, Allowance, Cluster, Ruling
from slurm_predict.records.estimate import Limit, Policy, Prediction
from slurm_predict.records.frozen import replace
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import slurm_duration

_MOST_ROUNDS = 3  # another partition may have other hardware, and so lead to another limit
_MOST_PARTITIONS = 4  # that are tried for a job which its own would cut
_REFUSAL_KEPT_S = 10  # its cause may pass, as when the user has too many jobs in the queue
_ROUND_HOURS = (*range(1, 24), *range(24, 96, 6), *range(96, 750, 24))
_ROUND_MINUTES = (5, 10, 15, 20, 30, 45, 90, *(60 * hours for hours in _ROUND_HOURS))


class Vetting:
    def __init__(
        self,
        question: Question,
        client: SlurmClient,
        cluster: Cluster,
        allowance: Allowance | None,
        policy: Policy,
    ) -> None:
        self._question, self._client, self._cluster = question, client, cluster
        self._allowance, self._policy = allowance, policy
        self._request = question.job.request
        self._ruling = Ruling(default_s=seen_default_s(question) if cluster.has_submit_plugin else 0)

    def prediction(self) -> Prediction:
        if self._question.job.more_components:
            return self._predict()
        typed = self._ask()
        found = self._predict(typed_partition=self._elsewhere(typed), cpus=typed.cpus)
        is_cut = (found.limit.needed_s or 0) > (found.limit.limit_s or math.inf)
        if is_cut and not self._request.time_limit_s and (wider := self._wider(found.limit)):
            found = wider
        for _ in range(_MOST_ROUNDS):
            if not found.limit.apply:
                return found
            answer = self._ask(found.limit.limit_s)
            if answer.refusal is not None:
                if self._ask(keep_s=_REFUSAL_KEPT_S).refusal == answer.refusal and not self._ask(60).start:
                    return found  # it is not the limit that is refused, and sbatch will say what is
                found = self._after_refusal(found.limit, answer.refusal)
            elif answer.partition and self._elsewhere(answer) != self._ruling.partition:
                found = self._predict(partition=self._elsewhere(answer))
            else:
                return found
        return self._predict(partition=None, refusal="this site's rules kept changing with the limit")

    def partitions_for(self, limit_s: int) -> list[str]:
        """Where a job that waits as it was typed must move, for its owner to give it the predicted limit."""
        typed = sent_to(self._request, self._ruling.typed_partition)
        vetted = partitions_of(sent_to(typed, self._ruling.partition), self._cluster)
        roomy = tuple(each for each in vetted if limit_s <= (each.max_time_s or limit_s))
        return [] if roomy == partitions_of(typed, self._cluster) else [each.name for each in roomy]

    def _predict(self, **learnt: Any) -> Prediction:
        self._ruling = replace(self._ruling, **learnt)
        return predict(
            self._question, self._cluster, self._allowance, policy=self._policy, ruling=self._ruling
        )

    def _ask(self, limit_s: int | None = None, partition: str = "", keep_s: float = math.inf) -> Admission:
        changes = {"time": slurm_duration(limit_s)} if limit_s else {}
        if partition:
            changes["partition"] = partition
        keep_s = min(keep_s, self._question.site.settings.cache_s)
        with suppress(SlurmError):
            answer = admission(self._question, self._client, changes, keep_s)
            if answer.refusal is None or keep_s <= _REFUSAL_KEPT_S:
                return answer
            return admission(self._question, self._client, changes, _REFUSAL_KEPT_S)
        return Admission()

    def _elsewhere(self, answer: Admission) -> str | None:
        """The partition that Slurm names, unless the job was expected to go there."""
        expected = partitions_of(sent_to(self._request, self._ruling.typed_partition), self._cluster)
        return None if answer.partition in [each.name for each in expected] else answer.partition

    def _wider(self, cut: Limit) -> Prediction | None:
        """Look for a partition that would take the job with more than the limit that it was cut to."""
        own = partitions_of(self._request, self._cluster)
        needed_s, cut_s = cut.needed_s or 0, cut.limit_s or 0
        allowed_s = {p.name: min(p.max_time_s or needed_s, needed_s) for p in self._cluster.partitions}
        if len(own) > 1:
            try:
                closed = closed_partitions(self._question, self._client, self._cluster, _REFUSAL_KEPT_S)
            except SlurmError:
                return None
            roomy = [p.name for p in own if allowed_s[p.name] > cut_s and p.name not in closed]
            tried = sorted(roomy, key=lambda name: -allowed_s[name])[:_MOST_PARTITIONS]
            admitted = [name for name in tried if self._ask(allowed_s[name], name).partition == name]
            return self._predict(admitted=tuple(admitted))
        longer_s = sorted({seconds for seconds in allowed_s.values() if seconds > cut_s}, reverse=True)
        for limit_s in longer_s[:_MOST_PARTITIONS]:
            if partition := self._elsewhere(self._ask(limit_s)):
                return self._predict(partition=partition)
        return None

    def _after_refusal(self, limit: Limit, refusal: str) -> Prediction:
        """Sites choose round maxima, so the longest round limit that is accepted is found by bisection."""
        refused_s = limit.limit_s or 0
        shorter_s = sorted(60 * minutes for minutes in _ROUND_MINUTES if 60 * minutes < refused_s)
        accepted = bisect_left(shorter_s, True, key=lambda limit_s: self._ask(limit_s).start is None)
        if accepted:
            return self._predict(most_s=shorter_s[accepted - 1])
        return self._predict(refusal=f"Slurm would refuse a limit of {slurm_duration(refused_s)}: {refusal}")
