"""The one reader of the files that ship with spredict."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from slurm_predict.textfiles import read_toml

Folder = Literal["job_templates", "plugins", "site_config", "payload"]


def shipped(folder: Folder, name: str = "") -> Path:
    """Return a shipped file's path. It is a real one, since sbatch, Lua and users' Python need that."""
    return Path(import_module(f"slurm_predict.{folder}").__path__[0], name)


@cache
def shipped_table(name: str) -> dict[str, Any]:
    """Read `site_config/NAME` once. The result is shared, so it must not be changed."""
    return read_toml(shipped("site_config", name))


@cache
def shipped_words(name: str, section: str) -> dict[str, tuple[str, ...]]:
    """Read a section of a shipped table whose values are lists of words, separated by white space."""
    return {key: tuple(text.split()) for key, text in shipped_table(name)[section].items()}
