"""A sweep's plan, as an admin writes it in TOML."""

import math
import re
from collections.abc import Mapping
from dataclasses import field, fields
from pathlib import Path
from typing import Literal

from slurm_predict.errors import InputError, nearest
from slurm_predict.records.codec import Mismatch, read_record
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.resources import shipped, shipped_table, shipped_words
from slurm_predict.sweep.folder import NAME
from slurm_predict.sweep.points import Timing
from slurm_predict.workloads.table import WORKLOADS

MOST_POINTS = 20_000
IN_MEMORY = "none"
Precision = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8"]
_SHARE = re.compile(r"(\d+(?:\.\d+)?) ?%", re.ASCII)


def _check_values(record: "Grid | SweepPlan") -> None:
    for name in (entry.name for entry in fields(record)):
        given = getattr(record, name)
        for value in given if isinstance(given, tuple) else (given,):
            least, most = shipped_table("axes.toml")["ranges"].get(name, (-math.inf, math.inf))
            if isinstance(value, int | float) and not least <= value <= most:
                raise Mismatch(f"{value} is not between {least} and {most}", (name,))
            if isinstance(value, str) and name != "setup" and not (value.strip() and value.isprintable()):
                raise Mismatch(f"{value!r} is empty or holds a control character", (name,))


def power_share(limit: str) -> float:
    """Convert a share of the default power limit, such as `70%`, to a fraction."""
    match = _SHARE.fullmatch(limit.strip())
    if not match or not 10 <= float(match[1]) <= 200:
        cause = f'{limit!r} is neither watts, such as 250, nor a share of the default from "10%" to "200%"'
        raise Mismatch(cause, ("power_limit_w",))
    return float(match[1]) / 100


@frozen
class Grid:
    """Every combination of these values is a point. A setting with no values keeps its default."""

    workload: tuple[str, ...]
    batch_per_gpu: tuple[int, ...]
    node_type: tuple[str, ...] = ()
    precision: tuple[Precision, ...] = ()
    gpus_per_node: tuple[int, ...] = ()
    nodes: tuple[int, ...] = ()
    power_limit_w: tuple[float | str, ...] = ()
    cpus: tuple[int, ...] = ()
    loader_workers: tuple[int, ...] = ()
    cpu_freq_mhz: tuple[float, ...] = ()
    host_memory_mib: tuple[float, ...] = ()
    storage: tuple[str, ...] = ()
    input_size: tuple[int, ...] = ()
    seq_len: tuple[int, ...] = ()
    cpu_energy: bool = False
    layer_proxy: bool = False

    def __post_init__(self) -> None:
        _check_values(self)
        for name in ("workload", "batch_per_gpu"):
            if not getattr(self, name):
                raise Mismatch("needs at least one value", (name,))
        for limit in self.power_limit_w:
            if isinstance(limit, str):
                power_share(limit)
        for place in self.storage:
            if place.lower() != IN_MEMORY and not place.startswith(("/", "$")):
                cause = f"{place!r} is not an absolute path, a variable such as $TMPDIR, or {IN_MEMORY!r}"
                raise Mismatch(cause, ("storage",))

    @property
    def size(self) -> int:
        """The number of combinations on one node type."""
        axes = (getattr(self, entry.name) for entry in fields(self) if entry.name != "node_type")
        return math.prod(max(len(set(axis)), 1) for axis in axes if isinstance(axis, tuple))


@frozen
class OwnWorkload:
    command: str  # for bash

    def __post_init__(self) -> None:
        if not self.command.strip() or "\0" in self.command:
            raise Mismatch("is empty or holds a NUL character", ("command",))


def _plain(name: str) -> str:
    return re.sub(r"[-_/ ]", "", name.lower())


@frozen
class SweepPlan(Timing):
    grid: tuple[Grid, ...] = ()
    name: str | None = None
    python: str | None = None  # the interpreter for the built-in workloads
    setup: tuple[str, ...] = ()  # lines of bash before each workload
    partition: tuple[str, ...] = ()
    sbatch: tuple[str, ...] = ()  # more options
    throttle: int = 4  # points that run at once on one node type
    workloads: Mapping[str, OwnWorkload] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_values(self)
        if not self.grid:
            raise Mismatch("there is nothing to measure: add a [[grid]] with workload and batch_per_gpu")
        names = [("name", self.name)] + [("workloads", own) for own in self.workloads]
        for key, name in names:
            if name is not None and not NAME.fullmatch(name):
                raise Mismatch(f"{name!r} is not up to 64 letters, digits, dots and dashes", (key,))
        if self.timeout_s <= self.warmup_s + self.measure_s:
            raise Mismatch("must be longer than warmup_s and measure_s together", ("timeout_s",))
        for option in self.sbatch:
            if not option.startswith("--"):
                raise Mismatch(f"{option!r} is not a long option such as '--account=lab'", ("sbatch",))
            word = re.split("[= ]", option[2:])[0]
            if word in shipped_words("slurm.toml", "sweep")["own_options"]:
                raise Mismatch(f"--{word} follows from the plan's other settings", ("sbatch",))
        for index, grid in enumerate(self.grid):
            self._check_workloads(grid, ("grid", str(index + 1)))
        if (size := sum(grid.size for grid in self.grid)) > MOST_POINTS:
            raise Mismatch(f"{size:,} points are more than the limit of {MOST_POINTS:,}", ("grid",))

    def _check_workloads(self, grid: Grid, keys: tuple[str, ...]) -> None:
        for written in grid.workload:
            if (name := self.workload_named(written)) is None:
                choices = nearest(written, [*WORKLOADS, *self.workloads])
                raise Mismatch(f"unknown workload {written!r}; {choices}", (*keys, "workload"))
            if name not in self.workloads and "fp8" in grid.precision:
                raise Mismatch(f"the built-in {name} cannot train in fp8", (*keys, "precision"))

    def workload_named(self, written: str) -> str | None:
        """Find the workload meant by a spelling such as `ResNet-50`. A site's own hides a built-in one."""
        names = [*self.workloads, *WORKLOADS]
        if written in names:
            return written
        return next((name for name in names if _plain(name) == _plain(written)), None)

    @property
    def timing(self) -> Timing:
        return Timing(**{entry.name: getattr(self, entry.name) for entry in fields(Timing)})


def find_plan(given: str, site_dir: Path) -> Path:
    """Find a plan by its path, or by its name in the site's `plans` folder or among the shipped ones."""
    if Path(given).exists() and not Path(given).is_dir():
        return Path(given)
    folders = (shipped("site_config", "sweeps"), site_dir / "plans")
    named = {path.stem: path for folder in folders for path in folder.glob("*.toml")}
    if given not in named:
        raise InputError(f"no such file, and no plan of that name; {nearest(given, named)}", given)
    return named[given]


def load_plan(path: Path) -> SweepPlan:
    """Read a plan. One that gives itself no name is named after its file."""
    plan = read_record(SweepPlan, path)
    stem = re.sub(r"[^\w.-]+", "-", path.stem, flags=re.ASCII).strip("_.-")[:64]
    return replace(plan, name=plan.name or stem or "sweep")
