"""What the cluster has and allows, from the output of sinfo, scontrol and sacctmgr."""

import math
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping

from slurm_predict.errors import SlurmError
from slurm_predict.hostlist import expand
from slurm_predict.records.cluster import Allowance, Association, NodeType, Partition, Qos, Reservation
from slurm_predict.records.frozen import replace
from slurm_predict.units import parse_duration, parse_mib

NODE_FORMAT = "%N|%R|%G|%c|%m|%f"
USER_FIELDS = "DefaultAccount,Cluster,Account,Partition,DefaultQOS,QOS,MaxWall,MaxTRESMins"
QOS_FIELDS = "Name,MaxWall,MaxTRESMins,Flags,UsageFactor"
# Features that say where a node stands, not what it is, would make every rack a node type.
_PLACE = re.compile(r"(rack|row|leaf|switch|sw|island|chassis|pod|cell|su)[-_]?[a-z]?\d+\w*", re.IGNORECASE)
_GPU = re.compile(r"gpu(?::([^:(]+?))??(?::no_consume)?:(\d+)")
_WHILE_RUNNING = ("GrpTRESRunMins", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA")
_BUDGETS = ("GrpTRESMins", "GrpWall")


def finite_s(text: str) -> int | None:
    """Convert a time limit as Slurm prints it to seconds. UNLIMITED, NONE and the like give None."""
    try:
        seconds = parse_duration(text)
    except ValueError:
        return None
    return int(seconds) if math.isfinite(seconds) else None


def parse_nodes(text: str) -> Iterator[NodeType]:
    """Yield a record for each line of sinfo's output and each kind of GPU on that line."""
    for line in text.splitlines():
        if line.count("|") != NODE_FORMAT.count("|"):
            continue  # a federation's "CLUSTER: name" heading
        node, partition, gres, cpus, memory, features = line.split("|")
        yield from describe_node(node, (partition,), gres, int(cpus), int(memory), features.split(","))


def describe_node(
    node: str, partitions: tuple[str, ...], gres: str, cpus: int, memory_mib: int, features: Iterable[str]
) -> Iterator[NodeType]:
    gpus: dict[str | None, int] = {}
    for entry in re.sub(r"\([^)]*\)", "", gres).split(","):
        if match := _GPU.fullmatch(entry):
            gpus[match[1]] = gpus.get(match[1], 0) + int(match[2])
    named = [word for word in features if word not in ("", "(null)")]
    kept = tuple(sorted(word for word in named if not _PLACE.fullmatch(word)))
    for gpu, count in (gpus or {None: 0}).items():
        name = _name(gpu, count, cpus, memory_mib, kept)
        yield NodeType(name, gpu, count, cpus, memory_mib, kept, partitions, (node,))


def _name(gpu: str | None, gpus: int, cpus: int, memory_mib: int, features: tuple[str, ...]) -> str:
    """Name a node type. Measurements are stored under this name, so it depends on the node alone."""
    words = [word for word in features if word != gpu]
    if len(words) > 2:
        words = [words[0], f"{zlib.crc32(','.join(words).encode()):08x}"[:4]]
    # Memory is rounded to two digits, since nodes of the same make differ by a few MiB.
    gib = float(f"{memory_mib / 1024:.2g}")
    device = f"{gpu or 'gpu'}x{gpus}" if gpus else "cpu"
    name = "-".join([device, *words, f"{cpus}c", f"{gib:g}g"])
    return re.sub(r"[^\w.-]", "_", name)


def group_nodes(nodes: Iterable[NodeType]) -> tuple[NodeType, ...]:
    groups: dict[str, list[NodeType]] = {}
    for node in nodes:
        groups.setdefault(node.name, []).append(node)
    return tuple(
        replace(
            alike[0],
            memory_mib=max(node.memory_mib for node in alike),
            partitions=tuple(sorted({name for node in alike for name in node.partitions})),
            nodes=tuple(sorted({name for node in alike for name in node.nodes})),
        )
        for _, alike in sorted(groups.items())
    )


def _records(text: str, key: str) -> list[dict[str, str]]:
    """Parse `scontrol -o show`. A key's first occurrence counts, since a later one is in free text."""
    lines = (line for line in text.splitlines() if line.startswith(f"{key}="))
    return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in lines]


def parse_partitions(text: str, config: Mapping[str, str]) -> tuple[Partition, ...]:
    """What a partition does not set, it takes from the cluster's `config`."""
    partitions = []
    for fields in _records(text, "PartitionName"):
        defaults = f"{fields.get('JobDefaults')} {config.get('JobDefaults')}"
        cpus_per_gpu = re.search(r"DefCpuPerGPU=(\d+)", defaults)
        memory_per_gpu = re.search(r"DefMemPerGPU=(\d+)", defaults)
        is_exclusive = fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("Exclusive") == "NODE"
        partition = Partition(
            fields["PartitionName"],
            finite_s(fields["DefaultTime"]),
            finite_s(fields["MaxTime"]),
            fields["Default"] == "YES",
            None if fields.get("QoS", "N/A") == "N/A" else fields["QoS"],
            is_exclusive or config.get("SelectType") == "select/linear",
            int(cpus_per_gpu[1]) if cpus_per_gpu else None,
            _memory_mib("DefMem", "CPU", fields, config),
            _memory_mib("MaxMem", "CPU", fields, config),
            fields.get("TRESBillingWeights", ""),
            _memory_mib("DefMem", "Node", fields, config),
            int(memory_per_gpu[1]) if memory_per_gpu else None,
        )
        partitions.append(partition)
    return tuple(partitions)


def _memory_mib(
    setting: str, per: str, partition: Mapping[str, str], config: Mapping[str, str]
) -> int | None:
    source = partition
    if f"{setting}PerCPU" not in partition and not partition.get(f"{setting}PerNode", "").isdecimal():
        source = config
    value = source.get(f"{setting}Per{per}", "")
    return int(value) if value.isdecimal() else None


def closed_partitions(text: str, accounts: set[str], qos: set[str]) -> Iterator[str]:
    """Those that are not up, or do not admit a job with these accounts and QOS."""
    for fields in _records(text, "PartitionName"):
        is_open = fields.get("State", "UP") == "UP"
        for kind, own in (("Accounts", accounts), ("Qos", qos)):
            allowed = fields.get(f"Allow{kind}", "ALL").lower().split(",")
            denied = fields.get(f"Deny{kind}", "").lower().split(",")
            if own.intersection(denied) or (own and not own.union(["all"]).intersection(allowed)):
                is_open = False
        if not is_open:
            yield fields["PartitionName"]


def parse_reservations(text: str) -> tuple[Reservation, ...]:
    return tuple(
        Reservation(
            fields["ReservationName"],
            _moment(fields["StartTime"]),
            _moment(fields["EndTime"]),
            nodes=expand(fields["Nodes"].replace("(null)", "")),
            repeats=bool(re.search("HOURLY|DAILY|WEEK", fields.get("Flags", ""))),
            is_maintenance="MAINT" in fields.get("Flags", ""),
            is_flexible="FLEX" in fields.get("Flags", ""),
        )
        for fields in _records(text, "ReservationName")
    )


def _moment(text: str) -> float:
    return time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S"))


def parse_config(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))


def parse_allowance(user_text: str, qos_text: str, cluster: str) -> Allowance:
    default_account, associations = None, []
    for row in _rows(user_text, USER_FIELDS):
        default, in_cluster, account, partition, default_qos, allowed, wall, minutes = row
        default_account = default or None
        if in_cluster == cluster:
            # Without a default, Slurm takes the only QOS allowed, and else "normal".
            qos = default_qos or (allowed if allowed and "," not in allowed else "normal")
            association = Association(account, partition or None, qos, finite_s(wall), parse_tres(minutes))
            associations.append(association)
    all_qos = []
    for name, wall, minutes, flags, factor in _rows(qos_text, QOS_FIELDS):
        limits = finite_s(wall), parse_tres(minutes)
        all_qos.append(Qos(name, *limits, tuple(flags.split(",")), float(factor or 1)))
    return Allowance(default_account, tuple(associations), tuple(all_qos))


def _rows(text: str, fields: str) -> Iterator[list[str]]:
    for line in text.splitlines():
        if line.count("|") != fields.count(","):
            raise SlurmError(f"cannot read sacctmgr's answer: {line[:100]!r}")
        yield line.split("|")


def parse_tres(text: str) -> dict[str, int]:
    """Read a list of resources such as `cpu=4,mem=8G,gres/gpu=1`, with memory in MiB."""
    counts = {name: int(count) for name, count in re.findall(r"([^,=]+)=(\d+)(?=,|$)", text)}
    if memory := re.search(r"\bmem=(\d+(\.\d+)?[KMGTP])", text):
        counts["mem"] = int(parse_mib(memory[1]))
    return counts


class GroupLimits:
    """The minutes that a QOS or an account shares among its jobs, from `scontrol -o show assoc_mgr`.

    `enforces_budgets` is Slurm's `safe`; without it, a budget keeps no limit from starting.
    """

    def __init__(self, text: str, *, enforces_budgets: bool) -> None:
        self._rules = _WHILE_RUNNING + _BUDGETS if enforces_budgets else _WHILE_RUNNING
        self._qos = {_without_id(fields["QOS"]): fields for fields in _records(text, "QOS")}
        self._associations = {
            (fields["Account"], _without_id(fields["UserName"]), fields["Partition"]): fields
            for fields in _records(text, "ClusterName")
        }

    def added_to(self, allowance: Allowance, user: str) -> Allowance:
        qos = [replace(q, group_minutes=self._minutes(self._qos.get(q.name, {}))) for q in allowance.qos]
        associations = [replace(a, group_minutes=self._inherited(a, user)) for a in allowance.associations]
        return replace(allowance, associations=tuple(associations), qos=tuple(qos))

    def _inherited(self, association: Association, user: str) -> dict[str, int]:
        """The least that the user's own association or any account above it allows."""
        least = self._minutes(
            self._associations.get((association.account, user, association.partition or ""), {})
        )
        account = association.account
        while fields := self._associations.get((account, "", "")):
            for key, minutes in self._minutes(fields).items():
                least[key] = min(minutes, least.get(key, minutes))
            account = _without_id(fields["ParentAccount"])
        return least

    def _minutes(self, fields: Mapping[str, str]) -> dict[str, int]:
        """Slurm prints a limit with its use, as `cpu=600(45)`. Only a budget's use is gone for good."""
        found = {}
        for rule in self._rules:
            for tres, limit, used in re.findall(r"(?:^|,)(?:([^,=]+)=)?(\d+)\((\d+)", fields.get(rule, "")):
                left = int(limit) - int(used) if rule in _BUDGETS else int(limit)
                if left > 0:  # otherwise no job starts, whatever its limit
                    found[f"{rule} {tres or 'time'}"] = left
        return found


def _without_id(text: str) -> str:
    """Take the id off `lab(4)`."""
    return text.partition("(")[0]
