"""The soft limit: what the scheduler should plan with where a limit that proves too short cannot kill."""

from slurm_predict.records.estimate import Estimate
from slurm_predict.units import whole_minutes

# A plan that is too long keeps a job out of gaps, and one that is too short delays the job with the
# reservation. Replays of public logs wait least with a plan somewhat above the likeliest runtime.
_MARGIN = 1.25


def planning_s(estimate: Estimate) -> int | None:
    """The soft limit in whole minutes, or None without a fit estimate. The caller caps it at the hard one."""
    is_guess = estimate.trust == "rough" and not estimate.by_analogy
    if estimate.runtime_s is None or estimate.lower_bound or is_guess:
        return None
    return whole_minutes(estimate.runtime_s.value * _MARGIN)
