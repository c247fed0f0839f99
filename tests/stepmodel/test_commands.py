import csv
import io
import shutil
import sys

import pytest

from slurm_predict.learn.train_all import train_steps
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_measurements, load_measurements
from tests.stepmodel.simulated import CATALOG, as_csv, grid, measure, truth

ROWS = measure(grid(["alpha"], ["V100"], shares=[1]))
ASKED = "id,workload,gpu,batch_per_gpu\n2,alpha,v100,96\n1,=evil(),v100,8\n"


def test_import_train_query_and_restore(box):
    table, asked = box.write("table.csv", as_csv(ROWS)), box.write("asked.csv", ASKED)
    assert "Added 6 of 6" in box.run("import", "measurements", table).stdout
    assert box.json("import", "measurements", "--json", table) == {"rows": 6, "added": 0}
    assert "6 measurements of 1 workload on V100" in box.run("train").stdout

    done = box.run("query", asked)
    known, unknown = csv.DictReader(io.StringIO(done.stdout))
    true = truth(Point("alpha", "V100", 96))
    assert known["id"] == "2"
    assert float(known["step_time_low_s"]) < true.step_time_s < float(known["step_time_high_s"])
    for column in ("step_time_s", "startup_s", "power_w", "cpu_power_w", "gpu_memory_mib"):
        assert float(known[column]) == pytest.approx(getattr(true, column), rel=0.05)
    assert (unknown["workload"], unknown["step_time_s"]) == ("'=evil()", "")
    assert "1 of 2 rows have no answer" in done.stderr

    box.run(
        "import",
        "measurements",
        box.write("more.csv", as_csv([Measurement(Point("=evil()", "V100", 8), 2.0)])),
    )
    assert list(box.json("train", "--json")["done"]) == ["steps"]
    assert box.json("query", "--json", asked)[1]["step_time_s"] == pytest.approx(2, rel=0.02)
    assert "restored the step model" in box.run("train", "--restore").stdout
    assert box.run("query", asked).stdout == done.stdout
    assert "no earlier model" in box.refused("train", "--restore")
    shutil.rmtree(box.site / "measurements")
    assert "step model stays in force until you remove" in box.run("train", check=False).stderr


def test_one_bad_row_in_any_file_stores_nothing(box, places):
    good, bad = box.write("good.csv", as_csv(ROWS)), box.write("bad.csv", as_csv(ROWS).replace("256", "-256"))
    assert "bad.csv, line 7: batch_per_gpu is -256" in box.refused("import", "measurements", good, bad)
    assert load_measurements(places) == []
    assert "absent.csv: No such file" in box.refused("import", "measurements", "absent.csv")


def test_an_empty_site_says_what_to_do(box):
    assert "nothing to train on yet" in box.run("train").stderr
    assert "no measurements" in box.refused("evaluate")
    done = box.run("query", box.write("asked.csv", ASKED))
    assert done.stdout.splitlines()[1] == "2,alpha,v100,96,,,,,,,,"
    assert "no model yet" in done.stderr


def test_evaluate_prints_errors_and_proposals(box, places):
    add_measurements(places, ROWS)
    errors, proposals = box.run("evaluate", "--suggest", "2").stdout.split("Worth measuring next:\n")
    assert "Plain XGBoost" in errors
    assert "inner values of batch_per_gpu" in errors
    assert [line.split()[:2] for line in proposals.splitlines()] == [
        ["workload", "gpu"],
        *[["alpha", "V100"]] * 2,
    ]
    assert not (box.site / "models").exists()


def test_evaluate_shows_what_each_stage_adds_between_gpu_types(box, places):
    add_measurements(places, measure(grid(["alpha", "gamma"], ["V100", "A40"], (16, 128), [1])))
    table = box.run("evaluate", "--suggest", "0").stdout.split("With XGBoost")[1]
    quantity, datasheets, sweep, _, used = table.splitlines()[1].split()
    assert (quantity, used) == ("step_time_s", "sweep")
    assert float(sweep) < float(datasheets)
    assert "For step_time_s between GPU types, the trees add nothing, and are not used." in table


def test_answering_needs_only_the_standard_library(box, places):
    add_measurements(places, ROWS)
    train_steps(places, CATALOG)
    done = box.command(
        sys.executable, "-X", "importtime", "-m", "slurm_predict", "query", box.write("asked.csv", ASKED)
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "slurm_predict.stepmodel.answering" in imported
    assert not imported & {"numpy", "scipy", "pandas", "xgboost"}
