"""The steps by which the guard extends a shortened limit."""

from slurm_predict.units import whole_minutes

_GROWTH = 1.25  # a job that needs ten times its limit is extended about ten times


def lead_s(limit_s: float, extend_before_s: float, reaction_s: float) -> float:
    """How long before its limit a job is extended. `reaction_s` is the longest that doing so may take.

    A short limit is left alone for its first half, or it would never be in force.
    """
    return max(min(extend_before_s, limit_s / 2), reaction_s)


def extended_s(limit_s: float, full_s: float, elapsed_s: float, before_s: float) -> float:
    """The limit that a job should have now: it changes once no more than `before_s` of it are left."""
    if limit_s >= full_s or limit_s - elapsed_s > before_s:
        return limit_s
    return min(full_s, whole_minutes(max(limit_s * _GROWTH, elapsed_s + 2 * before_s)))
