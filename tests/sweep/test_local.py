"""Whole points on this machine. The workloads are bash, and the meters are stand-ins."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.slurm.this_machine import LocalScheduler
from slurm_predict.stepmodel.measurement_files import load_measurements
from slurm_predict.sweep import node, overview, rows
from slurm_predict.sweep.folder import SweepFolder, sweep_folders
from slurm_predict.sweep.node import check_frequency
from slurm_predict.sweep.point_states import process_identity
from slurm_predict.sweep.points import Array
from slurm_predict.sweep.running import Runner
from slurm_predict.sweep.scripts import write_scripts
from tests.support.cluster import wait_for
from tests.sweep.plans import BRIEF, STEPPING, own_plan, places_of, run, runner_of, sweep_of

V100 = "Tesla V100-SXM2-32GB"
HALF_A_SECOND = BRIEF.replace("measure_s = 0", "measure_s = 0.5")


def alive(pid):
    return process_identity(pid) is not None


def test_each_point_ends_in_its_own_way_and_only_failures_are_retried(box):
    command = f"""echo $SPREDICT_BATCH_PER_GPU >>ran
case $SPREDICT_BATCH_PER_GPU in
1) echo 'ValueError: bad shape' >&2; exit 3;;
2) echo 'RuntimeError: CUDA out of memory.'; exit 1;;
3) exit 0;;
4) kill -SEGV $$;;
esac
sleep 600 & echo $! >child
{STEPPING}"""
    plan = own_plan(command, "batch_per_gpu = [1, 2, 3, 4, 5]")
    found = run(box, plan)
    assert [(standing.state, standing.reason) for standing in found] == [
        ("failed", "exit status 3: ValueError: bad shape"),
        ("out_of_memory", "RuntimeError: CUDA out of memory."),
        ("failed", "it ended without two SPREDICT_PROGRESS lines that count steps"),
        ("failed", "Segmentation fault: it printed no message"),
        ("measured", None),
    ]
    assert "bad shape" in found[0].log.read_text()
    wait_for(lambda: not alive((box.work / "child").read_text().strip()), "the workload's child to end")
    row = rows.measurement(found[4].result)
    assert (row.point.gpu, row.point.gpus, row.point.node_type, row.power_w) == ("none", None, "local", None)
    run(box, plan)
    run(box, plan, retry=True)
    assert (box.work / "ran").read_text().split() == list("12345134")


def test_a_pipe_hides_no_memory_error_but_one_that_steps_follow_is_none(box):
    command = """steps() { for n; do echo SPREDICT_PROGRESS step=$n; sleep 0.05; done; }
oom() { echo 'RuntimeError: CUDA out of memory.'; }
case $SPREDICT_BATCH_PER_GPU in
1) oom; exit 1;;
2) steps 1 2 3; oom; exit 1;;
3) oom; steps 1 2 3;;
esac | tee /dev/null"""
    found = run(box, own_plan(command, "batch_per_gpu = [1, 2, 3]", top=""))
    assert [standing.state for standing in found] == ["out_of_memory", "out_of_memory", "measured"]


def test_measuring_anew_leaves_only_the_new_rows(box):
    """As docs/admins.md describes it."""
    places = places_of(box)
    for step in ("old", "new"):
        (found,) = run(box, own_plan())
        rows.collect(places, sweep_folders(places))
        assert load_measurements(places) == [rows.measurement(found.result)]
        (places.data / "sweeps" / "plan").rename(box.work / f"{step}-sweep")
        (places.data / "measurements").rename(box.work / f"{step}-rows")


def test_two_runs_at_once_take_turns_and_measure_each_point_once(box):
    command = f"""echo $SPREDICT_BATCH_PER_GPU >>ran; trap 'echo ended >>ran; exit' TERM
until [ -e go ]; do sleep 0.05; done\n{STEPPING}"""
    box.write("plan.toml", own_plan(command, "batch_per_gpu = [1, 2, 3]"))
    argv = "spredict", "sweep", "run", "--local", "plan.toml"
    with box.start(*argv, stderr=subprocess.PIPE) as one, box.start(*argv, stderr=subprocess.PIPE) as other:
        assert all(b"point(s) to run" in sweep.stderr.readline() for sweep in (one, other))
        box.write("go", "")
        one.communicate(), other.communicate()
    assert (one.returncode, other.returncode) == (0, 0)
    assert (box.work / "ran").read_text().split() == ["1", "ended", "2", "ended", "3", "ended"]
    assert box.json("sweep", "collect", "--json")["measurements"] == 3


class Queue(LocalScheduler):
    """It takes jobs and never runs them."""

    def __init__(self):
        super().__init__()
        self.tasks = []

    def submit(self, script, options, env):
        self.tasks += list(script.parent.glob("[0-9]*.sh"))
        return script.parent.name


def test_racing_runs_submit_each_point_once(box):
    queue = Queue()
    folder = SweepFolder(box.work / "sweep")
    sweep = sweep_of(box, own_plan(grid="batch_per_gpu = [1, 2]\ncpus = [1, 2, 4]"))
    runners = [Runner(sweep, folder, queue, box.site, sleep=lambda _: time.sleep(0.001)) for _ in range(6)]
    wanted = [each.to_do() for each in runners]
    with ThreadPoolExecutor(len(runners)) as pool:
        list(pool.map(Runner.submit, runners, wanted))
    submitted = [trial.key for array in folder.arrays() for trial in array.trials]
    assert sorted(submitted) == sorted(trial.key for trial in sweep.trials)
    assert len(queue.tasks) == len(submitted) > 6


@pytest.mark.parametrize(("age_s", "state"), [(0, "queued"), (3600, "not_started")])
def test_a_submission_in_hand_on_another_host_is_left_to_it_for_a_while(box, age_s, state):
    runner = runner_of(box, own_plan())
    array = Array("1", runner.sweep.trials, runner.sweep.plan.timing, process="1 1 elsewhere")
    assert runner.folder.add_array(replace(array, claimed=time.time() - age_s))
    assert not runner.folder.add_array(array)
    assert [standing.state for standing in runner.standings()] == [state]


def test_a_point_that_ran_twice_is_stored_once(box):
    (found,) = run(box, own_plan())
    (folder,) = sweep_folders(places_of(box))
    folder.add_array(replace(folder.arrays()[0], name="0"))
    slower = replace(found.result.steady, step_time_s=9)
    folder.save_result("0", 0, 0, replace(found.result, ended=time.time(), steady=slower))
    rows.collect(places_of(box), [folder])
    assert load_measurements(places_of(box)) == [rows.measurement(found.result)]


def test_a_workload_that_hangs_is_stopped(box):
    (found,) = run(box, own_plan("exec sleep 600", top=BRIEF + "timeout_s = 1"))
    assert (found.state, found.reason) == ("failed", "0 step(s) in timeout_s = 1, too few to measure")


def test_the_workload_gets_its_settings_after_the_set_up_lines(box):
    box.env["SCRATCH"] = "/a b"
    command = (
        f'echo "$LOADED $SPREDICT_PRECISION $SPREDICT_STORAGE $OMP_NUM_THREADS $(nproc)" >seen\n{STEPPING}'
    )
    grid = "batch_per_gpu = 8\nprecision = 'fp8'\ncpus = 1\nstorage = ['$SCRATCH/$$(x)', '$UNSET']"
    found = run(box, own_plan(command, grid, BRIEF + "setup = 'LOADED=yes'"))
    assert (box.work / "seen").read_text() == "yes fp8 /a b/$(x) 1 1\n"
    assert found[1].state == "skipped"
    assert "UNSET" in found[1].reason


def test_the_hook_counts_what_a_workload_does_not_state(box):
    box.write(
        "own.py",
        """import itertools, sys, torch
print("SPREDICT_ABOUT grad_accum=2 params_m=7")
model = torch.nn.Linear(10, 5)
optimizer = torch.optim.SGD(model.parameters())
sys.modules["_spredict_payload.writer"].PATIENCE_S = 60
for step in itertools.count(1):
    for _ in range(2):
        model(torch.ones(8, 10)).sum().backward()
    optimizer.step()
    print(f"SPREDICT_PROGRESS step={step}")
""",
    )
    (found,) = run(box, own_plan(f"{sys.executable} own.py"))
    point = rows.measurement(found.result).point
    facts = (point.params_m, point.gflops_per_sample * 1e9, point.activations_m * 1e6)
    assert facts == pytest.approx((7, 2 * 10 * 5, 5))


def test_another_python_runs_the_built_in_workloads_without_spredict(box):
    """With -S it has no packages at all, so it gets as far as looking for PyTorch."""
    python = box.write("my python", f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    (found,) = run(box, f"python = '{python}'\n[[grid]]\nworkload = 'lstm'\nbatch_per_gpu = 1")
    assert "has no torch: the workloads need the packages torch and pillow" in found.reason


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_resumes_without_repeating_a_point(box, number):
    command = f"""echo $SPREDICT_BATCH_PER_GPU >>ran
if [[ $SPREDICT_BATCH_PER_GPU == 2 && ! -e pid ]]; then
  echo $$ >pid; while echo; do sleep 0.05; done; exit
fi
{STEPPING}"""
    box.write("plan.toml", own_plan(command, "batch_per_gpu = [1, 2, 3]"))
    words = ("sweep", "run", "--local", "plan.toml")
    with box.start("spredict", *words, start_new_session=True, stderr=subprocess.PIPE) as first:
        pid = wait_for(lambda: (box.work / "pid").exists() and (box.work / "pid").read_text(), "point 2")
        meanwhile = box.json("sweep", "status", "--json")[0]["states"]
        os.killpg(first.pid, number)
        assert b"Traceback" not in first.stderr.read()
    wait_for(lambda: not alive(pid.strip()), "the workload to end")
    states = box.json("sweep", "status", "--json")[0]["states"]
    assert meanwhile == {"measured": 1, "running": 1, "not_started": 1}
    assert states == {"measured": 1, "interrupted": 1, "not_started": 1}
    assert "3 measured" in box.run(*words).stdout
    assert (box.work / "ran").read_text().split() == list("1223")


def test_only_the_points_gpus_are_metered_and_limited(box, nvml):
    used, other = nvml.add(2)
    command = f"cat {used.folder}/limit_mw {other.folder}/limit_mw >>limits; echo >>limits\n{STEPPING}"
    plan = own_plan(command, "batch_per_gpu = 8\npower_limit_w = ['70%', 50]", HALF_A_SECOND)
    default, limited, too_low = run(box, plan, LocalScheduler([V100, V100]))
    assert (box.work / "limits").read_text().split() == ["300000300000", "210000300000"]
    assert used.limit_w == 300
    row = rows.measurement(default.result)
    assert (row.point.gpu, row.point.gpus, row.point.power_limit_w) == (V100, 1, 300)
    assert (row.power_w, row.gpu_memory_mib) == (pytest.approx(200, rel=0.4), 8192)
    assert rows.point(limited.result).power_limit_w == 210
    assert (too_low.state, too_low.reason) == (
        "skipped",
        f"{V100} takes a power limit of 100 to 300 W, not 50",
    )


def test_ctrl_c_puts_the_power_limit_back_though_the_workload_is_slow_to_end(box, nvml):
    (gpu,) = nvml.add()
    command = f"""grep -q 150000 {gpu.folder}/limit_mw || exit 1
trap 'sleep 1; exit' TERM; touch began; sleep 600 & wait"""
    box.write("plan.toml", own_plan(command, "batch_per_gpu = 8\npower_limit_w = 150"))
    with box.start("spredict", "sweep", "run", "--local", "plan.toml", start_new_session=True) as sweep:
        wait_for((box.work / "began").exists, "the limited point")
        os.killpg(sweep.pid, signal.SIGINT)
    wait_for(lambda: gpu.limit_w == 300, "the limit to be put back", timeout_s=60)


def test_without_privileges_the_power_axis_is_skipped_with_one_message(box, nvml):
    nvml.add(may_set_limit=0)
    found = run(box, own_plan(grid="batch_per_gpu = 8\npower_limit_w = [150, 200]"), LocalScheduler([V100]))
    assert [standing.state for standing in found] == ["measured", "skipped", "skipped"]
    (remark,) = overview.remarks(found)
    assert remark.startswith("2 point(s) on local skipped: ")


@pytest.mark.parametrize(("command", "utilisation"), [("echo SPREDICT_ABOUT gpu=none\n", 90), ("", 0)])
def test_work_done_on_the_cpu_is_not_put_down_to_the_gpu(box, nvml, command, utilisation):
    nvml.add(utilisation=utilisation)
    found = run(box, own_plan(command + STEPPING), LocalScheduler([V100]))
    row = rows.measurement(found[0].result)
    assert (row.point.gpu, row.point.power_limit_w, row.power_w) == ("none", None, None)
    assert "ran on the CPU" in overview.remarks(found)[0]


@pytest.mark.parametrize("fault", [{"power_mw": "hang"}, {"init": "crash"}, {"name": "\udcf8"}])
def test_a_broken_driver_spoils_no_step_time_and_hides_no_gpu(box, nvml, fault):
    nvml.add(**fault)
    (standing,) = run(box, own_plan(), LocalScheduler([V100]))
    assert (standing.state, rows.measurement(standing.result).point.gpu) == ("measured", V100)


def test_a_mig_slice_is_not_taken_for_a_cpu(box, nvml):
    nvml.add(mig=1)
    box.env["CUDA_VISIBLE_DEVICES"] = "MIG-0c5f"
    found = run(box, own_plan(), LocalScheduler(["1g.10gb"]))
    row = rows.measurement(found[0].result)
    assert (row.point.gpu, row.power_w) == ("1g.10gb", None)
    assert "lack GPU energy" in overview.remarks(found)[0]


@pytest.mark.parametrize(("kills", "ending"), [([7, 8], "out_of_memory"), ([7, 7], "failed")])
def test_a_kill_is_out_of_memory_only_if_the_kernel_counted_one(box, monkeypatch, kills, ending):
    runner = runner_of(box, own_plan("kill -KILL $$"))
    array = Array("one", runner.sweep.trials, runner.sweep.plan.timing, local=True)
    write_scripts(runner.sweep, runner.folder, array, box.site)
    monkeypatch.setattr(node, "oom_kills", iter(kills).__next__)
    assert node.measure(node.NodeTask(runner.folder, array, 0, 0), box.env).ending == ending


def test_a_frequency_counts_only_if_the_cpu_has_it(box):
    with pytest.raises(SpredictError, match="no cpufreq driver"):
        check_frequency(2000, box.work)
    box.write(f"cpu{min(os.sched_getaffinity(0))}/cpufreq/scaling_max_freq", "2100000\n")
    check_frequency(2000, box.work)
    with pytest.raises(SpredictError, match="may run at 2100 MHz"):
        check_frequency(1500, box.work)


def test_the_commands_in_turn(box):
    assert "no sweep has run" in box.refused("sweep", "status")
    assert "--local sweeps this machine" in box.refused(
        "sweep", "plan", "demo", env={"PATH": os.path.dirname(sys.executable)}
    )
    command = f"((SPREDICT_BATCH_PER_GPU == 8)) || {{ printf 'bad \\e[31m\\n'; exit 1; }}\n{STEPPING}"
    box.write("plan.toml", own_plan(command, "batch_per_gpu = [8, 9]"))
    assert box.run("sweep", "plan", "--local", "plan.toml").stdout.startswith(
        "plan: 2 point(s) to run, 0 GPU-h"
    )
    assert not (box.site / "sweeps").exists()
    assert "1 measured, 1 failed" in box.run("sweep", "run", "--local", "plan.toml").stdout
    status = box.run("sweep", "status", "plan.toml").stdout
    assert "batch 8, fp32  measured" in status
    assert "failed: exit status 1: bad \\x1b[31m" in status
    assert "did you mean 'plan'" in box.refused("sweep", "collect", "plam")
    assert box.run("sweep", "collect").stdout == "1 new measurement(s) of 1\n"
