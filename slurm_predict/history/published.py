"""The files of the history model. Every prediction looks for them, so this module imports little."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places

_FORMAT = Format("history-model")


def history_model_path(places: Places) -> Path:
    return places.data / "models" / "history.json"


def _previous_path(places: Places) -> Path:
    return history_model_path(places).with_suffix(".previous")


def load_history_model(places: Places) -> Any:
    """Return the published model, if there is one. Raises InputError if it is damaged or too new."""
    try:
        return _FORMAT.read(history_model_path(places))
    except FileNotFoundError:
        return None


def publish_history_model(places: Places, document: object) -> None:
    with suppress(InputError):  # a damaged model must not take the place of a sound previous one
        if current := load_history_model(places):
            _FORMAT.write(_previous_path(places), current)
    _FORMAT.write(history_model_path(places), document)


def restore_history_model(places: Places) -> str | None:
    """Put the previous model back in force. Returns a line for the admin, or None if there is none."""
    try:
        _FORMAT.read(_previous_path(places))
        _previous_path(places).replace(history_model_path(places))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SpredictError(f"cannot restore {history_model_path(places)}: {error.strerror}") from error
    return "restored the previous history model"
