"""Questions as real jobs ask them: with other names, and with settings that the measurements do not share."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.transfer import transfer
from tests.stepmodel.simulated import fitted, grid, measure, truth, width


def series(gpu, per_sample_s, workload="resnet50", **settings):
    return [Measurement(Point(workload, gpu, b, **settings), 0.01 + per_sample_s * b) for b in (16, 64, 256)]


@pytest.fixture(scope="module")
def mixed():
    volta = "Tesla V100-SXM2-32GB"
    return fitted(
        [
            *series(volta, 0.003, precision="fp32", dataset="ImageNet", node_type="volta"),
            *series(volta, 0.001, precision="fp16", dataset="ImageNet", node_type="volta"),
            *series(volta, 0.030, precision="fp64", dataset="ImageNet", node_type="volta"),
            *series("A100-SXM4-40GB", 0.0010, optimizer="sgd", options={"stages": "2"}),
            *series("A100-SXM4-40GB", 0.0020, optimizer="sgd", options={"stages": "4"}),
            *series("H100-PCIe-80GB", 0.0008, precision="bf16"),
            *series("H100-SXM5-80GB", 0.0005, precision="bf16"),
            *series("L40S", 0.002, workload="lonely", seq_len=128),
            *series("none", 0.05, workload="lstm", node_type="xeon", cpus=4),
        ]
    )


def step(model, gpu, workload="resnet50", **settings):
    return model.estimate(Point(workload, gpu, 128, **settings)).step_time_s


def test_names_are_matched_through_the_catalog(mixed):
    assert step(mixed, "v100", "ResNet-50", precision="fp16", dataset="imagenet").value == pytest.approx(
        0.138, rel=0.05
    )
    assert mixed.gpus("lstm") == ("none",)
    assert len(mixed.gpus()) == 6
    assert (mixed.gpu_of("Volta"), mixed.gpu_of("xeon")) == ("Tesla V100-SXM2-32GB", None)


def test_an_unstated_setting_spans_the_series_that_fit_but_not_fp64(mixed):
    found = step(mixed, "v100")
    assert found.value == pytest.approx(0.394, rel=0.05)
    assert found.low < 0.138 < 0.394 < found.high < 1
    assert "as if" in mixed.estimate(Point("resnet50", "v100", 128)).basis
    assert step(mixed, "v100", precision="fp64").value == pytest.approx(3.85, rel=0.05)


def test_among_many_series_the_slowest_is_never_passed_over():
    speeds = [0.001 * (9 if number == 7 else 1 + number / 20) for number in range(20)]
    model = fitted(
        [row for n, speed in enumerate(speeds) for row in series("V100", speed, options={"n": str(n)})]
    )
    found = step(model, "V100")
    assert found.low < 0.138 < 0.17 < found.value < 0.24 < 1.162 < found.high


def test_a_name_that_fits_two_cards_spans_both(mixed):
    found = step(mixed, "h100", precision="bf16")
    assert found.low < 0.074 < 0.112 < found.high


def test_a_setting_that_no_row_states_changes_only_the_interval(mixed):
    plain = step(mixed, "a100", options={"stages": "2.0"})
    stated = step(mixed, "a100", options={"stages": "2"}, precision="fp16", storage="nfs", loader_workers=4)
    assert stated.value == plain.value == pytest.approx(0.138, rel=0.05)
    assert width(stated) > width(plain)


def test_a_value_that_was_never_measured_widens_the_interval(mixed):
    known = {"options": {"stages": "4"}}
    same, other = (
        step(mixed, "a100", optimizer="sgd", **known),
        step(mixed, "a100", optimizer="lamb", **known),
    )
    assert other.value == same.value
    assert width(other) > width(same)
    assert step(mixed, "none", "lstm", node_type="epyc").high > 1.5 * step(mixed, "none", "lstm").high


def test_a_job_that_names_no_precision_may_be_slower_than_half_precision_rows(mixed):
    assert step(mixed, "H100-SXM5-80GB").high > 1.5 * step(mixed, "H100-SXM5-80GB", precision="bf16").high
    assert step(mixed, "H100-SXM5-80GB", precision="fp32").value > 0.074 * 1.3


def test_the_size_of_a_sample_scales_the_answer_or_widens_it(mixed):
    short, long = (step(mixed, "L40S", "lonely", seq_len=n) for n in (128, 512))
    assert 3 < long.value / short.value < 6
    assert step(mixed, "L40S", "lonely").high > 1.7 * short.value
    usual, large = (step(mixed, "v100", precision="fp32", input_size=n) for n in (224, 448))
    assert large.high > 4 * usual.value > 2 * usual.high


@pytest.mark.parametrize(
    "point",
    [
        Point("resnet50", "none", 32),
        Point("lstm", "v100", 32),
        Point("resnet50", "B200", 32),
        Point("resnet50", "L40S", 32),  # no workload compares that card with the others
        Point("nobody-knows", "v100", 32),
    ],
    ids=lambda point: f"{point.workload} on {point.gpu}",
)
def test_what_the_measurements_cannot_tell_is_unknown(mixed, point):
    assert mixed.estimate(point) is None


def test_no_power_limit_means_the_default(swept):
    default = swept.estimate(Point("gamma", "A100-SXM4-40GB", 128))
    assert default == swept.estimate(Point("gamma", "A100-SXM4-40GB", 128, power_limit_w=400))


def test_the_default_limit_is_the_datasheets_if_the_sweep_stayed_far_below_it():
    model = fitted(measure(grid(["gamma"], ["A40"], shares=(0.4, 0.5, 0.6))))
    assert step(model, "A40", "gamma") == step(model, "A40", "gamma", power_limit_w=300)
    assert step(model, "A40", "gamma").value < step(model, "A40", "gamma", power_limit_w=180).value


def test_transfer_of_a_swept_workload(swept):
    seen, asked = Point("alpha", "V100", 128), Point("alpha", "A100-SXM4-40GB", 64)
    time, power = transfer(swept, seen, asked)
    assert time.value == pytest.approx(truth(asked).step_time_s / truth(seen).step_time_s, rel=0.05)
    assert power.value == pytest.approx(truth(asked).power_w / truth(seen).power_w, rel=0.05)


def test_transfer_of_an_unknown_workload_spans_the_swept_ones(swept):
    seen = Point("mine", "V100", 1000)
    time, _ = transfer(swept, seen, replace(seen, gpu="a100"))
    assert time.low < 1 / 2.6 < time.value < 1
    assert transfer(swept, seen, seen)[0].high == 1
    assert transfer(swept, seen, replace(seen, gpu="nobody-knows")) is None
    assert transfer(swept, seen, replace(seen, gpu="none")) is None


def maybe(most):
    return st.none() | st.integers(1, most)


@given(
    st.builds(
        Point,
        st.just("alpha"),
        st.just("V100"),
        st.integers(1, 10**9),
        gpus=maybe(10**6),
        nodes=maybe(10**6),
        grad_accum=maybe(10**6),
        power_limit_w=maybe(5000),
        precision=st.sampled_from([None, "fp8", "fp64"]),
        seq_len=maybe(10**9),
    )
)
def test_any_question_gets_a_finite_ordered_answer(swept, point):
    found = swept.estimate(point)
    for interval in (found.step_time_s, found.power_w, found.gpu_memory_mib):
        assert 0 < interval.low < interval.value < interval.high < math.inf


def test_the_interval_allows_for_larger_samples_than_were_measured():
    model = fitted(series("T4", 0.0003, dataset="cifar100"))
    own = Point("resnet50", "T4", 64, dataset="cifar100")
    measured = model.estimate(own).step_time_s
    for alike in (replace(own, dataset="cifar10"), replace(own, input_size=32)):
        assert model.estimate(alike).step_time_s.high < 2 * measured.high
    for change in ({"dataset": "imagenet"}, {"dataset": "own"}, {"seq_len": 8192}, {"precision": "fp64"}):
        assert model.estimate(replace(own, **change)).step_time_s.high > 5 * measured.high
