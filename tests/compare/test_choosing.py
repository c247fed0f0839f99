"""Waits, closed partitions and `submit --choose`. In the model, an A100 is twice as fast as a V100."""

import shlex
import shutil

import pytest

from slurm_predict.compare.offers import MOST_ASKED, narrowed
from slurm_predict.limit.targets import eligible
from slurm_predict.records.cluster import Cluster, NodeType, Partition
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.units import parse_duration
from tests.support.asking import RESNET, asked, site_in
from tests.support.cluster import start_cluster, wait_for

EITHER = ("--gres=gpu:1", "train.sh")
MIXED = Cluster(
    (
        NodeType("new", "a100", 4, 64, 64_000, ("epyc",), ("gpu",), ("n1", "n2")),
        NodeType("twin", "a100", 4, 32, 64_000, ("xeon",), ("big",), ("t1", "t2")),
        NodeType("old", "v100", 4, 16, 64_000, ("xeon",), ("gpu", "big"), ("o1",)),
    ),
    (Partition("gpu", is_default=True), Partition("big"), Partition("other")),
)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("--gres=gpu", "--gres=gpu:a100:1"),
        ("--gres=tmp:10G,gpu:2,gpumem:8 --nodes=2", "--gres=tmp:10G,gpu:a100:2,gpumem:8"),
        ("--gpus=3", "--gpus=a100:3"),
        ("--gpus-per-node=2", "--gpus-per-node=a100:2"),
        ("--gpus-per-task=1 --ntasks=2 --gres=tmp:1G", "--gpus-per-task=a100:1"),
        ("--gpus=1 --partition=other,big,gpu", "--gpus=a100:1 --partition=gpu"),
        ("--exclude=n2", "--exclude=n2,o1"),
    ],
)
def test_narrowing_leaves_one_type_and_every_count(tmp_path, header, options):
    site = site_in(tmp_path)
    request = asked(site, tmp_path, header, RESNET).job.request
    allowed = eligible(request, MIXED)
    assert narrowed(request, allowed[0], allowed) == tuple(options.split())
    after = asked(site, tmp_path, f"{header} {options}", RESNET).job.request
    assert eligible(after, MIXED) == allowed[:1]


def test_nodes_with_the_same_gpu_are_excluded(tmp_path):
    request = asked(site_in(tmp_path), tmp_path, "--gres=gpu:a100:1 -p gpu,big", RESNET).job.request
    allowed = eligible(request, MIXED)
    assert narrowed(request, allowed[1], allowed) == ("--partition=big",)
    request = asked(site_in(tmp_path), tmp_path, "--mem=1G -p gpu,big", RESNET).job.request
    allowed = eligible(request, MIXED)
    assert narrowed(request, allowed[2], allowed) == ("--partition=gpu,big", "--exclude=n1,n2,t1,t2")


@pytest.mark.parametrize(("version", "closed"), [("22.05.8", ("labs", "high")), ("24.11.5", ("high",))])
def test_a_newer_slurm_admits_sub_accounts(monkeypatch, version, closed):
    answers = {
        "partitions": "PartitionName=labs AllowAccounts=labs\nPartitionName=high AllowQos=high\n",
        "config": f"SLURM_VERSION = {version}\n",
        "user": "lab|test|lab|||normal||\n",
        "qos": "normal||||1.0\n",
        "assoc_mgr": "",
        "assoc": "root|\nlabs|root\nlab|labs\nlab|\n",
    }
    monkeypatch.setattr(SlurmClient, "_ask", lambda _, *argv: answers[argv[argv.index("show") + 1]])
    assert SlurmClient().closed_partitions("ann", Cluster(name="test"), "", "") == closed


def spy_on_sbatch(box, first=""):
    """Puts an sbatch on PATH that notes its arguments. Returns a function that lists the calls."""
    log = box.write("calls", "")
    script = f'#!/bin/bash\necho "$*" >>{log}\n{first}\nexec {shutil.which("sbatch")} "$@"\n'
    box.write("spy/sbatch", script).chmod(0o755)
    box.env["PATH"] = f"{box.work / 'spy'}:{box.env['PATH']}"
    return lambda: log.read_text().splitlines()


def test_a_busy_gpu_is_thriftiest_but_not_soonest(swept, cluster):
    idle = swept.run("submit", "--dry-run", "--choose=soonest", *EITHER, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--gres=gpu:a100:1" in idle.stdout
    assert not {"numpy", "pandas", "xgboost"}.intersection(idle.stderr.split())
    shutil.rmtree(swept.state / "cache")
    options = ("--parsable", "-pgpu", "--gres=gpu:a100:4", "-t600", "-o/dev/null", "--wrap=sleep 600")
    blocker = cluster.run("sbatch", *options).strip()
    wait_for(lambda: cluster.queued(blocker, "%T") == "RUNNING", "the A100s to be taken")

    a100, v100 = swept.json("compare", "--json", *EITHER)["rows"]
    assert (a100["wait_s"], v100["wait_s"]) == pytest.approx((36_000, 0), abs=600)
    assert a100["finish_s"] == pytest.approx(a100["wait_s"] + a100["runtime_s"])
    assert (a100["fastest"], a100["soonest"], v100["soonest"]) == (True, False, True)

    submitted = {blocker}
    for goal, gpu in (("soonest", "v100"), ("thriftiest", "a100")):
        done = swept.run("submit", "--parsable", "--hold", "--choose", goal, *EITHER)
        submitted.add(job_id := done.stdout.strip())
        assert f"as {goal}: it " in done.stderr
        assert cluster.queued(job_id, "%b").endswith(f"gpu:{gpu}:1")
        typed = swept.json("predict", "--json", f"--gres=gpu:{gpu}:1", "train.sh")
        assert parse_duration(cluster.queued(job_id, "%l")) == typed["limit_s"]
    assert set(cluster.run("squeue", "-h", "-t", "PD,R", "-o", "%i").split()) == submitted


def test_slurm_is_asked_with_each_limit_seldom_and_past_the_shim(swept, cluster):
    calls = spy_on_sbatch(swept)
    swept.run("shim", "shim")
    swept.env["PATH"] = f"{swept.work / 'shim'}:{swept.env['PATH']}"
    swept.run("compare", "--quiet", *EITHER)
    swept.run("compare", "--batch-sizes", ",".join(map(str, range(8, 48))), *EITHER)
    assert len(calls()) <= MOST_ASKED
    chosen = shlex.split(swept.run("submit", "--dry-run", "--gres=gpu:a100:1", "train.sh").stdout)
    limit = next(word for word in chosen if word.startswith("--time="))
    assert calls()[0] == f"--test-only --gres=gpu:a100:1 --partition=gpu {limit} --wrap=true"
    assert calls().count(calls()[0]) == 1


@pytest.mark.parametrize(
    ("job", "trouble", "why"),
    [
        (["train.sh"], "", "leaves no choice"),
        (["-C", "xeon", *EITHER], "", "leaves no choice"),
        (["-pgpu", "--gpus=1", "--wrap=./solver"], "", "no estimate of the runtime"),
        (EITHER, "[[ $1 != --test-only ]] || exec sleep 600", "Slurm did not say"),
    ],
)
def test_without_a_choice_one_job_goes_unnarrowed(swept, cluster, job, trouble, why):
    calls = spy_on_sbatch(swept, trouble)
    done = swept.run("submit", "--hold", "--choose=soonest", *job)
    (line,) = [line for line in done.stderr.splitlines() if "no node type was chosen" in line]
    assert why in line
    (real,) = [call for call in calls() if not call.startswith("--test-only")]
    assert "a100" not in real
    assert "--exclude" not in real


def test_what_the_user_may_not_use_is_left_out(swept):
    rules = {"acc": "AllowAccounts=root", "grp": "AllowGroups=daemon", "qos": "DenyQos=normal"}
    lines = [f"PartitionName={name} Nodes=a100-1 {rule}" for name, rule in rules.items()]
    lines += ["PartitionName=old Nodes=v100-1", "AccountingStorageEnforce=associations"]
    with start_cluster(CLUSTER_CONF="\n".join(lines)) as cluster:
        swept.env |= cluster.env
        swept.become_ordinary()
        cluster.run("sacctmgr", "-i", "add", "account", "lab")
        cluster.run("sacctmgr", "-i", "add", "user", swept.user, "account=lab")
        test = ("sbatch", "--test-only", "train.sh")
        wait_for(lambda: not swept.command(*test, check=False).returncode, "the association")

        rows = swept.json("compare", "--json", "-pgrp", *EITHER)["rows"]
        assert [row["sbatch_options"][0] for row in rows] == ["--partition=all"] * 2
        for name in rules:
            done = swept.run("submit", "--dry-run", "--choose=soonest", f"-p{name},old", *EITHER)
            assert "--gres=gpu:v100:1 --partition=old" in done.stdout
        assert "Invalid account" in swept.refused("compare", "--account=root", *EITHER)

        for name in ("all", "gpu"):
            cluster.run("scontrol", "update", f"PartitionName={name}", "DenyAccounts=lab")
        shutil.rmtree(swept.state / "cache")
        (row,) = swept.json("compare", "--json", *EITHER)["rows"]
        assert (row["gpu"], row["sbatch_options"][0], row["wait_s"]) == ("v100", "--partition=old", 0)
