"""`spredict metrics` and the alert rules, judged by Prometheus's own promtool."""

import os
import re
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from slurm_predict import __version__
from slurm_predict.limit.service_files import save_status
from slurm_predict.records.accounted_job import AccountedJob
from slurm_predict.records.decisions import Decision, DecisionOutcome, ServiceStatus
from slurm_predict.records.interval import Interval
from slurm_predict.resources import shipped
from slurm_predict.service.checkup import check_service
from slurm_predict.service.guard import UNSEEN
from slurm_predict.service.metrics import Tally, metrics_text
from tests.service.support import open_site, write_settings
from tests.support.needs import need


def samples(text):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {" ".join((s.name.removeprefix("spredict_"), *s.labels.values())): s.value for s in found}


def tally():
    said = Decision("0" * 12, 0, "ada", "fill", source="sweep", applied=True, limit_s=600, otherwise_s=3600)
    said = replace(said, runtime_s=Interval(110, 90, 120), energy_j=Interval(30, 30, 30), energy_scope="gpu")
    counts = Tally()
    counts.count_limit(said)
    for job in (
        AccountedJob("1", "COMPLETED", "ada", elapsed_s=100, energy_j=70),
        AccountedJob("2", "TIMEOUT", "ada", elapsed_s=600, time_limit_s=600),
    ):
        counts.count_outcome(DecisionOutcome(said, (job,)), {"1": 20})
    return counts.text()


@pytest.fixture
def door(box):
    """The socket of a service on this host."""
    write_settings(box, box.root / "s.sock", guard=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(box.root / "s.sock"))
        listener.listen()
        yield listener


def seen(box, later_s=0, **status):
    """The metrics, and the subjects of doctor's faults."""
    site, now = open_site(box.site), time.time()
    if status:
        ours = ServiceStatus(now, socket.gethostname(), __version__, socket=str(box.root / "s.sock"))
        save_status(site.places, replace(ours, started=now, **status))
    config = {"JobSubmitPlugins": "lua"}
    faults = [f.subject for f in check_service(site, config, now + later_s) if f.state == "fault"]
    return samples(metrics_text(site, now + later_s)), faults


def test_ended_jobs_are_counted_by_source_and_name_nobody():
    found = samples(text := tally())
    assert (found["timeouts_total"], found["limits_total shortened"]) == (1, 1)
    assert (found["energy_joules_total gpu"], found["energy_joules_total node"]) == (20, 70)
    assert found["error_ratio_sum runtime sweep"] == pytest.approx(0.1)
    assert found["error_ratio_sum energy sweep"] == pytest.approx(0.5)
    assert found["runtimes_in_interval_total sweep"] == 1
    assert "ada" not in text


@pytest.mark.parametrize("status", [{}, {"running": False}, {"answering": False, "guard_fault": UNSEEN}])
def test_a_service_that_has_only_just_started_has_no_fault(box, door, status):
    metrics, faults = seen(box, **status)
    assert (metrics["service_up"], metrics["faults guard"], faults) == (1, 0, [])


def test_a_killed_service_shows_at_once_and_a_hung_one_soon(box, door):
    assert seen(box, asked=1)[0]["service_up"] == 1
    metrics, faults = seen(box, later_s=130)
    assert (metrics["service_up"], metrics["service_listening"], faults) == (0, 1, ["service"])
    door.close()
    metrics, faults = seen(box)
    assert (metrics["service_up"], metrics["faults service"], faults) == (0, 1, ["service"])


@pytest.mark.parametrize(("blocks", "inodes"), [(0, 99), (9999, 0)])
def test_a_full_disk_shows_at_once(box, door, monkeypatch, blocks, inodes):
    full = os.statvfs_result((4096, 4096, 10**6, blocks, blocks, 1000, inodes, inodes, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: full)
    metrics, faults = seen(box, asked=1)
    assert (metrics["service_up"], metrics["faults disk"], metrics["data_free_bytes"]) == (1, 1, 0)
    assert faults == ["disk"]


def test_tightening_without_protection_shows(box):
    write_settings(box, box.root / "s.sock", mode="tighten")
    assert seen(box, has_soft_limits=False)[0]["unprotected_tightening"] == 1
    assert seen(box, has_soft_limits=True)[0]["unprotected_tightening"] == 0


def test_promtool_accepts_the_text_and_the_alerts_fire_on_it(box, door):
    need("promtool")
    seen(box, counters=tally())
    box.run("metrics", "--output", "spredict.prom")
    text, rules = (box.work / "spredict.prom").read_text(), shipped("plugins", "alerts.yml").read_text()
    box.command("promtool", "check", "metrics", stdin=text)
    assert {name for name in re.findall(r"spredict_\w+", rules) if f"\n{name}" not in text} == set()
    box.command("promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml"))
