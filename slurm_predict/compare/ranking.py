"""The rows of a comparison, and what shows only when they stand side by side."""

from collections import defaultdict
from dataclasses import dataclass

from slurm_predict.records.estimate import EnergyScope, Source
from slurm_predict.records.frozen import replace

SETTINGS = ("precision", "batch_per_gpu", "power_limit_w")


@dataclass(frozen=True, kw_only=True)
class Row:
    """`None` is unknown. Low and high are the ends of a 90% interval."""

    node_type: str | None
    gpu: str | None
    gpus: int
    nodes: int
    precision: str | None
    batch_per_gpu: int | None
    power_limit_w: float | None
    source: Source | None
    runtime_s: float | None
    runtime_low_s: float | None
    runtime_high_s: float | None
    runtime_is_lower_bound: bool
    wait_s: float | None
    finish_s: float | None  # from now: the wait and the runtime
    energy_j: float | None
    energy_low_j: float | None
    energy_high_j: float | None
    energy_scope: EnergyScope | None
    cost: float | None
    co2_g: float | None
    gpu_memory_mib: float | None
    fits: bool | None
    misfit: str | None  # why it does not fit, or may not
    scaling_efficiency: float | None = None  # against the row with the fewest GPUs that is otherwise the same
    fastest: bool = False
    soonest: bool = False
    thriftiest: bool = False
    as_written: bool = False
    sbatch_options: tuple[str, ...]
    script_changes: tuple[str, ...] = ()  # what no sbatch option can do
    bound: tuple[str, ...]  # set where CPUs or storage set the pace
    missing: tuple[str, ...]


def ranked(rows: list[Row]) -> list[Row]:
    whole = [row for row in rows if row.runtime_s and not row.runtime_is_lower_bound]
    # Where other commands add an unknown time to every row, the trainings still compare.
    known = whole or [row for row in rows if row.runtime_s]
    usable = [row for row in known if not row.misfit] or [row for row in known if row.fits is None]
    fastest = min(usable, key=lambda row: row.runtime_s or 0, default=None)
    soonest = min((row for row in usable if row.finish_s), key=lambda row: row.finish_s or 0, default=None)
    scopes = [row.energy_scope for row in usable if row.energy_j]
    scope = max(scopes, key=scopes.count, default=None)
    metered = [row for row in usable if row.energy_j and row.energy_scope == scope]
    thriftiest = min(metered, key=lambda row: row.energy_j or 0, default=None)

    alike = defaultdict(list)
    for row in known:
        for name in ("gpus", "precision"):
            alike[_all_but(row, name)].append(row)

    def efficiency(row: Row) -> float | None:
        others = alike[_all_but(row, "gpus")]
        base = min(others, key=lambda other: other.gpus, default=row)
        if len(others) < 2 or not row.runtime_s or not base.runtime_s:
            return None
        return base.runtime_s * base.gpus / (row.runtime_s * row.gpus)

    def missing(row: Row) -> tuple[str, ...]:
        twins = [other for other in alike[_all_but(row, "precision")] if other.runtime_s == row.runtime_s]
        if row.source == "sweep" and len(twins) > 1:
            return (*row.missing, "a sweep of these precisions: without one they get the same figures")
        return row.missing

    return [
        replace(
            row,
            fastest=row is fastest,
            soonest=row is soonest,
            thriftiest=row is thriftiest,
            scaling_efficiency=efficiency(row),
            missing=missing(row),
        )
        for row in rows
    ]


def _all_but(row: Row, name: str) -> tuple[object, ...]:
    """A key that is equal for rows which differ only in the named setting."""
    fixed = (getattr(row, other) for other in ("gpus", *SETTINGS) if other != name)
    return (name, row.node_type, row.gpu, row.source, *fixed)
