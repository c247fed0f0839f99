"""From noted submissions, through accounting, to the next estimate."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from slurm_predict.errors import SlurmError
from slurm_predict.predict.question import Site
from slurm_predict.records.cluster import Cluster, NodeType, Partition
from slurm_predict.records.estimate import Target
from slurm_predict.runs.learning import join, settle
from slurm_predict.runs.run_record import entries, find_run
from slurm_predict.runs.sightings import MOST_PER_FAMILY, load_sightings, save_sighting
from slurm_predict.slurm import accounting
from slurm_predict.slurm.client import SlurmClient
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement import Measurement, Point


def job(epochs=10, batch=32, launcher="python", more=""):
    return f"{launcher} train.py --epochs {epochs} --batch-size {batch} {more}"


def seconds(estimate):
    return round(estimate.runtime_s.value)


def width(estimate):
    return estimate.runtime_s.high / estimate.runtime_s.low


def test_the_same_job_again_takes_as_long_and_more_runs_narrow_it(desk):
    assert desk.estimate(job()).source is None
    desk.ran(job(more="--seed 1"), 3600)
    once = desk.estimate(job(more="--seed 2"))
    assert (once.source, seconds(once), once.lower_bound, once.energy_j) == ("runs", 3600, False, None)
    desk.ran(job(), 3650)
    desk.ran(job(), 3700)
    thrice = desk.estimate(job())
    assert thrice.runtime_s.value == pytest.approx(3650, rel=0.005)
    assert width(thrice) < width(once)


@pytest.mark.parametrize(("epochs", "truth_s"), [(30, 10_600), (100, 35_100), (1, 450)])
def test_epochs_scale_the_training_but_not_the_start_up(desk, epochs, truth_s):
    desk.ran(job(10), 100 + 3500)
    found = desk.estimate(job(epochs))
    assert found.runtime_s.low < truth_s < found.runtime_s.high
    assert f"epochs 10 -> {epochs}" in found.working[0]
    desk.ran(job(2), 100 + 700)
    assert desk.estimate(job(epochs)).runtime_s.value == pytest.approx(truth_s)


def test_steps_scale_it_and_are_reported(desk):
    desk.ran("python train.py --max_steps 1000", 10_030)
    found = desk.estimate("python train.py --max_steps 4000")
    assert (seconds(found), found.total_steps, found.total_steps_kind) == (40_030, 4000, "exact")


def test_counted_steps_scale_exactly_with_epochs_but_not_with_the_batch(desk):
    desk.ran(job(10, batch=64), 3600)
    (seen,) = load_sightings(desk.site.places, find_run(desk.site.places, "100").seen.signature.family)
    save_sighting(desk.site.places, replace(seen, steps=910, steps_kind="exact"))
    assert desk.estimate(job(30, batch=64)).total_steps == 2730
    assert desk.estimate(job(10, batch=128)).total_steps is None  # 460, not 455


def test_without_a_sweep_a_batch_size_is_bounded_by_both_extremes(desk):
    desk.ran(job(batch=32), 10_000)
    larger, smaller = (desk.estimate(job(batch=batch)).runtime_s for batch in (128, 8))
    assert larger.low < 2500 < larger.value < 10_000 < larger.high
    assert smaller.low < 10_000 < smaller.value < 40_000 < smaller.high


def test_more_gpus_are_not_assumed_to_help_a_plain_program(desk):
    desk.ran(job(), 10_000)
    assert desk.estimate(job(), "--gres=gpu:4", target=Target("v100", 4)).runtime_s.high > 10_000


def on_a_node_of(node_gpus, monkeypatch, desk, body, elapsed_s, **facts):
    node_type = NodeType("v100", "v100", node_gpus, cpus=32)
    monkeypatch.setattr(
        SlurmClient, "cluster", lambda _: Cluster((node_type,), (Partition("whole", is_exclusive=True),))
    )
    desk.ran(body, elapsed_s, targets=(Target("v100", 1, node_type=node_type),), **facts)


@pytest.mark.parametrize(
    ("facts", "scope"),
    [
        ({"cpus": 8, "gpus": 1}, None),
        ({"cpus": 8, "gpus": 0}, None),
        ({"cpus": 32, "gpus": 2, "nodes": 2}, None),
        ({"cpus": 32, "gpus": 1}, "node"),
        ({"cpus": 8, "gpus": 4}, "node"),
        ({"cpus": 8, "gpus": 1, "partition": "whole"}, "node"),
    ],
)
def test_slurms_energy_counts_only_for_a_job_that_had_its_nodes_alone(desk, monkeypatch, facts, scope):
    on_a_node_of(4, monkeypatch, desk, job(), 1000, energy_j=2e6, **facts)
    assert desk.estimate(job()).energy_scope == scope


def test_another_gpu_type_is_only_likely_without_the_sweep_model(desk, monkeypatch):
    from slurm_predict.stepmodel.fit.document import fit_step_model

    body = job(launcher="torchrun --nproc_per_node $SLURM_GPUS_ON_NODE", more="--model resnet50")
    on_a_node_of(1, monkeypatch, desk, body, 9030, energy_j=9030 * 300.0, cpus=32)
    unknown = desk.estimate(body, target=Target("a100", 1))
    assert (unknown.trust, width(unknown) > 4) == ("likely", True)
    rows = [
        Measurement(Point("resnet50", gpu, batch, gpus=n), (0.01 + batch * 0.003) * slow, power_w=watts * n)
        for gpu, slow, watts in (("Tesla V100-SXM2-32GB", 3, 200), ("NVIDIA A100-SXM4-40GB", 1, 300))
        for batch in (8, 16, 32, 64, 128)
        for n in (1, 2, 4)
    ]
    catalog = desk.site.catalog
    monkeypatch.setattr(Site, "step_model", StepModel(fit_step_model(rows, catalog), catalog))
    faster = desk.estimate(body, target=Target("a100", 1))
    assert faster.runtime_s.value == pytest.approx(3030, rel=0.05)
    assert (faster.energy_j.value, faster.energy_scope) == (pytest.approx(3030 * 450, rel=0.1), "node")
    wider = desk.estimate(body, "--gres=gpu:4", target=Target("v100", 4))
    assert wider.runtime_s.value == pytest.approx(2280, rel=0.1)


def test_accounting_tells_which_of_the_eligible_gpus_it_got(desk):
    targets = tuple(Target(gpu, 1, 1, NodeType(gpu, gpu, 4)) for gpu in ("a100", "v100"))
    desk.ran(job(), 1000, targets=targets, gpu_type="v100")
    assert desk.estimate(job(), target=targets[0]).trust == "likely"
    known = desk.estimate(job(), target=targets[1])
    desk.ran("./other", 1000, targets=targets)
    assert width(desk.estimate("./other", target=targets[1])) > 4 * width(known)


def test_changed_code_and_data_widen_the_interval(desk, box):
    body = job(more="--data corpus.txt")
    box.write("corpus.txt", "x" * 100)
    desk.ran(body, 1000)
    before = desk.estimate(body)
    box.write("corpus.txt", "x" * 1000)
    assert desk.estimate(body).runtime_s.high > 10_000
    assert desk.estimate(job(more="--data /not/here")).runtime_s.high > 4000
    box.write("corpus.txt", "x" * 100)
    box.write("train.py", (box.work / "train.py").read_text() + "validate()\n")
    edited = desk.estimate(body)
    assert (seconds(edited), "train.py edited" in edited.working[0]) == (1000, True)
    assert width(edited) > 1.5 * width(before)
    desk.ran(body, 1500)
    assert seconds(desk.estimate(body)) == pytest.approx(1500, rel=0.05)


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED"])
def test_a_failed_run_teaches_nothing(desk, state):
    desk.ran(job(), 5, state)
    assert desk.estimate(job()).source is None
    assert find_run(desk.site.places, "100").outcome.state == state


@pytest.mark.parametrize("state", ["TIMEOUT", "COMPLETED"])
def test_a_run_that_used_its_whole_limit_is_a_lower_bound_until_one_finishes(desk, state):
    desk.ran(job(), 3590, state, time_limit_s=3600)
    found = desk.estimate(job())
    assert (found.lower_bound, found.runtime_s.low) == (True, 3590)
    assert found.runtime_s.upper(0.01) > 1.5 * 3600
    desk.ran(job(), 5000)
    assert (desk.estimate(job()).lower_bound, seconds(desk.estimate(job()))) == (False, 5000)


def test_a_later_timeout_overrules_earlier_runs(desk):
    desk.ran(job(), 1000)
    desk.ran(job(), 2000, "TIMEOUT")
    assert (desk.estimate(job()).lower_bound, seconds(desk.estimate(job()))) == (True, 2000)


def test_a_run_that_may_have_resumed_is_no_firm_evidence(desk):
    desk.ran(job(more="--resume last.pt"), 20)
    assert desk.estimate(job(more="--resume last.pt")).trust == "likely"


def test_a_requeued_job_waits_for_its_last_slice(desk):
    job_id = desk.submit("./simulate")
    desk.account(job_id, 100, "REQUEUED")
    desk.later()
    assert desk.estimate("./simulate").source is None
    desk.accounted.clear()
    desk.account(job_id, 250, slices=2)
    desk.later()
    assert "took 4 min 10 s" in desk.estimate("./simulate").working[0]


def test_an_array_is_its_longest_task_once_all_are_known(desk):
    job_id = desk.submit("./simulate", "--array=0-2")
    desk.account(f"{job_id}_0", 100)
    desk.account(f"{job_id}_1", 1, "FAILED")
    desk.later()
    assert desk.estimate("./simulate").source is None
    desk.account(f"{job_id}_2", 300)
    desk.later()
    found = desk.estimate("./simulate")
    assert (seconds(found), found.lower_bound) == (300, False)


def test_another_job_with_the_same_id_is_not_taken_for_it(desk):
    desk.account(desk.submit(job()), 5, submit=desk.now + 3 * 86400)
    desk.later(4 * 86400)
    assert len(entries(desk.site.places, "pending")) == 1
    desk.later(100 * 86400)
    assert find_run(desk.site.places, "100").outcome.state == "UNKNOWN"
    assert desk.estimate(job()).source is None


def test_a_loop_of_submissions_makes_one_query_and_none_is_made_for_nothing(desk):
    desk.later()
    assert desk.queries == 0
    for _ in range(100):
        desk.later(1)
        desk.submit("./simulate")
    assert desk.queries == 1
    desk.later(10)
    assert desk.queries == 2


def test_a_failing_accounting_loses_nothing(desk, monkeypatch):
    def down(*_, **__):
        raise SlurmError("sacct did not answer")

    desk.account(desk.submit(job()), 700)
    with monkeypatch.context() as patch:
        patch.setattr(accounting, "jobs_by_id", down)
        desk.later()
    desk.later()
    assert seconds(desk.estimate(job())) == 700


def test_concurrent_joins_store_each_run_once_and_a_program_keeps_only_its_latest(desk):
    for _ in range(MOST_PER_FAMILY + 4):
        desk.now += 1
        desk.account(desk.submit("./simulate"), 100)
    site = desk.site
    pending = entries(site.places, "pending")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: join(site, pending, desk.now, 600), range(8)))
    assert (len(entries(site.places, "ended")), entries(site.places, "pending")) == (len(pending), [])
    assert len(list(desk.box.state.glob("runs/families/*/*"))) == MOST_PER_FAMILY


def test_a_damaged_run_hides_no_other(desk, box):
    desk.ran(job(), 100)
    desk.ran(job(), 200)
    min(box.state.glob("runs/families/*/*")).write_text('{"format": "run", "ver')
    assert seconds(desk.estimate(job())) == 200


def test_records_are_private_and_hold_no_script_text(desk, box):
    desk.ran(f"export TOKEN=hunter2\n{job(more='--key hunter2 --data hunter2')}", 100)
    for path in (box.state / "runs", *(box.state / "runs").rglob("*")):
        assert path.stat().st_mode & 0o077 == 0
        assert path.is_dir() or "hunter2" not in path.read_text()


def test_learning_can_be_turned_off(desk, box):
    box.write(box.config / "settings.toml", "learn = false\n")
    desk.submit(job())
    settle(desk.site, desk.now + 60, 5)
    assert not (box.state / "runs").exists()
