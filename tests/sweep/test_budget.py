"""The rounds of a cheap sweep, on a scheduler that answers from a formula."""

import pytest

from slurm_predict.catalog.lookup import Catalog
from slurm_predict.measure.usage import Usage
from slurm_predict.sweep.budget import Goal, spend
from slurm_predict.sweep.folder import SweepFolder
from slurm_predict.sweep.points import Result, Steady
from tests.sweep.plans import CLUSTER, own_plan, runner_of

BATCHES = [8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]
PLAN = f"throttle = 3\n[[grid]]\nworkload = 'resnet50'\nnode_type = 'v100'\nbatch_per_gpu = {BATCHES}\n"
POINT_S = 72  # 0.02 GPU-hours


class Formula:
    def __init__(self, ending=lambda trial: "measured"):
        self.ending, self.ran = ending, []

    def cluster(self):
        return CLUSTER

    def queued(self, job_ids):
        return []

    def submit(self, script, options, env):
        folder = SweepFolder(script.parents[2])
        array = folder.array(script.parent.name)
        for task, trial in enumerate(array.trials):
            self.ran.append(trial)
            step_s = (0.01 + trial.batch_per_gpu / 400) / (trial.power_limit_share or 1) ** 0.3
            if ending := self.ending(trial):
                steady = Steady(0, 1, 1, step_s, None, 0) if ending == "measured" else None
                steady = None if trial.layer_batches else steady
                result = Result(trial, ending, "v1", 0, POINT_S, steady=steady, usage=Usage(1))
                folder.save_result(array.name, task, 0, result)
        return "1"


def spent(box, scheduler, goal, plan=PLAN):
    return spend(runner_of(box, plan, scheduler), Catalog(), goal, retry=False, report=lambda step: None)


def test_the_budget_holds_over_several_runs(box):
    scheduler = Formula()
    assert spent(box, scheduler, Goal(gpu_hours=0.11)).stop == "budget"
    assert len(scheduler.ran) == 5
    assert {8, 256} <= {trial.batch_per_gpu for trial in scheduler.ran}
    assert spent(box, scheduler, Goal(gpu_hours=0.11)).stop == "budget"
    assert len(scheduler.ran) == 5
    spent(box, scheduler, Goal(gpu_hours=0.15))
    assert len(scheduler.ran) == len(set(scheduler.ran)) == 7


def test_a_smooth_curve_reaches_the_target_with_a_part_of_the_points(box):
    scheduler = Formula()
    last = spent(box, scheduler, Goal(error=0.05), PLAN + "power_limit_w = ['50%', '65%', '80%']")
    assert (last.stop, last.error <= 0.05) == ("target", True)
    assert len(scheduler.ran) <= 22


def test_nothing_larger_is_tried_after_memory_ran_out(box):
    scheduler = Formula(lambda trial: "out_of_memory" if trial.batch_per_gpu > 50 else "measured")
    assert (
        spent(box, scheduler, Goal(gpu_hours=9), PLAN.replace("throttle = 3", "throttle = 1")).stop
        == "exhausted"
    )
    batches = [trial.batch_per_gpu for trial in scheduler.ran]
    too_large = [batch for batch in batches if batch > 50]
    assert too_large == sorted(too_large, reverse=True)
    assert len(too_large) <= 3  # found by halving, not by trying each
    assert set(batches) >= {8, 12, 16, 24, 32, 48}


def test_a_refused_power_limit_is_not_asked_for_again_and_again(box):
    scheduler = Formula(lambda trial: "skipped" if trial.limits_power else "measured")
    spent(box, scheduler, Goal(gpu_hours=9), PLAN + "power_limit_w = 200")
    assert 1 <= sum(trial.limits_power for trial in scheduler.ran) <= 3
    assert sum(not trial.limits_power for trial in scheduler.ran) == len(BATCHES)


@pytest.mark.parametrize("ending", ["failed", None])
def test_a_sweep_in_which_nothing_works_ends(box, ending):
    scheduler = Formula(lambda trial: ending)
    assert spent(box, scheduler, Goal(error=0.01)).stop == "exhausted"
    assert len(scheduler.ran) == len(set(scheduler.ran)) < len(BATCHES)


def test_layers_are_timed_before_the_error_is_judged(box):
    scheduler = Formula()
    spent(box, scheduler, Goal(error=10), PLAN + "layer_proxy = true")
    assert sum(bool(trial.layer_batches) for trial in scheduler.ran) == 1


def test_from_the_command_line(box):
    box.write("plan.toml", own_plan(grid=f"batch_per_gpu = {BATCHES}"))
    assert "not a finite" in box.refused("sweep", "run", "--local", "--budget=nan", "plan.toml")
    done = box.json("sweep", "run", "--local", "--json", "--budget=1", "--target-error=500", "plan.toml")
    assert (done["stopped_by"], done["expected_error"] <= 5) == ("target", True)
    assert done["states"]["not_started"] > 0
