"""Experiment trackers stay off in a probe, also where the script or the program switches them on."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

SETTINGS = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_MODE": "disabled",
}
# By module: a function, and the keywords forced on it; None if it must do nothing at all.
_OVERRIDES: dict[str, list[tuple[str, dict[str, Any] | None]]] = {
    "comet_ml": [("Experiment.__init__", {"disabled": True}), ("start", {"online": False})],
    "huggingface_hub.hf_api": [("HfApi.create_commit", None), ("create_commit", None)],
    "mlflow": [("set_tracking_uri", None), ("set_registry_uri", None)],
    "neptune": [("Run.__init__", {"mode": "debug"})],
    "swanlab": [("init", {"mode": "disabled"})],
    "wandb": [("init", {"mode": "disabled"})],
}


def switch_off() -> dict[str, Callable[[Any], None]]:
    """Sets the variables now, and returns what to do to each module when it is imported."""
    os.environ.update(SETTINGS)
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow then writes to the working folder
    return {name: functools.partial(_override, overrides) for name, overrides in _OVERRIDES.items()}


def _override(overrides: list[tuple[str, dict[str, Any] | None]], module: Any) -> None:
    for path, forced in overrides:
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and hasattr(owner, name):
            setattr(owner, name, _forcing(getattr(owner, name), forced))


def _forcing(function: Callable[..., Any], forced: dict[str, Any] | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return None if forced is None else function(*args, **{**keywords, **forced})

    return call
