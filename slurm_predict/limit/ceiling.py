"""The longest limit with which a job can still start, and the limit that it has without us."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import cache
from typing import NamedTuple

from slurm_predict.limit.targets import (
    node_types_for,
    partitions_of,
    reservations_of,
    sent_to,
    takes_whole_nodes,
)
from slurm_predict.records.cluster import Allowance, Association, Cluster, NodeType, Partition, Qos, Ruling
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Request
from slurm_predict.units import parse_mib

NO_CLUSTER = "Slurm's limits are not known"
UNLIMITED_S = 365 * 86400  # what Slurm itself makes of no limit
_SECONDS = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_START_MARGIN_S = 120  # for the scheduler to start a job that must end by a given time
_CPU_OPTIONS = {"cpus-per-task", "cpus-per-gpu"}


@frozen
class Ceiling:
    most_s: int | None = None
    set_by: str = ""
    default_s: int | None = None  # the partition's DefaultTime
    otherwise_s: int | None = None  # what a job without --time gets
    unknown: str = ""  # why no limit is safe to set, if so
    refusal: str = ""  # why Slurm would refuse the job with a limit of ours, if so
    most_update_s: int | None = None  # the most that the owner may give the job while it waits
    end_by: float | None = None  # the Unix time of its deadline, or of its reservation's end


class _Cap(NamedTuple):
    seconds: float
    set_by: str


_NO_CAP = _Cap(math.inf, "")
_UNASKED = Ruling()


def ceiling(
    request: Request,
    cluster: Cluster | None,
    allowance: Allowance | None,
    now: float,
    ruling: Ruling = _UNASKED,
) -> Ceiling:
    if cluster is None:
        return Ceiling(unknown=NO_CLUSTER)
    as_typed = sent_to(request, ruling.typed_partition)
    request = sent_to(as_typed, ruling.partition)
    if unknown := _unknown(request, cluster, allowance) or _unknown(as_typed, cluster, allowance):
        return Ceiling(unknown=unknown)

    @cache
    def rules_in(partition: Partition) -> _Rules:
        return _Rules(request, cluster, partition, allowance or Allowance(), ruling.cpus or 0)

    partitions = partitions_of(request, cluster)
    caps = {partition.name: rules_in(partition).cap() for partition in partitions}
    # A job for several partitions starts in any that allows its limit, but only if that one takes it at all.
    admitted = [cap for name, cap in caps.items() if name in ruling.admitted]
    every = [max(admitted) if admitted and not cluster.needs_all_partitions else min(caps.values())]
    if ruling.most_s:
        every.append(_Cap(ruling.most_s, "the most that this site accepts"))
    # A later update is checked against one of the partitions, and no QOS lifts that one's maximum for it.
    updatable_s = [cap.seconds for cap in (*every, *caps.values())]
    updatable_s += [partition.max_time_s or math.inf for partition in partitions]

    begin = max(parse_moment(request.options.get("begin", ""), now) or now, now)
    binding = [
        reservation for reservation in reservations_of(request, cluster) if not reservation.is_flexible
    ]
    ends = [reservation.end for reservation in binding]
    for reservation in binding:
        left_s = reservation.end - max(reservation.start, begin) - _START_MARGIN_S
        every.append(_Cap(left_s, f"the end of reservation {reservation.name}"))
    if deadline := parse_moment(request.options.get("deadline", ""), now):
        every.append(_Cap(deadline - begin - _START_MARGIN_S, "the job's --deadline"))
        ends.append(deadline)

    # Slurm gives the first partition's default. If that has none, the job gets the most that it can.
    typed_partitions = partitions_of(as_typed, cluster)
    defaults = [p.default_time_s for p in (typed_partitions[:1] if as_typed.partition else typed_partitions)]
    default_s = None if None in defaults else max(ruling.default_s, *filter(None, defaults))
    typed_rules = [rules_in(partition) for partition in typed_partitions]
    otherwise_s = max(min(default_s or rules.wall().seconds, rules.cap().seconds) for rules in typed_rules)
    return Ceiling(
        most_s=_minutes_in(min(every).seconds),
        set_by=min(every).set_by,
        default_s=default_s,
        otherwise_s=_minutes_in(otherwise_s),
        refusal=ruling.refusal,
        most_update_s=_minutes_in(min(updatable_s)),
        end_by=min(ends, default=None),
    )


def _minutes_in(seconds: float) -> int | None:
    return max(int(seconds // 60 * 60), 0) if math.isfinite(seconds) else None


def _unknown(request: Request, cluster: Cluster, allowance: Allowance | None) -> str:
    if request.options.get("clusters", cluster.name) != cluster.name:
        return "the job may go to another cluster"
    if not partitions_of(request, cluster):
        return "the job's partition is not known"
    if allowance is None and cluster.enforces_limits:
        return "your account's limits are not known"
    qos = request.options.get("qos", "").lower()
    known = [each.name for each in allowance.qos] if allowance else []
    if qos and known and qos not in known:  # a new one, or a list to choose from
        return "the job's QOS is not known"
    if request.options.get("reservation") and not reservations_of(request, cluster):
        return "the job's reservation is not known"
    return ""


class _Rules:
    """What binds a job in one partition.

    Of each kind of limit, the first that is set counts: the partition's QOS, the job's QOS, the association.
    `sbatch --test-only` checks none of these unless the QOS has DenyOnLimit, so they are worked out here.
    """

    def __init__(
        self, request: Request, cluster: Cluster, partition: Partition, allowance: Allowance, given_cpus: int
    ) -> None:
        account = request.options.get("account", allowance.default_account or "").lower()
        of_account = [each for each in allowance.associations if each.account == account]
        associations = [each for each in of_account if each.partition in (partition.name, None)]
        association = min(associations, key=lambda a: a.partition is None, default=None)
        by_name = {qos.name: qos for qos in allowance.qos}
        default_qos = (association and association.default_qos) or "normal"
        own = by_name.get(request.options.get("qos", default_qos).lower())
        order = [by_name.get(partition.qos or ""), own]
        if own and "OverPartQOS" in own.flags:
            order.reverse()
        self._holders: list[tuple[Qos | Association, str]] = [
            (qos, f"QOS {qos.name}") for qos in order if qos
        ]
        if association:
            self._holders.append((association, f"account {association.account}"))

        self._partition = partition
        self._passes_partition = own is not None and "PartitionTimeLimit" in own.flags
        self._factor = own.usage_factor if own and "UsageFactorSafe" in own.flags else 1
        if any(qos and "DenyOnLimit" in qos.flags for qos in order):  # sbatch then checks without the factor
            self._factor = max(self._factor, 1)
        nodes: Sequence[NodeType | None] = list(node_types_for(sent_to(request, partition.name), cluster))
        self._charges = [
            _charges(request, partition, node, given_cpus, bills_the_largest=cluster.bills_the_largest)
            for node in nodes or [None]
        ]

    def cap(self) -> _Cap:
        caps = []
        if self._factor:  # Slurm multiplies the job's limit by it before each comparison
            caps = [_Cap(cap.seconds / self._factor, cap.set_by) for cap in (self.wall(), *self._minutes())]
        if self._partition.max_time_s and not self._passes_partition:
            caps.append(_Cap(self._partition.max_time_s, f"the maximum of partition {self._partition.name}"))
        return min(caps, default=_NO_CAP)

    def wall(self) -> _Cap:
        walls = (
            _Cap(each.max_time_s, f"the maximum of {name}") for each, name in self._holders if each.max_time_s
        )
        return next(walls, _NO_CAP)

    def _minutes(self) -> Iterator[_Cap]:
        first: dict[str, tuple[int, str]] = {}
        for holder, name in self._holders:
            per_job = {f"MaxTRESMins {tres}": minutes for tres, minutes in holder.max_tres_minutes.items()}
            for key, minutes in {**per_job, **holder.group_minutes}.items():
                first.setdefault(key, (minutes, name))
        for key, (minutes, name) in first.items():
            rule, tres = key.split()
            if count := max(each.get(tres.lower(), 0) for each in self._charges):
                yield _Cap(60 * minutes / count, f"what {name} allows in {tres} minutes ({rule})")


def parse_moment(text: str, now: float) -> float | None:
    """The usual forms of --begin and --deadline: now+5hours, 2027-01-31[T18:00[:00]] and 18:00."""
    if not text:
        return None
    relative = re.fullmatch(r"now *\+ *(\d{1,9}) *(second|minute|hour|day|week|)s?", text.lower())
    if relative:
        return now + int(relative[1]) * _SECONDS[relative[2]]
    try:
        if re.match(r"\d{4}-", text):
            return datetime.fromisoformat(text).timestamp()
        if re.fullmatch(r"\d\d?(:\d\d){1,2}", text):
            time_of_day = time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text))
            today = datetime.combine(datetime.fromtimestamp(now), time_of_day)
            return (today + timedelta(days=today.timestamp() <= now)).timestamp()
    except ValueError:
        pass
    return None


def _charges(
    request: Request, partition: Partition, node: NodeType | None, given_cpus: int, *, bills_the_largest: bool
) -> dict[str, float]:
    """What Slurm would charge the job of each TRES, with memory in MiB. That may be more than it asks for.

    `given_cpus` is what Slurm said that the job would get, or 0. `node` is None if nodes are private.
    """
    asked_cpus = max((request.cpus or 1) * (request.nodes or 1), request.ntasks or 1)
    gpus, nodes = request.gpus or 0, request.nodes or 1
    if node:
        nodes = max(nodes, math.ceil(asked_cpus / node.cpus), math.ceil(gpus / (node.gpus or math.inf)))
    cpus = max(asked_cpus, given_cpus)
    if partition.cpus_per_gpu and not _CPU_OPTIONS & request.options.keys():
        cpus = max(cpus, gpus * partition.cpus_per_gpu)
    if node and takes_whole_nodes(request, partition):
        cpus, gpus = node.cpus * nodes, node.gpus * nodes

    default_mib = (
        (partition.memory_per_gpu_mib or 0) * gpus
        or (partition.memory_per_cpu_mib or 0) * cpus
        or (partition.memory_per_node_mib or 0) * nodes
    )
    if request.memory_mib and "mem-per-cpu" in request.options:
        memory_mib = request.memory_mib / (request.cpus or 1) * cpus
    elif request.memory_mib:
        memory_mib = request.memory_mib * (nodes if "mem" in request.options else request.nodes or 1)
    elif default_mib and "mem" not in request.options:  # --mem=0 asks for all of it
        memory_mib = default_mib
    else:
        memory_mib = node.memory_mib * nodes if node else 0
    if partition.most_memory_per_cpu_mib and (request.memory_mib or "mem" in request.options):
        cpus = max(cpus, math.ceil(memory_mib / nodes / partition.most_memory_per_cpu_mib) * nodes)

    found: dict[str, float] = {"time": 1, "node": nodes, "cpu": cpus, "mem": memory_mib, "gres/gpu": gpus}
    if gpu_type := request.gpu_type or (node and node.gpu):
        found[f"gres/gpu:{gpu_type.lower()}"] = gpus
    weighted = [found.get(tres, 0) * weight for tres, weight in _weights(partition.billing_weights).items()]
    found["billing"] = max(weighted) if bills_the_largest else sum(weighted)
    return found


def _weights(text: str) -> dict[str, float]:
    """Read `CPU=1.0,Mem=0.25G,GRES/gpu=8`, where `0.25G` is the weight of a GiB. Unset, CPUs count."""
    weights = {}
    for entry in text.lower().split(",") if text else ["cpu=1"]:
        tres, _, weight = entry.rpartition("=")
        number = weight.rstrip("kmgtp")
        weights[tres] = float(number) / parse_mib(f"1{weight[len(number) :]}")
    return weights
