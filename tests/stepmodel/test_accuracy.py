"""What the model must learn, on simulated measurements."""

import math
import random
from dataclasses import replace

import pytest

from slurm_predict.stepmodel.measurement import LayerCurve, Measurement, Point
from tests.stepmodel.simulated import fitted, grid, measure, noisy, sized, time_error, truth, width

UNSEEN = grid(batches=(12, 24, 48, 96, 192), shares=(1, 0.85, 0.55))


def test_time_power_and_memory_between_the_measured_points(swept):
    rows = [truth(point) for point in UNSEEN]
    assert time_error(swept, rows) < 0.025
    for row in rows:
        found = swept.estimate(row.point)
        assert found.power_w.value == pytest.approx(row.power_w, rel=0.12)
        assert found.gpu_memory_mib.value == pytest.approx(row.gpu_memory_mib, rel=0.02)
        assert found.startup_s == pytest.approx(12, rel=0.02)
        assert found.cpu_power_w == pytest.approx(80, rel=0.02)
        assert found.data_wait_s is None


def test_the_interval_covers_most_new_measurements_and_is_not_idly_wide(swept):
    pairs = [(row.step_time_s, swept.estimate(row.point).step_time_s) for row in measure(UNSEEN, seed=1)]
    assert sum(found.low <= time_s <= found.high for time_s, found in pairs) / len(pairs) > 0.82
    assert sum(width(found) for _, found in pairs) / len(pairs) < 1.2


def test_the_interval_widens_with_distance(swept):
    widths = [width(swept.estimate(Point("alpha", "V100", b)).step_time_s) for b in (256, 512, 2048, 8192)]
    assert widths == sorted(set(widths))
    assert width(swept.estimate(Point("alpha", "V100", 256, gpus=8)).step_time_s) > 2 > widths[0]


def test_far_beyond_the_sweep_time_grows_with_the_batch(swept):
    far = truth(Point("alpha", "A40", 4096))
    assert swept.estimate(far.point).step_time_s.value == pytest.approx(far.step_time_s, rel=0.12)


@pytest.mark.parametrize("given", [[Point("alpha", "A40", 64)], []], ids=["one run", "no run"])
def test_a_workload_is_carried_to_a_gpu_that_other_workloads_ran_on(given):
    hidden = grid(["alpha"], ["A40"])
    model = fitted(measure([point for point in grid() if point not in hidden] + given))
    assert time_error(model, [truth(point) for point in hidden]) < 0.08
    assert model.estimate(hidden[0]).measured_here == bool(given)


def test_gpu_count_and_accumulation():
    def rows(*settings):
        return [
            truth(Point("alpha", "V100", b, gpus=n, grad_accum=a)) for b in (8, 32, 128) for n, a in settings
        ]

    model = fitted(noisy(rows((1, 1), (2, 1), (8, 1))))
    assert time_error(model, rows((4, 1))) < 0.07
    for row in rows((1, 4), (4, 8)):  # accumulation was not swept
        found = model.estimate(row.point).step_time_s
        assert found.low < row.step_time_s < found.high
    one, four = (model.estimate(Point("alpha", "V100", 128, gpus=n)).power_w.value for n in (1, 4))
    assert four / one == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    ("gpu", "setting", "values", "step_s"),
    [
        ("none", "cpus", (1, 2, 4, 16), lambda n: 0.1 + 1.6 / n),
        ("none", "cpu_freq_mhz", (1200, 1800, 2400, 3000), lambda mhz: 2000 / mhz),
        ("none", "node_type", ("old", "new", "newer"), {"old": 3, "new": 1.5, "newer": 1}.get),
        ("V100", "loader_workers", (0, 1, 2, 8), lambda n: max(0.2, 1 / (n + 1))),
        ("V100", "cpus", (1, 2, 4, 16), lambda n: max(0.2, 0.9 / n)),
        ("V100", "host_memory_mib", (4000, 16000, 64000), lambda mib: 0.2 if mib > 10000 else 0.7),
        ("V100", "storage", ("nfs", "local"), {"nfs": 0.9, "local": 0.2}.get),
        ("V100", "nodes", (1, 2, 4), lambda n: 0.2 + 0.1 * math.log2(n)),
        ("V100", "seq_len", (128, 512, 2048), lambda n: n / 1000 * (1 + n / 2000)),
        (
            "V100",
            "options",
            ({"compile": "on"}, {"compile": "off"}),
            lambda o: 0.2 + 0.1 * (o["compile"] == "off"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_setting_can_matter(gpu, setting, values, step_s):
    def rows(batches):
        points = ((Point("w", gpu, b, gpus=4, **{setting: v}), v) for b in batches for v in values)
        return [Measurement(p, 0.01 + step_s(v) * p.batch_per_gpu / 32) for p, v in points]

    assert time_error(fitted(noisy(rows((16, 32, 128)))), rows((64,))) < 0.06


def test_time_spent_waiting_for_data():
    waits = {"nfs": 0.3, "local": 0.0}
    rows = [
        Measurement(Point("w", "V100", b, storage=name), b / 32 * (0.2 + wait), data_wait_s=b / 32 * wait)
        for b in (16, 32, 128)
        for name, wait in waits.items()
    ]
    model = fitted(rows)
    for name, wait in waits.items():
        assert model.estimate(Point("w", "V100", 64, storage=name)).data_wait_s == pytest.approx(
            2 * wait, abs=0.06
        )


def test_one_disturbed_run_does_not_bend_its_neighbours():
    rows = measure(grid(["alpha"], ["V100"], shares=(1, 0.9, 0.8, 0.7)))
    rows[13] = replace(rows[13], step_time_s=3 * rows[13].step_time_s)
    assert (
        time_error(fitted(rows), [truth(point) for point in grid(["alpha"], ["V100"], (48, 96), [1])]) < 0.04
    )


def test_a_jump_in_step_time_lasts_beyond_it():
    def row(batch):
        return Measurement(Point("w", "V100", batch), batch * (0.004 if batch > 180 else 0.006))

    model = fitted(noisy(map(row, (16, 32, 64, 80, 120, 136, 144, 160, 208, 216)), spread=0.003))
    assert time_error(model, [row(152), row(224)]) < 0.04


def test_swept_bert_covers_a_job_without_its_head_for_masked_words():
    def bert(batch, **facts):
        return Point("bert-base-uncased", "V100", batch, seq_len=128, **facts)

    swept = {"params_m": 109.5, "gflops_per_sample": 28.5}
    model = fitted([Measurement(bert(batch, **swept), 0.004 * batch) for batch in range(8, 136, 8)])
    any_job, as_swept = (model.estimate(point).step_time_s for point in (bert(64), bert(64, **swept)))
    assert (any_job.value, any_job.high) == (as_swept.value, as_swept.high)
    assert any_job.low < 0.256 / 1.28 < as_swept.low


def test_an_unswept_workload_is_predicted_from_its_facts():
    model = fitted(noisy(sized(n, b) for n in range(0, 16, 2) for b in (16, 64)), calibrated=True)
    assert time_error(model, [sized(n) for n in range(1, 14, 2)]) < 0.08
    inside, outside = model.estimate(sized(7).point), model.estimate(sized(24).point)
    assert width(inside.step_time_s) < width(outside.step_time_s)
    assert not inside.measured_here
    assert inside.gpu_memory_mib is None
    assert model.estimate(Point("resnet50", "V100", 32)).step_time_s.value > 0.01  # facts from the catalog
    assert model.estimate(Point("nobody-knows", "V100", 32)) is None


@pytest.mark.parametrize("batches", [(8, 32, 64), (8, 16, 32, 48, 64, 96)])
def test_a_tiny_site_is_sane_and_honestly_wide(batches):
    rows = noisy((Measurement(Point("w", "none", b), 0.05 + 0.01 * b) for b in batches), spread=0.04)
    found = fitted(rows, calibrated=True).estimate(Point("w", "none", 24))
    assert found.step_time_s.value == pytest.approx(0.29, rel=0.1)
    assert 1.3 < width(found.step_time_s) < 3
    assert found.power_w is None


def test_a_single_row_is_a_model():
    found = fitted([Measurement(Point("w", "V100", 32), 0.5)], calibrated=True).estimate(
        Point("w", "V100", 64)
    )
    assert 0.5 < found.step_time_s.value <= 1.05
    assert found.step_time_s.low < 0.5 < 1 < found.step_time_s.high


@pytest.mark.parametrize("truthful", [True, False])
def test_a_layer_curve_is_used_only_if_it_predicts_the_full_runs(truthful):
    def layers_s(batch, seed):
        return 0.004 * batch * random.Random(batch + seed).uniform(0.75, 1.25)

    def row(batch):
        return Measurement(Point("w", "V100", batch), 0.03 + layers_s(batch, 0))

    dense = tuple(range(8, 65))
    curve = LayerCurve(
        Point("w", "V100", 1), dense, tuple(layers_s(b, 0 if truthful else 500) for b in dense)
    )
    full = [row(batch) for batch in (8, 16, 24, 40, 64)]
    model, smooth, others = fitted(full, [curve]), fitted(full), [row(batch) for batch in dense]
    assert ("layers" in model.estimate(others[0].point).basis) == truthful
    if truthful:
        assert time_error(model, others) < 0.03 < time_error(smooth, others)
    else:
        assert time_error(model, others) == time_error(smooth, others)


def test_the_interval_covers_single_runs_on_a_gpu_type_whose_repeats_scatter():
    def rows(batches, seed):
        steady, unsteady = (
            list(map(truth, grid(gpus=[gpu], batches=batches, shares=[1]))) for gpu in ("V100", "A40")
        )
        return noisy(steady * 7, 0.005, seed), noisy(unsteady * 7, 0.08, seed)

    steady, unsteady = rows((16, 24, 32, 48, 64, 96, 128), seed=0)
    model = fitted(steady + unsteady, calibrated=True)
    _, asked = rows((20, 40, 80), seed=1)
    pairs = [(row.step_time_s, model.estimate(row.point).step_time_s) for row in asked]
    assert sum(found.low <= time_s <= found.high for time_s, found in pairs) / len(pairs) > 0.82
    assert width(model.estimate(Point("gamma", "V100", 40)).step_time_s) < width(pairs[-2][1])
