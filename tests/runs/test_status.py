"""`spredict status` and `spredict jobs`."""

import os

import pytest
from click.testing import CliRunner

from slurm_predict.cli import jobs, status
from slurm_predict.errors import SlurmError, SpredictError
from slurm_predict.measure.usage import Gpu, Metering, Progress, Span, Track
from slurm_predict.records.cluster import QueuedJob
from slurm_predict.records.estimate import Estimate
from slurm_predict.records.interval import Interval
from slurm_predict.runs.standing import statuses
from slurm_predict.site.places import meterings_folder
from slurm_predict.slurm import accounting
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.watch.metered import save_metering

HOUR = Estimate("sweep", Interval(3000, 2500, 3500), energy_j=Interval(9e5, 8e5, 1e6), energy_scope="gpu")


@pytest.fixture
def queue(monkeypatch):
    queue = []

    def queued(_, job_ids):
        wanted = set(job_ids)
        return [job for job in queue if wanted & {job.job_id, job.job_id.split("_")[0]}]

    monkeypatch.setattr(SlurmClient, "queued", queued)
    return queue


def say(desk, command, *args):
    env = dict.fromkeys(os.environ) | desk.box.env
    return CliRunner().invoke(command, args, env=env, catch_exceptions=False).output


def meter(desk, job_id, elapsed_s, steps, total, silent_s=0):
    """250 W, and steps from the 100th second."""
    start, end = desk.now - elapsed_s, desk.now
    track = Track("n1", Gpu("GPU-1", "V100"), "NVML energy counter", (Span(start, end, 250.0 * elapsed_s),))
    progress = Progress(1, total, time=start + 100), Progress(steps, total, time=end - silent_s)
    metering = Metering("a", "n1", "batch", start, end, tracks=(track,), progress=progress)
    save_metering(meterings_folder(desk.site.places, create=True) / job_id, metering)


def only(desk, job_id=None):
    (found,), _ = statuses(desk.site, SlurmClient(), job_id, desk.now)
    return found


def test_progress_time_left_and_energy(desk, queue):
    job_id = desk.submit("./train", recorded=True)
    queue.append(QueuedJob(job_id, "RUNNING", elapsed_s=600, time_limit_s=3600))
    meter(desk, job_id, 600, 1001, 4001)
    found = only(desk)
    assert (found.steps, found.left_s, found.energy_j, found.warnings) == (
        1001,
        pytest.approx(1500),
        pytest.approx(150_000),
        (),
    )
    text = say(desk, status.command, job_id)
    assert "job 100 (job.sh): running, 10 min 00 s, limit 01:00:00\n  step 1,001 of 4,001 (25%)\n" in text
    assert "energy: 0.0417 kWh (gpu)" in text


def test_it_warns_early_of_the_limit(desk, queue):
    job_id = desk.submit("./train", recorded=True)
    queue.append(QueuedJob(job_id, "RUNNING", elapsed_s=200, time_limit_s=3600))
    meter(desk, job_id, 200, 201, 20_001)
    (warning,) = only(desk).warnings
    assert "will hit its limit near step 7,00" in warning
    assert "02:49:00" in warning


def test_a_stalled_job_is_not_taken_to_advance(desk, queue):
    queue.append(QueuedJob("7", "RUNNING", elapsed_s=2000))
    meter(desk, "7", 2000, 101, 201, silent_s=1800)
    found = only(desk, "7")
    assert (found.left_s, found.warnings) == (pytest.approx(100), ("no step was seen for 30 min 00 s",))


@pytest.mark.parametrize(
    ("elapsed_s", "limit_s", "left_s", "warning"),
    [
        (1000, 3600, 2000, ""),
        (10, 1800, 2990, "will hit"),
        (10, 2700, 2990, "may hit"),
        (4000, 9000, None, "outrun"),
    ],
)
def test_an_unrecorded_job_is_judged_by_its_prediction(desk, queue, elapsed_s, limit_s, left_s, warning):
    queue.append(QueuedJob(desk.submit("./train", predicted=HOUR), "RUNNING", "", elapsed_s, limit_s))
    found = only(desk)
    assert (found.left_s, found.energy_j, bool(found.warnings)) == (left_s, None, bool(warning))
    assert warning in "".join(found.warnings)


def test_the_waiting_tasks_of_an_array_share_a_line(desk, queue):
    job_id = desk.submit("./train", "--array=0-99")
    queue += [QueuedJob(f"{job_id}_{n}", "PENDING", "Priority") for n in range(100)]
    assert say(desk, status.command) == "job 100_0 and 99 more (job.sh): pending (Priority)\n"


def test_an_ended_job_and_an_unknown_one(desk, queue):
    desk.ran("./train", 90, "FAILED")
    assert (only(desk, "100").state, only(desk, "100").elapsed_s) == ("FAILED", 90)
    assert "no job of yours" in say(desk, status.command)
    for job_id, message in (("5", "no record"), ("../x", "not a job id")):
        with pytest.raises(SpredictError, match=message):
            only(desk, job_id)


def test_jobs_shows_predicted_beside_actual(desk):
    assert "no jobs yet" in say(desk, jobs.command)
    job_id = desk.submit("./train", "-J", "\x1b[2Jmine", predicted=HOUR, recorded=True)
    meter(desk, job_id, 2400, 10, 10)
    desk.account(job_id, 2500)
    desk.now += 1
    desk.account(desk.submit("./train", predicted=HOUR), 40, "RUNNING")
    _, done, running, _, score = (" ".join(line.split()) for line in say(desk, jobs.command).splitlines())
    assert done.startswith("100 \\x1b[2Jmine ")
    assert done.endswith(
        "COMPLETED 01:00:00 sweep 50 min 00 s 41 min 40 s +20% 0.25 kWh (gpu) 0.174 kWh (gpu)"
    )
    assert running.endswith("RUNNING 01:00:00 sweep 50 min 00 s 40 s - 0.25 kWh (gpu) -")
    assert score.startswith("Scored 1 of 2: median error 20%")
    assert len(say(desk, jobs.command, "--last", "1").splitlines()) == 2


def test_jobs_lists_what_it_has_when_accounting_is_down(desk, monkeypatch):
    def down(*_, **__):
        raise SlurmError("no answer")

    desk.submit("./train")
    monkeypatch.setattr(accounting, "jobs_by_id", down)
    text = say(desk, jobs.command)
    assert "cannot tell which jobs have ended: no answer" in text
    assert "job.sh" in text
