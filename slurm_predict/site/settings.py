"""The site's and the user's settings. `site_config/defaults.toml` explains each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Literal, get_args

from slurm_predict.records.codec import Mismatch, read_checked, read_record
from slurm_predict.records.estimate import Policy
from slurm_predict.records.frozen import frozen, replace

Mode = Literal["shadow", "advise", "fill", "tighten"]
MODES: tuple[Mode, ...] = get_args(Mode)  # from the most cautious to the boldest
_MOST_SOCKET_BYTES = 107  # the kernel's limit on the path of a Unix socket


def _check_range(settings: object, name: str, least: float, most: float) -> None:
    value = getattr(settings, name)
    if value is not None and not least <= value <= most:
        raise Mismatch(f"{value:g} is not between {least:g} and {most:g}", (name,))


@frozen
class ServiceSettings:
    """The `[service]` table."""

    mode: Mode = "shadow"
    partitions: Mapping[str, Mode] = field(default_factory=dict)
    accounts: Mapping[str, Mode] = field(default_factory=dict)
    users: Mapping[str, Mode] = field(default_factory=dict)
    guard: bool = False
    extend_before_s: int = 600
    poll_s: float = 30
    refresh_s: float = 600
    keep_days: int = 400
    socket: Path = Path("/run/spredict/service.sock")
    slurm_user: str | None = None
    reader_user: str = "nobody"

    def __post_init__(self) -> None:
        # slurmctld forgets an ended job after 300 s by default, and each job must be seen once.
        _check_range(self, "poll_s", 0.1, 240)
        _check_range(self, "refresh_s", 1, 86400)
        _check_range(self, "keep_days", 1, 36500)
        if self.extend_before_s < max(60, 3 * self.poll_s):
            raise Mismatch("must be at least 60 and at least three times poll_s", ("extend_before_s",))
        if not self.socket.is_absolute() or len(bytes(self.socket)) > _MOST_SOCKET_BYTES:
            raise Mismatch(f"must be an absolute path of at most {_MOST_SOCKET_BYTES} bytes", ("socket",))

    def mode_for(self, user: str, account: str, partitions: Sequence[str]) -> Mode:
        """Take the user's mode, else the account's, else the most cautious of the partitions' modes."""
        accounts = {name.lower(): mode for name, mode in self.accounts.items()}  # as Slurm stores them
        of_partitions = [self.partitions.get(name, self.mode) for name in partitions]
        least: Mode = min(of_partitions, key=MODES.index, default=self.mode)
        return self.users.get(user) or accounts.get(account.lower()) or least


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
        _check_range(self, "risk", 1e-6, 0.25)
        _check_range(self, "price_per_kwh", 0, 1e6)
        _check_range(self, "co2_g_per_kwh", 0, 5000)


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
        _check_range(self, "sweep_factor", 1, 100)
        _check_range(self, "least_limit_s", 60, 7 * 86400)
        _check_range(self, "cache_s", 0, 86400)


def load_settings(site_file: Path, user_file: Path | None) -> Settings:
    """Either file may be absent."""
    settings = read_record(Settings, site_file) if site_file.exists() else Settings()
    if user_file is None or not user_file.exists():
        return settings
    own, table = read_checked(UserSettings, user_file)
    names = [key.lower().replace("-", "_") for key in table]
    return replace(settings, **{name: getattr(own, name) for name in names})
