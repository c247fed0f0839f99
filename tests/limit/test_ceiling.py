from dataclasses import replace
from datetime import datetime

import pytest

from slurm_predict.limit.ceiling import ceiling, parse_moment
from slurm_predict.records.cluster import (
    Allowance,
    Association,
    Cluster,
    NodeType,
    Partition,
    Qos,
    Reservation,
)
from slurm_predict.records.job import Request

HOUR = 3600
NOW = datetime(2027, 3, 1, 12).timestamp()
CLUSTER = Cluster(
    node_types=(NodeType("big", "a100", 4, 64, 512000, (), ("gpu", "long", "debug"), ("n1",)),),
    partitions=(
        Partition("gpu", 4 * HOUR, 24 * HOUR, is_default=True),
        Partition("long", None, 96 * HOUR),
        Partition("debug", None, None, qos="debug"),
    ),
    reservations=(Reservation("course", NOW + HOUR, NOW + 4 * HOUR),),
    name="test",
    enforces_limits=True,
)
ALLOWANCE = Allowance(
    "lab",
    (Association("lab", None, "normal", 10 * HOUR), Association("lab", "long", "normal", 50 * HOUR)),
    (
        Qos("normal"),
        Qos("debug", HOUR),
        Qos("week", 168 * HOUR),
        Qos("vip", 168 * HOUR, flags=("PartitionTimeLimit", "OverPartQOS")),
        Qos("metered", max_tres_minutes={"gres/gpu": 600}),
        Qos("scarce", max_tres_minutes={"gres/gpu:a100": 120}),
        Qos("billed", max_tres_minutes={"billing": 6000}),
    ),
)


def found(partition=None, gpus=None, **options):
    return ceiling(Request(options, partition=partition, gpus=gpus), CLUSTER, ALLOWANCE, NOW)


@pytest.mark.parametrize(
    ("asked", "hours", "set_by"),
    [
        ({}, 10, "account lab"),
        ({"partition": "long"}, 50, "account lab"),
        ({"qos": "week"}, 24, "partition gpu"),
        ({"qos": "week", "partition": "long,gpu"}, 24, "partition gpu"),
        ({"qos": "week", "partition": "debug"}, 1, "QOS debug"),
        ({"qos": "vip", "partition": "debug"}, 168, "QOS vip"),
        ({"qos": "vip"}, 168, "QOS vip"),
        ({"qos": "metered", "gpus": 4}, 2.5, "QOS metered"),
        ({"qos": "scarce", "gpus": 2}, 1, "QOS scarce"),
        ({"qos": "scarce"}, 10, "account lab"),
        ({"qos": "billed"}, 10, "account lab"),
        ({"qos": "billed", "gpus": 1, "exclusive": ""}, 93 / 60, "billing minutes"),
        ({"qos": "metered", "gpus": 1, "exclusive": ""}, 2.5, "gres/gpu minutes"),
        ({"qos": "metered", "gpus": 1, "exclusive": "user"}, 10, "account lab"),
        ({"reservation": "course"}, 3 - 1 / 30, "reservation course"),
        ({"deadline": "now+5hours", "begin": "now+1hour"}, 4 - 1 / 30, "--deadline"),
    ],
)
def test_the_tightest_rule_decides(asked, hours, set_by):
    assert found(**asked).most_s == round(hours * HOUR)
    assert set_by in found(**asked).set_by


def test_what_a_job_gets_without_a_limit():
    assert (found().default_s, found().otherwise_s) == (4 * HOUR, 4 * HOUR)
    assert (found("long").default_s, found("long").otherwise_s) == (None, 50 * HOUR)
    assert (found("gpu,long").default_s, found("gpu,long").otherwise_s) == (4 * HOUR, 4 * HOUR)
    assert (found("long,gpu").default_s, found("long,gpu").otherwise_s) == (None, 50 * HOUR)


@pytest.mark.parametrize(
    "asked",
    [
        {"partition": "gpu,new"},
        {"reservation": "new"},
        {"clusters": "other"},
        {"qos": "week,debug"},
    ],
)
def test_what_the_cluster_does_not_show_is_unknown(asked):
    assert found(**asked).unknown


def test_account_limits_matter_only_where_they_are_enforced():
    assert ceiling(Request(), CLUSTER, None, NOW).unknown
    assert ceiling(Request(), replace(CLUSTER, enforces_limits=False), None, NOW).most_s == 24 * HOUR


@pytest.mark.parametrize(
    ("text", "later_s"),
    [("now+90", 90), ("NOW+2days", 48 * HOUR), ("2027-03-01T18:00", 6 * HOUR), ("2027-03-02", 12 * HOUR),
     ("13:30", 1.5 * HOUR), ("11:00", 23 * HOUR), ("teatime", None), ("25:00", None), ("", None)],
)  # fmt: skip
def test_moments(text, later_s):
    assert parse_moment(text, NOW) == (later_s and NOW + later_s)
