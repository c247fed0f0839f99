"""Changing the power limit of the job's GPUs for a while, and putting it back whatever happens."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from slurm_predict.errors import SpredictError
from slurm_predict.measure import nvml
from slurm_predict.measure.gpus import job_cards
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format
from slurm_predict.sweep.node_notes import notes_folder

_POWER_LIMIT = Format("power-limit")


@frozen
class LimitNote:
    """The power limit that a GPU had before a job changed it."""

    uuid: str
    watts: float
    job_id: str | None = None


def noted_limit(folder: Path, uuid: str) -> LimitNote | None:
    return _POWER_LIMIT.read_if_sound(_limit_file(folder, uuid), LimitNote)


def _limit_file(folder: Path, uuid: str) -> Path:
    return folder / f"power-limit-{uuid}.json"


@contextmanager
def power_limit(watts: float, env: Mapping[str, str]) -> Iterator[None]:
    """Hold the job's GPUs at a power limit. If one refuses, raise SpredictError and change none."""
    folder = notes_folder(env)
    with job_cards(env) as cards, ExitStack() as undo:
        for card in cards:
            gpu = card.describe()
            if gpu.power_limit_w is None or gpu.power_limit_range_w is None:
                raise SpredictError(f"{gpu.name} has no adjustable power limit")
            least, most = gpu.power_limit_range_w
            if not least <= watts <= most:
                allowed = f"{least:g} to {most:g} W"
                raise SpredictError(f"{gpu.name} takes a power limit of {allowed}, not {watts:g}")
            # A note that is still there is from a run that was killed, and has the true original.
            earlier = noted_limit(folder, gpu.uuid)
            if earlier is None and watts == gpu.power_limit_w:
                continue
            card.set_power_limit(gpu.power_limit_w)  # changes nothing, but shows whether we may
            original_w = earlier.watts if earlier else gpu.power_limit_w
            note = LimitNote(gpu.uuid, original_w, env.get("SLURM_JOB_ID"))
            _POWER_LIMIT.write(_limit_file(folder, note.uuid), note)
            undo.callback(_restore, card, note, folder)
            card.set_power_limit(watts)
        yield


def restore_power_limits(env: Mapping[str, str]) -> None:
    """For the epilog: put back what the job `SLURM_JOB_ID` changed and left."""
    folder = notes_folder(env)
    with nvml.cards() as cards, ExitStack() as undo:
        for card in cards:
            if isinstance(card, nvml.Card):
                note = noted_limit(folder, card.uuid)
                if note and note.job_id == env.get("SLURM_JOB_ID"):
                    undo.callback(_restore, card, note, folder)


def _restore(card: nvml.Card, note: LimitNote, folder: Path) -> None:
    card.set_power_limit(note.watts)
    _limit_file(folder, note.uuid).unlink(missing_ok=True)
