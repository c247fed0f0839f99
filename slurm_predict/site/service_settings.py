"""The `[service]` table of the site's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Literal, get_args

from slurm_predict.records.codec import Mismatch
from slurm_predict.records.frozen import frozen

Mode = Literal["shadow", "advise", "fill", "tighten"]
MODES: tuple[Mode, ...] = get_args(Mode)  # from the most cautious to the boldest
_MOST_SOCKET_BYTES = 107  # the kernel's limit on the path of a Unix socket


@frozen
class ServiceSettings:
    mode: Mode = "shadow"
    partitions: Mapping[str, Mode] = field(default_factory=dict)
    accounts: Mapping[str, Mode] = field(default_factory=dict)
    users: Mapping[str, Mode] = field(default_factory=dict)
    guard: bool = False
    extend_before_s: int = 600
    poll_s: float = 30
    refresh_s: float = 600
    socket: Path = Path("/run/spredict/service.sock")
    slurm_user: str | None = None
    reader_user: str = "nobody"

    def __post_init__(self) -> None:
        # slurmctld forgets an ended job after 300 s by default, and each job must be seen once.
        if not 0.1 <= self.poll_s <= 240:
            raise Mismatch(f"{self.poll_s:g} is not between 0.1 and 240", ("poll_s",))
        if not 1 <= self.refresh_s <= 86400:
            raise Mismatch(f"{self.refresh_s:g} is not between 1 and 86400", ("refresh_s",))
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
