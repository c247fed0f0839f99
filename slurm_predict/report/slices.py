"""Measurements that differ in one setting only, which is what shows that setting's effect."""

from collections.abc import Iterable, Sequence
from typing import Any

from slurm_predict.model.samples import grouped
from slurm_predict.records.measurement import NO_GPU, Measurement, Point

SAMPLES = 1000  # time and energy are given for so many, so that batch sizes and GPU counts compare

# A setting's name, and how one of its values is written.
SETTINGS = {
    "batch_per_gpu": ("Batch size", "batch {}"),
    "gpus": ("GPU count", "{} GPUs"),
    "nodes": ("Node count", "{} nodes"),
    "power_limit_w": ("Power limit", "{:g} W"),
    "precision": ("Precision", "{}"),
    "grad_accum": ("Accumulation", "accumulation {}"),
    "optimizer": ("Optimizer", "optimizer {}"),
    "cpus": ("CPUs", "{} CPUs"),
    "loader_workers": ("Loader workers", "{} workers"),
    "cpu_freq_mhz": ("CPU frequency", "{:g} MHz"),
    "host_memory_mib": ("Host memory", "{:,.0f} MiB"),
    "storage": ("Storage", "on {}"),
}


def hardware(point: Point) -> str:
    """A node type whose GPUs sat idle is told from the same one with them at work."""
    if point.node_type:
        return point.node_type + " (CPUs)" * (point.gpu == NO_GPU)
    return "CPUs" if point.gpu == NO_GPU else point.gpu


def task(point: Point) -> tuple[str, ...]:
    """The samples of one task cost the same work."""
    sizes = [f"{point.input_size} px"] * bool(point.input_size) + [f"{point.seq_len} tokens"] * bool(
        point.seq_len
    )
    return (point.workload, *filter(None, [point.dataset]), *sizes)


def settings(point: Point, *, but: str = "") -> dict[str, Any]:
    """More GPUs may need more nodes, so those two vary together."""
    free = (but, "nodes") if but == "gpus" else (but,)
    return {name: getattr(point, name) for name in SETTINGS if name not in free} | {
        f"opt_{name}": value for name, value in sorted(point.options.items())
    }


def varying(rows: Sequence[Measurement]) -> set[str]:
    values = grouped({item for row in rows for item in settings(row.point).items()}, lambda item: item[0])
    return {name for name, found in values.items() if len(found) > 1}


def written(name: str, value: Any) -> str:
    text = SETTINGS[name][1].format(value) if name in SETTINGS else f"{name.removeprefix('opt_')}={value}"
    return text.removesuffix("s") if value == 1 else text


def described(point: Point, names: set[str], *, but: str = "") -> str:
    stated = settings(point, but=but).items()
    return ", ".join(written(name, value) for name, value in stated if name in names and value is not None)


def along(rows: Iterable[Measurement], name: str) -> list[list[Measurement]]:
    """Each slice has at least two values of the setting, in order."""
    stated = sorted(
        (r for r in rows if getattr(r.point, name) is not None), key=lambda r: getattr(r.point, name)
    )
    slices = grouped(
        stated, lambda r: (task(r.point), hardware(r.point), *settings(r.point, but=name).items())
    )
    return [
        found for found in slices.values() if getattr(found[0].point, name) != getattr(found[-1].point, name)
    ]


def steps(point: Point) -> float:
    """That `SAMPLES` take."""
    return SAMPLES / (point.batch_per_gpu * (point.grad_accum or 1) * (point.gpus or point.nodes or 1))


def time_s(row: Measurement) -> float:
    return row.step_time_s * steps(row.point)
