import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.errors import InputError, SlurmError
from slurm_predict.records.cluster import QueuedJob
from slurm_predict.sweep import running
from slurm_predict.sweep.scripts import _quoted, job_options
from tests.support.needs import need
from tests.sweep.plans import CLUSTER, runner_of, sweep_of

GRID = "[[grid]]\nworkload = 'lstm'\nbatch_per_gpu = [8, 16, 32]\n"


class PaperScheduler:
    """Notes what is submitted, and keeps it pending."""

    def __init__(self, refuse=""):
        self.jobs, self.refuse, self.queries = [], refuse, 0

    def cluster(self):
        return CLUSTER

    def submit(self, script, options, env):
        if self.refuse and self.refuse in script.read_text():
            raise SlurmError("Invalid account")
        self.jobs.append((script, dict(option[2:].split("=", 1) for option in options), env))
        return str(len(self.jobs))

    def queued(self, job_ids):
        self.queries += 1
        return [QueuedJob(f"{job}_{task}", "PENDING", "Priority") for job in job_ids for task in range(9)]


def submit(box, text, scheduler=None):
    runner = runner_of(box, text, scheduler or PaperScheduler())
    runner.submit(runner.to_do())
    return runner


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=3))
def test_any_text_reaches_the_program_as_it_is(words):
    done = subprocess.run(["bash", "-c", f"printf '%s\\0' {_quoted(words)}"], capture_output=True, check=True)
    assert done.stdout.decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("axis", "exclusive"),
    [("power_limit_w = 200", True), ("cpu_freq_mhz = 1500", True), ("cpu_energy = true", True),
     ("host_memory_mib = 4000", False)],
)  # fmt: skip
def test_limits_frequencies_and_rapl_take_the_whole_node(box, axis, exclusive):
    sweep = sweep_of(box, GRID + axis)
    assert ("--exclusive" in job_options(sweep, sweep.trials[-1])) == exclusive


def test_a_job_can_get_only_its_own_node_type(box):
    sweep = sweep_of(box, GRID + "node_type = ['cpu', 'v100']")
    cpu, gpu = job_options(sweep, sweep.trials[0]), job_options(sweep, sweep.trials[-1])
    assert {"--partition=all", "--constraint=epyc", "--exclude=a1,a2"} <= set(cpu)
    assert {"--gres=gpu:v100:1", "--constraint=xeon"} <= set(gpu)


def test_a_plans_own_options_are_added_and_its_exclusions_merged(box):
    sweep = sweep_of(box, "sbatch = ['--qos long', '--exclude=c[7-9]']\n" + GRID + "node_type = 'cpu'")
    assert job_options(sweep, sweep.trials[0])[-2:] == ("--exclude=a1,a2,c[7-9]", "--qos=long")


def test_arrays_are_throttled_and_those_of_a_node_type_take_turns(box, monkeypatch):
    monkeypatch.setattr(running, "MOST_TASKS", 2)
    runner = submit(box, "throttle = 3\n" + GRID)
    arrays = [(options["array"], options.get("dependency")) for _, options, _ in runner.scheduler.jobs]
    assert arrays == [("0-1%3", None), ("0-0%3", "afterany:1"), ("0-1%3", None), ("0-0%3", "afterany:3")]


def test_queued_points_are_not_submitted_again_and_cost_one_query(box):
    runner = submit(box, GRID)
    runner.scheduler.queries = 0
    assert {(s.state, s.reason) for s in runner.standings()} == {("queued", "Priority")}
    assert runner.scheduler.queries == 1
    assert runner.to_do(retry=True) == []


def test_a_refused_array_spoils_no_other_and_is_offered_again(box):
    runner = submit(box, GRID, PaperScheduler(refuse="a100"))
    states = {(s.trial.gpu, s.state, s.reason) for s in runner.standings()}
    assert states == {("a100", "refused", "Invalid account"), ("v100", "queued", "Priority")}
    assert {trial.gpu for trial in runner.to_do()} == {"a100"}


def test_a_step_that_slurm_killed_for_memory_is_a_result(box):
    runner = submit(box, GRID + "node_type = 'v100'")
    runner.scheduler.queued = lambda job_ids: []
    name = runner.folder.arrays()[0].name
    runner.folder.log(name, 0).write_text("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.\n")
    runner.folder.log(name, 1).write_text("slurmstepd: error: *** JOB 8 CANCELLED DUE TO NODE FAILURE ***\n")
    found = runner.standings()
    assert [standing.state for standing in found] == ["out_of_memory", "interrupted", "interrupted"]
    assert "NODE FAILURE" in found[1].reason


def test_the_admins_own_defaults_do_not_reach_the_jobs(box):
    box.env |= {"SBATCH_GRES": "gpu:8", "SLURM_JOB_ID": "5", "SBATCH_ACCOUNT": "lab", "MASTER_ADDR": "x"}
    env = submit(box, GRID).scheduler.jobs[0][2]
    assert {name for name in env if name.startswith(("SBATCH", "SLURM", "MASTER"))} == {
        "SBATCH_ACCOUNT",
        "SLURM_CONF",
    }


def test_rendered_scripts_pass_shellcheck(box):
    need("shellcheck")
    runner = submit(box, "setup = ['module load cuda']\n" + GRID + "nodes = 2\nstorage = '$TMPDIR/a b'")
    done = box.command("shellcheck", *runner.folder.path.glob("scripts/*/*.sh"), check=False)
    assert done.stdout == ""


def test_a_site_extends_a_template_and_its_values_are_quoted_too(box):
    own = "{% extends 'shipped/workload.sh.j2' %}"
    own += "{% block setup %}echo ${#X} {{ point.storage }}\n{% endblock %}"
    box.write(box.site / "job_templates" / "workload.sh.j2", own)
    text = submit(box, GRID + "storage = '/a; b'").scheduler.jobs[0][0].with_name("0.sh").read_text()
    assert "echo ${#X} '/a; b'\n" in text
    assert "--model=lstm" in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#!/bin/bash\n{% if %}", "line 2: Expected"),
        ("{{ nodez }}", "'nodez' is undefined"),
        (b"# Z\xfcrich\ncd /z\xfcrich\n", "line 2: .* save the file as UTF-8"),
    ],
)
def test_a_broken_template_is_named_and_nothing_is_submitted(box, text, cause):
    path = box.write(box.site / "job_templates" / "sweep.sbatch.j2", text)
    scheduler = PaperScheduler()
    with pytest.raises(InputError, match=cause) as error:
        submit(box, GRID, scheduler)
    assert (str(error.value.file), scheduler.jobs) == (str(path), [])
