import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict import units
from slurm_predict.hostlist import expand
from slurm_predict.records.interval import Interval


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("720", 43200), ("45:00", 2700), ("30:5:00", 108300), ("1-6", 108000), ("0-12:30", 45000),
     ("1-02:03:04", 93784), ("UNLIMITED", math.inf)],
)  # fmt: skip
def test_every_form_of_duration(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "1h", "1:2:3:4", "1.5", "Partition_Limit", "\u0661"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        units.parse_duration(text)


@given(st.integers(0, 10**9))
def test_slurm_durations_read_back(seconds):
    assert units.parse_duration(units.slurm_duration(seconds)) == seconds


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.25, "0.25 s"),
        (125, "2 min 05 s"),
        (3599.7, "1 h 00 min"),
        (21900, "6 h 05 min"),
        (270000, "3 d 3 h"),
    ],
)
def test_durations_for_people(seconds, text):
    assert units.format_duration(seconds) == text


def test_energy_and_sizes():
    assert [units.format_energy(j) for j in (4.81e6, 3600, 3.6e10)] == ["1.34 kWh", "1 Wh", "10,000 kWh"]
    assert [units.parse_mib(text) for text in ("4000", "64G", "1.5T", "512K")] == [4000, 65536, 1572864, 0.5]


def test_host_lists():
    assert expand("gpu[08-10,3],cpu1") == ("gpu08", "gpu09", "gpu10", "gpu3", "cpu1")
    assert expand("r[1-2]n[1-2]") == ("r1n1", "r1n2", "r2n1", "r2n2")
    assert expand("") == ()


@pytest.mark.parametrize("text", ["n[1-", "n[a]", "n[1-99999999999]"])
def test_bad_host_lists(text):
    with pytest.raises(ValueError):
        expand(text)


def test_the_upper_bound_grows_as_the_risk_falls():
    interval = Interval(100, 90, 120)
    assert interval.upper(0.05) == pytest.approx(120)
    assert interval.upper(0.5) == pytest.approx(100)
    assert 130 < interval.upper(0.01) < interval.upper(0.001)


def test_independent_errors_add_in_quadrature():
    product = Interval.around(10, math.exp(0.3)) * Interval.around(5, math.exp(0.4))
    assert (product.value, product.high) == pytest.approx((50, 50 * math.exp(0.5)))
