"""The `[service]` table of the site's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServiceSettings:
    guard: bool = False
