"""From the options in force to the resources that they ask for."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from slurm_predict.hostlist import array_ids
from slurm_predict.records.job import Request, Submission
from slurm_predict.resources import shipped_table
from slurm_predict.script.command_line import (
    COMMAND_LINE,
    SBATCH,
    Option,
    check_spelling,
    components,
    from_variables,
    refusal,
)
from slurm_predict.script.directives import foreign_directives, sbatch_directives
from slurm_predict.units import parse_duration, parse_mib, whole_minutes

Gpus = list[tuple[str | None, int]]  # type and count
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_OPPOSITES = {"requeue": "no-requeue", "no-requeue": "requeue"}


def read_requests(submission: Submission, text: str, name: str) -> tuple[list[Request], list[str]]:
    """One request for each component, and notes on the options that are not sbatch's own."""
    typed = components(submission.options)
    wrapped = any(option.name == "wrap" for part in typed for option in part)
    written = [[]] if wrapped else sbatch_directives(text, name)
    variables = from_variables(submission.env)
    requests, notes = [], []
    for at in range(max(len(typed), len(written))):
        header = written[at] if at < len(written) else []
        over = [*variables, *typed[min(at, len(typed) - 1)]]
        only_slurm = wrapped or any(option.name == "ignore-pbs" for option in (*header, *over))
        options = [*header, *([] if only_slurm else foreign_directives(text, name)), *over]
        for option in options:
            check_spelling(option)
            if option.name not in SBATCH.kinds:
                spelt = option.name if option.name.startswith("-") else f"--{option.name}"
                notes.append(f"{option.origin}: {spelt} is no option of plain sbatch, and was passed over")
        requests.append(_request(options))
    return requests, list(dict.fromkeys(notes))


def _request(options: list[Option]) -> Request:
    in_force: dict[str, Option] = {}
    values: dict[str, Any] = {}
    for option in options:
        in_force.pop(_OPPOSITES.get(option.name, ""), None)
        in_force[option.name] = option
        if option.name in _CHECKED_AT_ONCE:
            values[option.name] = _parsed(option, _CHECKED_AT_ONCE)
    values |= {name: _parsed(in_force[name], _CHECKED_LAST) for name in _CHECKED_LAST if name in in_force}
    memory = [in_force[name] for name in _MEMORY if name in in_force]
    if len(memory) > 1:
        typed = [option for option in memory if option.origin == COMMAND_LINE]
        if len(typed) > 1:
            raise refusal("--mem, --mem-per-cpu and --mem-per-gpu exclude each other", COMMAND_LINE)
        for option in memory:
            if typed and option != typed[0]:
                del in_force[option.name], values[option.name]
    nodes, most_nodes, ntasks = _nodes_and_tasks(values)
    gpus, gpu_type = _gpus(values, nodes or 1, ntasks)
    if ntasks is None and gpus and "ntasks-per-gpu" in values:
        ntasks = gpus * values["ntasks-per-gpu"]
    gpus_per_node = math.ceil((gpus or 0) / (nodes or 1))
    cpus = _cpus(values, math.ceil((ntasks or 1) / (nodes or 1)), gpus_per_node)
    per_node = {"mem": 1, "mem-per-cpu": cpus or 1, "mem-per-gpu": gpus_per_node}
    memory_mib = next((values[name] * per_node[name] for name in _MEMORY if name in values), None)
    limit = values.get("time")
    return Request(
        options={name: option.value for name, option in in_force.items()},
        origins={name: option.origin for name, option in in_force.items()},
        partition=(in_force["partition"].value or None) if "partition" in in_force else None,
        nodes=nodes,
        nodes_vary=most_nodes != nodes,
        ntasks=ntasks,
        cpus=cpus,
        memory_mib=memory_mib or None,
        gpus=gpus,
        gpu_type=gpu_type,
        shared_gpu=_shared_gpu(in_force["gres"].value) if "gres" in in_force and not gpus else None,
        gpu_feature=values.get("constraint"),
        array_tasks=len(values["array"]) if values.get("array") else None,
        time_limit_s=limit or None,
        time_unlimited=limit == 0,
        time_min_s=values.get("time-min") or None,
        signal_lead_s=values.get("signal"),
    )


def _parsed(option: Option, parsers: Mapping[str, Callable[[str], Any]]) -> Any:
    try:
        return parsers[option.name](option.value)
    except (ValueError, OverflowError):
        why = "; directives are not shell, so variables are not expanded" if "$" in option.value else ""
        raise refusal(f"{option.value[:80]!r} is not valid for --{option.name}{why}", option.origin) from None


def _nodes_and_tasks(values: Mapping[str, Any]) -> tuple[int | None, int | None, int | None]:
    least, most = values.get("nodes", (None, None))
    ntasks, per_node = values.get("ntasks"), values.get("ntasks-per-node")
    if not least and values.get("nodelist"):
        least = most = values["nodelist"]
    if least is None and ntasks and per_node:
        least = most = math.ceil(ntasks / per_node)
    if least and ntasks:
        least, most = min(least, ntasks), min(most, ntasks)
    if ntasks is None and per_node:
        ntasks = per_node * (least or 1)
    return least, most, ntasks


def _gpus(values: Mapping[str, Any], nodes: int, ntasks: int | None) -> tuple[int | None, str | None]:
    shares = {
        "gpus": 1,
        "gpus-per-node": nodes,
        "gres": nodes,
        "gpus-per-task": ntasks or nodes,
        "tres-per-task": ntasks or nodes,
        "gpus-per-socket": nodes * values.get("sockets-per-node", 1),
    }
    asked: list[tuple[Gpus, int]] = [(values[name], n) for name, n in shares.items() if values.get(name)]
    if not asked:
        per_gpu = values.get("ntasks-per-gpu")
        return (math.ceil(ntasks / per_gpu) if ntasks and per_gpu else None), None
    types = {kind for gpus, _ in asked for kind, _ in gpus if kind}
    total = max(share * sum(count for _, count in gpus) for gpus, share in asked)
    return total, types.pop() if len(types) == 1 else None


def _cpus(values: Mapping[str, Any], tasks_per_node: int, gpus_per_node: int) -> int | None:
    if "cpus-per-gpu" in values and gpus_per_node:
        return int(values["cpus-per-gpu"] * gpus_per_node)
    if tasks_per_node == 1 and not values.keys() & {"cpus-per-task", "mincpus"}:
        return None
    return int(max(values.get("cpus-per-task", 1) * tasks_per_node, values.get("mincpus", 0)))


@lru_cache(maxsize=64)  # the service sees the same few values again and again
def _match(pattern: str, text: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE):
        return match
    raise ValueError(text)


def _count(text: str) -> int:
    number, unit = _match(r"\s*\+?(\d{1,10})([km]?)\s*", text).groups()
    return int(number) << {"": 0, "k": 10, "m": 20}[unit.lower()]


def _limit_s(text: str) -> int:
    """Seconds, where 0 means no limit. Like sbatch, this takes `2-` for two days."""
    text = re.sub(r"^(\d+)-$", r"\1-0", text)
    seconds = parse_duration(text)
    return 0 if math.isinf(seconds) else whole_minutes(seconds)


def _node_range(text: str) -> tuple[int, int]:
    """A count, MIN-MAX, or since Slurm 23.02 a list of sizes and ranges with a step."""
    sizes = [_count(size or "1") for size in re.split("[-,]", re.sub(r":\d+", "", text))]
    if not text or ("," not in text and sizes[0] > sizes[-1] > 0):
        raise ValueError(text)
    return min((size for size in sizes if size), default=0), max(sizes)


def _host_count(text: str) -> int | None:
    if "/" in text or "," in re.sub(r"\[[^]]*\]", "", text) or "[" in text:
        return None  # since Slurm 23.11 a longer list may be mere candidates
    return 1 if text else None


def _gpu_list(text: str) -> Gpus:
    """Reads a comma-separated list of [TYPE:]COUNT."""
    found: Gpus = []
    for entry in filter(None, text.split(",")):
        kind, _, count = entry.rpartition(":")
        if re.fullmatch(r"\d+[kKmM]?", count, re.ASCII):
            found.append((_match(r"[^$]*", kind)[0].removeprefix("gpu:") or None, _count(count)))
        else:
            found.append((_match(r"[^\s$]+", entry)[0].partition(":")[0], 1))
    return found


def _gres_gpus(text: str) -> Gpus:
    entries = (re.sub("^gres[:/]", "", entry).replace("=", ":") for entry in text.split(","))
    return [gpu for e in entries if e.partition(":")[0] == "gpu" for gpu in _gpu_list(e[4:] or "1")]


def _shared_gpu(gres: str) -> str | None:
    found = re.search(r"(?:^|,)(?:gres[:/])?(?:shard|mps)(?::([^:,]*[a-zA-Z][^:,]*))?(?::\d+)?(?:,|$)", gres)
    return (found[1] or "") if found else None


def _gpu_feature(text: str) -> str | None:
    """The GPU that a constraint names, if it leaves no choice."""
    features = [feature.partition("*")[0] for feature in re.split(r"[][&|,()]", text)]
    names_a_gpu = shipped_table("slurm.toml")["features"]["gpu"]
    named = {feature for feature in features if re.search(names_a_gpu, feature)}
    certain = named & set(re.split("[&,]", re.sub(r"\([^()]*\|[^()]*\)|\*\d+|[][]", "", text)))
    return certain.pop() if len(named) == len(certain) == 1 else None


_CHECKED_AT_ONCE: dict[str, Callable[[str], Any]] = {
    "time": _limit_s,
    "time-min": _limit_s,
    "nodes": _node_range,
    "signal": lambda text: int(_match(r"(?:[RB]*:)?\w+(?:@(\d{1,5}))?", text)[1] or 60),
    **dict.fromkeys(_MEMORY, lambda text: parse_mib(_match(r"\d+(?:[KMGT]i?B?)?", text)[0])),
    **dict.fromkeys(("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task"), _count),
    **dict.fromkeys(("cpus-per-gpu", "mincpus"), _count),
}
# The controller reads these, so it sees only the last of each.
_CHECKED_LAST: dict[str, Callable[[str], Any]] = {
    "array": array_ids,
    "constraint": _gpu_feature,
    "nodelist": _host_count,
    "sockets-per-node": lambda text: _count(text) if text.isdigit() else 1,
    **dict.fromkeys(("gres", "tres-per-task"), _gres_gpus),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"), _gpu_list),
}
