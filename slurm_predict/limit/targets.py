"""Which hardware a request may get. In doubt a node type is included: the limit must cover it."""

import math
import re
from collections.abc import Container, Iterator

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.hostlist import expand
from slurm_predict.records.cluster import Cluster, NodeType, Partition, Reservation
from slurm_predict.records.estimate import Target
from slurm_predict.records.job import Request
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
    names = set(request.partition.split(","))
    found = tuple(partition for partition in cluster.partitions if partition.name in names)
    return found if len(found) == len(names) else ()


def reservations_of(request: Request, cluster: Cluster) -> list[Reservation]:
    names = request.options.get("reservation", "").split(",")
    return [reservation for reservation in cluster.reservations if reservation.name in names]


def eligible(request: Request, cluster: Cluster | None, catalog: Catalog | None = None) -> tuple[Target, ...]:
    """The hardware that the job may get. If the cluster has none, the request's own words describe it."""
    if cluster is not None and cluster.name == LOCAL:
        node = cluster.node_types[0]
        gpus = min(request.gpus or 1, node.gpus)
        return (Target(node.gpu if gpus else NO_GPU, gpus, 1, node),)
    targets = [_target(request, node, catalog) for node in _node_types(request, cluster)] if cluster else []
    gpu = (request.gpu_type or request.gpu_feature) if request.gpus else NO_GPU
    described = Target(gpu, request.gpus or 0, request.nodes or 1)
    return tuple(targets) or (described,)


def _target(request: Request, node: NodeType, catalog: Catalog | None) -> Target:
    if not request.gpus:
        return Target(NO_GPU, 0, request.nodes or 1, node)
    # Sites that give their GPUs no type name them in a feature, or in the `gpu_names` setting.
    named = (word for word in (node.name, *node.features) if catalog and _names_a_gpu(word, node, catalog))
    nodes = request.nodes or math.ceil(request.gpus / node.gpus)
    return Target(node.gpu or next(named, None), request.gpus, nodes, node)


def _names_a_gpu(word: str, node: NodeType, catalog: Catalog) -> bool:
    return word in catalog.gpu_names or (word != node.name and catalog.gpu(word) is not None)


def _node_types(request: Request, cluster: Cluster) -> Iterator[NodeType]:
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
            and (not request.gpus or request.gpu_type in (None, node.gpu))
            and not excluded.issuperset(node.nodes)
            and (len(required) < (request.nodes or 1) or required.intersection(node.nodes))
            and node.memory_mib >= memory_mib
            and satisfies(request.options.get("constraint", ""), lacking)
        ):
            yield node


def _least_per_node(request: Request, cluster: Cluster) -> tuple[int, int, float]:
    """The GPUs, CPUs and memory that each of the job's nodes must have, however Slurm spreads it."""
    options, gpus = request.options, request.gpus or 0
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
