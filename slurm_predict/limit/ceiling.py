"""The longest limit with which a job can still start, and the limit that it has without us."""

import re
from collections.abc import Iterator
from datetime import datetime, time, timedelta

from slurm_predict.limit.targets import partitions_of, reservations_of
from slurm_predict.records.cluster import Allowance, Association, Cluster, Partition, Qos
from slurm_predict.records.frozen import frozen
from slurm_predict.records.job import Request

NO_CLUSTER = "Slurm's limits are not known"
_SECONDS = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_START_MARGIN_S = 120  # for the scheduler to start a job that must end by a given time


@frozen
class Ceiling:
    most_s: int | None = None
    set_by: str = ""
    default_s: int | None = None  # the partition's DefaultTime
    otherwise_s: int | None = None  # what a job without --time gets
    unknown: str = ""  # why no limit is safe to set, if so
    most_update_s: int | None = None  # the most that the owner may give the job while it waits
    end_by: float | None = None  # the Unix time of its deadline, or of its reservation's end


class _Uncounted(Exception):
    """A maximum depends on an amount that only Slurm can count, such as `billing`."""


def ceiling(request: Request, cluster: Cluster | None, allowance: Allowance | None, now: float) -> Ceiling:
    if cluster is None:
        return Ceiling(unknown=NO_CLUSTER)
    if request.options.get("clusters", cluster.name) != cluster.name:
        return Ceiling(unknown="the job goes to another cluster")
    if not (partitions := partitions_of(request, cluster)):
        return Ceiling(unknown="the job's partition is not known")
    if allowance is None and cluster.enforces_limits:
        return Ceiling(unknown="your account's limits are not known")
    qos = request.options.get("qos", "").lower()
    known = [each.name for each in allowance.qos] if allowance else []
    if qos and known and qos not in known:  # a new one, or a list to choose from
        return Ceiling(unknown="the job's QOS is not known")
    reserved = reservations_of(request, cluster)
    if request.options.get("reservation") and not reserved:
        return Ceiling(unknown="the job's reservation is not known")

    try:
        caps = {p.name: list(_caps(request, p, allowance or Allowance())) for p in partitions}
    except _Uncounted as error:
        return Ceiling(unknown=str(error))
    # With several partitions Slurm may refuse a limit that passes the maximum of any one.
    every = [cap for of_partition in caps.values() for cap in of_partition]
    # A QOS may lift the partition's maximum for sbatch, but it does not for a later update.
    updatable = [seconds for seconds, _ in every] + [p.max_time_s for p in partitions if p.max_time_s]
    ends = [reservation.end for reservation in reserved]
    begin = max(parse_moment(request.options.get("begin", ""), now) or now, now)
    for r in reserved:
        every.append((r.end - max(r.start, begin) - _START_MARGIN_S, f"the end of reservation {r.name}"))
    if deadline := parse_moment(request.options.get("deadline", ""), now):
        every.append((deadline - begin - _START_MARGIN_S, "the job's --deadline"))
        ends.append(deadline)
    most_s, set_by = min(every, default=(None, ""))

    defaults = [p.default_time_s for p in partitions]
    without_us = [p.default_time_s or min(caps[p.name], default=(None,))[0] for p in partitions]
    return Ceiling(
        None if most_s is None else max(int(most_s // 60 * 60), 0),
        set_by,
        None if None in defaults else max(filter(None, defaults), default=None),
        None if None in without_us else int(max(filter(None, without_us), default=0)),
        most_update_s=int(min(updatable) // 60 * 60) if updatable else None,
        end_by=min(ends, default=None),
    )


def _caps(request: Request, partition: Partition, allowance: Allowance) -> Iterator[tuple[float, str]]:
    """Of each kind of limit, the first that is set counts: partition's QOS, job's QOS, association."""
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
    holders: list[tuple[Qos | Association, str]]
    holders = [(qos, f"the maximum of QOS {qos.name}") for qos in order if qos]
    if association:
        holders.append((association, f"the maximum of account {association.account}"))

    if partition.max_time_s and not (own and "PartitionTimeLimit" in own.flags):
        yield partition.max_time_s, f"the maximum of partition {partition.name}"
    yield from [(holder.max_time_s, name) for holder, name in holders if holder.max_time_s][:1]
    for tres in {tres for holder, _ in holders for tres in holder.max_tres_minutes}:
        holder, name = next(pair for pair in holders if tres in pair[0].max_tres_minutes)
        if count := _count(request, tres):
            yield 60 * holder.max_tres_minutes[tres] / count, name
        elif count is None and partition.default_time_s:  # whatever it is, a shorter limit meets it too
            yield partition.default_time_s, f"the default, since {name} counts {tres} minutes"
        elif count is None:
            raise _Uncounted(f"{name} counts {tres} minutes, which only Slurm can work out")


def _count(request: Request, tres: str) -> float | None:
    """How much of a trackable resource the job may be charged for; None if that is not known."""
    nodes, (kind, _, gpu_type) = request.nodes or 1, tres.partition(":")
    if kind == "node":
        return nodes
    if request.options.get("exclusive") == "":  # it gets all that its nodes have
        return None
    if kind == "gres/gpu":
        return (request.gpus or 0) if not gpu_type or request.gpu_type in (None, gpu_type) else 0
    if kind == "cpu":
        return max((request.cpus or 1) * nodes, request.ntasks or 1)
    if kind == "mem":
        return request.memory_mib and request.memory_mib * nodes
    return None if kind == "billing" else 0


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
