import re
from dataclasses import replace

import pytest

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.limit.targets import eligible, partitions_of, satisfies
from slurm_predict.records.cluster import Cluster, Partition, Reservation
from slurm_predict.records.estimate import Target
from slurm_predict.records.job import Request
from slurm_predict.slurm.descriptions import group_nodes, parse_nodes

SINFO = """\
CLUSTER: test
a1|gpu|gpu:a100:4(S:0-1)|64|515000|epyc,rack1
a2|gpu|gpu:a100:4(S:0,1),scratch:100|64|515300|epyc,rack2
v1|gpu|gpu:v100:2|32|192000|xeon
m1|mig|gpu:1g.10gb:7(S:0),gpu:3g.40gb:2(S:1)|64|515000|(null)
u1|old|gpu:4|16|64000|ib,p100
u2|old|gpu:8|16|64000|ib
c1|cpu|(null)|32|128000|epyc
"""
PARTITIONS = (Partition("gpu", is_default=True), *map(Partition, ("mig", "old", "cpu")))
CLUSTER = Cluster(group_nodes(parse_nodes(SINFO)), PARTITIONS)


def gpus(options=(), catalog=None, **request):
    return [target.gpu for target in eligible(Request(dict(options), **request), CLUSTER, catalog)]


def test_racks_and_a_few_mib_make_no_new_node_type():
    types = {node.name: node.nodes for node in CLUSTER.node_types}
    assert types["a100x4-epyc-64c-500g"] == ("a1", "a2")
    assert types["1g.10gbx7-64c-500g"] == types["3g.40gbx2-64c-500g"] == ("m1",)
    assert len(types) == 7


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"gpus": 1}, ["a100", "v100"]),
        ({"gpus": 1, "gpu_type": "v100"}, ["v100"]),
        ({"gpus": 4, "nodes": 1}, ["a100"]),
        ({"gpus": 1, "memory_mib": 300000}, ["a100"]),
        ({"gpus": 1, "options": {"constraint": "xeon"}}, ["v100"]),
        ({"gpus": 1, "options": {"constraint": "rack1"}}, ["a100", "v100"]),
        ({"gpus": 1, "options": {"exclude": "a[1-2]"}}, ["v100"]),
        ({"gpus": 1, "options": {"exclude": "a1"}}, ["a100", "v100"]),
        ({"gpus": 1, "options": {"nodelist": "a2"}}, ["a100"]),
        ({"gpus": 2, "nodes": 2, "options": {"nodelist": "a2"}}, ["a100", "v100"]),
        ({"gpus": 1, "partition": "mig"}, ["1g.10gb", "3g.40gb"]),
        ({"partition": "cpu"}, ["none"]),
        ({"gpus": 1, "gpu_type": "h100", "partition": "unknown"}, ["h100"]),
    ],
)
def test_what_a_request_may_get(asked, expected):
    assert gpus(**asked) == expected


def test_untyped_gpus_are_named_by_a_feature_or_the_site(tmp_path):
    assert gpus(gpus=1, partition="old", catalog=Catalog(tmp_path, {})) == ["p100", None]
    named = Catalog(tmp_path, {"gpux8-ib-16c-62g": "V100"})
    assert named.gpu(gpus(gpus=1, partition="old", catalog=named)[1]) == named.gpu("V100")


def test_a_slice_is_not_taken_for_the_card_that_a_feature_names(tmp_path):
    cluster = Cluster(group_nodes(parse_nodes("m1|gpu|gpu:1g.10gb:7|64|515000|a100")), PARTITIONS)
    catalog = Catalog(tmp_path, {})
    (target,) = eligible(Request(gpus=1), cluster, catalog)
    assert catalog.gpu(target.gpu).name.endswith("MIG 1g.10gb")


def test_without_a_cluster_the_request_describes_the_hardware():
    assert eligible(Request(gpus=8, gpu_type="a100", nodes=2), None) == (Target("a100", 8, 2),)


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [("", True), ("a&b", True), ("a,x", False), ("x|a", True), ("a|x&y", False), ("a|(x&y)", True),
     ("[x|y]", False), ("b&[x|a]", True), ("[x*2&y*1]", True)],
)  # fmt: skip
def test_constraints(constraint, holds):
    assert satisfies(constraint, lacking={"x", "y"}) is holds


@pytest.mark.parametrize(
    ("options", "asked", "expected"),
    [
        ({"gres": "gpu:4"}, {"gpus": 4}, ["a100"]),
        ({"gpus": "4"}, {"gpus": 4}, ["a100", "v100"]),
        ({"gpus": "4"}, {"gpus": 4, "nodes": 1, "nodes_vary": True}, ["a100", "v100"]),
        ({"gpus": "6"}, {"gpus": 6, "nodes": 2}, ["a100", "v100"]),
        ({"gpus": "4", "mem-per-gpu": "64G"}, {"gpus": 4, "memory_mib": 262144}, ["a100", "v100"]),
        ({"gpus": "4", "mem": "256G"}, {"gpus": 4, "memory_mib": 262144}, ["a100"]),
        ({"gres": "gpu:1"}, {"gpus": 1, "cpus": 48}, ["a100"]),
        ({"gres": "gpu:1"}, {"gpus": 1, "cpus": 48, "ntasks": 48}, ["a100", "v100"]),
    ],
)
def test_only_what_one_node_must_hold_rules_it_out(options, asked, expected):
    assert gpus(options, **asked) == expected


def test_a_reservation_may_bring_its_own_partition():
    cluster = replace(CLUSTER, reservations=(Reservation("course", 0, 1, ("u2",)),))
    found = partitions_of(Request({"reservation": "course"}), cluster)
    assert [partition.name for partition in found] == ["gpu", "old"]


SITE = """\
w1|whole|gpu:a100:4|64|515000|(null)
w2|whole|(null)|64|515000|(null)
n1|bare|(null)|64|515000|ib,GPU_SKU:A100_SXM4
t1|vague|gpu:tesla:2|64|515000|v100
e1|exact|gpu:a100:4,shard:a100:16|64|515000|a100_80gb
p1|h100|gpu:4|64|515000|ib
x1|mixed|gpu:4|64|515000|v100,p100
"""


@pytest.mark.parametrize(
    ("partition", "options", "asked", "used", "expected"),
    [
        ("whole", {}, {"nodes": 2}, None, [("a100", 8), ("none", 0)]),
        ("exact", {"exclusive": ""}, {}, None, [("a100_80gb", 4)]),
        ("exact", {"exclusive": "user"}, {}, None, [("none", 0)]),
        ("exact", {}, {"gpus": 1, "gpu_type": "A100"}, None, [("a100_80gb", 1)]),
        ("exact", {}, {"shared_gpu": ""}, None, [("a100_80gb", 1)]),
        ("bare", {}, {}, None, [("GPU_SKU:A100_SXM4", 1)]),
        ("bare", {}, {}, 4, [("GPU_SKU:A100_SXM4", 4)]),
        ("vague", {}, {"gpus": 1}, None, [("v100", 1)]),
        ("h100", {}, {"gpus": 1}, None, [("h100", 1)]),
        ("mixed", {}, {"gpus": 1}, None, [(None, 1)]),
        ("exact", {"clusters": "far"}, {"gpus": 1}, None, [(None, 1)]),
    ],
)
def test_however_a_site_hands_out_its_gpus(partition, options, asked, used, expected):
    partitions = [
        Partition(name, is_exclusive=name == "whole") for name in re.findall(r"\d\|(\w+)\|[g(]", SITE)
    ]
    cluster = Cluster(group_nodes(parse_nodes(SITE)), tuple(partitions), name="home")
    targets = eligible(Request(options, partition=partition, **asked), cluster, Catalog(), used)
    assert [(target.gpu, target.gpus) for target in targets] == expected
