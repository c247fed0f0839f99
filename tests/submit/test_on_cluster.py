"""What Slurm itself makes of a submission."""

import re
import shutil
import sys

import pytest

from slurm_predict.units import parse_duration
from tests.support.swept import RUNTIME_S, SCRIPT

HOUR = 3600


@pytest.fixture
def submit(swept, cluster):
    """The limit in seconds and the comment of a held job."""

    def held(*args, **how):
        job_id = swept.run("submit", "--parsable", "--hold", *args, **how).stdout.strip()
        limit, comment = cluster.queued(job_id, "%l %k").splitlines()[0].split(" ", 1)
        return parse_duration(limit), comment

    return held


def test_a_file_standard_input_and_wrap_get_the_same_limit(submit):
    limit, comment = submit("--comment", "it's $mine", "train.sh")
    assert 1.5 * RUNTIME_S < limit < 4 * HOUR
    assert comment.startswith("it's $mine spredict:v=1,source=sweep,runtime_s=")
    assert submit(stdin=SCRIPT)[0] == limit
    assert submit("-pgpu", "--gres", "gpu:v100:1", "--wrap", SCRIPT.splitlines()[-1])[0] == limit
    assert submit("--gres=gpu:1", "train.sh")[0] == limit
    assert submit("--gres=gpu:a100:1", "train.sh")[0] < 0.6 * limit


@pytest.mark.parametrize("directive", ["#SBATCH -t 20:00:00", "#PBS -l walltime=20:00:00", "#BSUB -W 1200"])
def test_a_limit_in_the_script_stands(submit, directive):
    assert submit(stdin=SCRIPT.replace("python", f"{directive}\npython"))[0] == 20 * HOUR


def test_policies(submit, swept):
    filled = submit("train.sh")[0]
    assert submit("train.sh", env={"SBATCH_TIMELIMIT": "1200"})[0] == 20 * HOUR
    assert submit("--policy", "advise", "train.sh")[0] == 4 * HOUR
    swept.write(swept.config / "settings.toml", "policy = 'tighten'")
    assert submit("-t", "20:00:00", "train.sh")[0] == filled
    assert submit("-t", "30", "train.sh")[0] == 1800


def test_the_comment_is_left_alone_when_full_or_turned_off(submit, swept):
    assert submit("--comment", "x" * 1000, "train.sh")[1] == "x" * 1000
    swept.write(swept.site / "site.toml", "annotate = false")
    assert submit("train.sh")[1] == "(null)"


def test_a_heterogeneous_job_is_left_alone(swept, cluster):
    done = swept.run("submit", "--dry-run", "-n1", ":", "-n1", "-p", "cpu", "train.sh")
    assert done.stdout == "sbatch -n1 : -n1 -p cpu train.sh\n"


def test_a_job_with_a_deadline_is_not_cancelled_for_waiting(swept, cluster):
    job_id = swept.run(
        "submit", "--parsable", "-H", "--policy=tighten", "--deadline=now+9hours", "train.sh"
    ).stdout.strip()
    assert "TimeMin=00:01:00" in cluster.run("scontrol", "show", "job", job_id)


def test_a_refusal_is_passed_on(swept, cluster):
    assert "nvalid partition" in swept.refused("submit", "-p", "nowhere", "train.sh")


def test_a_loop_of_submissions_makes_a_fixed_number_of_queries(swept, cluster):
    for name in ("sinfo", "scontrol", "sacct", "sacctmgr", "squeue"):
        swept.write(
            f"bin/{name}", f'#!/bin/sh\necho {name} >> asked\nexec {shutil.which(name)} "$@"\n'
        ).chmod(0o755)
    loop = (
        "from slurm_predict import api; print(*(api.submit(['-H', 'train.sh']).job_id for _ in range(100)))"
    )
    ids = swept.command(sys.executable, "-c", loop, env={"PATH": f"bin:{swept.env['PATH']}"}).stdout.split()
    assert sorted(cluster.run("squeue", "-h", "-o", "%i").split()) == sorted(ids)
    assert len(ids) == 100
    assert len((swept.work / "asked").read_text().split()) <= 6


@pytest.mark.parametrize("version", ["22.05.8", "24.11.5"])
def test_a_soft_limit_is_used_only_where_slurm_knows_it(swept, cluster, version):
    """The test cluster's own release has none, so its description is changed."""
    edit = (
        f"s/^SchedulerParameters.*/&,time_min_as_soft_limit/; s/^SLURM_VERSION.*/SLURM_VERSION = {version}/"
    )
    swept.write("bin/scontrol", f'#!/bin/sh\n{shutil.which("scontrol")} "$@" | sed "{edit}"\n').chmod(0o755)
    swept.env["PATH"] = f"{swept.work}/bin:{swept.env['PATH']}"

    def limits(*options):
        job_id = swept.run("submit", "--parsable", "-H", *options, "train.sh").stdout.strip()
        return re.search(
            r"TimeLimit=(\S+) TimeMin=(\S+)", cluster.run("scontrol", "show", "job", job_id)
        ).groups()

    limit, soft = limits()
    if version < "23.11":
        assert soft == "N/A"
        return
    assert limit == "04:00:00"
    assert parse_duration(soft) == pytest.approx(1.25 * RUNTIME_S, rel=0.05)
    assert limits("--time-min=30")[1] == "00:30:00"
    maintenance = (
        "reservation=works",
        "start=now+5hours",
        "duration=60",
        "user=root",
        "nodes=ALL",
        "flags=MAINT",
    )
    cluster.run("scontrol", "create", *maintenance)
    try:
        shutil.rmtree(swept.state / "cache")
        assert limits()[1] == "N/A"
    finally:
        cluster.run("scontrol", "delete", "reservation=works")
