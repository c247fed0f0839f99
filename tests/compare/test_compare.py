"""The readings here are simulated: an A100 takes (20 + 2 x batch) ms a step, and a V100 twice that."""

import re
import shlex
import shutil

import pytest

from slurm_predict.compare.comparison import Axes, compare
from slurm_predict.errors import InputError
from slurm_predict.predict.combine import predict
from slurm_predict.records.cluster import Cluster, NodeType, Partition
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.submit.noting import note_local_run
from tests.support.asking import RESNET, asked, site_in, trained

CLUSTER = Cluster(
    (
        NodeType("fast", "a100", 4, 64, 512_000, ("epyc",), ("big",), ("f1", "f2")),
        NodeType("slow", "v100", 2, 16, 64_000, ("xeon",), ("gpu",), ("s1", "s2")),
        NodeType("plain", None, 0, 32, 64_000, (), ("gpu",), ("c1",)),
    ),
    (Partition("gpu", is_default=True, max_time_s=86_400), Partition("big")),
)


def readings():
    for gpu, slowness, watts in (("A100-SXM4-40GB", 1, 400), ("V100-SXM2-16GB", 2, 150)):
        for gpus, loss in ((1, 1), (2, 1.1), (4, 1.25)):
            for batch in (16, 32, 64, 128):
                point = Point("resnet50", gpu, batch, "imagenet", gpus)
                step_s = (0.02 + 0.002 * batch) * slowness * loss
                yield Measurement(point, step_s, power_w=watts * gpus, gpu_memory_mib=1000 + 100 * batch)
    for storage, slowness in (("nfs", 3), ("ssd", 1)):
        for cpus in (2, 4, 8, 16):
            point = Point("resnet18", "A100-SXM4-40GB", 64, "imagenet", 1, cpus=cpus, storage=storage)
            step_s = max(0.05, 0.4 / cpus) * slowness
            yield Measurement(point, step_s, data_wait_s=step_s - 0.05)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("trained"), list(readings()))


@pytest.fixture
def rows(site, tmp_path):
    def of(header="--gres=gpu:v100:1", body=RESNET, cluster=CLUSTER, **axes):
        return compare(asked(site, tmp_path, header, body), cluster, Axes(**axes))

    return of


def test_every_gpu_node_type_has_a_row_and_the_best_are_marked(rows):
    fast, slow = rows()
    assert (fast.runtime_s, slow.runtime_s) == pytest.approx((40_038 * 0.148, 40_038 * 0.296), rel=0.03)
    assert slow.energy_j == pytest.approx(150 * slow.runtime_s, rel=0.03)
    assert [(r.fastest, r.thriftiest, r.as_written) for r in (fast, slow)] == [(1, 0, 0), (0, 1, 1)]
    assert fast.sbatch_options == ("--partition=big", "--gres=gpu:a100:1")


def test_scaling_efficiency_and_whole_nodes(rows):
    found = [row for row in rows(gpu_counts=[1, 2, 4, 8]) if row.node_type == "slow"]
    assert [row.scaling_efficiency for row in found[:3]] == pytest.approx([1, 1 / 1.1, 0.8], rel=0.03)
    assert [row.nodes for row in found] == [1, 1, 2, 4]
    assert (found[3].fits, found[3].misfit) == (False, "the site has only 2 of these nodes")


def test_a_fixed_number_of_steps_is_kept_to_the_same_samples(rows):
    body = "torchrun --nproc_per_node=1 train.py --model resnet50 --batch-size 64 --max-steps 8000"
    one, four = rows(body=body, gpu_counts=[1, 4])[:2]
    assert (one.script_changes, four.script_changes) == ((), ("gpus=4", "steps=2000"))
    assert four.scaling_efficiency == pytest.approx(0.8, rel=0.03)


def test_a_script_that_follows_its_allocation_needs_no_change(rows):
    body = RESNET.replace("python", "torchrun --nproc_per_node=$SLURM_GPUS_ON_NODE")
    one, four = rows(body=body, gpu_counts=[1, 4])[:2]
    assert four.script_changes == ()
    assert one.runtime_s / four.runtime_s == pytest.approx(3.2, rel=0.03)


def test_what_does_not_fit_is_never_the_best(rows):
    small, large = rows(gpu_types=["V100-SXM2-16GB"], batch_per_gpu=[64, 256])
    assert (small.fits, small.fastest, large.fastest) == (True, True, False)
    assert large.misfit == "the GPU has 16 GiB"
    assert large.script_changes == ("batch_per_gpu=256",)


@pytest.mark.parametrize(
    ("header", "body", "misfit"),
    [
        ("--mem=100G", RESNET, "a node has only 62 GiB of host memory"),
        ("--cpus-per-task=24", RESNET, "a node has only 16 CPUs"),
        ("", RESNET + "00", "the partition allows 24 h 00 min"),
        ("", RESNET + " --precision fp8", "the GPU has no fp8 units"),
    ],
)
def test_other_reasons_not_to_fit(rows, header, body, misfit):
    slow = rows(f"--gres=gpu:1 {header}", body)[1]
    assert (slow.fits, slow.misfit) == (False, misfit)


def test_it_says_when_cpus_or_storage_set_the_pace(rows):
    body = RESNET.replace("resnet50", "resnet18")
    starved, fed = (rows(f"--gres=gpu:1 --cpus-per-task={cpus}", body)[0].bound for cpus in (2, 16))
    assert re.fullmatch(r"CPUs bound it: (8|16) CPUs would save 7\d% of the time", starved[0])
    assert starved[1].startswith("storage bounds it: data on ssd would save")
    assert not [text for text in fed if text.startswith("CPUs")]
    assert rows()[0].bound == ()


def test_precisions_that_no_sweep_tells_apart_are_named(rows):
    for row in rows(precision=["fp32", "fp16"]):
        assert "a sweep of these precisions" in row.missing[0]


def test_a_finished_run_is_carried_to_another_precision(tmp_path):
    question = asked(site_in(tmp_path), tmp_path, body=f"{RESNET} --precision fp32")
    note_local_run(question, predict(question, None, policy="fill"), "7", 1000, 0)
    own, half = compare(question, None, Axes(precision=["fp32", "fp16"]))
    assert (own.source, round(own.runtime_s), half.source) == ("runs", 1000, "runs")
    assert 200 < half.runtime_s < 700


def test_without_slurm_the_measured_gpus_and_the_requested_one_compare(rows):
    found = rows("--gres=gpu:h100:1", cluster=None)
    assert {row.gpu: row.source for row in found} == {
        "h100": "datasheet",
        "A100-SXM4-40GB": "sweep",
        "V100-SXM2-16GB": "sweep",
    }


def test_a_job_without_gpus_stays_on_what_is_open_to_it(rows):
    found = rows("--partition=gpu", "./solver")
    assert [(row.node_type, row.runtime_s, row.fastest) for row in found] == [
        ("slow", None, 0),
        ("plain", None, 0),
    ]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("--gpus=v100:2", "--nodes=2 --gpus=a100:8"),
        ("--gpus-per-node=2 --ntasks-per-node=2", "--nodes=2 --gpus-per-node=a100:4 --ntasks-per-node=4"),
        ("--gres=gpu:2 --nodes=1 --ntasks=1", "--nodes=2 --gres=gpu:a100:4 --ntasks=2"),
        ("--gpus-per-task=1 --ntasks=2", "--nodes=2 --gpus-per-task=a100:1 --ntasks=8"),
        ("--gres=tmp:10G,gpu:1 -C xeon", "--constraint= --nodes=2 --gres=gpu:a100:4,tmp:10G"),
    ],
)
def test_options_ask_in_the_jobs_own_way(rows, header, options):
    header = header.replace("-C ", "--constraint=")
    assert rows(header, gpu_counts=[8])[0].sbatch_options == ("--partition=big", *options.split())


def test_a_node_type_without_a_feature_of_its_own_is_chosen_by_excluding_the_others(rows):
    plain = NodeType("plain", "a100", 4, 8, 9000, ("epyc",), ("gpu",), ("p1",))
    rich = NodeType("rich", "a100", 4, 8, 9000, ("epyc", "ib"), ("gpu",), ("r1", "r2"))
    found = rows("--gres=gpu:1", cluster=Cluster((plain, rich), CLUSTER.partitions))
    assert {row.sbatch_options[1] for row in found} == {"--exclude=r1,r2", "--constraint=ib"}


def test_untyped_gpus_are_named_and_chosen_by_feature(rows):
    types = [NodeType(n, None, 4, 8, 9000, ("ib", f"gpu_{n}"), ("gpu",), (n,)) for n in ("a100", "v100")]
    found = rows("--gres=gpu:1", cluster=Cluster(tuple(types), CLUSTER.partitions))
    assert [(row.source, row.sbatch_options[1]) for row in found] == [
        ("sweep", "--constraint=gpu_a100"),
        ("sweep", "--constraint=gpu_v100"),
    ]


@pytest.mark.parametrize(
    ("header", "axes", "message"),
    [
        ("--mem=1G", {"gpu_counts": [2]}, "asks for no GPU"),
        ("--gpus=1 hetjob --gpus=1", {}, "heterogeneous"),
        ("--gpus=1", {"batch_per_gpu": range(1, 2000)}, "3,998 rows"),
    ],
)
def test_what_cannot_be_compared_is_refused(rows, header, axes, message):
    with pytest.raises(InputError, match=message):
        rows(header, **axes)


def test_the_table(site, box):
    shutil.copytree(site.places.site, box.site, dirs_exist_ok=True)
    box.write(box.site / "site.toml", 'price_per_kwh = 0.25\ncurrency = "EUR"\n')
    box.write("job.sh", f"#!/bin/bash\n#SBATCH --gres=gpu:v100:1\n{RESNET}\n")
    lines = box.run("compare", "--gpu-counts", "1,4", "job.sh").stdout.splitlines()
    assert lines[0].split() == [
        "hardware",
        "GPUs",
        "runtime",
        "energy",
        "cost",
        "EUR",
        "memory",
        "scaling",
        "source",
        "note",
    ]
    assert [line.partition("sweep")[2].strip() for line in lines[1:5]] == [
        "",
        "fastest",
        "as written, thriftiest",
        "",
    ]
    assert "is not in the range" in box.refused("compare", "--batch-sizes", "8,0", "job.sh")


@pytest.mark.parametrize(
    "header",
    [
        "--gres=gpu:v100:1 --constraint=xeon --nodelist=v100-1",
        "--partition=gpu --gpus=v100:2",
        "--gpus-per-node=2 --ntasks-per-node=2",
        "--gpus-per-task=1 --ntasks=2",
    ],
)
def test_slurm_gives_each_row_its_hardware(cluster, box, header):
    box.write("job.sh", f"#!/bin/bash\n#SBATCH {header}\n{RESNET}\n")
    found = box.json("compare", "--json", "--gpu-counts=1,4", "job.sh")["rows"]
    assert [(row["gpu"], row["gpus"], row["fits"]) for row in found][:3] == [
        ("a100", 1, True),
        ("a100", 4, True),
        ("v100", 1, True),
    ]
    for row in found:
        said = box.command("sbatch", "--test-only", *row["sbatch_options"], "job.sh", check=False).stderr
        assert (f"on nodes {row['gpu']}-1" in said) == row["fits"], (shlex.join(row["sbatch_options"]), said)
