"""The energy of the processors, from the RAPL counters that Linux shows under powercap (Intel and AMD)."""

import re
from collections.abc import Mapping
from pathlib import Path

from slurm_predict.measure.reading import SensorReading, Unmeasurable

POWERCAP = "/sys/class/powercap"


class Packages:
    """The energy counters of all sockets, summed. A counter wraps within minutes, so read them more often."""

    def __init__(self, env: Mapping[str, str]) -> None:
        root = Path(env.get("SPREDICT_POWERCAP") or POWERCAP)
        try:
            # Only packages are counted. Sub-zones, `psys` and `intel-rapl-mmio` all overlap with them.
            zones = [zone for zone in root.glob("intel-rapl:*") if re.fullmatch(r"intel-rapl:\w+", zone.name)]
            self._zones = [zone for zone in zones if (zone / "name").read_text().startswith("package")]
            self._ranges_uj = self._numbers("max_energy_range_uj")
            self._last_uj = self._numbers("energy_uj")
        except (OSError, ValueError) as error:
            raise Unmeasurable(_cause(error)) from error
        if not self._zones:
            raise Unmeasurable(f"no RAPL counters under {root}")
        self._total_uj = 0

    def read(self) -> SensorReading:
        try:
            now_uj = self._numbers("energy_uj")
        except (OSError, ValueError) as error:
            return SensorReading(problem=_cause(error))
        for now, last, span in zip(now_uj, self._last_uj, self._ranges_uj, strict=True):
            self._total_uj += now - last
            if now < last:  # the counter has wrapped
                self._total_uj += span
        self._last_uj = now_uj
        return SensorReading(counter_j=self._total_uj / 1e6)

    def _numbers(self, name: str) -> list[int]:
        return [int((zone / name).read_text()) for zone in self._zones]


def _cause(error: OSError | ValueError) -> str:
    if isinstance(error, PermissionError):
        return f"no permission to read {error.filename}; an admin can grant it"
    return f"cannot read the RAPL counters: {error}"


def rapl_problem(env: Mapping[str, str]) -> str | None:
    """Say why CPU energy cannot be measured here, or return None if it can."""
    try:
        Packages(env)
    except Unmeasurable as error:
        return str(error)
    return None
