import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.measure.usage import Usage
from slurm_predict.report.sweep_page import MOST_TASKS, sweep_page
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_measurements
from slurm_predict.stepmodel.model_files import step_model_files
from slurm_predict.sweep.folder import sweep_folder
from slurm_predict.sweep.points import Array, Result, Steady, SweepTrial, Timing
from tests.report.evidence import chart, figures, measurements, notes, table
from tests.support.asking import site_in, trained


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return sweep_page(trained(tmp_path_factory.mktemp("trained"), list(measurements())), None)


@pytest.mark.parametrize("what", ["Time", "GPU energy"])
@pytest.mark.parametrize("setting", ["batch size", "GPU count", "power limit"])
def test_each_node_types_points_lie_on_its_curve(page, what, setting):
    series = chart(page, f"{what} against {setting}").series
    assert [(one.label, one.style) for one in series] == [
        (g, s) for g in ("A100", "V100") for s in ("line", "points")
    ]
    for curve, dots in (series[:2], series[2:]):
        fitted = dict(zip(curve.x, curve.y, strict=True))
        assert [fitted[x] for x in dots.x] == pytest.approx(dots.y, rel=0.05)
        assert all(low <= y <= high for low, y, high in zip(curve.low, curve.y, curve.high, strict=True))


def test_points_are_per_thousand_samples_with_all_else_fixed(page):
    dots = chart(page, "Time against batch size").series[1]
    assert (dots.x, dots.detail) == ((10, 20, 40), "2 GPUs, 300 W")
    assert dots.y == pytest.approx((1.1, 0.825, 0.6875))


def test_the_frontier_holds_only_what_nothing_beats(page):
    assert [row[1] for row in table(page, "The frontier")] == [
        "batch 40, 2 GPUs, 300 W",
        "batch 40, 2 GPUs, 150 W",
        "batch 40, 1 GPU, 150 W",
    ]


def test_how_much_each_setting_matters(page, site):
    effects = {bar.label: bar.value for bar in chart(page, "Effect on time: median and quartiles").bars}
    assert effects == pytest.approx({"GPU count": 2 / 1.1, "Batch size": 1.6, "Power limit": 1.25})
    assert "unknown: CPUs, CPU frequency, Host memory, Storage" in notes(page)

    usual = {"cpus": 8, "cpu_freq_mhz": 3000, "host_memory_mib": 9000, "storage": "ssd"}
    others = [({}, 1), ({"cpus": 2}, 3), ({"cpu_freq_mhz": 1500}, 1.5), ({"host_memory_mib": 4000}, 1.1)]
    others += [({"storage": "nfs"}, 2), ({"storage": "tape", "cpus": 1}, 50)]
    add_measurements(
        site.places, [Measurement(Point("net", "A100", 8, **usual | own), s) for own, s in others]
    )
    bars = chart(sweep_page(site, None), "Effect on time: median and quartiles").bars
    expected = {"CPUs": 3, "Storage": 2, "CPU frequency": 1.5, "Host memory": 1.1}
    assert {bar.label: bar.value for bar in bars} == pytest.approx(expected)


def test_a_sweep_shows_before_it_is_collected_with_what_it_could_not_measure(site):
    folder, trials = sweep_folder(site.places, "first"), tuple(SweepTrial("net", "box", n) for n in (1, 2, 4))
    folder.save_array(Array("a", trials, Timing()))
    for task, trial in enumerate(trials[:2]):
        folder.save_result(
            "a",
            task,
            0,
            Result(trial, "measured", "n1", 0, 9, steady=Steady(1, 9, 8, 1.0, None, 1), usage=Usage(8)),
        )
    folder.save_result("a", 2, 0, Result(trials[2], "out_of_memory", "n1", 0, 9, "tried 9 GiB"))
    page = sweep_page(site, "first")
    (dots,) = chart(page, "Time against batch size").series
    assert dots.y == (1000, 500)
    assert table(page, "Points without") == (("net", "box", "4", "fp32", "out of memory", "tried 9 GiB"),)
    assert (figures(page)["Model"].value, "Energy was not measured" in notes(page)) == ("none yet", True)
    with pytest.raises(SpredictError, match="did you mean 'first'"):
        sweep_page(site, "frist")


def test_many_workloads_are_cut_short_and_can_be_chosen(site):
    with pytest.raises(SpredictError, match="no measurements"):
        sweep_page(site, None)
    add_measurements(
        site.places, [row for n in range(MOST_TASKS + 3) for row in measurements(f"net{n}", ["A100"])]
    )
    assert "3 workloads with fewer points" in notes(sweep_page(site, None))
    assert [section.title for section in sweep_page(site, None, ["Net-9"]).sections] == [
        "net9",
        "What matters",
    ]
    with pytest.raises(SpredictError, match="'net99' was not measured"):
        sweep_page(site, None, ["net99"])


def test_a_damaged_model_leaves_the_points(tmp_path):
    site = trained(tmp_path, list(measurements(gpus=["A100"]))[:3])
    step_model_files(site.places)[0].write_bytes(b"\0")
    page = sweep_page(site_in(tmp_path), None)
    assert figures(page)["Model"].value == "unusable"
    assert len(chart(page, "Time against batch size").series[0].x) == 3
