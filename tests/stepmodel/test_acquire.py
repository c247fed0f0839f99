from dataclasses import replace

from slurm_predict.stepmodel.fit.acquire import advise, coarse_grid, next_points
from slurm_predict.stepmodel.fit.evaluation import evaluate
from slurm_predict.stepmodel.measurement import Point
from tests.stepmodel.simulated import CATALOG, fitted, grid, measure, sized, time_error, truth

FULL = grid(["alpha", "beta"], ["V100", "A40"], (4, 8, 16, 32, 64, 128, 256, 512), (1, 0.85, 0.7, 0.55, 0.4))


def test_the_coarse_grid_spans_each_axis_and_reaches_every_series_first():
    chosen = coarse_grid(FULL)
    assert len({(point.workload, point.gpu) for point in chosen[:4]}) == 4
    first = [(p.batch_per_gpu, p.power_limit_w) for p in chosen if (p.workload, p.gpu) == ("alpha", "V100")]
    assert sorted(first) == [(4, 300), (64, 120), (64, 300), (512, 300)]


def test_the_coarse_grid_starts_from_one_gpu_and_no_power_limit():
    points = [Point("w", "V100", 8, gpus=n, power_limit_w=w) for n in (4, 2, 1) for w in (100, 200, None)]
    assert [(p.gpus, p.power_limit_w) for p in coarse_grid(points)] == [(1, None), (1, 100), (4, None)]


def test_with_nothing_measured_or_nothing_left_there_is_no_estimate():
    advice = next_points([], FULL, CATALOG, 3)
    assert (advice.points, advice.error) == (tuple(coarse_grid(FULL)[:3]), None)
    assert next_points(measure(FULL[:3]), [], CATALOG, 3).points == ()


def test_the_chosen_points_lower_the_real_and_the_expected_error():
    first = coarse_grid(FULL)
    advice = next_points(measure(first), [p for p in FULL if p not in first], CATALOG, 16)
    second = [*first, *advice.points]
    rest = [point for point in FULL if point not in second]
    assert len(rest) == len(FULL) - len(first) - 16
    assert next_points(measure(second), rest, CATALOG, 1).error < advice.error
    before, after = (time_error(fitted(measure(found)), list(map(truth, rest))) for found in (first, second))
    assert after < min(before, 0.04)


def test_what_is_unknown_comes_first_and_twins_are_not_both_chosen(swept):
    near, far, unknown = Point("alpha", "V100", 33), Point("alpha", "V100", 4096), Point("new", "V100", 8)
    chosen = advise(
        swept, [near, far, replace(far, batch_per_gpu=4097), unknown, replace(far, gpu="A40")], 3
    ).points
    assert chosen[0] == unknown
    assert {(point.gpu, point.batch_per_gpu > 4000) for point in chosen[1:]} == {
        ("V100", True),
        ("A40", True),
    }


def test_evaluation_scores_each_kind_of_hold_out_that_the_site_allows():
    swept = [p for p in grid(shares=(1, 0.7, 0.4)) if (p.workload, p.gpu) != ("gamma", "A40")]
    rows = [*measure(swept), *(sized(number) for number in range(6))]
    found = evaluate(rows, CATALOG, (), 5, lambda done, total: None)
    scores = {score.held_out: score for score in found.scores}
    assert list(scores) == [
        "inner values of batch_per_gpu",
        "inner values of power_limit_w",
        "the largest batch",
        "a GPU type seen in one run",
        "a GPU type not run on",
        "a whole workload",
    ]
    inner = scores["inner values of batch_per_gpu"]
    assert (inner.rows, inner.unanswered) == (8 * 4 * 3, 0)
    assert 0.5 < inner.time_error < 4 < 15 < inner.xgboost_time_error
    assert inner.energy_error < inner.xgboost_energy_error
    assert scores["a whole workload"].energy_error is None
    proposed = [suggestion.point for suggestion in found.measure_next]
    assert len(proposed) == 5
    assert not any(point == row.point for point in proposed for row in rows)
