"""A sweep in plain values and few words, for people and for JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from slurm_predict.records.codec import encode
from slurm_predict.records.measurement import NO_GPU
from slurm_predict.records.sweep import Trial
from slurm_predict.sweep import rows
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.state import Standing


def settings(trial: Trial) -> str:
    """Besides the workload and the node type."""
    layers = trial.layer_batches
    words = {
        f"layers at batch {min(layers)}-{max(layers)}" if layers else f"batch {trial.batch_per_gpu}": True,
        trial.precision: True,
        f"{trial.input_size} px": trial.input_size,
        f"{trial.seq_len} tokens": trial.seq_len,
        f"{trial.nodes} nodes": trial.nodes > 1,
        f"{trial.gpus_per_node} GPUs": trial.gpus_per_node > 1,
        f"{trial.power_limit_w or 0:g} W": trial.power_limit_w,
        f"{trial.power_limit_share or 0:.0%} power": trial.power_limit_share,
        f"{trial.cpus} CPU(s)": trial.cpus,
        f"{trial.cpu_freq_mhz or 0:g} MHz": trial.cpu_freq_mhz,
        f"{trial.host_memory_mib or 0:g} MiB": trial.host_memory_mib,
        f"{trial.loader_workers} worker(s)": trial.loader_workers is not None,
        f"{trial.storage}": trial.storage,
    }
    return ", ".join(word for word, shown in words.items() if shown)


def cost(sweep: Sweep, trials: Sequence[Trial]) -> dict[str, Any]:
    """As expected, and if every point ran into its time limit."""
    gpus = [sweep.gpus_held(trial) for trial in trials]
    hours = [sweep.expected_s(trial) / 3600 for trial in trials]
    return {
        "points": len(trials),
        "exclusive_points": 0 if sweep.local else sum(trial.exclusive for trial in trials),
        "gpu_hours": sum(count * length for count, length in zip(gpus, hours, strict=True)),
        "most_gpu_hours": sum(gpus) * sweep.time_limit_s / 3600,
        "node_hours": sum(trial.nodes * length for trial, length in zip(trials, hours, strict=True)),
    }


def planned(sweep: Sweep, to_do: Sequence[Trial]) -> dict[str, Any]:
    """The cost of the points that have yet to run."""
    names = dict.fromkeys(trial.node_type for trial in sweep.trials)
    return {
        "name": sweep.plan.name,
        **cost(sweep, to_do),
        "done_or_queued": len(sweep.trials) - len(to_do),
        "left_out": sweep.left_out,
        "node_types": [
            {"name": name, **cost(sweep, [trial for trial in to_do if trial.node_type == name])}
            for name in names
        ],
        "settings": encode(to_do),
    }


def progress(name: str, found: Sequence[Standing]) -> dict[str, Any]:
    return {
        "name": name,
        "states": dict(Counter(standing.state for standing in found)),
        "gpu_hours": sum(standing.gpu_hours for standing in found),
        "points": [_point(standing) for standing in found],
    }


def _point(standing: Standing) -> dict[str, Any]:
    result = standing.result
    row = rows.measurement(result) if result else None
    usage = result.usage if result and row else None
    return {
        "settings": encode(standing.trial),
        "state": standing.state,
        "reason": standing.reason,
        "job_id": standing.job_id,
        "log": encode(standing.log),
        "host": result.host if result else None,
        "device": row.point.gpu if row else None,
        **{name: getattr(row, name, None) for name in _RESULTS},
        "step_time_sd_s": result.steady.step_time_sd_s if result and result.steady else None,
        "steps": result.steady.steps if result and result.steady else None,
        "usage": encode(replace(usage, gpus=())) if usage else None,
        "versions": rows.versions(result) if result else {},
    }


_RESULTS = ("step_time_s", "startup_s", "data_wait_s", "power_w", "cpu_power_w", "gpu_memory_mib")


def remarks(found: Sequence[Standing]) -> list[str]:
    """What an admin must hear of, once for all the points that it concerns."""
    said: Counter[tuple[str, str]] = Counter()
    logs = {}
    for standing in found:
        result, what = standing.result, None
        if standing.state in ("failed", "skipped", "refused", "interrupted"):
            what = f"{standing.state}: {standing.reason}"
        elif result and standing.state == "measured" and standing.trial.gpus_per_node:
            unmetered = result.usage.not_measured.get("gpu") if result.usage else None
            if rows.device(result) == NO_GPU:
                what = (
                    f"had a GPU but ran on the CPU (gpu is {NO_GPU} in the table); can their Python use CUDA?"
                )
            elif unmetered:
                what = f"lack GPU energy: {unmetered}"
        if what:
            said[standing.trial.node_type, what] += 1
            if standing.state in ("failed", "interrupted") and standing.log:
                logs[standing.trial.node_type, what] = f" (see {standing.log})"
    return [f"{n} point(s) on {key[0]} {key[1]}{logs.get(key, '')}" for key, n in said.items()]
