import sys

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.report.job_page import job_page, latest_job
from tests.report.evidence import NOW, chart, figures, meter, note, notes, table


def test_the_course_of_a_job(site):
    meter(site)
    page = job_page(site, "7", NOW)
    assert {one.label: one.y[50] for one in chart(page, "Power").series} == {
        "all GPUs": 400,
        "power limit": 500,
    }
    heat = chart(page, "Temperature")
    assert [max(one.y) for one in heat.series] == [60, 85]
    assert heat.shaded == (pytest.approx((200 / 60, 300 / 60)),)
    assert heat.shaded_label == "throttled: temperature"
    assert [one.y[50] for one in chart(page, "GPU utilisation").series] == pytest.approx([95, 95, 30])
    assert [one.y[50] for one in chart(page, "GPU memory").series] == [8, 8, 40]
    assert chart(page, "Throughput").series[0].y == pytest.approx([160] * 114)
    assert (figures(page)["Time"].value, figures(page)["Energy"].value) == ("10 min 00 s", "0.0667 kWh")
    assert "there is no prediction" in notes(page)


def test_predicted_beside_actual_even_without_a_recording(site):
    note(site)
    page = job_page(site, "7", NOW)
    assert table(page, "In numbers") == (
        ("Time", "11 min 00 s (8 min 20 s to 13 min 20 s)", "10 min 00 s", "+10%"),
        ("Energy", "0.06 kWh (0.05 kWh to 0.072 kWh)", "0.0667 kWh", "-10%"),
    )
    assert "was not recorded" in notes(page)


def test_a_timeout_has_no_error_and_scopes_are_not_mixed(site):
    note(site, state="TIMEOUT", scope="node")
    page = job_page(site, "7", NOW)
    assert [row[2:] for row in table(page, "In numbers")] == [("10 min 00 s",), (None,)]
    assert figures(page)["Time"].tone == "bad"


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ({}, "the GPU"),
        ({"memory_busy": 0.9}, "GPU memory"),
        ({"busy": 0.4}, "the host"),
        ({"busy": 0.4, "wait": 0.5}, "input"),
        ({"hot": range(600)}, "temperature"),
        ({"first": 400}, "start-up"),
    ],
)
def test_what_bounds_a_job(site, readings, verdict):
    meter(site, **readings)
    assert figures(job_page(site, "7", NOW))["Bound by"].value == verdict


def test_an_array_shows_its_longest_task_unless_one_is_named(site):
    for task, length_s in enumerate((100, 300, 200)):
        meter(site, f"7_{task}", length_s)
    meter(site, "77", 900)
    note(site)
    assert job_page(site, "7", NOW).title == "Job 7_1: train"
    assert figures(job_page(site, "7_2", NOW))["Time"].value == "3 min 20 s"


@pytest.mark.parametrize(("job_id", "message"), [("8", "nothing is recorded"), ("../7", "not a job id")])
def test_an_unknown_job_is_refused(site, job_id, message):
    with pytest.raises(SpredictError, match="no job to report"):
        latest_job(site)
    meter(site)
    with pytest.raises(SpredictError, match=message):
        job_page(site, job_id, NOW)


def test_a_really_metered_command(box, nvml):
    nvml.add()
    program = (
        "import time\nfor n in range(1, 9): time.sleep(0.2); print(f'SPREDICT_PROGRESS step={n}', flush=True)"
    )
    said = box.run("run", "--", sys.executable, "-c", program, env={"CUDA_VISIBLE_DEVICES": "0"}).stderr
    page = box.json("report", "job", "--json", "--output", "job.html")
    assert f"spredict report job {page['title'].split()[1]}" in said
    titles = [one["title"] for section in page["sections"] for one in section["charts"]]
    assert titles == ["Power", "Temperature", "GPU utilisation", "GPU memory", "Throughput"]
    assert (box.work / "job.html").read_text().count("<svg") == 5
