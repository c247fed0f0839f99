"""What a probe found: `probes/FAMILY/NAME.json` in the user's state folder. `None` is not measured."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

from slurm_predict.errors import InputError
from slurm_predict.measure.usage import Usage
from slurm_predict.records.estimate import StepsKind
from slurm_predict.records.fingerprint import Fingerprint
from slurm_predict.records.frozen import frozen
from slurm_predict.records.interval import Interval
from slurm_predict.runs.run_record import Observation, upgrade_observation
from slurm_predict.site.atomic_files import Format, make_folder, unique_name
from slurm_predict.site.places import Places

Confinement = Literal["overlay", "landlock", "none"]


@frozen
class ProbedPace:
    """One training, timed for a while and extended to its end."""

    steps_seen: int
    step_s: float  # mean, after warm-up and without pauses
    pause_s: float | None  # mean extra time at an epoch's end or a validation; None if none was reached
    training_s: Interval  # from the first step to the last
    total_steps: int
    kind: StepsKind
    reason: str  # how the total was found, or why it is only a bound
    data_wait_share: float | None = None
    working: tuple[str, ...] = ()


@frozen
class Probe:
    time: float  # Unix time at its end
    seen: Observation
    confinement: Confinement | None = None
    problem: str | None = None  # why it has no pace
    startup_s: float | None = None  # from the script's start to the first step
    pace: ProbedPace | None = None
    trainings: int = 1  # how many trainings like the timed one the job runs in turn
    untimed: str | None = None  # what the job does after the training
    startup_usage: Usage | None = None
    usage: Usage | None = None  # while training
    gpu_memory_mib: float | None = None
    notes: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()  # of the loops around its step
    code: Mapping[str, str] = field(default_factory=dict)  # digests of the modules that it loaded, by path
    fingerprint: Fingerprint | None = None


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
