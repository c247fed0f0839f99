"""A metered run in words, and as plain values for JSON."""

from collections import Counter
from typing import Any

from slurm_predict.measure.usage import Usage
from slurm_predict.records.codec import encode
from slurm_predict.units import format_duration, format_energy, significant
from slurm_predict.watch.metered import Metered

_RATES = {"samples": "samples", "tokens": "tokens", "step": "steps"}


def metered_lines(metered: Metered) -> list[str]:
    usage, nodes = metered.usage, len(metered.nodes)
    where = f" on {nodes} nodes" if nodes > 1 else ""
    lines = [f"time: {format_duration(usage.elapsed_s)}{where}"]
    lines += energy_lines(metered)
    if usage.gpus:
        lines.append(f"GPUs: {', '.join(_gpu_facts(usage))}")
    rates = [f"{significant(rate)} {word}/s" for name, word in _RATES.items() if (rate := metered.rate(name))]
    throughput = ", ".join(rates) or "not measured: no SPREDICT_PROGRESS lines with counts"
    return [*lines, f"throughput: {throughput}"]


def energy_lines(metered: Metered) -> list[str]:
    usage, lines = metered.usage, []
    for kind, energy_j, power_w, method in (
        ("gpu", usage.gpu_energy_j, usage.gpu_power_w, usage.gpu_method),
        ("cpu", usage.cpu_energy_j, usage.cpu_power_w, "RAPL; whole processors, with any other job on them"),
    ):
        if energy_j is not None and power_w is not None:
            text = f"{format_energy(energy_j)}, {significant(power_w)} W on average ({method})"
        else:
            reason = usage.not_measured.get(kind, "too few readings")
            where = [node for node, own in metered.nodes.items() if own.not_measured.get(kind) == reason]
            place = f" on {', '.join(where[:4])}" if 0 < len(where) < len(metered.nodes) else ""
            text = f"not measured{place}: {reason}"
        lines.append(f"{kind.upper()} energy: {text}")
    return lines


def _gpu_facts(usage: Usage) -> list[str]:
    facts = [f"{count} x {name}" for name, count in Counter(gpu.name for gpu in usage.gpus).items()]
    for value, wording in (
        (usage.gpu_utilisation, "{:.0%} busy"),
        (usage.memory_utilisation, "memory controller {:.0%} busy"),
        (usage.gpu_memory_mib, "up to {:,.0f} MiB"),
        (usage.temperature_c, "up to {:.0f} C"),
    ):
        if value is not None:
            facts.append(wording.format(value))
    if usage.throttled_share:
        reasons = ", ".join(usage.throttle_reasons)
        facts.append(f"throttled {usage.throttled_share:.0%} of the time ({reasons})")
    return facts


def metered_values(metered: Metered) -> dict[str, Any]:
    rates = {f"{word}_per_s": metered.rate(name) for name, word in _RATES.items()}
    nodes = {node: _usage_values(usage) for node, usage in metered.nodes.items()}
    return {"start": metered.start, **_usage_values(metered.usage), **rates, "nodes": nodes}


def _usage_values(usage: Usage) -> dict[str, Any]:
    derived = ("energy_j", "energy_scope", "energy_method", "gpu_power_w", "cpu_power_w")
    return {**encode(usage), **{name: getattr(usage, name) for name in derived}}
