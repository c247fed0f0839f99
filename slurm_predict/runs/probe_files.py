"""A user's probes: `probes/FAMILY/NAME.json` under their state folder."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slurm_predict.errors import InputError
from slurm_predict.runs.run_files import upgrade_observation
from slurm_predict.site.atomic_files import Format, make_folder, unique_name
from slurm_predict.site.places import Places

if TYPE_CHECKING:
    from slurm_predict.runs.probe_record import Probe


def _upgraded(probe: dict[str, Any], version: int) -> dict[str, Any]:
    upgrade_observation(probe["seen"], probe["seen"]["identity"]["key"])
    return probe


PROBE = Format("probe", 2, private=True, upgrade=_upgraded)
MOST_KEPT = 12  # of one program


def _folder(places: Places) -> Path:
    return places.state / "probes"


def _files(places: Places, key: str) -> list[Path]:
    return sorted(_folder(places).glob(f"{key}/[0-9]*.json"), key=lambda path: path.name, reverse=True)


def save_probe(places: Places, probe: "Probe") -> None:
    key = probe.seen.signature.family
    make_folder(_folder(places), private=True)
    PROBE.write(_folder(places) / key / f"{unique_name()}.json", probe)
    for old in _files(places, key)[MOST_KEPT:]:
        old.unlink(missing_ok=True)


def load_probes(places: Places, key: str = "*") -> tuple[list["Probe"], list[str]]:
    """Newest first, and what is wrong with the files that could not be read. By default, of all programs."""
    probes, damage = [], []
    for path in _files(places, key):
        from slurm_predict.runs.probe_record import Probe

        with suppress(FileNotFoundError):
            try:
                probes.append(PROBE.read_record(path, Probe))
            except InputError as error:
                damage.append(str(error))
    return probes, damage
