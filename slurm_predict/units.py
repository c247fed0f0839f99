"""Durations, sizes and energy: Slurm's spellings in, people's spellings out."""

import math
import re

JOULES_PER_KWH = 3.6e6
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGTP]?)(?:i?B)?", re.ASCII | re.IGNORECASE)


def parse_duration(text: str) -> float:
    """Seconds in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M, D-H:M:S. UNLIMITED is infinite."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return math.inf
    match = _CLOCK.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 90, 1:30:00 or 2-12")
    days, *fields = match.groups()
    starts_with_hours = days is not None or fields[2] is not None
    scale = (3600, 60, 1) if starts_with_hours else (60, 1, 0)
    return int(days or 0) * 86400 + sum(int(n or 0) * s for n, s in zip(fields, scale, strict=True))


def whole_minutes(seconds: float) -> int:
    """Seconds rounded up to a minute, as Slurm rounds a limit."""
    return math.ceil(seconds / 60) * 60


def slurm_duration(seconds: float) -> str:
    """[D-]HH:MM:SS, which Slurm reads in only one way."""
    if math.isinf(seconds):
        return "UNLIMITED"
    days, rest = divmod(math.ceil(seconds), 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def format_duration(seconds: float) -> str:
    """The two largest units, such as `6 h 05 min`."""
    if math.isinf(seconds):
        return "unlimited"
    if seconds < 99.5:
        return f"{seconds:.3g} s"
    if (whole := round(seconds)) < 3600:
        return f"{whole // 60} min {whole % 60:02} s"
    if (minutes := round(seconds / 60)) < 48 * 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    hours = round(seconds / 3600)
    return f"{hours // 24} d {hours % 24} h"


def significant(number: float) -> str:
    """Three significant digits, never with an exponent for a large number."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def format_energy(joules: float) -> str:
    kwh = joules / JOULES_PER_KWH
    return f"{significant(kwh)} kWh" if kwh >= 0.01 else f"{significant(kwh * 1000)} Wh"


def parse_mib(text: str) -> float:
    """A size such as `64G`, in MiB. A bare number is MiB, as in Slurm."""
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 4000M or 64G")
    return float(match[1]) * 1024.0 ** ("KMGTP".index(match[2].upper() or "M") - 1)
