"""The energy of the processors, from the RAPL counters that Linux shows under powercap (Intel and AMD)."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from slurm_predict.measure.apart import SensorReading, Unmeasurable

POWERCAP = "/sys/class/powercap"
_MOST_PACKAGE_W = 1000
_WHOLE_NODE = 0.9  # of its CPUs, since Slurm may keep a few for the system


def package_readings(env: Mapping[str, str]) -> Iterator[list[SensorReading]]:
    """Yield the counters of all sockets, summed. A counter wraps within minutes, so read them more often."""
    root = Path(env.get("SPREDICT_POWERCAP") or POWERCAP)
    try:
        # Only packages are counted. Sub-zones, `psys` and `intel-rapl-mmio` all overlap with them.
        zones = [zone for zone in root.glob("intel-rapl:*") if re.fullmatch(r"intel-rapl:\w+", zone.name)]
        zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
        ranges_uj, last_uj = _numbers(zones, "max_energy_range_uj"), _numbers(zones, "energy_uj")
    except (OSError, ValueError) as error:
        raise Unmeasurable(_cause(error)) from error
    if not zones:
        raise Unmeasurable(f"no RAPL counters under {root}")
    total_uj = 0
    while True:
        try:
            now_uj = _numbers(zones, "energy_uj")
        except (OSError, ValueError) as error:
            yield [SensorReading(problem=_cause(error))]
            continue
        for now, last, range_uj in zip(now_uj, last_uj, ranges_uj, strict=True):
            # The shorter way round is taken, so that one stray reading and the way back cancel out.
            wraps = round((last - now) / range_uj) if range_uj else 0
            total_uj += now - last + wraps * range_uj
        last_uj = now_uj
        yield [SensorReading(most_w=_MOST_PACKAGE_W * len(zones), counter_j=total_uj / 1e6)]


def _numbers(zones: list[Path], name: str) -> list[int]:
    return [int((zone / name).read_text()) for zone in zones]


def _cause(error: OSError | ValueError) -> str:
    if isinstance(error, PermissionError):
        return f"no permission to read {error.filename}; an admin can grant it"
    return f"cannot read the RAPL counters: {error}"


def shares_processors(env: Mapping[str, str]) -> bool:
    """Tell whether Slurm may run other jobs on the processors of this job's nodes."""
    if "SLURM_JOB_ID" not in env:
        return False
    counts = re.findall(r"(?:^|,)(\d+)", env.get("SLURM_JOB_CPUS_PER_NODE", ""))  # as in 64(x2),32
    return min(map(int, counts), default=0) < _WHOLE_NODE * (os.cpu_count() or 1)


def rapl_problem(env: Mapping[str, str]) -> str | None:
    """Say why CPU energy cannot be measured here, or return None if it can."""
    try:
        return next(package_readings(env))[0].problem
    except Unmeasurable as error:
        return str(error)
