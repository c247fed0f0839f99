"""A user's probes: `probes/FAMILY/NAME.json` under their state folder."""

from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError
from slurm_predict.runs.probe_record import Probe
from slurm_predict.runs.run_files import upgrade_observation
from slurm_predict.site.atomic_files import Format, make_folder, unique_name
from slurm_predict.site.places import Places


def _upgraded(probe: dict[str, Any], version: int) -> dict[str, Any]:
    upgrade_observation(probe["seen"], probe["seen"]["identity"]["key"])
    return probe


PROBE = Format("probe", 2, private=True, upgrade=_upgraded)
MOST_KEPT = 12  # of one program


def _files(places: Places, key: str) -> list[Path]:
    return sorted(places.state.glob(f"probes/{key}/[0-9]*.json"), key=lambda path: path.name, reverse=True)


def save_probe(places: Places, probe: Probe) -> None:
    key, folder = probe.seen.signature.family, places.state / "probes"
    make_folder(folder, private=True)
    PROBE.write(folder / key / f"{unique_name()}.json", probe)
    for old in _files(places, key)[MOST_KEPT:]:
        old.unlink(missing_ok=True)


def load_probes(places: Places, key: str = "*") -> tuple[list[Probe], list[str]]:
    """Newest first, and what is wrong with the files that could not be read. By default, of all programs."""
    damage: list[InputError] = []
    probes = PROBE.read_all_sound(_files(places, key), Probe, damage.append)
    return probes, [str(error) for error in damage]
