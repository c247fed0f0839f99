"""Which hardware a request may get. In doubt a node type is included: the limit must cover it."""

import math
import re
from collections.abc import Container, Iterator

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.catalog.names import parse_gpu
from slurm_predict.hostlist import expand
from slurm_predict.records.cluster import Cluster, NodeType, Partition, Reservation
from slurm_predict.records.estimate import Target
from slurm_predict.records.frozen import replace
from slurm_predict.records.job import Job, Request
from slurm_predict.slurm.this_machine import LOCAL
from slurm_predict.stepmodel.measurement import NO_GPU

# These count GPUs for the whole job, and leave it to Slurm how many each node gives.
_GPU_TOTALS = {"gpus", "gpus-per-task", "tres-per-task", "gpus-per-socket", "ntasks-per-gpu"}


def partitions_of(request: Request, cluster: Cluster) -> tuple[Partition, ...]:
    """The partitions that the job may run in; none if it names one that the cluster does not show."""
    if not request.partition or cluster.name == LOCAL:
        # A reservation may bring a partition of its own: any that holds its nodes.
        reserved = {node for reservation in reservations_of(request, cluster) for node in reservation.nodes}
        reserved_types = [node for node in cluster.node_types if reserved.intersection(node.nodes)]
        brought = {name for node in reserved_types for name in node.partitions}
        return tuple(p for p in cluster.partitions if p.is_default or p.name in brought)
    by_name = {partition.name: partition for partition in cluster.partitions}
    names = dict.fromkeys(request.partition.split(","))
    return tuple(by_name[name] for name in names) if names.keys() <= by_name.keys() else ()


def sent_to(request: Request, partition: str | None) -> Request:
    return replace(request, partition=partition) if partition else request


def takes_whole_nodes(request: Request, partition: Partition) -> bool:
    """`--exclusive=user` and the like keep others off the node, but give the job no more than it asks for."""
    return partition.is_exclusive or request.options.get("exclusive") in ("", "exclusive")


def reservations_of(request: Request, cluster: Cluster) -> list[Reservation]:
    names = request.options.get("reservation", "").split(",")
    return [reservation for reservation in cluster.reservations if reservation.name in names]


def eligible(
    request: Request, cluster: Cluster | None, catalog: Catalog | None = None, used_gpus: int | None = None
) -> tuple[Target, ...]:
    """The hardware that the job may get. If the cluster shows none, the request's own words describe it.

    `used_gpus` is how many GPUs the job is known to use, for sites where it cannot ask for them.
    """
    if cluster is not None and cluster.name == LOCAL:
        node = cluster.node_types[0]
        gpus = min(request.gpus or 1, node.gpus)
        return (Target(node.gpu if gpus else NO_GPU, gpus, 1, node),)
    if cluster is not None and request.options.get("clusters", cluster.name) == cluster.name:
        partitions = partitions_of(request, cluster)
        targets = []
        for node in node_types_for(request, cluster):
            is_whole = any(takes_whole_nodes(request, p) for p in partitions if p.name in node.partitions)
            targets.append(_target(request, node, _card(node, catalog), is_whole, used_gpus))
        if targets:
            return tuple(targets)
    gpus = _asked_gpus(request)
    if not gpus and (request.gpu_feature or "exclusive" in request.options):
        gpus = used_gpus or 0
    gpu = (request.gpu_type or request.shared_gpu or request.gpu_feature) if gpus else NO_GPU
    return (Target(gpu, gpus, request.nodes or 1),)


def gpus_used_by(job: Job) -> int | None:
    """The most that a hint or a launcher gives any of its trainings."""
    return max((each.gpus or 0 for task in job.tasks for each in task.trainings), default=0) or None


def _asked_gpus(request: Request) -> int:
    """Shares are always of one GPU on each node."""
    return request.gpus or (0 if request.shared_gpu is None else request.nodes or 1)


def _target(
    request: Request, node: NodeType, card: str | None, is_whole: bool, used_gpus: int | None
) -> Target:
    gpus, nodes = _asked_gpus(request), request.nodes or 1
    if gpus:
        nodes = request.nodes or math.ceil(gpus / node.gpus)
    elif node.gpus and is_whole:
        gpus = node.gpus * nodes
    elif card and not node.gpus:  # Slurm does not count this node's GPUs, so every job on it can use them
        gpus = used_gpus or nodes
    if card and node.gpu and parse_gpu(node.gpu).mig and not parse_gpu(card).mig:
        card = f"{card}_{node.gpu}"  # a feature names the card, of which the job gets only this slice
    return Target(card if gpus else NO_GPU, gpus, nodes, node)


def _card(node: NodeType, catalog: Catalog | None) -> str | None:
    """The most exact name of the node's GPUs.

    Sites that give them a vague type or none name them in a feature, a partition or the `gpu_names` setting.
    """
    if catalog is None or node.gpu in catalog.gpu_names:
        return node.gpu
    if stated := [word for word in (node.name, *node.features) if word in catalog.gpu_names]:
        return stated[0]
    words = [node.gpu, *node.features] if node.gpu else list(node.features)
    meant = {word: {card.name for card in catalog.gpu_variants(word)} for word in words}
    if node.gpus and not any(meant.values()):
        meant = {word: {card.name for card in catalog.gpu_variants(word)} for word in node.partitions}
    known = {word: cards for word, cards in meant.items() if cards}
    if not known:
        return node.gpu
    if node.gpu in known:
        known = {word: cards for word, cards in known.items() if cards <= known[node.gpu]}
    exact = min(known, key=lambda word: len(known[word]))
    return exact if all(known[exact] & cards for cards in known.values()) else node.gpu


def node_types_for(request: Request, cluster: Cluster) -> Iterator[NodeType]:
    gpu_type = (request.gpu_type or request.shared_gpu or "").lower()
    partitions = {partition.name for partition in partitions_of(request, cluster)}
    required, excluded = (_hosts(request.options.get(name, "")) for name in ("nodelist", "exclude"))
    known_features = {feature for node in cluster.node_types for feature in node.features}
    gpus, cpus, memory_mib = _least_per_node(request, cluster)
    for node in cluster.node_types:
        lacking = known_features.difference(node.features)
        if (
            partitions.intersection(node.partitions)
            and node.gpus >= gpus
            and node.cpus >= cpus
            and gpu_type in ("", (node.gpu or "").lower())
            and not excluded.issuperset(node.nodes)
            and (len(required) < (request.nodes or 1) or required.intersection(node.nodes))
            and node.memory_mib >= memory_mib
            and satisfies(request.options.get("constraint", ""), lacking)
        ):
            yield node


def _least_per_node(request: Request, cluster: Cluster) -> tuple[int, int, float]:
    """The GPUs, CPUs and memory that each of the job's nodes must have, however Slurm spreads it."""
    options, gpus = request.options, _asked_gpus(request)
    nodes = None if request.nodes_vary else request.nodes
    divisible = bool(_GPU_TOTALS & options.keys())
    if not divisible and options.keys() & {"gres", "gpus-per-node"}:
        gpus //= request.nodes or 1
    elif nodes:
        largest = max((node.gpus for node in cluster.node_types), default=0)
        gpus = max(gpus - (nodes - 1) * largest, min(gpus, 1))
    else:
        gpus = min(gpus, 1)
    may_spread = divisible or request.nodes_vary or (request.ntasks or 1) > (request.nodes or 1)
    whole = nodes == 1 or not may_spread
    cpus = request.cpus if whole and "overcommit" not in options else None
    memory_mib = request.memory_mib if whole or "mem" in options else None
    return gpus, cpus or 0, memory_mib or 0


def _hosts(hostlist: str) -> set[str]:
    try:
        return set() if "/" in hostlist else set(expand(hostlist))
    except ValueError:
        return set()


def satisfies(constraint: str, lacking: Container[str]) -> bool:
    """Slurm reads a constraint from left to right, with no precedence between `&` and `|`."""
    if "*" in constraint:  # counts bind only some of the job's nodes
        return True
    stack: list[tuple[bool, str]] = []
    result, operator = True, "&"
    for token in re.findall(r"[&|,()\[\]]|[^&|,()\[\]\s]+", constraint):
        if token in "&|,":
            operator = token
            continue
        if token in "([":
            stack.append((result, operator))
            result, operator = True, "&"
            continue
        if token in ")]":
            value = result
            result, operator = stack.pop() if stack else (True, "&")
        else:
            value = token not in lacking
        result = (result or value) if operator == "|" else (result and value)
    return result
