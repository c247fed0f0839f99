"""The rules by which estimates become a limit."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.limit.ceiling import Ceiling
from slurm_predict.limit.policy import decide
from slurm_predict.predict.answer import annotation, appended
from slurm_predict.records.estimate import Cover, Estimate
from slurm_predict.records.interval import Interval
from slurm_predict.records.job import Job, Request, Submission
from slurm_predict.site.settings import Settings

HOUR = 3600
GPU = Ceiling(24 * HOUR, "the maximum of partition gpu", 4 * HOUR, 4 * HOUR)
NO_DEFAULT = Ceiling(24 * HOUR, "the maximum of partition cpu", None, 24 * HOUR)


def takes(hours, source="runs", spread=1.0, **fields):
    habits = {"datasheet": {"gives_limit": False}, "history": {"by_analogy": True}}.get(source, {})
    return Estimate(source, Interval.around(hours * HOUR, spread), **habits, **fields)


def limit(*estimates, ceiling=GPU, policy="fill", guarded=False, cover=None, job=(), **request):
    asked = Job(Submission((), None, (), b"", Path(), {}), Request(**request), **dict(job))
    return decide(asked, estimates, ceiling, Settings(), policy=policy, cover=cover or Cover(guarded, ""))


def hours_set(*estimates, **how):
    decided = limit(*estimates, **how)
    return decided.limit_s / HOUR if decided.apply else None


def test_the_slowest_node_type_decides():
    assert hours_set(takes(1), takes(3), takes(2)) == 3


def test_the_limit_lies_beyond_the_interval():
    assert 2 * 1.2 < hours_set(takes(2, spread=1.2)) < 2 * 1.4


def test_a_sources_own_bound_replaces_the_intervals():
    assert hours_set(takes(2, "sweep", bound_s=3 * HOUR)) == 3


def test_a_datasheet_never_sets_a_limit():
    assert limit(takes(9, "datasheet")).limit_s is None


def test_margins():
    assert limit(takes(0.01)).limit_s == 600
    assert limit(takes(1), signal_lead_s=120).limit_s == HOUR + 180
    assert limit(takes(1), time_min_s=2 * HOUR).limit_s == 2 * HOUR


@pytest.mark.parametrize(
    "doubt",
    [Estimate(), takes(0.1, "datasheet"), takes(0.1, trust="lower bound"), takes(0.1, trust="likely")],
)
def test_without_proof_a_limit_may_only_rise_above_the_default(doubt):
    assert hours_set(takes(1), doubt) is None
    assert hours_set(takes(6), doubt) == 6
    assert limit(takes(6), doubt, ceiling=NO_DEFAULT).limit_s is None
    assert hours_set(takes(1), doubt, policy="tighten", time_limit_s=9 * HOUR) is None


def test_history_alone():
    history = takes(0.5, "history", bound_s=HOUR)
    assert hours_set(history) is None
    assert hours_set(history, guarded=True) == 1
    assert hours_set(history, policy="tighten", time_limit_s=9 * HOUR) == 1
    assert limit(history, policy="tighten", time_limit_s=1800).limit_s == 1800
    assert hours_set(replace(history, gives_limit=False), guarded=True) is None


@pytest.mark.parametrize("own", [{"time_limit_s": 9 * HOUR}, {"time_unlimited": True}])
def test_an_own_limit_stands_unless_tightening_was_chosen(own):
    assert hours_set(takes(1), **own) is None
    assert "far longer than needed: --time=01:00:00" in limit(takes(1), **own).warnings[0]
    assert hours_set(takes(1), policy="tighten", **own) == 1


def test_tightening_never_lengthens():
    decided = limit(takes(3), policy="tighten", time_limit_s=HOUR)
    assert not decided.apply
    assert "will not fit in 01:00:00, your limit" in decided.warnings[0]


def test_advice_warns_of_the_default():
    decided = limit(takes(6), policy="advise")
    assert (decided.apply, decided.limit_s) == (False, 6 * HOUR)
    assert "will not fit in 04:00:00" in decided.warnings[0]
    assert limit(takes(6)).warnings == ()


def test_early_stopping_makes_a_misfit_uncertain():
    assert "may not fit" in limit(takes(3, total_steps_kind="at_most"), time_limit_s=HOUR).warnings[0]


def test_a_long_job_gets_the_maximum_and_a_warning():
    decided = limit(takes(30))
    assert (decided.apply, decided.limit_s) == (True, 24 * HOUR)
    assert "will not fit in 1-00:00:00, the maximum of partition gpu" in decided.warnings[0]


def test_a_cap_never_takes_time_from_a_job():
    assert hours_set(takes(3), ceiling=replace(GPU, most_s=2 * HOUR)) is None


def test_a_deadline_keeps_slurms_own_minimum():
    assert limit(takes(1), options={"deadline": "tomorrow"}).time_min_s == 60
    assert limit(takes(1), options={"deadline": "tomorrow"}, time_min_s=900).time_min_s is None


def test_nothing_is_set_where_the_rules_are_unknown():
    assert hours_set(takes(1), ceiling=Ceiling(unknown="no Slurm")) is None
    assert hours_set(takes(1), job={"more_components": (Request(),)}) is None


def test_a_job_that_requeues_itself_keeps_its_slice():
    decided = limit(takes(9), policy="tighten", time_limit_s=4 * HOUR, job={"requeues_itself": True})
    assert (decided.apply, decided.warnings) == (False, ())
    assert "about 3 slices" in decided.reason


@given(
    estimates=st.lists(
        st.just(Estimate())
        | st.builds(
            takes,
            st.floats(0.001, 100),
            st.sampled_from(["runs", "probe", "sweep", "history", "datasheet"]),
            st.floats(1, 3),
            trust=st.sampled_from(["firm", "likely", "lower bound"]),
        ),
        min_size=1,
        max_size=2,
    ),
    ceiling=st.sampled_from([GPU, NO_DEFAULT, Ceiling(), replace(GPU, most_s=0), replace(GPU, most_s=HOUR)]),
    policy=st.sampled_from(["fill", "tighten"]),
    own_s=st.none() | st.integers(1, 3000).map(lambda minutes: minutes * 60),
    least_s=st.none() | st.integers(1, 3000).map(lambda minutes: minutes * 60),
)
def test_a_limit_that_is_set_never_costs_the_job(estimates, ceiling, policy, own_s, least_s):
    decided = limit(*estimates, ceiling=ceiling, policy=policy, time_limit_s=own_s, time_min_s=least_s)
    if not decided.apply:
        return
    assert decided.limit_s % 60 == 0
    assert (least_s or 60) <= decided.limit_s <= (ceiling.most_s or decided.limit_s)
    assert own_s is None or (policy == "tighten" and decided.limit_s < own_s)
    if decided.limit_s < (own_s or ceiling.otherwise_s or float("inf")):
        assert all(not e.lower_bound and e.runtime_s.high <= decided.limit_s for e in estimates)


def test_annotation():
    estimate = takes(6, "sweep", energy_j=Interval.around(4.81e6, 1.1), energy_scope="gpu")
    text = annotation(estimate)
    assert text == "spredict:v=1,source=sweep,runtime_s=21600,energy_j=4810000,energy_scope=gpu"
    assert annotation(takes(1, trust="lower bound")) == "spredict:v=1,source=runs,runtime_s=3600,bound=lower"
    assert annotation(Estimate()) is None
    assert appended("grant-42 spredict:v=1,source=runs,runtime_s=1", text) == f"grant-42 {text}"
    assert len(appended("x" * (1023 - len(text)), text)) == 1024
    assert appended("é" * (1023 - len(text)), text) is None


SOFT = Cover(is_soft=True)


def test_slurms_soft_limit_cuts_nothing():
    found = limit(takes(1), takes(2, trust="likely"), cover=SOFT)
    assert (found.soft_s, found.apply, found.shortens) == (2.5 * HOUR, False, False)
    assert found.protection == "slurm"


def test_a_soft_limit_never_goes_without_a_full_one():
    """That would hang the controller of Slurm 24.11."""
    found = limit(takes(2), cover=SOFT, ceiling=NO_DEFAULT)
    assert (found.soft_s, found.limit_s, found.apply, found.shortens) == (2.5 * HOUR, 24 * HOUR, True, False)
    assert limit(takes(2), cover=SOFT, ceiling=Ceiling()).limit_s == 365 * 24 * HOUR


def test_a_long_job_is_raised_beside_its_soft_limit():
    found = limit(takes(4, spread=2), cover=SOFT)
    assert found.apply and found.soft_s == 5 * HOUR < found.limit_s


def test_an_own_limit_gets_a_soft_one_only_under_tighten():
    assert limit(takes(2), cover=SOFT, time_limit_s=20 * HOUR).soft_s is None
    assert limit(takes(2), cover=SOFT, policy="advise").soft_s is None
    found = limit(takes(2), cover=SOFT, time_limit_s=20 * HOUR, policy="tighten")
    assert (found.soft_s, found.limit_s, found.apply) == (2.5 * HOUR, 20 * HOUR, False)
