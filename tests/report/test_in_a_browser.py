import os
import shutil

import pytest

from slurm_predict.limit.service_files import add_outcomes
from slurm_predict.predict.question import Site
from slurm_predict.report.html import render, save
from slurm_predict.report.job_page import job_page
from slurm_predict.report.site_page import site_page
from slurm_predict.report.sweep_page import sweep_page
from slurm_predict.stepmodel.measurement_files import add_measurements
from tests.report import evidence
from tests.report.evidence import HOSTILE, NOW
from tests.support.needs import need

# Whatever is wrong with the layout, in words.
FAULTS = """() => {
  const faults = [], box = element => element.getBoundingClientRect();
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const svg of document.querySelectorAll("svg")) {
    const frame = box(svg), texts = [...svg.querySelectorAll("text")];
    if (frame.width < 280 || frame.height < 30 || texts.length < 3) faults.push("a chart is empty");
    for (const text of texts)
      if (box(text).left < frame.left - 4 || box(text).right > frame.right + 4)
        faults.push(`cut: ${text.textContent}`);
  }
  const ids = [...document.querySelectorAll("[id]")].map(element => element.id);
  if (new Set(ids).size < ids.length) faults.push("an id is used twice");
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def job(site):
    evidence.meter(site)
    evidence.note(site, HOSTILE)
    return job_page(site, "7", NOW)


def sweep(site):
    add_measurements(
        site.places, list(evidence.measurements(HOSTILE.replace("\x1b", ""), ["A100", "<b>x</b>"]))
    )
    return sweep_page(site, None)


def whole_site(site):
    add_outcomes(site.places, evidence.series_of_jobs(1, 1.4, account=HOSTILE, workload=HOSTILE, node_j=9e6))
    return site_page(site, NOW, 90)


@pytest.mark.parametrize(("make", "charts"), [(job, 6), (sweep, 8), (whole_site, 7)])
def test_a_report_stands_alone_and_users_text_stays_text(browser, site, tmp_path, make, charts):
    html = render(make(site))
    assert "\x1b" not in html
    save(tmp_path / "report.html", html, private=True)
    tab, events = browser.new_page(), []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))
    tab.goto((tmp_path / "report.html").as_uri())
    assert events == [tab.url]
    assert tab.locator("figure svg").count() == charts
    assert tab.locator("script, img, b").count() == 0
    assert "</svg><script>alert(1)</script>" in tab.inner_text("body")
    for width in (1280, 390):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate(FAULTS) == []


def test_the_site_report_is_for_its_writer_only(box):
    whole_site(Site.open(box.env))
    assert box.run("report", "--days=36500").stdout == "spredict-site.html\n"
    assert (box.work / "spredict-site.html").stat().st_mode & 0o777 == 0o600
    assert "both want stdout" in box.refused("report", "site", "--days=36500", "--json", "-o", "-")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        save(tmp_path / "pipe", "<html>", private=False)
        assert pipe.read() == "<html>"
