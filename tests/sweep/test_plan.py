import pytest

from slurm_predict.errors import InputError
from slurm_predict.resources import shipped
from slurm_predict.slurm.this_machine import LocalScheduler
from slurm_predict.sweep import overview
from slurm_predict.sweep.grid import dense_batches
from slurm_predict.sweep.plan_file import find_plan, load_plan
from tests.sweep.plans import own_plan, sweep_of

GRID = '[[grid]]\nworkload = "resnet50"\nbatch_per_gpu = [8, 16]\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GRID.replace("\n", "\r\n"),
        "# Größe\n".encode("cp1252") + GRID.encode(),
        '\n\n[GRID]\nWorkload = ["ResNet-50"]\nBatch-Per-GPU = [16, 8, 8]',
        GRID + 'precision = "FP32"\nstorage = "None"',
        GRID + GRID,
    ],
)
def test_a_plan_as_people_save_it_gives_the_same_points(box, text):
    assert sweep_of(box, text).trials == sweep_of(box, GRID).trials


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (GRID + "node_typ = 'a100'", 4, "did you mean 'node_type'"),
        (GRID + "cpus = [4, 0]", 4, "0 is not between 1 and"),
        (GRID + "cpus = 2.5", 4, "whole number"),
        (GRID + "cpus = '4'", 4, "whole number"),
        (GRID + "cpu_freq_mhz = 2.4", 4, "not between 100"),
        (GRID + "power_limit_w = inf", 4, "not between"),
        (GRID + "power_limit_w = '250 W'", 4, "neither watts"),
        (GRID + "precision = 'fp61'", 4, "did you mean"),
        (GRID + "precision = 'fp8'", 4, "cannot train in fp8"),
        (GRID + "storage = 'scratch'", 4, "absolute path"),
        (GRID + 'storage = "/a\\nb"', 4, "control character"),
        (GRID + "cpus = 1\n" + GRID + "cpus = 0", 8, "not between"),
        (GRID + GRID.replace("resnet50", "resnet5"), 5, "did you mean 'resnet50'"),
        (GRID.replace("[8, 16]", "[]"), 3, "at least one"),
        (GRID.replace("batch_per_gpu = [8, 16]\n", ""), 1, "batch_per_gpu is missing"),
        ("measure_s = 2,5\n" + GRID, 1, "with a point"),
        ("timeout_s = 10\n" + GRID, 1, "longer than warmup_s"),
        ("name = '../up'\n" + GRID, 1, "letters, digits"),
        ("sbatch = '--time=5'\n" + GRID, 1, "follows from the plan"),
        ("sbatch = '-A lab'\n" + GRID, 1, "long option"),
        (f"{GRID}cpus = {list(range(1, 200))}\nnodes = {list(range(1, 200))}", 1, "limit of 20,000"),
        ("", None, "nothing to measure"),
    ],
)
def test_a_bad_plan_is_refused_with_its_line(box, text, line, cause):
    with pytest.raises(InputError, match=cause) as error:
        sweep_of(box, text)
    assert (error.value.file, error.value.line) == (box.work / "plan.toml", line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + "node_type = 'a10'", "nothing matches 'a10'; did you mean 'a100'"),
        ("partition = 'gpus'\n" + GRID, "did you mean 'gpu'"),
        (GRID + "gpus_per_node = 16", "no point can run: a100x4 has only 4 GPU"),
    ],
)
def test_a_plan_that_does_not_suit_the_cluster_is_refused(box, text, cause):
    with pytest.raises(InputError, match=cause):
        sweep_of(box, text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (GRID, {"a100x4", "v100x2"}),
        (GRID + "node_type = 'V100'", {"v100x2"}),
        (GRID + "node_type = 'epyc'", {"a100x4", "cpu-epyc"}),
        (GRID + "node_type = ['cpu', 'a1*']", {"a100x4", "cpu-epyc"}),
        ("partition = 'cpu'\n" + GRID, {"cpu-epyc"}),
    ],
)
def test_node_types_are_chosen_by_name_gpu_feature_or_partition(box, text, names):
    assert {trial.node_type for trial in sweep_of(box, text).trials} == names


def test_what_a_node_type_cannot_hold_is_left_out_and_counted(box):
    sweep = sweep_of(box, GRID + "gpus_per_node = [2, 4]\nnodes = [1, 2]")
    assert sweep.left_out == {"v100x2 has only 2 GPU(s)": 4, "v100x2 has only 1 node(s)": 2}
    assert {(t.node_type, t.gpus_per_node, t.cpus) for t in sweep.trials} == {
        ("a100x4", 2, 16),
        ("a100x4", 4, 32),
        ("v100x2", 2, 8),
    }


def test_this_machine_cannot_limit_memory_or_frequency(box):
    sweep = sweep_of(box, GRID + "cpu_freq_mhz = 1500\nnode_type = 'a100'", LocalScheduler())
    assert [trial.cpu_freq_mhz for trial in sweep.trials] == [None, None]
    assert sum(sweep.left_out.values()) == 2


def test_settings_that_a_workload_ignores_make_no_more_points(box):
    axes = "seq_len = [64, 128]\nloader_workers = [1, 2]\nnode_type = 'cpu'\npower_limit_w = 200\n"
    assert len(sweep_of(box, GRID + axes + "gpus_per_node = [1, 2]").trials) == 2
    assert len(sweep_of(box, own_plan(grid="batch_per_gpu = 8\n" + axes)).trials) == 4


def test_the_default_power_limit_is_always_measured_and_whole_nodes_are_paid_for(box):
    text = "warmup_s = 6\nmeasure_s = 10\n" + GRID + "node_type = 'a100'\npower_limit_w = [200, '70%']"
    sweep = sweep_of(box, text)
    limits = {(t.power_limit_w, t.power_limit_share, t.exclusive) for t in sweep.trials}
    assert limits == {(None, None, False), (200, None, True), (None, 0.7, True)}
    cost = overview.cost(sweep, sweep.trials)
    assert cost["gpu_hours"] == pytest.approx((2 * 1 + 4 * 4) * 36 / 3600)
    assert cost["most_gpu_hours"] == pytest.approx(18 * 13 / 60)


def test_a_layer_proxy_is_one_more_point_for_each_curve(box):
    sweep = sweep_of(box, GRID + "node_type = 'a100'\ngpus_per_node = [1, 2]\nlayer_proxy = true")
    assert [trial.layer_batches for trial in sweep.trials if trial.layer_batches] == [tuple(range(8, 17))]
    assert dense_batches((5, 512)) == (5, *range(8, 513, 4))


def test_a_changed_command_is_another_point(box):
    keys = {sweep_of(box, own_plan(command)).trials[0].key for command in ("a", "b", "a")}
    assert len(keys) == 2


@pytest.mark.parametrize(
    "path", sorted(shipped("site_config", "sweeps").glob("*.toml")), ids=lambda p: p.stem
)
def test_shipped_plans_suit_a_cluster_and_a_laptop(box, path):
    assert sweep_of(box, path.read_text()).trials
    if path.stem != "system":
        assert not any(trial.exclusive for trial in sweep_of(box, path.read_text()).trials)
    assert sweep_of(box, path.read_text(), LocalScheduler()).trials


def test_a_sites_plan_hides_the_shipped_one(box):
    own = box.write(box.site / "plans" / "quick.toml", GRID)
    assert find_plan("quick", box.site) == own
    assert load_plan(box.write("my plan (2).toml", GRID)).name == "my-plan-2"
    with pytest.raises(InputError, match="did you mean 'standard'"):
        find_plan("standrad", box.site)
