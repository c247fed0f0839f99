"""The `probe` source, and the stored probes that it reads."""

from dataclasses import replace
from pathlib import Path

import pytest

from slurm_predict.measure.usage import Usage
from slurm_predict.predict.question import Site, question_for
from slurm_predict.predict.sources import from_sightings
from slurm_predict.records.estimate import Target
from slurm_predict.records.interval import Interval
from slurm_predict.runs.probe_record import MOST_KEPT, PROBE, Probe, ProbedPace, load_probes, save_probe
from slurm_predict.runs.signing import observe
from slurm_predict.script.command_line import load_submission
from slurm_predict.watch.hook_report import read_reports

SAMPLES = Path(__file__).parent.parent / "samples"
A100 = Target("a100", 1)
PACE = ProbedPace(120, 0.5, 8.0, Interval(1000, 900, 1200), 2000, "exact", "counted from the program's loops")


@pytest.fixture
def ask(box):
    def ask(arguments="--epochs 10", code="loss.backward()"):
        box.write("train.py", code)
        box.write("job.sh", f"#!/bin/bash\n#SBATCH --gres=gpu:1\npython train.py {arguments}\n")
        submission = load_submission(["job.sh"], cwd=box.work, env=box.env, hints=(), read_stdin=bytes)
        return question_for(submission, Site.open(box.env))

    return ask


def store(question, **fields):
    usages = {"startup_usage": Usage(20, 1000), "usage": Usage(60, 18_000, gpu_method="NVML energy counter")}
    probe = Probe(
        0, observe(question.job, A100), "overlay", startup_s=19, pace=PACE, gpu_memory_mib=9000, **usages
    )
    save_probe(question.site.places, replace(probe, **fields))
    return question


def test_time_energy_and_memory(ask):
    found = from_sightings.estimate(store(ask(), trainings=3), A100)
    assert (found.total_steps, found.total_steps_kind, found.lower_bound) == (6000, "exact", False)
    assert found.runtime_s.value == pytest.approx(3 * (19 + 1000) + 1)
    assert (found.energy_j.value, found.energy_scope) == (
        pytest.approx(3 * (19 * 50 + 1000 * 300) + 300),
        "gpu",
    )
    assert found.gpu_memory_mib.value == 9000


def test_more_epochs_are_scaled(ask):
    store(ask())
    found = from_sightings.estimate(ask("--epochs 30 --seed 5"), A100)
    assert found.runtime_s.value == pytest.approx(20 + 3000)
    assert found.total_steps == 6000


def test_edited_code_widens_the_interval_and_is_not_exact(ask):
    before = from_sightings.estimate(store(ask()), A100)
    after = from_sightings.estimate(ask(code="loss.backward()\nmore()"), A100)
    assert after.runtime_s.high > 1.2 * before.runtime_s.high
    assert after.total_steps_kind is None


def test_an_edit_that_may_have_changed_the_length_is_only_likely(ask):
    store(ask(""))
    found = from_sightings.estimate(ask("", code="loss.backward()\nmore()"), A100)
    assert found.trust == "likely"
    assert found.basis == "the probe, with train.py edited"


def test_another_gpu_or_an_unknown_setting_is_only_likely(ask):
    assert from_sightings.estimate(store(ask()), Target("v100", 1)).trust == "likely"
    assert from_sightings.estimate(ask("--epochs 10 --width 9"), A100).trust == "likely"


def test_steps_that_may_follow_make_a_lower_bound(ask):
    assert from_sightings.estimate(store(ask(), pace=replace(PACE, kind="at_least")), A100).lower_bound


def test_a_ceiling_may_end_far_sooner(ask):
    found = from_sightings.estimate(store(ask(), pace=replace(PACE, kind="at_most")), A100)
    assert not found.lower_bound
    assert found.runtime_s.low < 100 < 1000 < found.runtime_s.value


def test_the_newest_good_probe_counts_whatever_failed_or_was_damaged_since(ask, box):
    question = store(store(store(ask(), trainings=5), trainings=2, time=1), pace=None, problem="it crashed")
    [folder] = (box.state / "probes").iterdir()
    (folder / "99999999999999999999-cut.json").write_text('{"format": "pro')
    found = from_sightings.estimate(question, A100)
    assert found.total_steps == 4000
    assert "damaged" in found.warnings[0]
    assert found.warnings[1] == "the last probe failed: it crashed"


def test_probes_are_private_and_few(ask, box):
    for _ in range(MOST_KEPT + 2):
        question = store(ask())
    assert (
        len(load_probes(question.site.places, observe(question.job, A100).signature.family)[0]) == MOST_KEPT
    )
    assert (box.state / "probes").stat().st_mode & 0o077 == 0


def test_the_samples_of_version_1_still_open():
    probe = PROBE.read_record(SAMPLES / "probe-v1" / "probe.json", Probe)
    assert (probe.confinement, probe.pace.total_steps, probe.pace.kind) == ("overlay", 880, "exact")
    [report] = read_reports(SAMPLES / "hook-report-v1")
    assert (report.state, report.steps, report.forecast.total_steps) == ("finished", 12, 12)
