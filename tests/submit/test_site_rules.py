"""Under a real Slurm's rules, an ordinary user's job starts, and with all the time that it may have."""

import getpass
import json
import os
import shutil

import pytest

from slurm_predict.units import parse_duration
from tests.support.cluster import start_cluster, wait_for
from tests.support.sandbox import ORDINARY_USER
from tests.support.swept import RUNTIME_S

HOUR = 3600
USER = ORDINARY_USER if os.getuid() == 0 else getpass.getuser()
CONF = """AccountingStorageEnforce=limits,qos,safe
JobSubmitPlugins=lua
PartitionName=whole Nodes=v100-1 OverSubscribe=EXCLUSIVE DefaultTime=10 MaxTime=2-0
PartitionName=billed Nodes=v100-1 DefaultTime=10 MaxTime=2-0 TRESBillingWeights="CPU=1,Mem=0.5G,GRES/gpu=8"
PartitionName=lean Nodes=v100-1 MaxMemPerCPU=2000 DefaultTime=10 MaxTime=2-0
PartitionName=short Nodes=v100-1 DefaultTime=10 MaxTime=2:00:00
PartitionName=bynode Nodes=v100-1 DefMemPerNode=10240 DefaultTime=10 MaxTime=2-0
PartitionName=bygpu Nodes=v100-1 DefMemPerGPU=10240 DefaultTime=10 MaxTime=2-0
PartitionName=theirs Nodes=v100-1 AllowAccounts=root MaxTime=7-0
"""
# The account chooses the rule, so that one cluster stands for many sites.
PLUGIN = """
function slurm_job_submit(job)
    local asked = job.time_limit ~= slurm.NO_VAL and job.time_limit
    if job.account == "capped" and asked and asked > 11 * 60 then
        slurm.log_user("a job may ask for 11 hours at most")
        return slurm.ERROR
    elseif job.account == "floored" and asked and asked < 200 then
        return slurm.ESLURM_INVALID_TIME_LIMIT
    elseif job.account == "routed" then
        job.partition = asked and asked > 120 and "gpu" or "short"
    elseif job.account == "generous" and not asked then
        job.time_limit = 23 * 60
    elseif job.account == "filed" then
        job.qos = "seven"
    elseif job.account == "strict" and job.comment then
        slurm.log_user("comments are reserved")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end
function slurm_job_modify(change, job)
    local is_longer = change.time_limit ~= slurm.NO_VAL and change.time_limit > job.time_limit
    return job.account == "frozen" and is_longer and slurm.ESLURM_ACCESS_DENIED or slurm.SUCCESS
end
"""
QOS = {
    "six": "MaxWall=6:00:00 Flags=DenyOnLimit",
    "seven": "MaxWall=7:00:00",
    "three": "MaxWall=3:00:00",
    "memory": "MaxTRESMins=mem=3000G",
    "running": "GrpTRESRunMins=cpu=1200",
    "budget": "GrpTRESMins=gres/gpu=420",
    "twice": "MaxWall=12:00:00 UsageFactor=2 Flags=UsageFactorSafe",
    "quarter": "MaxWall=6:00:00 UsageFactor=0.25 Flags=UsageFactorSafe",
    "minutes": "MaxTRESMins=cpu=9600",
    "billing": "MaxTRESMins=billing=6000",
    "rich": "MaxTRESMins=billing=99000000",
    "one": "MaxSubmitJobsPerUser=1",
    "beyond": "MaxWall=20:00:00 Flags=PartitionTimeLimit",
}
LONG = ("--set", "epochs=10")
LONG_S = 5 * RUNTIME_S


@pytest.fixture(scope="module")
def ruled_cluster(tmp_path_factory):
    etc = tmp_path_factory.mktemp("etc")
    (etc / "job_submit.lua").write_text(PLUGIN)
    with start_cluster(CLUSTER_CONF=CONF, CLUSTER_ETC=etc) as cluster:

        def add(*words):
            cluster.run("sacctmgr", "-i", "add", *words)

        for name, limits in QOS.items():
            add("qos", name, "set", *limits.split())
        add("account", "faculty", "GrpTRESRunMins=cpu=480")
        add("account", "group", "parent=faculty")
        add("account", "five", "MaxWall=5:00:00")
        add("account", "lab,capped,floored,routed,strict,frozen,filed,generous")
        accounts = "account=lab,group,five,capped,floored,routed,strict,frozen,filed,generous"
        add("user", USER, accounts, "DefaultAccount=lab", f"qos=normal,{','.join(QOS)}")
        yield cluster


@pytest.fixture
def site(ruled_cluster, swept):
    swept.env |= ruled_cluster.env
    swept.become_ordinary()
    wait_for(lambda: swept.json("predict", "--json", "train.sh")["limit_applies"], "Slurm's facts")
    yield ruled_cluster
    ruled_cluster.cancel_all()


@pytest.fixture
def started(site, swept):
    """Submits the job, and returns the limit with which it starts."""

    def submit(*args):
        done = swept.run("submit", "--parsable", *args, "train.sh")
        job_id = done.stdout.strip()
        assert "sbatch: error" not in done.stderr
        wait_for(lambda: site.queued(job_id, "%T") != "PENDING", "the job to start", timeout_s=30)
        return parse_duration(site.queued(job_id, "%l"))

    return submit


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ("-A five", 5),
        ("-q six", 6),
        ("-A capped", 11),
        ("-A filed", 7),
        ("-q memory --mem=10G", 5),
        ("-q memory -p bynode", 5),
        ("-q memory -p bygpu", 5),
        ("-q running -c 4", 5),
        ("-A group", 8),
        ("-q budget", 7),
        ("-q twice", 6),
        ("-q minutes -p whole", 5),
        ("-q minutes -p lean --mem=64000", 5),
        ("-q billing -p billed -c 4 --mem=16G", 5),
    ],
)
def test_a_rule_that_binds_gives_the_longest_limit_that_starts(started, options, hours):
    assert started(*LONG, *options.split()) == hours * HOUR


@pytest.mark.parametrize(
    "options", ["-q quarter", "-q rich", "-p short,gpu", "-p short -A routed", "-p short -q beyond"]
)
def test_a_rule_that_does_not_bind_cuts_nothing(started, options):
    assert 1.5 * LONG_S < started(*LONG, *options.split()) < 2.5 * LONG_S


def test_a_partition_that_would_never_take_the_job_lends_it_no_time(started):
    assert started(*LONG, "-p", "short,theirs,cpu") == 2 * HOUR


def test_a_flexible_reservation_does_not_end_the_job(site, swept, started):
    made = (
        "name=course",
        "start=now",
        "duration=60",
        f"user={USER}",
        "nodes=v100-1",
        "flags=FLEX,IGNORE_JOBS",
    )
    site.run("scontrol", "create", "reservation", *(word.replace("name", "reservation") for word in made))
    shutil.rmtree(swept.state / "cache")  # Slurm's facts were cached before the reservation was made
    try:
        assert started(*LONG, "--reservation=course") > 1.5 * LONG_S
    finally:
        site.cancel_all()
        wait_for(lambda: not site.run("squeue", "-h"), "the job to leave")
        site.run("scontrol", "delete", "reservation=course")


def test_a_default_that_the_qos_forbids_is_told(site, swept):
    done = swept.run("predict", *LONG, "-q", "three", "train.sh")
    assert "so Slurm may never start it; give --time=03:00:00" in done.stdout


def test_a_plugins_own_default_is_cut_only_under_protection(site, swept, started):
    swept.run("submit", "--hold", "-A", "generous", "-p", "gpu", "--wrap=./unknown")
    assert started("-A", "generous", "-p", "gpu", "--no-requeue", *LONG) == 23 * HOUR
    found = swept.json("predict", "--json", "-A", "generous", "-p", "gpu", *LONG, "train.sh")
    assert (found["limit_applies"], found["protection"]) == (True, "rescue")
    assert LONG_S < found["limit_s"] < 23 * HOUR


def test_a_refused_shortening_leaves_the_default(started):
    assert started("-A", "floored", "--set", "epochs=1") == 4 * HOUR


def test_a_job_is_shortened_only_where_its_limit_could_be_raised_again(site, swept, started):
    assert started() == started() < 3 * HOUR
    assert started("-A", "frozen") == 4 * HOUR
    assert "lets no user raise" in swept.json("predict", "--json", "-A", "frozen", "train.sh")["limit_reason"]


def test_whatever_else_is_refused_one_job_goes_as_typed(site, swept):
    done = swept.run("submit", "--parsable", "-H", "-A", "strict", "train.sh")
    assert site.run("squeue", "-h", "-t", "PD", "-o", "%i %l %k") == f"{done.stdout.strip()} 4:00:00 (null)\n"
    assert done.stderr.endswith("(comments are reserved), so it was submitted unchanged\n")


def test_a_comment_in_json_stays_json(site, swept):
    job_id = swept.run("submit", "--parsable", "-H", '--comment={"idle": 45}', "train.sh").stdout.strip()
    assert json.loads(site.queued(job_id, "%k")) == {"idle": 45}


def test_a_probe_does_not_take_the_only_place_in_the_queue(site, swept):
    done = swept.run("submit", "--probe", "--parsable", "-H", "-q", "one", "train.sh")
    assert site.run("squeue", "-h", "-t", "PD", "-o", "%i %j") == f"{done.stdout.strip()} train.sh\n"
    assert "without a probe" in done.stderr
    assert done.stderr.count("network open") == 1


@pytest.mark.parametrize(
    ("options", "partitions"),
    [("-p gpu,all", "all"), ("-p short,gpu", "gpu"), ("-p short -q beyond", "short")],
)
def test_a_probe_sets_the_limit_that_sbatch_would_have_taken(site, swept, options, partitions):
    steps, least_s = (1_000_000, 24 * HOUR) if partitions == "all" else (150_000, 4 * HOUR)
    loop = f"for i in range(1, 60): print(f'step {{i}}/{steps}', flush=True); time.sleep(0.1)"
    swept.write("loop.py", f"import time\n{loop}\n")
    swept.write("loop.sh", "#!/bin/bash\npython loop.py\n")
    job_id = swept.run(
        "submit", "--probe", "--yes", "--parsable", "-H", *options.split(), "loop.sh"
    ).stdout.strip()
    wait_for(lambda: "spredict:" in site.queued(job_id, "%k"), "the probe's verdict")
    assert least_s < parse_duration(site.queued(job_id, "%l")) != 20 * HOUR
    assert site.queued(job_id, "%P") == partitions


def test_old_facts_stand_in_while_a_slow_controller_is_asked_for_new_ones(site, swept):
    shutil.rmtree(swept.state / "cache")
    swept.write("bin/sinfo", f'#!/bin/sh\nsleep 2\nexec {shutil.which("sinfo")} "$@"\n').chmod(0o755)
    swept.env["PATH"] = f"{swept.work}/bin:{swept.env['PATH']}"

    def predicted():
        return swept.json("predict", "--json", "train.sh")

    assert "did not answer" in predicted()["limit_reason"]
    wait_for(lambda: predicted()["limit_applies"], "the facts to arrive")
    swept.write(swept.site / "site.toml", "cache_s = 0")
    assert predicted()["limit_applies"]


def test_private_nodes_and_enforced_partition_limits(swept):
    short = "PartitionName=short Nodes=v100-1 DefaultTime=10 MaxTime=120"
    conf = f"PrivateData=nodes,reservations\nEnforcePartLimits=ALL\n{short}"
    with start_cluster(CLUSTER_CONF=conf) as cluster:
        swept.env |= cluster.env
        swept.become_ordinary()

        def limit_s(*options):
            job_id = swept.run("submit", "--parsable", "-H", *LONG, *options, "train.sh").stdout.strip()
            return parse_duration(cluster.queued(job_id, "%l"))

        assert limit_s() > 1.5 * LONG_S
        assert limit_s("-p", "short,gpu") == 2 * HOUR


def test_a_client_without_a_cluster_is_said_plainly(swept):
    reason = swept.json("predict", "--json", "train.sh", env={"SLURM_CONF": "/dev/null"})["limit_reason"]
    assert reason.endswith("this machine is not set up for a cluster")
