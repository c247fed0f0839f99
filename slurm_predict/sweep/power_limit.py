"""Changing the power limit of the job's GPUs for a while, and putting it back whatever happens."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from slurm_predict.errors import SpredictError
from slurm_predict.measure.apart import NVIDIA_DRIVER, Apart, ask_driver
from slurm_predict.measure.gpus import job_cards
from slurm_predict.records.frozen import frozen
from slurm_predict.site.atomic_files import Format

if TYPE_CHECKING:
    from slurm_predict.measure.nvml import Card

_POWER_LIMIT = Format("power-limit")
_PATIENCE_S = 15


@frozen
class LimitNote:
    """The power limit that a GPU had before a job changed it."""

    uuid: str
    watts: float
    job_id: str | None = None


def notes_folder(env: Mapping[str, str]) -> Path:
    """Where root leaves notes on a compute node for the epilog. They last until the node restarts."""
    return Path(env.get("SPREDICT_NODE_DIR") or "/run/spredict-node")


def _limit_file(folder: Path, uuid: str) -> Path:
    return folder / f"power-limit-{uuid}.json"


@contextmanager
def power_limit(watts: float, env: Mapping[str, str]) -> Iterator[None]:
    """Hold the job's GPUs at a power limit. If one refuses, raise SpredictError and change none."""
    with closing(Apart(NVIDIA_DRIVER, _limit_and_restore(watts, env))) as driver:
        try:
            driver.ask(_PATIENCE_S)
            yield
        finally:
            while driver.ask(_PATIENCE_S) != "restored":  # a signal may have cut the first wait short
                pass


def _limit_and_restore(watts: float, env: Mapping[str, str]) -> Iterator[str]:
    """One process does both, since a driver that nobody holds open may forget the limit."""
    folder = notes_folder(env)
    with ExitStack() as undo:
        for card in job_cards(env):
            gpu = card.describe()
            if gpu.power_limit_w is None or gpu.power_limit_range_w is None:
                raise SpredictError(f"{gpu.name} has no adjustable power limit")
            least, most = gpu.power_limit_range_w
            if not least <= watts <= most:
                allowed = f"{least:g} to {most:g} W"
                raise SpredictError(f"{gpu.name} takes a power limit of {allowed}, not {watts:g}")
            # A note that is still there is from a run that was killed, and has the true original.
            earlier = _POWER_LIMIT.read_if_sound(_limit_file(folder, gpu.uuid), LimitNote)
            if earlier is None and watts == gpu.power_limit_w:
                continue
            card.set_power_limit(gpu.power_limit_w)  # changes nothing, but shows whether we may
            original_w = earlier.watts if earlier else gpu.power_limit_w
            note = LimitNote(gpu.uuid, original_w, env.get("SLURM_JOB_ID"))
            _POWER_LIMIT.write(_limit_file(folder, note.uuid), note)
            undo.callback(_restore, card, note, folder)
            card.set_power_limit(watts)
        yield "limited"
    yield "restored"


def restore_power_limits(env: Mapping[str, str], patience_s: float) -> None:
    """For the epilog: put back what the job `SLURM_JOB_ID` changed and left."""
    folder = notes_folder(env)
    notes = _POWER_LIMIT.read_all_sound(folder.glob("power-limit-*.json"), LimitNote)
    own = {note.uuid: note for note in notes if note.job_id == env.get("SLURM_JOB_ID")}

    def restore() -> None:
        from slurm_predict.measure import nvml

        with ExitStack() as undo:
            for card in nvml.cards():
                if isinstance(card, nvml.Card) and card.uuid in own:
                    undo.callback(_restore, card, own[card.uuid], folder)

    if own:
        ask_driver(restore, patience_s)


def _restore(card: "Card", note: LimitNote, folder: Path) -> None:
    card.set_power_limit(note.watts)
    _limit_file(folder, note.uuid).unlink(missing_ok=True)
