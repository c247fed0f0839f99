"""The folders in which everything is kept. Each format's module names its files under them."""

import os
from collections.abc import Mapping
from pathlib import Path

from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.atomic_files import make_folder
from slurm_predict.site.settings import Settings, load_settings

SYSTEM_SITE = Path("/etc/spredict")


@frozen
class Places:
    site: Path  # site.toml, and the site's own tables and templates
    data: Path  # measurements, sweeps, history and models
    state: Path  # the user's runs and probes, and caches
    config: Path  # the user's settings

    @property
    def site_settings(self) -> Path:
        return self.site / "site.toml"

    @property
    def user_settings(self) -> Path:
        return self.config / "settings.toml"


def locate(env: Mapping[str, str], *, personal: bool = True) -> tuple[Places, Settings]:
    """Find the site and read its settings. With `personal`, the user's own settings override the site's."""

    def xdg(variable: str, default: str) -> Path:
        return Path(env.get(variable) or Path(env.get("HOME") or Path.home(), default), "spredict").absolute()

    if env.get("SPREDICT_SITE"):
        site = Path(env["SPREDICT_SITE"]).absolute()
    else:
        site = SYSTEM_SITE if SYSTEM_SITE.exists() else xdg("XDG_DATA_HOME", ".local/share")
    places = Places(site, site, xdg("XDG_STATE_HOME", ".local/state"), xdg("XDG_CONFIG_HOME", ".config"))
    settings = load_settings(places.site_settings, places.user_settings if personal else None)
    return replace(places, data=site / (settings.data_dir or "")), settings


def runs_folder(places: Places) -> Path:
    return places.state / "runs"


def private_folder(places: Places, *names: str) -> Path:
    """Create a folder under `runs`, which only its owner can enter."""
    folder = runs_folder(places)
    for name in ("", *names):
        make_folder(folder := folder / name, private=True)
    return folder


def meterings_folder(places: Places, *, create: bool = False) -> Path:
    return private_folder(places, "meterings") if create else runs_folder(places) / "meterings"


def metered_ids(places: Places) -> list[str]:
    return names_in(meterings_folder(places))


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
