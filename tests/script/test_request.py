import os

import pytest

from slurm_predict.errors import InputError
from slurm_predict.script.command_line import load_submission, option_words
from slurm_predict.script.reader import read_job


def header(*lines):
    return "".join(f"#SBATCH {line}\n" for line in lines) + "true\n"


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--gres=gpu:a100:2 -N 3", "gpus=6 gpu_type=a100 nodes=3"),
        ("--gres=gres/gpu:2", "gpus=2 gpu_type=? nodes=?"),
        ("--gres=gpu:a100:1,gpu:v100:1", "gpus=2 gpu_type=?"),
        ("--gres=gpu:2 --gpus-per-node=1", "gpus=2"),
        ("--gres=shard:2,gpumem:20g", "gpus=?"),
        ("--gpus-per-task=2 -N2 --ntasks-per-node=2", "gpus=8"),
        ("--tres-per-task=gres/gpu:h100=1 -n 4", "gpus=4 gpu_type=h100"),
        ("--gpus-per-socket=2 --sockets-per-node=2", "gpus=4"),
        ("--ntasks=8 --ntasks-per-gpu=2", "gpus=4"),
        ("-n 8 --tasks-per-node=4 --gres=gpu:4", "gpus=8 nodes=2"),
        ("-N 2-4 --gres=gpu:4", "gpus=? nodes=?"),
        ("-N 2-4 --gpus=8", "gpus=8 nodes=?"),
        ("--gres=gpu:1 -C v100-32g", "gpu_type=v100-32g"),
        ("--gres=gpu:1 -C 'epyc&a100'", "gpu_type=a100"),
        ("--gres=gpu:1 -C '(rome|milan)&gpu_h100'", "gpu_type=gpu_h100"),
        ("--gres=gpu:1 -C 'a100|v100'", "gpu_type=?"),
        ("--gres=gpu:1 -C 'a100|volta'", "gpu_type=?"),
        ("--gres=gpu:1 -C gpu", "gpu_type=?"),
        ("--time=0", "time_limit_s=? time_unlimited=True"),
        ("--time=1:01", "time_limit_s=120 time_unlimited=False"),
        ("--array=[1-3,3-5]%2", "array_tasks=5"),
    ],
)
def test_resources(expect, options, wanted):
    expect(wanted, header(options))


def test_cpus_memory_and_signal(read):
    request = read(header("-N2 -n8 -c 4 --mem-per-cpu=2G --signal=B:USR1@90 --time-min=5")).request
    assert (request.cpus, request.memory_mib, request.signal_lead_s, request.time_min_s) == (
        16,
        32768,
        90,
        300,
    )
    assert read(header("--mem=1G"), options=["--mem-per-cpu=5"]).request.memory_mib == 5


def test_a_heterogeneous_job_is_the_sum_of_its_components(expect):
    script = header("-N1 --gres=gpu:a100:1", "hetjob", "-N2 --gres=gpu:a100:2 -t 9")
    job = expect("nodes=3 gpus=5 gpu_type=a100 time_limit_s=540", script)
    assert [request.gpus for request in (job.request, *job.more_components)] == [1, 4]


@pytest.mark.parametrize(
    ("script", "given", "origin"),
    [
        ("#SBATCH -t 5\n", {}, "job.sh:2"),
        ("#SBATCH -t 9\n", {"env": {"SBATCH_TIMELIMIT": "5"}}, "SBATCH_TIMELIMIT"),
        ("", {"env": {"SBATCH_TIMELIMIT": "9"}, "options": ["-Ht5"]}, "command line"),
        ("#SBATCH -t 9\ntrue\n#PBS -l walltime=5:00\n", {}, "job.sh:4"),
        ("#BSUB -W 5\n#PBS -l walltime=9\n", {}, "job.sh:2"),
        ("#SBATCH --container-image img.sqsh --container-writable -t 5\n", {}, "job.sh:2"),
        ("#SBATCH --site-switch --site-value 3 -t 5 --segment 2\n", {}, "job.sh:2"),
        ("", {"options": ["--site-value", "3", "-t", "5", "--site-switch"]}, "command line"),
    ],
)
def test_a_limit_is_found_however_it_is_given(read, script, given, origin):
    request = read(script + "true\n", **given).request
    assert (request.time_limit_s, str(request.origins["time"])) == (300, origin)


def test_a_plugins_option_is_kept_and_noted(read):
    job = read(header("--image=docker:x"))
    assert job.request.options["image"] == "docker:x"
    assert job.notes == ("job.sh:2: --image is no option of plain sbatch, and was passed over",)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--time=2h", "'2h' is not valid for --time"),
        ("--nodes=$N", "variables are not expanded"),
        ("--gres=gpu:$N", "variables are not expanded"),
        ("--gpus_per_node=2", "did you mean --gpus-per-node"),
        ("--gpu=2", "ambiguous"),
        ("--time = 5", "'5' is not an option"),
        ("--comment='open", "unmatched '"),
        ("--partition", "needs a value"),
        ("--array=5-1", "not valid for --array"),
    ],
)
def test_what_sbatch_refuses_is_refused_by_line(read, line, cause):
    with pytest.raises(InputError, match=f"job.sh, line 2: sbatch would refuse this: .*{cause}"):
        read(header(line))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (b"", "empty"),
        (b"\n#!/bin/sh\n", "must start with #!"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"#!/bin/sh\n\0", "line 2.*NUL"),
        (b"#!/bin/sh\n" + b"#" * (4 << 20), "limit of 4 MiB"),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_what_is_no_script_is_refused(read, script, cause):
    with pytest.raises(InputError, match=cause):
        read("", {"job.sh": script})


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("-t 5 j", 2),
        ("-t5 j", 1),
        ("-Ht 5 j", 2),
        ("--exclusive j", 1),
        ("--part a j", 2),
        (": -N1", 1),
        ("j -t", 0),
    ],
)
def test_option_words(words, count):
    assert option_words(words.split(), 0) == count


def load(folder, *words, env=None, stdin=None):
    return load_submission(words, cwd=folder, env=env or {}, hints=[], read_stdin=stdin or pytest.fail)


def test_wrap_and_standard_input(tmp_path):
    wrapped = load(tmp_path, "--wrap", "python train.py --epochs 3")
    piped = load(tmp_path, "-t", "5", stdin=lambda: b"#!/bin/sh\npython train.py --epochs 3\n")
    for submission in (wrapped, piped):
        assert submission.script_path is None
        assert read_job(submission, site_dir=None).tasks[0].trainings[0].epochs == 3


def test_the_script_is_looked_for_on_the_path(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "job").write_text("#!/bin/sh\n")
    assert load(tmp_path, "job", "-t", env={"PATH": "bin"}).script_args == ("-t",)
    with pytest.raises(InputError, match=r"\./job: No such file"):
        load(tmp_path, "./job", env={"PATH": "bin"})


def test_a_pipe_is_left_for_sbatch(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe: not a regular file"):
        load(tmp_path, "pipe")
