import pytest

from slurm_predict.limit.policy import planning_s
from slurm_predict.records.estimate import Estimate
from slurm_predict.records.interval import Interval


@pytest.mark.parametrize(("runtime_s", "plan_s"), [(1, 60), (3600, 4500), (3601, 4560)])
@pytest.mark.parametrize("trust", ["firm", "likely", "rough"])
def test_the_plan_follows_the_estimate_however_wide_its_interval(runtime_s, plan_s, trust):
    assert (
        planning_s(Estimate("history", Interval.around(runtime_s, 20), trust=trust, by_analogy=True))
        == plan_s
    )


def test_nothing_is_planned_from_a_lower_bound_a_datasheet_or_nothing():
    hour = Interval.around(3600, 2)
    unfit = [
        Estimate(),
        Estimate("runs", hour, trust="lower bound"),
        Estimate("datasheet", hour, trust="rough"),
    ]
    assert list(map(planning_s, unfit)) == [None] * 3
