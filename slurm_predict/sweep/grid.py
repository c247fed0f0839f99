"""Lays a plan out on a cluster: the points to measure, and what they will cost."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError, nearest
from slurm_predict.records.cluster import Cluster, NodeType
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.slurm.this_machine import LOCAL
from slurm_predict.sweep.plan_file import IN_MEMORY, MOST_POINTS, Grid, SweepPlan, power_share
from slurm_predict.sweep.points import SweepTrial
from slurm_predict.units import whole_minutes
from slurm_predict.workloads.table import WORKLOADS

CPUS_PER_PROCESS = 8  # unless the plan or the node says otherwise
USUAL_STARTUP_S = 20
USUAL_LAYER_TIME_S = 2  # to time the layers at one batch size; most is cuDNN's search for kernels
WINDING_UP_S = 180  # between a point's own deadline and Slurm's
MOST_LAYER_BATCHES = 128


@frozen
class Sweep:
    """A plan laid out on a cluster."""

    plan: SweepPlan
    path: Path  # of the plan
    cluster: Cluster
    local: bool
    trials: tuple[SweepTrial, ...]
    left_out: dict[str, int]  # how many points cannot run, for each reason

    def node_type(self, trial: SweepTrial) -> NodeType:
        return next(node for node in self.cluster.node_types if node.name == trial.node_type)

    def gpus_held(self, trial: SweepTrial) -> int:
        whole_node = trial.exclusive and not self.local
        return trial.nodes * (self.node_type(trial).gpus if whole_node else trial.gpus_per_node)

    def expected_s(self, trial: SweepTrial) -> float:
        """Guess how long a trial takes, before any has run. Slow steps or file systems make it longer."""
        work_s = self.plan.warmup_s + self.plan.measure_s
        if trial.layer_batches:
            work_s = USUAL_LAYER_TIME_S * len(trial.layer_batches)
        return min(USUAL_STARTUP_S + work_s, self.plan.timeout_s)

    @property
    def time_limit_s(self) -> int:
        return whole_minutes(self.plan.timeout_s + WINDING_UP_S)


def lay_out(plan: SweepPlan, path: Path, cluster: Cluster, *, local: bool) -> Sweep:
    nodes = _in_partitions(plan, path, cluster, local)
    trials: dict[SweepTrial, str | None] = {}  # each with the reason why it cannot run, if any
    for grid in plan.grid:
        for node in nodes if local else _chosen(grid, path, nodes):
            trials |= {trial: _obstacle(trial, node, local) for trial in _trials(plan, grid, node, local)}
            if len(trials) > MOST_POINTS:
                raise InputError(f"more points on this cluster than the limit of {MOST_POINTS:,}", path)
    left_out = Counter(filter(None, trials.values()))
    possible = tuple(trial for trial, obstacle in trials.items() if not obstacle)
    if not possible:
        raise InputError(f"no point can run: {'; '.join(left_out) or 'Slurm shows no nodes'}", path)
    return Sweep(plan, path, cluster, local, possible, dict(left_out))


def _in_partitions(plan: SweepPlan, path: Path, cluster: Cluster, local: bool) -> list[NodeType]:
    if local or not plan.partition:
        return list(cluster.node_types)
    names = [partition.name for partition in cluster.partitions]
    for name in plan.partition:
        if name not in names:
            raise InputError(f"partition: there is no {name!r}; {nearest(name, names)}", path)
    return [node for node in cluster.node_types if set(node.partitions) & set(plan.partition)]


def _words(node: NodeType) -> set[str]:
    return {word.lower() for word in (node.name, node.gpu, *node.features, *node.partitions) if word}


def _chosen(grid: Grid, path: Path, nodes: list[NodeType]) -> list[NodeType]:
    """Select node types by name, GPU, feature or partition. The default is all those with GPUs."""
    if not grid.node_type:
        return [node for node in nodes if node.gpus] or nodes
    chosen = []
    for pattern in grid.node_type:
        found = [node for node in nodes if any(fnmatchcase(word, pattern.lower()) for word in _words(node))]
        if not found:
            choices = nearest(pattern, set().union(*map(_words, nodes)))
            raise InputError(f"node_type: nothing matches {pattern!r}; {choices}", path)
        chosen += found
    return chosen


def _trials(plan: SweepPlan, grid: Grid, node: NodeType, local: bool) -> Iterator[SweepTrial]:
    plain = ("cpus", "loader_workers", "host_memory_mib", "input_size", "seq_len")
    axes: dict[str, Sequence[Any]] = {
        "workload": [plan.workload_named(name) for name in grid.workload],
        "precision": grid.precision or ["fp32"],
        "gpus_per_node": (grid.gpus_per_node or [1]) if node.gpus else [0],
        "nodes": grid.nodes or [1],
        # The defaults (None) are always measured: real jobs use them, and a node may refuse the others.
        "power_limit_w": [None, *(grid.power_limit_w if node.gpus else ())],
        "cpu_freq_mhz": [None, *grid.cpu_freq_mhz],
        "storage": [None if place.lower() == IN_MEMORY else place for place in grid.storage] or [None],
        **{name: getattr(grid, name) or [None] for name in plain},
        "batch_per_gpu": sorted(grid.batch_per_gpu),
    }
    for values in itertools.product(*map(dict.fromkeys, axes.values())):
        settings = dict(zip(axes, values, strict=True))
        if isinstance(limit := settings["power_limit_w"], str):
            settings |= {"power_limit_w": None, "power_limit_share": power_share(limit)}
        trial = SweepTrial(node_type=node.name, gpu=node.gpu, cpu_energy=grid.cpu_energy or local, **settings)
        trial = _completed(trial, plan, node, local)
        yield trial
        if grid.layer_proxy and not trial.command and _is_plain(trial):
            yield replace(trial, batch_per_gpu=1, layer_batches=dense_batches(grid.batch_per_gpu))


def _completed(trial: SweepTrial, plan: SweepPlan, node: NodeType, local: bool) -> SweepTrial:
    """Fill in a trial's defaults, and clear the settings that its workload would ignore."""
    if trial.cpus is None and not local:
        share = min(node.cpus // max(node.gpus, 1), CPUS_PER_PROCESS)
        trial = replace(trial, cpus=max(share * trial.processes_per_node, 1))
    if own := plan.workloads.get(trial.workload):
        return replace(trial, command=own.command)
    workload = WORKLOADS[trial.workload]
    workers = trial.loader_workers
    if not trial.storage:
        workers = None
    elif workers is None:
        workers = min((trial.cpus or node.cpus) // trial.processes_per_node, CPUS_PER_PROCESS)
    trial = replace(trial, loader_workers=workers)
    if workload.size_name == "input_size":
        return replace(trial, input_size=trial.input_size or workload.size, seq_len=None)
    return replace(trial, input_size=None, seq_len=trial.seq_len or workload.size)


def _is_plain(trial: SweepTrial) -> bool:
    """Tell whether a trial has one process, default clocks and no files. Layers are timed only for those."""
    alone = trial.nodes * trial.processes_per_node == 1
    return alone and not (trial.limits_power or trial.cpu_freq_mhz or trial.storage)


def dense_batches(batches: tuple[int, ...]) -> tuple[int, ...]:
    """Add every size between the batches, or in a wide range every 2nd, 4th, 8th and so on."""
    least, most, stride = min(batches), max(batches), 1
    while (most - least) // stride >= MOST_LAYER_BATCHES:
        stride *= 2
    first_multiple = math.ceil(least / stride) * stride
    return tuple(sorted({*batches, *range(first_multiple, most + 1, stride)}))


def _obstacle(trial: SweepTrial, node: NodeType, local: bool) -> str | None:
    """Say why a trial cannot run on this node type, or return None if it can."""
    name = "this machine" if node.name == LOCAL else node.name
    limits = (
        (trial.gpus_per_node, node.gpus, "GPU(s)"),
        (trial.nodes, len(node.nodes), "node(s)"),
        (trial.cpus, node.cpus, "CPU(s)"),
        (trial.host_memory_mib, node.memory_mib, "MiB of memory"),
    )
    for wanted, there, what in limits:
        if (wanted or 0) > there:
            return f"{name} has only {there} {what}"
    if local and (trial.host_memory_mib or trial.cpu_freq_mhz):
        return "host memory and CPU frequency are set through Slurm, not with --local"
    return None
