"""The steps by which the guard extends a shortened limit."""

from slurm_predict.units import whole_minutes

_GROWTH = 1.25  # a job that needs ten times its limit is extended about ten times


def extended_s(limit_s: float, full_s: float, elapsed_s: float, before_s: float) -> float:
    """The limit that a job should have now: it changes once no more than `before_s` of it are left."""
    if limit_s >= full_s or limit_s - elapsed_s > before_s:
        return limit_s
    return min(full_s, whole_minutes(max(limit_s * _GROWTH, elapsed_s + 2 * before_s)))
