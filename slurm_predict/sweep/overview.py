"""A sweep in plain values and few words, for people and for JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from slurm_predict.records.codec import encode
from slurm_predict.records.frozen import replace
from slurm_predict.resources import shipped_table
from slurm_predict.stepmodel.measurement import NO_GPU
from slurm_predict.sweep import rows
from slurm_predict.sweep.grid import Sweep
from slurm_predict.sweep.point_states import PointStanding
from slurm_predict.sweep.points import SweepTrial

_RESULTS = ("step_time_s", "startup_s", "data_wait_s", "power_w", "cpu_power_w", "gpu_memory_mib")


def settings(trial: SweepTrial) -> str:
    """Describe a trial's settings, apart from its workload and node type."""
    if trial.layer_batches:
        words = [f"layers at batch {min(trial.layer_batches)}-{max(trial.layer_batches)}"]
    else:
        words = [f"batch {trial.batch_per_gpu}"]
    words.append(trial.precision)
    for name, wording in shipped_table("axes.toml")["in_a_list"].items():
        value = getattr(trial, name)
        goes_without_saying = name in ("nodes", "gpus_per_node") and value <= 1
        if value is not None and not goes_without_saying:
            words.append(wording.format(value))
    return ", ".join(words)


def cost(sweep: Sweep, trials: Sequence[SweepTrial]) -> dict[str, Any]:
    """Add up what the trials are expected to cost, and the most if each ran into its time limit."""
    gpus = [sweep.gpus_held(trial) for trial in trials]
    hours = [sweep.expected_s(trial) / 3600 for trial in trials]
    return {
        "points": len(trials),
        "exclusive_points": 0 if sweep.local else len([trial for trial in trials if trial.exclusive]),
        "gpu_hours": sum(count * length for count, length in zip(gpus, hours, strict=True)),
        "most_gpu_hours": sum(gpus) * sweep.time_limit_s / 3600,
        "node_hours": sum(trial.nodes * length for trial, length in zip(trials, hours, strict=True)),
    }


def planned(sweep: Sweep, to_do: Sequence[SweepTrial]) -> dict[str, Any]:
    """Summarise the points that have yet to run, and their cost."""
    names = dict.fromkeys(trial.node_type for trial in sweep.trials)
    by_type = {name: [trial for trial in to_do if trial.node_type == name] for name in names}
    return {
        "name": sweep.plan.name,
        **cost(sweep, to_do),
        "done_or_queued": len(sweep.trials) - len(to_do),
        "left_out": sweep.left_out,
        "node_types": [{"name": name, **cost(sweep, trials)} for name, trials in by_type.items()],
        "settings": encode(to_do),
    }


def progress(name: str, found: Sequence[PointStanding]) -> dict[str, Any]:
    return {
        "name": name,
        "states": dict(Counter(standing.state for standing in found)),
        "gpu_hours": sum(standing.gpu_hours for standing in found),
        "points": [_point(standing) for standing in found],
    }


def _point(standing: PointStanding) -> dict[str, Any]:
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


def remarks(found: Sequence[PointStanding]) -> list[str]:
    """List the problems that an admin should hear of, each once for all its points on a node type."""
    counts: Counter[str] = Counter()
    log_hints = {}
    for standing in found:
        if problem := _problem(standing):
            remark = f"on {standing.trial.node_type} {problem}"
            counts[remark] += 1
            if standing.state in ("failed", "interrupted") and standing.log:
                log_hints[remark] = f" (see {standing.log})"
    return [f"{count} point(s) {remark}{log_hints.get(remark, '')}" for remark, count in counts.items()]


def _problem(standing: PointStanding) -> str | None:
    if standing.state in ("failed", "skipped", "refused", "interrupted"):
        return f"{standing.state}: {standing.reason}"
    result = standing.result
    if not result or standing.state != "measured" or not standing.trial.gpus_per_node:
        return None
    if rows.device(result) == NO_GPU:
        return f"had a GPU but ran on the CPU (gpu is {NO_GPU} in the table); can their Python use CUDA?"
    if result.usage and (why := result.usage.not_measured.get("gpu")):
        return f"lack GPU energy: {why}"
    return None
