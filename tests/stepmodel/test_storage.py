"""Stored measurements and published models: nothing is lost, and nothing unsound is used."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_predict.errors import InputError, SpredictError
from slurm_predict.learn import train_all
from slurm_predict.learn.train_all import restore_steps, train_steps
from slurm_predict.predict.question import Site
from slurm_predict.stepmodel import model_files
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.fit.document import fit_step_model
from slurm_predict.stepmodel.measurement import LayerCurve, Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_measurements, load_layer_curves, load_measurements
from tests.stepmodel.simulated import CATALOG

SAMPLES = Path(__file__).parent.parent / "samples"
POINT = Point("w", "V100", 32)


def row(step_time_s, **settings):
    return Measurement(replace(POINT, **settings), step_time_s)


def publish(places, step_time_s, now_ns=0):
    document = fit_step_model([row(step_time_s)], CATALOG)
    return model_files.publish_step_model(places, model_files.new_model_name(places, now_ns), document)


def in_force(places):
    return round(StepModel(model_files.load_step_model(places), CATALOG).estimate(POINT).step_time_s.value, 2)


def test_rows_are_stored_once_however_they_arrive(places):
    first, second = row(1, power_limit_w=250), row(2.0, options={"a": "1", "b": "2"})
    assert add_measurements(places, [first, first]) == 1
    assert add_measurements(places, [second, row(1.0, power_limit_w=250.0)]) == 1
    assert add_measurements(places, [row(2.0, options={"b": "2", "a": "1"})]) == 0
    assert sorted(load_measurements(places), key=lambda found: found.step_time_s) == [first, second]


@pytest.mark.parametrize("damage", [b"", b'{"format":"measurements","version":1,"data":[{"point":3}]}'])
def test_a_damaged_file_hides_no_other_and_importing_again_mends_it(places, damage):
    add_measurements(places, [row(1.0)])
    (path,) = (places.data / "measurements").iterdir()
    add_measurements(places, [row(2.0)])
    path.write_bytes(damage)
    left_out = []
    assert "from 1 measurements" in train_steps(places, CATALOG, on_damage=left_out.append)
    assert in_force(places) == 2
    assert path.name in str(left_out.pop())
    assert add_measurements(places, [row(1.0)]) == 1
    train_steps(places, CATALOG, on_damage=left_out.append)
    assert left_out == []


def test_restoring_steps_back_past_damaged_models_and_stops_at_the_first(places):
    paths = [publish(places, step_time_s) for step_time_s in (1, 2, 3, 4)]
    assert in_force(places) == 4
    paths[2].write_bytes(paths[2].read_bytes().replace(b"V100", b"V101"))
    assert restore_steps(places, CATALOG)
    assert in_force(places) == 2
    assert restore_steps(places, CATALOG)
    assert restore_steps(places, CATALOG) is None
    assert in_force(places) == 1


def test_old_models_are_pruned_but_an_open_one_stays_readable(places):
    publish(places, 1, now_ns=10**19)  # from a machine whose clock is ahead
    opened = model_files.load_step_model(places)
    for _ in range(model_files.KEPT):
        publish(places, 2)
    assert len(model_files.step_model_files(places)) == model_files.KEPT
    assert not opened.path.exists()
    assert StepModel(opened, CATALOG).estimate(POINT).step_time_s.value == pytest.approx(1, rel=0.01)
    assert in_force(places) == 2


def test_a_slow_training_does_not_replace_one_that_saw_more(places):
    early = model_files.new_model_name(places, 100)
    publish(places, 2, now_ns=200)
    model_files.publish_step_model(places, early, fit_step_model([row(1)], CATALOG))
    assert in_force(places) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b'"version":1', b'"version":2'), "newer spredict"),
        (lambda data: data[:-20], "cut short"),
        (lambda data: data[:20], "damaged"),
        (lambda data: b"\0damaged", "damaged"),
        (lambda data: data.replace(b'"batch":[32]', b'"batch":[33]'), "checksum"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(places, change, message):
    path = publish(places, 1)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        in_force(places)


@pytest.mark.parametrize("effects", [{"": {"level": 1.0}}, {"": {"renamed": 1.0}}])
def test_a_model_that_fails_its_self_check_is_refused(effects):
    document = fit_step_model([row(1)], CATALOG)
    document["gpu workload w"]["effects"]["step_time_s"] = effects
    with pytest.raises(SpredictError, match="self-check"):
        StepModel(document, CATALOG)


def test_one_question_reads_little_of_a_large_model(places, monkeypatch):
    sections = {f"section {number}": [number] * 500 for number in range(1000)}
    path = model_files.publish_step_model(places, "1", sections)
    sizes, pread = [], model_files.os.pread
    monkeypatch.setattr(
        model_files.os, "pread", lambda fd, size, at: sizes.append(size) or pread(fd, size, at)
    )
    stored = model_files.load_step_model(places)
    assert (stored["section 7"], stored.get("absent")) == ([7] * 500, None)
    assert sum(sizes) < path.stat().st_size / 25
    assert dict(stored) == sections


def test_the_samples_of_format_1_open(places):
    for name in ("measurements", "layer-curves", "step-model"):
        shutil.copytree(SAMPLES / f"{name}-v1", places.data, dirs_exist_ok=True)
    point = Point("sample", "V100", 16, precision="fp16", power_limit_w=250, options={"note": "simulated"})
    assert load_measurements(places) == [Measurement(point, 0.25, 9.5, 210.0, 80.0, 4000.0, 0.01)]
    assert load_layer_curves(places) == [LayerCurve(point, (8, 16), (0.1, 0.2))]
    model = StepModel(model_files.load_step_model(places), CATALOG)
    found = model.estimate(Point("alpha", "V100", 48, power_limit_w=200))
    assert (found.step_time_s.value, found.step_time_s.high, found.power_w.value) == pytest.approx(
        (0.102841, 0.117501, 198.612), rel=1e-4
    )
    facts = Point("other", "V100", 32, params_m=20, gflops_per_sample=4, activations_m=15)
    assert model.estimate(facts).step_time_s.value == pytest.approx(0.0752047, rel=1e-4)


def test_a_part_that_cannot_be_published_does_not_stop_the_others(box, places, monkeypatch):
    add_measurements(places, [row(1.0)])
    (places.data / "models").write_text("in the way")
    monkeypatch.setattr(train_all, "train_sweep_factor", lambda *_: "sweep factor 1.2")
    found = train_all.train_site(Site.open(box.env), 0, lambda done, total: None)
    assert found.done == {"factor": "sweep factor 1.2"}
    assert "Not a directory" in found.failures[0]
