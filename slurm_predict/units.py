"""Parses durations and sizes as Slurm writes them, and formats durations and energy for people."""

import math
import re

JOULES_PER_KWH = 3.6e6
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGTP]?)(?:i?B)?", re.ASCII | re.IGNORECASE)
_MIB_PER_UNIT = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


def parse_duration(text: str) -> float:
    """Convert Slurm's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S to seconds. UNLIMITED is infinite."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return math.inf
    match = _CLOCK.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 90, 1:30:00 or 2-12")
    days, first, second, third = (int(field or 0) for field in match.groups())
    starts_with_hours = match[1] is not None or match[4] is not None
    if starts_with_hours:
        return days * 86400 + first * 3600 + second * 60 + third
    return first * 60 + second


def whole_minutes(seconds: float) -> int:
    """Round seconds up to a whole number of minutes, as Slurm rounds a limit. The result is in seconds."""
    return math.ceil(seconds / 60) * 60


def slurm_duration(seconds: float) -> str:
    """Format seconds as [D-]HH:MM:SS, which Slurm can read in only one way."""
    if math.isinf(seconds):
        return "UNLIMITED"
    days, rest = divmod(math.ceil(seconds), 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def format_duration(seconds: float) -> str:
    """Format seconds for people in the two largest units, such as `6 h 05 min`."""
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
    """Format a number with three significant digits. A large one is written in full, with no exponent."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def format_energy(joules: float) -> str:
    kwh = joules / JOULES_PER_KWH
    return f"{significant(kwh)} kWh" if kwh >= 0.01 else f"{significant(kwh * 1000)} Wh"


def parse_mib(text: str) -> float:
    """Convert a size such as `64G` to MiB. A bare number is already MiB, as in Slurm."""
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 4000M or 64G")
    return float(match[1]) * _MIB_PER_UNIT[match[2].upper() or "M"]
