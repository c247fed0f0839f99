"""Generated headers go to the reader and to the real sbatch, and the two must agree."""

import os
import random
import re
import subprocess

import pytest

from slurm_predict.errors import InputError
from slurm_predict.hostlist import array_ids
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job
from slurm_predict.units import parse_duration

TIMES = [
    "5",
    "90",
    "0:10",
    "10:61",
    "1:2:3",
    "0-3",
    "0-1:30",
    "0-0:0:1",
    "0",
    "00:00:00",
    "UNLIMITED",
    "-1",
    "1-",
]
VALUES = {
    "time/t": [*TIMES * 2, "1h", "1:2:3:4", "$T", "1.5", "1:", ":30"],
    "time-min": ["1", "0:30"],
    "partition/p": ["all", "gpu"],
    "nodes/N": ["1", "1", "1-1", "2", "one"],
    "ntasks/n": ["2"],
    "cpus-per-task/c": ["1", "2"],
    "mem": ["100", "1G", "2048K", "1GB", "1.5G"],
    "array/a": ["1-3", "0-9:4", "1,3,5-6%2", "7", "3-1", "a"],
    "job-name/J": ["a b", "x#y", "--time=7", "it's", "-t"],
    "comment": ["-t 9", "#SBATCH"],
    "signal": ["B:USR1@30", "10", "TERM@x"],
}
GPUS = {
    "gres": ["gpu", "gpu:2", "gpu:a100", "gpu:v100:2", "gpu:a100:1"],
    "gpus/G": ["2", "a100:2"],
    "gpus-per-node": ["1", "v100:2"],
    "gpus-per-task": ["1"],
}
VARIABLES = {"SBATCH_TIMELIMIT": TIMES, "SBATCH_PARTITION": ["all"], "SBATCH_ARRAY_INX": ["2-4"]}
FOREIGN = [
    "#PBS -l walltime=1:30:00",
    "#PBS -l nodes=1:ppn=2,walltime=00:20:00",
    "#PBS -l select=1:ncpus=4:mpiprocs=2 -l cput=50",
    "#PBS -q all -N name -j oe -t 1-2",
    "#BSUB -W 1:30",
    "#BSUB -q all -n 2 -W 45",
    "#BSUB -R span",
]
NOISE = [
    "",
    "  ",
    "# text",
    "##SBATCH -t 11",
    " #SBATCH -t 12",
    "#sbatch -t 13",
    "#SBATCH",
    "#SBATCH # -t 14",
]
RARE = ["true", "#SBATCH --ignore-pbs", "#SBATCH stray", "#SBATCH --ti=3", "#SBATCH --tmie=3", "#SLURM -t 16"]


def spelt(pick, option, value):
    name, _, letter = option.partition("/")
    name = {"partition": pick(["partition", "part"]), "array": pick(["array", "arr"])}.get(name, name)
    forms = [[f"--{name}={value}"], [f"--{name}", value]]
    return pick(forms + [[f"-{letter}", value], [f"-{letter}{value}"], [f"-H{letter}{value}"]] * bool(letter))


def quoted(pick, word):
    is_plain = not re.search("[ #']", word)
    return pick([f'"{word}"', *[word] * 4 * is_plain, *[f"'{word}'"] * ("'" not in word)])


def generated(seed):
    chance = random.Random(seed)
    pick = chance.choice
    gpu_option = pick(list(GPUS))
    values = VALUES | {gpu_option: GPUS[gpu_option]}

    def options(most):
        names = chance.choices([*values, "time/t", gpu_option], k=chance.randint(0, most))
        return [word for name in names for word in spelt(pick, name, pick(values[name]))]

    lines = [pick(NOISE) for _ in range(2)] + [pick(FOREIGN + RARE) for _ in range(chance.randint(0, 2))]
    for _ in range(3):
        words = " ".join(quoted(pick, word) for word in options(2))
        lines.append("#SBATCH" + pick([" ", "\t", ""]) + words + pick(["", "", " # -t 15", "#x", " "]))
    chance.shuffle(lines)
    env = {name: pick(texts) for name, texts in VARIABLES.items() if chance.random() < 0.15}
    return "\n".join(["#!/bin/bash", *lines, "true\n"]), options(2), env


def submitted(cluster, folder, words, env, stdin=None):
    """The held job's components as Slurm has them, or sbatch's complaint."""
    done = subprocess.run(
        ["sbatch", "--parsable", "--hold", *words],
        cwd=folder,
        env={"PATH": os.environ["PATH"], **cluster.env, **env},
        input=stdin,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        return done.stderr
    text = cluster.run("scontrol", "show", "job", done.stdout.strip())
    return [dict(re.findall(r"(?:^|\s)([A-Z][\w/:]*)=(\S*)", part)) for part in text.strip().split("\n\n")]


def ours(folder, words, env, stdin=""):
    submission = load_submission(words, cwd=folder, env=env, hints=[], read_stdin=stdin.encode)
    job = read_job(submission, site_dir=None)
    return [job.request, *job.more_components]


def limit_s(request):
    default = {"all": 3600, "gpu": 4 * 3600}[request.partition or "all"]
    return float("inf") if request.time_unlimited else request.time_limit_s or default


def test_generated_headers(cluster, tmp_path):
    compared = refused = 0
    for seed in range(int(os.environ.get("HEADERS", "200"))):
        script, options, env = generated(seed)
        (tmp_path / "job.sh").write_text(script)
        words, case = [*options, "job.sh", "-t", "17"], (seed, script, options, env)
        real = submitted(cluster, tmp_path, words, env)
        try:
            (request,) = ours(tmp_path, words, env)
        except InputError:
            assert isinstance(real, str), case
            refused += 1
            continue
        if isinstance(real, str):  # only for what this cluster cannot give, which no script shows
            assert "Batch job submission failed" in real or "Failed to validate" in real, (real, case)
            assert "array" not in real, case
            continue
        job = real[0]
        assert limit_s(request) == parse_duration(job["TimeLimit"]), case
        assert (request.partition or "all") == job["Partition"], case
        assert request.array_tasks == (len(array_ids(job.get("ArrayTaskId", ""))) or None), case
        if request.ntasks and not request.nodes:  # Slurm has yet to choose how many
            continue
        assert (request.nodes or 1) == int(job["NumNodes"].partition("-")[0]), case
        gpus = dict(re.findall(r"gres/gpu:?(\w*)=(\d+)", job.get("ReqTRES") or job["TRES"]))
        assert (request.gpus or 0) == int(gpus.pop("", 0)), case
        assert request.gpu_type == next(iter(gpus), None), case
        compared += 1
    assert compared > 60
    assert refused > 20


@pytest.mark.parametrize(
    ("words", "script"),
    [
        (["job.sh"], "#SBATCH -t 5 -N1\n#SBATCH hetjob\n#SBATCH -t 9 -p gpu --gres=gpu:1"),
        (["-t", "7", "job.sh"], "#SBATCH -t 5\n#SBATCH packjob\n#SBATCH -t 9"),
        (["-t", "7", ":", "-t", "8", "-p", "gpu", "job.sh"], "#SBATCH -t 5"),
        (["--wrap", "#SBATCH -t 5\ntrue"], ""),
        (["--wrap=true", "-t6"], ""),
        (["--", "job.sh"], "#SBATCH --time\n#SBATCH 21"),
        (["job.sh"], '#SBATCH -J "" -t 5'),
        (["job.sh"], "true\n" * 100 + "#PBS -l walltime=33"),
        (["job.sh"], "true\n" * 101 + "#PBS -l walltime=33"),
        ([], "#SBATCH -t 22"),
    ],
)
def test_other_ways_to_submit(cluster, tmp_path, words, script):
    script = f"#!/bin/sh\n{script}\ntrue\n"
    (tmp_path / "job.sh").write_text(script)
    real = submitted(cluster, tmp_path, words, {}, script)
    if isinstance(real, str):
        with pytest.raises(InputError):
            ours(tmp_path, words, {}, script)
    else:
        found = [
            (limit_s(request), request.partition or "all") for request in ours(tmp_path, words, {}, script)
        ]
        assert found == [(parse_duration(part["TimeLimit"]), part["Partition"]) for part in real]
