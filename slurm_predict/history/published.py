"""The published model of runtime from history: its files, and its evaluation without XGBoost."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.history.job_features import PLAIN, WIDTH, Case
from slurm_predict.history.rule import MARGINS, PRICES, HistoryAnswer, Outlook, RuleTerms, durations
from slurm_predict.site.atomic_files import Format
from slurm_predict.site.places import Places
from slurm_predict.stepmodel.trees import tree_sum

_FORMAT = Format("history-model")
INPUTS = tuple(f"x{at}" for at in range(WIDTH))


class HistoryModel:
    """Trees that give the chance that a job outlasts a duration. Raises ValueError for a broken document."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        try:
            self._forest = document["forest"]
            self._terms = RuleTerms(**document["terms"], **document.get("trial", {}))
            right_shape = tuple(self._forest["inputs"]) == INPUTS and len(self._terms.risks) == len(PRICES)
            right_shape &= len(self._terms.rule_risks) in (0, len(MARGINS))
            sound = right_shape and all(
                math.isclose(self.chances(values, [1.0])[0], chance, rel_tol=1e-3)
                for values, chance in document["checks"]
            )
        except (LookupError, TypeError, OverflowError) as error:
            raise ValueError("it is damaged") from error
        if not sound:
            raise ValueError("it fails its self-check")

    def chances(self, values: Sequence[float], lengths_s: Sequence[float]) -> list[float]:
        """For each length, the chance that the job outlasts it. `values` are those of its `Case`."""
        known = [(at, value) for at, value in enumerate(values) if not math.isnan(value)]
        inputs = {INPUTS[at]: value for at, value in known}
        scaled = [(INPUTS[at], value) for at, value in known if at >= PLAIN]
        chances = []
        for length in map(math.log, lengths_s):
            inputs.update([(name, value - length) for name, value in scaled])
            chances.append(1 / (1 + math.exp(-tree_sum(self._forest, inputs))))
        return chances

    def answer(self, case: Case, risk: float, *, guarded: bool) -> HistoryAnswer:
        lengths_s = durations(case, self._terms.long_s)
        outlook = Outlook(case, self._terms, lengths_s, self.chances(case.values, lengths_s))
        return outlook.answer(risk, guarded=guarded)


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


def restore_history_model(places: Places) -> bool:
    """Put the previous model back in force. Returns False if there is none."""
    try:
        _FORMAT.read(_previous_path(places))
        _previous_path(places).replace(history_model_path(places))
    except FileNotFoundError:
        return False
    except OSError as error:
        raise SpredictError(f"cannot restore {history_model_path(places)}: {error.strerror}") from error
    return True
