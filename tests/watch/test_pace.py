"""The forecast from progress, on runs whose true length is known."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.watch.pace import pace_of, time_left


def run(step_s, steps=6000, every=5):
    """The points of a run whose step number `n` takes `step_s(n)`."""
    noise, now, points = random.Random(steps), 0.0, []
    for step in range(1, steps + 1):
        now += step_s(step) * noise.lognormvariate(0, 0.1)
        if step % every == 0 or step < 4:
            points.append((now, step))
    return points


def forecast(points, share):
    """The forecast of the time left after that share of the steps, and the truth."""
    seen = [point for point in points if point[1] <= share * points[-1][1]]
    return time_left(pace_of(seen), points[-1][1] - seen[-1][1]), points[-1][0] - seen[-1][0]


@pytest.mark.parametrize(
    ("step_s", "share"),
    [
        pytest.param(lambda n: 0.2, 0.02, id="steady"),
        pytest.param(lambda n: 40 if n in (2, 3) else 0.2, 0.05, id="compiles first"),
        pytest.param(lambda n: 1.2 if n % 10 == 0 else 0.2, 0.05, id="logs often"),
        pytest.param(lambda n: 20 if n % 100 == 0 else 0.2, 0.3, id="validates half the time"),
        pytest.param(lambda n: 0.2 if n < 2000 else 0.4, 0.45, id="its batch has doubled"),
        pytest.param(lambda n: 0.6 if n < 600 else 0.2, 0.3, id="its cache has filled"),
        pytest.param(lambda n: 0.0005 if n < 4000 else 0.2, 0.68, id="raced through finished steps"),
    ],
)
def test_the_forecast_follows_the_present_pace(step_s, share):
    left_s, true_s = forecast(run(step_s), share)
    assert left_s.value == pytest.approx(true_s, rel=0.06)
    assert left_s.low < true_s < left_s.high


def test_one_stall_does_not_raise_the_low_end():
    left_s, true_s = forecast(run(lambda n: 300 if n == 200 else 0.2), 0.05)
    assert left_s.low < true_s


def test_a_slowdown_that_no_early_look_shows_is_within_the_interval():
    left_s, true_s = forecast(run(lambda n: 0.2 if n < 2000 else 0.4), 0.05)
    assert left_s.value < true_s < left_s.high


def test_the_interval_narrows_as_the_run_goes():
    early, late = (forecast(run(lambda n: 0.2), share)[0] for share in (0.05, 0.8))
    assert late.high / late.low < 1.4 < early.high / early.low


def test_pauses_are_told_from_steps():
    assert pace_of(run(lambda n: 30 if n % 1000 == 0 else 0.2, 5500)).paused_s == pytest.approx(150, rel=0.15)


@given(st.lists(st.tuples(st.floats(0, 1e5), st.integers(0, 10**6)), max_size=120))
def test_any_progress_gives_an_ordered_interval_or_nothing(gaps):
    points = [(1.8e9, 0)]
    for seconds, steps in gaps:
        points.append((points[-1][0] + seconds, points[-1][1] + steps))
    if pace := pace_of(points):
        left_s = time_left(pace, 1000)
        assert 0 < left_s.low <= left_s.value <= left_s.high
