import re
import subprocess

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.probe.broker import read_step, step_env
from tests.support.needs import need


@pytest.mark.parametrize(
    ("line", "options", "command"),
    [
        ("python a.py -o x", [], "python a.py -o x"),
        ("-N 2 -n4 -lu python", ["--nodes=2", "--ntasks=4", "--label", "--unbuffered"], "python"),
        (
            "--cpu-bind none --exclusive -K1 -- -x",
            ["--cpu-bind=none", "--exclusive", "--kill-on-bad-exit=1"],
            "-x",
        ),
        ("-o out --err=err --outp out -i in --task-prolog p --epil e --bcast --pty run", [], "run"),
        ("--ntasks-per-node 2 --mem 1G --jobid=7 run", ["--ntasks-per-node=2", "--mem=1G"], "run"),
        ("--container-save x --mail-t=END run", [], "run"),
    ],
)
def test_options_become_single_words_without_those_that_write(line, options, command):
    step = read_step(line.split())
    assert (step.options, step.command) == (options, command.split())


def test_the_working_folder_and_a_container_are_noticed():
    step = read_step(["-D", "sub", "--container-image", "x", "--no-container-mount-home", "run"])
    assert (step.chdir, step.in_container, step.command) == ("sub", True, ["run"])


@pytest.mark.parametrize("line", ["--multi-prog conf", "-n1 a : -n1 b"])
def test_several_programs_are_refused(line):
    with pytest.raises(SpredictError, match="several programs"):
        read_step(line.split())


def test_variables_that_name_files_are_dropped():
    assert step_env({"SLURM_STDOUTMODE": "log", "SLURM_TASK_EPILOG": "x", "SLURM_NTASKS": "2"}) == {
        "SLURM_NTASKS": "2"
    }


def test_every_option_in_the_real_sruns_help_is_read_as_it_says(cluster):
    need("srun")
    said = subprocess.run(["srun", "--help"], capture_output=True, text=True, check=True).stdout
    options = re.findall(r"(?m)^ {2,6}(?:-\w, )?--([\w-]+)(\[?=?)", said)
    assert len(options) > 80
    misread = [
        name for name, mark in options
        if name not in ("bcast", "container", "container-id", "multi-prog")  # the help misstates three
        and read_step([f"--{name}", "a", "b"]).command != (["b"] if mark == "=" else ["a", "b"])
    ]  # fmt: skip
    assert misread == []
