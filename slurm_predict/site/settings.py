"""The site's and the user's settings. `site_config/defaults.toml` explains each of them."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal

from slurm_predict.records.codec import Mismatch
from slurm_predict.records.estimate import Policy
from slurm_predict.records.from_toml import read_checked, read_record
from slurm_predict.records.frozen import frozen, replace
from slurm_predict.site.service_settings import ServiceSettings


@frozen
class UserSettings:
    """What a user may set for themselves, over the site's choice."""

    policy: Policy = "fill"
    risk: float = 0.01
    learn: bool = True
    record: bool | None = None  # unset, every job is watched and its first node metered
    rescue: Literal["filled", "always", "off"] = "filled"
    price_per_kwh: float | None = None
    currency: str = ""
    co2_g_per_kwh: float | None = None

    def __post_init__(self) -> None:
        self._within("risk", 1e-6, 0.25)
        self._within("price_per_kwh", 0, 1e6)
        self._within("co2_g_per_kwh", 0, 5000)

    def _within(self, name: str, least: float, most: float) -> None:
        value = getattr(self, name)
        if value is not None and not least <= value <= most:
            raise Mismatch(f"{value:g} is not between {least:g} and {most:g}", (name,))


@frozen
class Settings(UserSettings):
    data_dir: Path | None = None
    annotate: bool = True
    sweep_factor: float | None = None
    least_limit_s: int = 600
    cache_s: int = 300
    gpu_names: Mapping[str, str] = field(default_factory=dict)
    service: ServiceSettings = field(default_factory=ServiceSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._within("sweep_factor", 1, 100)
        self._within("least_limit_s", 60, 7 * 86400)
        self._within("cache_s", 0, 86400)


def load_settings(site_file: Path, user_file: Path | None) -> Settings:
    """Either file may be absent."""
    settings = read_record(Settings, site_file) if site_file.exists() else Settings()
    if user_file is None or not user_file.exists():
        return settings
    own, table = read_checked(UserSettings, user_file)
    names = [key.lower().replace("-", "_") for key in table]
    return replace(settings, **{name: getattr(own, name) for name in names})
