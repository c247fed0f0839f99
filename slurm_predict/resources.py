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


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; any other value in `over` replaces that in `base`."""
    result = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def table(name: str, site_dir: Path | None) -> dict[str, Any]:
    """Read `site_config/NAME`, extended by the site's file of the same name if it has one."""
    facts = read_toml(shipped("site_config", name))
    if site_dir is not None and (site_dir / name).exists():
        return merged(facts, read_toml(site_dir / name))
    return facts
