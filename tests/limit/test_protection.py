"""No protection, no shortening: what a real Slurm is given for a job that needs less than the default."""

import os
import time

import pytest

from slurm_predict.limit.protection import NO_WATCHER, Setback, note_setback, note_working_watcher
from slurm_predict.limit.service_files import save_status
from slurm_predict.records.decisions import ServiceStatus
from slurm_predict.site.places import locate
from tests.support.swept import SCRIPT

DEFAULT = "4:00:00"


def given(box, cluster, *options):
    done = box.run("submit", "--parsable", "--hold", *options, "train.sh")
    return cluster.queued(done.stdout.strip(), "%l"), done.stderr


def test_a_watched_job_is_shortened_and_told_what_protects_it(swept, cluster):
    limit, said = given(swept, cluster)
    assert limit != DEFAULT
    assert "it is restarted with a longer limit" in said
    assert swept.json("predict", "--json", "train.sh")["protection"] == "rescue"


@pytest.mark.parametrize(
    ("options", "line", "why"),
    [
        (["--no-requeue"], "", "it has --no-requeue"),
        (["--no-record"], "", "the watcher is turned off"),
        (["--set", "rescue=off"], "", "rescue is turned off"),
        ([], "#SBATCH --no-requeue", "it has --no-requeue"),
        (["--set", "trainings=1"], "set -e; mkdir out", "mkdir"),
        (["--deadline=now+2days"], "", "could miss its deadline"),
    ],
)
def test_an_unprotected_job_keeps_the_limit_that_it_would_have_had(swept, cluster, options, line, why):
    swept.write("train.sh", SCRIPT.replace("python", f"{line}\npython"))
    limit, said = given(swept, cluster, *options)
    assert limit == DEFAULT
    assert "advised, not set: nothing would save the job" in said
    assert why in said


def test_tighten_accepts_the_risk_and_says_so(swept, cluster):
    limit, said = given(swept, cluster, "--policy=tighten", "--no-requeue")
    assert limit != DEFAULT
    assert "Slurm stops it, since it has --no-requeue" in said


def test_a_longer_limit_needs_no_protection(swept, cluster):
    found = swept.json("predict", "--json", "--no-requeue", "--set", "epochs=9", "train.sh")
    assert (found["limit_applies"], found["protection"]) == (True, None)
    assert found["limit_s"] > 4 * 3600


def test_the_guard_protects_only_while_the_service_lives(swept, cluster):
    swept.write(swept.site / "site.toml", "[service]\nguard = true\n")
    here = os.uname().nodename  # where it shows at once that nothing listens on the socket
    for age_s, host, protection in ((0, "host", "guard"), (3600, "host", None), (0, here, None)):
        status = ServiceStatus(time.time() - age_s, host, "1", socket=str(swept.root / "gone.sock"))
        save_status(locate(swept.env)[0], status)
        found = swept.json("predict", "--json", "--no-requeue", "train.sh")
        assert (found["protection"], found["limit_applies"]) == (protection, bool(protection))


def test_after_a_watcher_failed_to_start_nothing_is_shortened_until_one_has(swept, cluster):
    places = locate(swept.env)[0]
    note_setback(places, Setback("7", time.time() - 60, NO_WATCHER))
    limit, said = given(swept, cluster)
    assert limit == DEFAULT
    assert "job 7 could not have been rescued" in said
    note_working_watcher(places, time.time())
    assert given(swept, cluster)[0] != DEFAULT
