"""How much of each trackable resource Slurm would charge a job for. That may be more than it asks for."""

import math

from slurm_predict.limit.targets import takes_whole_nodes
from slurm_predict.records.cluster import NodeType, Partition
from slurm_predict.records.job import Request

Charges = dict[str, float]  # by TRES; memory is in MiB, and what is absent is not used
_MIB_OF_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_CPU_OPTIONS = {"cpus-per-task", "cpus-per-gpu"}


def charges(
    request: Request, partition: Partition, node: NodeType | None, given_cpus: int, *, bills_the_largest: bool
) -> Charges:
    """`given_cpus` is what Slurm said that the job would get, or 0. `node` is None if nodes are private."""
    asked_cpus = max((request.cpus or 1) * (request.nodes or 1), request.ntasks or 1)
    gpus, nodes = request.gpus or 0, request.nodes or 1
    if node:
        nodes = max(nodes, math.ceil(asked_cpus / node.cpus), math.ceil(gpus / (node.gpus or math.inf)))
    cpus = max(asked_cpus, given_cpus)
    if partition.cpus_per_gpu and not _CPU_OPTIONS & request.options.keys():
        cpus = max(cpus, gpus * partition.cpus_per_gpu)
    if node and takes_whole_nodes(request, partition):
        cpus, gpus = node.cpus * nodes, node.gpus * nodes

    if request.memory_mib and "mem-per-cpu" in request.options:
        memory_mib = request.memory_mib / (request.cpus or 1) * cpus
    elif request.memory_mib:
        memory_mib = request.memory_mib * (nodes if "mem" in request.options else request.nodes or 1)
    elif partition.memory_per_cpu_mib and "mem" not in request.options:  # --mem=0 asks for all of it
        memory_mib = partition.memory_per_cpu_mib * cpus
    else:
        memory_mib = node.memory_mib * nodes if node else 0
    if partition.most_memory_per_cpu_mib and (request.memory_mib or "mem" in request.options):
        cpus = max(cpus, math.ceil(memory_mib / nodes / partition.most_memory_per_cpu_mib) * nodes)

    found: Charges = {"time": 1, "node": nodes, "cpu": cpus, "mem": memory_mib, "gres/gpu": gpus}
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
        weights[tres] = float(number) / _MIB_OF_UNIT.get(weight[len(number) :], 1)
    return weights
