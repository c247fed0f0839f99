"""The hardware that a job could ask for instead, its sbatch options, and when Slurm would start it there."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_predict.errors import SlurmError
from slurm_predict.limit.targets import partitions_of
from slurm_predict.predict.cluster_facts import admission, closed_partitions, known_allowance
from slurm_predict.predict.combine import predict
from slurm_predict.predict.question import Question
from slurm_predict.records.cluster import Admission, Cluster, NodeType, Partition
from slurm_predict.records.estimate import Policy, Target
from slurm_predict.records.job import Request
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import slurm_duration

_UNTYPED_GPUS = r"(?<![^,])(?:gres[:/])?gpu(?::(\d+))?(?![^,])"  # one whole entry of --gres
MOST_ASKED = 24
_BUDGET_S = 5.0


class Offer(NamedTuple):
    options: tuple[str, ...]  # to follow the job's own
    gpus: int
    nodes: int
    gpu: str | None = None  # where there is no node type
    node_type: NodeType | None = None
    partition: Partition | None = None
    obstacle: str | None = None  # why Slurm would refuse it
    admission: Admission = Admission()


def on_cluster(request: Request, cluster: Cluster, counts: Sequence[int]) -> Iterator[Offer]:
    """A GPU job is offered each GPU node type; any other, the CPU nodes and those of its own partitions."""
    own = _own_partitions(request, cluster)
    for node in cluster.node_types:
        partitions = [partition for partition in cluster.partitions if partition.name in node.partitions]
        wanted = node.gpus > 0 if request.gpus else not node.gpus or own.intersection(node.partitions)
        if not wanted or not partitions:
            continue
        partition = max(partitions, key=lambda p: (p.name in own, p.is_default, p.max_time_s or math.inf))
        where = _place_options(request, node, partition, cluster)
        for gpus in counts if request.gpus else [0]:
            nodes = _node_count(request, gpus, node.gpus)
            # The job's own --nodelist must be replaced: with an empty one, Slurm 22.05 finds no node at all.
            hosts = [f"--nodelist={','.join(node.nodes[:nodes])}"] if "nodelist" in request.options else []
            options = (*where, *hosts, *_gpu_options(request, node.gpu, gpus, nodes))
            short = f"the site has only {len(node.nodes)} of these nodes" if nodes > len(node.nodes) else None
            if gpus % nodes:
                short = f"{gpus} GPUs do not divide among {nodes} nodes"
            yield Offer(options, gpus, nodes, node.gpu, node, partition, short)


def narrowed(request: Request, target: Target, allowed: Sequence[Target]) -> tuple[str, ...]:
    """Options that leave only `target` of what the request allows. They change none of its counts."""
    node, asked = target.node_type, request.options
    assert node
    typed = {}
    if request.gpus and node.gpu:
        for name in ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"):
            if asked.get(name, "").isdecimal():
                typed[name] = f"{node.gpu}:{asked[name]}"
        gres, found = re.subn(_UNTYPED_GPUS, lambda m: f"gpu:{node.gpu}:{m[1] or 1}", asked.get("gres", ""))
        if found:
            typed["gres"] = gres
    options = [f"--{name}={value}" for name, value in typed.items()]
    rivals = [other.node_type for other in allowed if other.node_type and other.node_type != node]
    partitions = [name for name in asked.get("partition", "").split(",") if name in node.partitions]
    if "," in asked.get("partition", ""):
        options.append(f"--partition={','.join(partitions)}")
        rivals = [other for other in rivals if set(partitions).intersection(other.partitions)]
    if hosts := [host for other in rivals if not typed or other.gpu == node.gpu for host in other.nodes]:
        options.append(f"--exclude={','.join(filter(None, [asked.get('exclude'), *hosts]))}")
    return tuple(options)


def by_name(request: Request, names: Sequence[str], counts: Sequence[int]) -> Iterator[Offer]:
    """Offers GPU types by their names alone, where no cluster describes them."""
    for name in names:
        word = re.sub(r"[^a-z0-9.]+", "_", name.lower())
        for gpus in counts:
            nodes = (request.nodes or 1) if gpus == request.gpus else 1
            yield Offer(_gpu_options(request, word, gpus, nodes), gpus, nodes, name)


def _own_partitions(request: Request, cluster: Cluster) -> set[str]:
    if request.partition:
        return set(request.partition.split(","))
    return {partition.name for partition in cluster.partitions if partition.is_default}


def _node_count(request: Request, gpus: int, per_node: int) -> int:
    """The job's own number of nodes if that still works, or else the fewest that share the GPUs evenly."""
    if not gpus:
        return request.nodes or 1
    fewest = math.ceil(gpus / per_node)
    if gpus == request.gpus and request.nodes and request.nodes >= fewest and not gpus % request.nodes:
        return request.nodes
    return next((nodes for nodes in range(fewest, 2 * fewest) if not gpus % nodes), fewest)


def _place_options(request: Request, node: NodeType, partition: Partition, cluster: Cluster) -> list[str]:
    """The partition, and the fewest features that tell this node type from the others in it."""
    rivals = [
        other
        for other in cluster.node_types
        if other != node
        and partition.name in other.partitions
        and (not request.gpus or (other.gpus and node.gpu in (None, other.gpu)))
    ]
    features = []
    for feature in sorted(node.features, key=lambda f: sum(f in other.features for other in rivals)):
        if any(feature not in other.features for other in rivals):
            features.append(feature)
            rivals = [other for other in rivals if feature in other.features]
    options = [f"--partition={partition.name}"]
    if features or "constraint" in request.options:
        options.append(f"--constraint={'&'.join(features)}")
    if hosts := [host for other in rivals for host in other.nodes]:  # they have all of its features
        options.append(f"--exclude={','.join(filter(None, [request.options.get('exclude'), *hosts]))}")
    return options


def _gpu_options(request: Request, gpu_type: str | None, gpus: int, nodes: int) -> tuple[str, ...]:
    """Asks for GPUs with the options that the job uses, since another option would add to its request."""
    if not gpus:
        return ()
    asked, per_node = request.options, math.ceil(gpus / nodes)
    own_nodes, own_gpus, own_tasks = request.nodes or 1, request.gpus or 1, request.ntasks or 1
    kind = f"{gpu_type}:" if gpu_type else ""
    options = []
    if nodes > 1 or gpus > 1 or "nodes" in asked:
        options.append(f"--nodes={nodes}")
    # A job with one task for each GPU keeps that. Any other keeps its number of tasks on each node.
    per_gpu = own_tasks == own_gpus and (own_tasks > 1 or "gpus-per-task" in asked)
    tasks = gpus if per_gpu else max(own_tasks // own_nodes, 1) * nodes
    counts = {
        "gpus": gpus,
        "gpus-per-node": per_node,
        "gpus-per-task": max(gpus // tasks, 1),
        "gpus-per-socket": math.ceil(per_node / int(asked.get("sockets-per-node") or 1)),
    }
    options += [f"--{name}={kind}{count}" for name, count in counts.items() if name in asked]
    gres = [entry for entry in asked.get("gres", "").split(",") if entry]
    others = [entry for entry in gres if not re.match(r"(gres[:/])?gpu\b", entry)]
    if others != gres or not counts.keys() & asked.keys():
        options.append(f"--gres={','.join([f'gpu:{kind}{per_node}', *others])}")
    needs_total = "ntasks" in asked or ("gpus-per-task" in asked and "ntasks-per-node" not in asked)
    if tasks != own_tasks and needs_total:
        options.append(f"--ntasks={tasks}")
    if "ntasks-per-node" in asked and tasks // nodes != own_tasks // own_nodes:
        options.append(f"--ntasks-per-node={math.ceil(tasks / nodes)}")
    return tuple(options)


class WaitingRoom:
    """Asks about jobs as `submit` would send them, within bounds. An answer is kept for `keep_s` at most."""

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
            refusal = "the partition is down, or closed to your account or QOS"
            return Admission(refusal=refusal, is_barred=True)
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
