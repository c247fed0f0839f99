"""Plain sbatch on a real Slurm that has the plugin."""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from slurm_predict.history.archive import imported_until, load_jobs, note_imported
from slurm_predict.limit.service_files import load_outcomes, load_status, original_limits
from slurm_predict.service.mark import CommentMark, mark_in
from slurm_predict.service.reply import PluginReply
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.slurm.control import Control
from tests.service.support import (
    Service,
    impostor,
    open_site,
    plugin_text,
    running_service,
    script,
    train,
    write_settings,
)
from tests.support.cluster import start_cluster, wait_for
from tests.support.sandbox import Sandbox, need_other_users

GPU = "--gres=gpu:v100:1"
SITE_POLICY = """
function slurm_job_submit(job)
    if job.name == "capped" and job.time_limit ~= slurm.NO_VAL and job.time_limit > 20 then
        return slurm.ESLURM_INVALID_TIME_LIMIT
    end
    return job.name == "forbidden" and slurm.ESLURM_ACCESS_DENIED or slurm.SUCCESS
end
function slurm_job_modify(change, job)
    local longer = change.time_limit ~= slurm.NO_VAL and change.time_limit > job.time_limit
    return longer and slurm.ESLURM_ACCESS_DENIED or slurm.SUCCESS
end
"""


@contextmanager
def cluster_with_plugin(wait_s, **variables):
    """The plugin waits longer than usual, and never pauses, so that a loaded machine fails no test."""
    folder = Path(tempfile.mkdtemp(prefix="plugin-", dir="/tmp"))
    socket_path = folder / "service.sock"
    (folder / "job_submit.lua").write_text(plugin_text(socket_path, WAIT_S=wait_s, PAUSE_S=0))
    (folder / "job_submit_site.lua").write_text(SITE_POLICY)
    folder.chmod(0o755)
    try:
        with start_cluster(CLUSTER_CONF="JobSubmitPlugins=lua", CLUSTER_ETC=folder, **variables) as cluster:
            cluster.socket = socket_path
            yield cluster
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def plugged():
    with cluster_with_plugin(3) as cluster:
        yield cluster


@pytest.fixture
def slurm(plugged, box, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", plugged.env["SLURM_CONF"])
    prepare(box, plugged)
    yield plugged
    plugged.cancel_all()
    plugged.socket.unlink(missing_ok=True)


def prepare(box, cluster):
    """`python train.py` waits for the file `go`."""
    box.env |= cluster.env
    box.write(
        "train.py", "import os, time\ntime.sleep(1)\nwhile not os.path.exists('go'):\n    time.sleep(0.2)\n"
    )
    box.write("train.sh", script())
    box.become_ordinary()
    train(box.site)
    note_imported(open_site(box.site).places, time.time())  # a first import asks for months, day by day


def sbatch(box, *args, **options):
    return box.command("sbatch", "--parsable", *args, **options).stdout.strip()


def field(cluster, job_id, name):
    return cluster.run("squeue", "-h", "-t", "all", "-j", job_id, "-O", f"{name}:").strip()


def test_plain_sbatch_gets_its_limit_and_the_outcome_is_recorded(box, slurm):
    write_settings(box, slurm.socket, mode="fill", guard=True, extend_before_s=60, refresh_s=2)
    box.write("go", "")
    with running_service(box) as service:
        assert slurm.socket.stat().st_mode & 0o777 == 0o600
        done = box.command("sbatch", "--parsable", GPU, "--comment=mine", "train.sh")
        job_id = done.stdout.strip()
        assert "time limit set to 00:10:00" in done.stderr

        own = sbatch(box, "-H", GPU, "--time=2:00:00", "train.sh")
        opted_out = sbatch(box, "-H", GPU, "train.sh", env={"SPREDICT_AUTOFILL": "off"})
        mixed = sbatch(box, "-H", GPU, ":", "-n1", "train.sh")
        assert slurm.queued(own, "%l") == "2:00:00"
        assert slurm.queued(own, "%k").startswith("spredict:v=1,source=sweep")
        assert slurm.queued(opted_out, "%l %k") == "1:00:00 (null)"
        assert set(slurm.queued(mixed, "%l").split()) == {"1:00:00"}
        assert "denied" in box.command("sbatch", "-J", "forbidden", "train.sh", check=False).stderr
        inside = "squeue -h -j $SLURM_JOB_ID -O TimeLimit:/,admin_comment:"
        assert box.command("srun", GPU, "sh", "-c", inside).stdout.strip() == "1:00:00/(null)"

        [outcome] = wait_for(lambda: load_outcomes(service.places), "the outcome")
        row = slurm.accounted(job_id, "Timelimit", "Comment", "User")
        assert (row["State"], row["Timelimit"], row["User"]) == ("COMPLETED", "00:10:00", box.user)
        assert row["Comment"].startswith("mine spredict:v=1,source=sweep,runtime_s=11,energy_j=")
        decision = outcome.decision
        assert (decision.job_id, decision.user, decision.applied) == (job_id, box.user, True)
        assert (decision.limit_s, decision.otherwise_s, outcome.longest.state) == (600, 3600, "COMPLETED")
        assert original_limits(service.places, 0) == {job_id: 3600}
        counted = 'spredict_error_ratio_count{quantity="runtime",source="sweep"} 1.0'
        metrics = wait_for(lambda: counted in (text := box.run("metrics").stdout) and text, "the counts")
        assert 'spredict_limits_total{change="shortened"} 1.0' in metrics
        assert "spredict_service_up 1" in metrics
        assert box.user not in metrics

        # A new model and new settings, without a restart.
        shutil.rmtree(box.site / "measurements")
        train(box.site, slowness=100)
        write_settings(box, slurm.socket, mode="advise")
        advice = ("sbatch", "--test-only", GPU, "train.sh")
        said = wait_for(
            lambda: "suggested" in (e := box.command(*advice).stderr) and "16 min" in e and e, "it"
        )
        assert "time limit set" not in said
        wait_for(
            lambda: job_id in [job.job_id for job in load_jobs(service.places)], "the job in the history"
        )
        assert [fault for fault in service.status().faults if "reader_user" not in fault] == []
        assert service.stop() == 0
    assert "train.py" not in service.log.read_text()


def test_the_job_is_untouched_when_the_service_is_down_slow_or_answers_nonsense(box, slurm):
    jobs = [sbatch(box, "-H", GPU, "train.sh")]
    for reply in (
        None,
        b"spredict/1 14\ntime_limit=-1\0",
        os.urandom(64),
        PluginReply("spredict:v=1", 10**8 // 2),
    ):
        with impostor(slurm.socket, reply) as requests:
            jobs.append(sbatch(box, "-H", GPU, "train.sh"))
        assert len(requests) == 1
    rows = slurm.run("squeue", "-h", "-j", ",".join(jobs), "-O", "TimeLimit:/,Comment:/,admin_comment:")
    assert rows.split() == ["1:00:00/(null)/(null)"] * 5


def test_limits_come_back_for_a_reservation_on_a_stop_and_after_a_crash(box, slurm):
    write_settings(box, slurm.socket, mode="fill", guard=True, extend_before_s=60)
    with running_service(box) as service:
        running = sbatch(box, GPU, "train.sh")
        array = sbatch(box, "-H", "--array=1-9:4%2", GPU, "train.sh")
        large = sbatch(box, "-H", "--array=0-299,400-499", GPU, "train.sh")
        moved = sbatch(box, "-H", GPU, "train.sh")
        submitted = box.run("submit", "--parsable", "-H", GPU, "train.sh").stdout.strip()
        assert slurm.queued(submitted, "%k").count("spredict:") == 1
        box.command("scontrol", "update", f"JobId={array}_5", "TimeLimit=7")
        slurm.run("scontrol", "create", "PartitionName=short", "Nodes=v100-1", "MaxTime=30")
        move = ("scontrol", "update", f"JobId={moved}", "Partition=short")
        wait_for(lambda: not box.command(*move, check=False).returncode, "the move")  # Slurm may be busy
        wait_for(lambda: slurm.queued(running, "%T") == "RUNNING", "the job to start")
        assert {slurm.queued(job, "%l") for job in (running, moved, submitted)} == {"10:00"}
        service.stop(signal.SIGKILL)
    assert "spredict_service_up 0" in box.run("metrics").stdout
    assert "ended without stopping" in box.run("doctor", check=False).stdout

    with running_service(box) as service:
        assert service.status().guarded_jobs >= 5
        assert service.stop() == 0
    assert [slurm.queued(job, "%l") for job in (running, submitted, moved)] == ["1:00:00", "1:00:00", "30:00"]
    assert [slurm.queued(f"{array}_{task}", "%l") for task in (1, 5, 9)] == ["1:00:00", "7:00", "1:00:00"]
    assert slurm.queued(large, "%A %l") == f"{large} 1:00:00"  # still one record

    with running_service(box) as service:
        early = sbatch(box, "-H", GPU, "train.sh")
        assert slurm.queued(early, "%l") == "10:00"
        maintenance = ("StartTime=now+30minutes", "Duration=10", "Nodes=v100-1", "Flags=MAINT,IGNORE_JOBS")
        slurm.run("scontrol", "create", "reservation", "ReservationName=r", "Users=root", *maintenance)
        try:
            wait_for(lambda: slurm.queued(early, "%l") == "1:00:00", "the pending job's full limit")
            done = box.command("sbatch", "--parsable", "-H", GPU, "train.sh")
        finally:
            slurm.run("scontrol", "delete", "ReservationName=r")
        assert "a reservation begins" in done.stderr
        assert slurm.queued(done.stdout.strip(), "%l") == "1:00:00"
        last = wait_for(
            lambda: slurm.queued(j := sbatch(box, "-H", GPU, "train.sh"), "%l") == "10:00" and j, "it"
        )
    restored = slurm.run(
        "spredict", "serve", "--restore", executable=shutil.which("spredict", path=box.env["PATH"])
    )
    assert (restored, slurm.queued(last, "%l")) == ("", "1:00:00")


def test_the_sites_script_caps_what_a_claim_or_a_raise_can_earn(box, slurm):
    write_settings(box, slurm.socket, mode="fill", guard=True)
    box.write("long.sh", script(30_000))
    claim = {"SPREDICT_SUBMIT": "v=1,limit_s=600,otherwise_s=604800"}
    with running_service(box) as service:
        claimed = sbatch(box, "-H", "-Jcapped", "-pcpu", "-t10", "--wrap=true", env=claim)
        long = sbatch(box, "-H", "-Jcapped", GPU, "long.sh")
        assert service.stop() == 0
    assert [slurm.queued(job, "%l") for job in (claimed, long)] == ["20:00", "1:00:00"]


def test_no_limit_gets_a_job_cancelled_for_a_deadline_that_the_plugin_cannot_see(box, slurm):
    def limits(job_id):
        return re.search(
            r"TimeLimit=(\S+) TimeMin=(\S+)", slurm.run("scontrol", "show", "job", job_id)
        ).groups()

    write_settings(box, slurm.socket, mode="fill", guard=True)
    box.write("long.sh", script(30_000))
    slurm.run("scontrol", "create", "PartitionName=open", "Nodes=v100-1", "MaxTime=600")
    with running_service(box):
        due = [
            sbatch(box, where, "--deadline=now+70minutes", GPU, "long.sh") for where in ("-pall", "-popen")
        ]
        raised, filled = (sbatch(box, "-H", where, GPU, "long.sh") for where in ("-pall", "-popen"))
        limit, _ = limits(raised)
        assert "01:10:00" < limit < "02:00:00"
        wait_for(lambda: limits(raised) == limits(filled) == (limit, "N/A"), "the postponed changes")
        assert mark_in(field(slurm, filled, "admin_comment")).full_s == 36000
        wait_for(lambda: "PENDING" not in slurm.queued(",".join(due), "%T"), "the jobs to start")
        assert slurm.queued(",".join(due), "%T").split() == ["RUNNING"] * 2


def test_limits_come_back_from_a_controller_that_takes_21_s_to_list_its_queue(box, slurm):
    job_id = sbatch(box, "-H", "--time=10", "--wrap=true")
    slurm.run("scontrol", "update", f"JobId={job_id}", f"AdminComment={CommentMark('0' * 12, 600, 3600)}")
    slow = f'#!/bin/sh\nmkdir asked 2>/dev/null && sleep 21\nexec {shutil.which("squeue")} "$@"\n'
    box.write("bin/squeue", slow).chmod(0o755)
    path = f"{box.work / 'bin'}:{box.env['PATH']}"
    subprocess.run(["spredict", "serve", "--restore"], env=box.env | {"PATH": path}, cwd=box.work, check=True)
    assert ((box.work / "asked").exists(), slurm.queued(job_id, "%l")) == (True, "1:00:00")


def test_a_standby_guards_all_along_and_takes_the_records_over(box, slurm):
    write_settings(box, slurm.socket, mode="fill", guard=True)
    (box.root / "backup").mkdir()
    backup = Sandbox(box.root / "backup")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, running_service(box) as primary:
        systemd.bind(str(box.root / "notify"))
        systemd.settimeout(180)
        backup.env |= slurm.env | {"NOTIFY_SOCKET": str(box.root / "notify")}
        write_settings(backup, backup.root / "s.sock", f"data_dir = '{box.site}'", mode="fill", guard=True)
        standby = Service(backup)
        try:
            assert [systemd.recv(100) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
            assert "standing by" in standby.log.read_text()
            assert primary.status().socket == str(slurm.socket)
            job_id = sbatch(box, "-H", GPU, "train.sh")
            primary.stop(signal.SIGKILL)
            wait_for(lambda: standby.status().socket == str(backup.root / "s.sock"), "the standby")
            wait_for(lambda: standby.status().guarded_jobs == 1, "the job under its guard")
            assert "spredict_service_up 1" in box.run("metrics").stdout
        finally:
            standby.stop(signal.SIGKILL)
    assert slurm.queued(job_id, "%l") == "10:00"
    backup.run("serve", "--restore")  # as the unit does after a crash
    assert (slurm.queued(job_id, "%l"), load_status(standby.places).running) == ("1:00:00", False)


def test_the_service_gives_up_root_and_shortens_nothing_that_it_could_not_extend(box, slurm):
    need_other_users()
    imported = imported_until(open_site(box.site).places)
    other = pwd.getpwnam("daemon")  # not this cluster's SlurmUser
    write_settings(box, slurm.socket, mode="fill", guard=True, slurm_user=other.pw_name)
    for path in (box.site, *box.site.rglob("*")):
        os.chown(path, other.pw_uid, -1)
    (box.root / "closed").mkdir(mode=0o700)
    box.env["XDG_CONFIG_HOME"] = str(box.root / "closed")  # as root's home is
    with running_service(box, guard_fault="does not run as root") as service:
        wait_for(lambda: imported_until(service.places) > imported, "an import of accounting")
        assert "Uid:" + f"\t{other.pw_uid}" * 4 in Path(f"/proc/{service.process.pid}/status").read_text()
        assert slurm.socket.stat().st_uid == other.pw_uid
        connect = f"import socket; socket.socket(socket.AF_UNIX).connect({str(slurm.socket)!r})"
        assert "PermissionError" in box.command("python", "-c", connect, check=False).stderr
        done = box.command("sbatch", "--parsable", "-H", GPU, "train.sh")
        assert "limit not shortened" in done.stderr
        assert slurm.queued(done.stdout.strip(), "%l") == "1:00:00"


def test_no_text_of_a_user_can_pass_for_a_row_of_the_queue(box, slurm):
    job_id = sbatch(box, "-H", "--account=a\n77|running|1:00", "--signal=USR1@300", "--wrap=true\n1|2")
    control = Control()
    jobs = [job for job in control.jobs(control.controller().now) if job.state == "PENDING"]
    assert [(job.job_id, job.account, job.limit_s) for job in jobs] == [(job_id, "a\n77|running|1:00", 3600)]
    other = sbatch(box, "-H", "--wrap=true")
    lines = wait_for(lambda: len(found := control.submit_lines([job_id, other])) == 2 and found, "accounting")
    assert lines[job_id].endswith("--signal=USR1@300 --wrap=true\n1|2")
    assert control.update(["999999"], "x", 600) is False


def test_an_array_with_a_step_is_listed_and_updated_whole(box, slurm):
    array, control = sbatch(box, "-H", "--array=0-99:3%5", "--wrap=true"), Control()
    slurm.run("scontrol", "update", f"JobId={array}", "AdminComment=x")
    ids = [job.job_id for job in control.jobs(time.time()) if job.job_id.startswith(f"{array}_")]
    assert sorted(ids) == sorted(f"{array}_{task}" for task in range(0, 100, 3))
    assert control.update(ids, "y", 1200)
    assert slurm.run("squeue", "-h", "-j", array, "-o", "%K %l").strip() == "0-99:3%5 20:00"


def test_allowances_of_all_users_come_at_once(slurm, box):
    slurm.run("sacctmgr", "-i", "add", "account", "lab", "MaxWall=90", "GrpTRESRunMins=cpu=70")
    slurm.run("sacctmgr", "-i", "add", "user", "daemon", "account=lab")
    allowance = Control().allowances(SlurmClient().cluster())["daemon"]
    assert allowance.associations[0].group_minutes == {"GrpTRESRunMins cpu": 70}
    assert (allowance.default_account, allowance.associations[0].max_time_s) == ("lab", 5400)
    assert [qos.name for qos in allowance.qos] == ["normal"]


def test_the_guard_carries_a_job_past_its_limit_and_a_forgery_earns_nothing(box):
    with cluster_with_plugin(100, CLUSTER_SPEEDUP=20) as slurm:
        prepare(box, slurm)
        write_settings(box, slurm.socket, "least_limit_s = 420", mode="fill", guard=True)
        with running_service(box):
            guarded = sbatch(box, GPU, "train.sh")
            comment = f"{slurm.queued(guarded, '%k')} {field(slurm, guarded, 'admin_comment')}"
            assert mark_in(comment).full_s == 3600
            wait_for(lambda: slurm.queued(guarded, "%T") == "RUNNING", "the job to start")
            forged = sbatch(box, GPU, "--time=7", f"--comment={comment}", "train.sh")

            row = slurm.accounted(forged, "Timelimit")
            assert row == {"State": "TIMEOUT", "Timelimit": "00:07:00"}
            box.write("go", "")
            row = slurm.accounted(guarded, "ElapsedRaw", "TimelimitRaw")
        assert row["State"] == "COMPLETED"
        assert 420 < int(row["ElapsedRaw"]) < 60 * int(row["TimelimitRaw"]) <= 3600
