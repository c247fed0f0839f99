"""A submission is never lost or doubled, and sbatch's answer is not touched."""

import json
import signal
import subprocess
import sys

import pytest

from slurm_predict.submit.optional import optional
from tests.support.cluster import wait_for
from tests.support.swept import SCRIPT

SBATCH = f"""#!{sys.executable}
import json, os, sys, time
pipes = [open(word).read() for word in sys.argv if word.startswith("/dev/fd/")]
with open("calls", "a") as log:
    print(json.dumps([sys.argv[1:], "".join(pipes) + sys.stdin.read()]), file=log)
os.write(1, b"Quota: 7 \\xff\\nSubmitted batch job 42 on cluster x\\n")
os.write(2, b"sbatch: a word from the site\\n")
time.sleep(float(os.environ.get("WAIT", 0)))
sys.exit(int(os.environ.get("STATUS", 0)))
"""
STDOUT = "Quota: 7 \ufffd\nSubmitted batch job 42 on cluster x\n"


@pytest.fixture
def calls(swept):
    """The calls that a stand-in for sbatch has had, as (arguments, input)."""
    swept.write("bin/sbatch", SBATCH).chmod(0o755)
    swept.env["PATH"] = f"{swept.work / 'bin'}:{swept.env['PATH']}"
    return lambda: [tuple(json.loads(line)) for line in (swept.work / "calls").read_text().splitlines()]


def test_output_and_status_are_sbatchs(swept, calls):
    done = swept.run(
        "submit", "-J", "--explain", "--", "train.sh", "--dry-run", "", env={"STATUS": "7"}, check=False
    )
    assert (done.returncode, done.stdout) == (7, STDOUT)
    assert done.stderr.endswith("sbatch: a word from the site\n")
    ((args, _),) = calls()
    assert [word for word in args if "spredict:" not in word] == [
        "-J",
        "--explain",
        "--",
        "train.sh",
        "--dry-run",
        "",
    ]
    assert args[2].startswith("--comment=spredict:v=1")


def break_settings(box):
    box.write(box.site / "site.toml", "risk = ")


def break_a_library(box):
    box.env["PYTHONPATH"] = str(box.write("lib/tree_sitter.py", "raise MemoryError").parent)


@pytest.mark.parametrize("fault", [break_settings, break_a_library])
def test_whatever_fails_the_job_goes_unchanged(swept, calls, fault):
    fault(swept)
    done = swept.run("submit", "-p", "gpu", stdin=SCRIPT)
    assert calls() == [(["-p", "gpu"], SCRIPT)]
    ours = [line for line in done.stderr.splitlines() if not line.startswith("sbatch:")]
    assert len(ours) == 1
    assert ours[0].endswith("submitting the job unchanged")


def test_a_misspelt_hint_costs_no_job(swept, calls):
    assert "did you mean 'epochs'" in swept.run("submit", "--set", "epoks=3", "train.sh").stderr
    assert calls() == [(["train.sh"], "")]


def test_a_job_may_opt_out(swept, calls):
    swept.run("submit", "--policy", "off", "train.sh")
    assert calls() == [(["train.sh"], "")]


def test_a_script_in_a_pipe_reaches_sbatch_whole(swept, calls):
    swept.command("bash", "-c", "spredict submit <(cat train.sh)")
    assert [text for _, text in calls()] == [SCRIPT]


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">/dev/full"])
def test_a_broken_output_costs_no_job(swept, calls, redirection):
    swept.command("bash", "-c", f"spredict submit train.sh {redirection}", check=False)
    assert len(calls()) == 1


def test_a_home_that_cannot_be_written(swept, calls):
    done = swept.run("submit", "train.sh", env={"XDG_STATE_HOME": "/proc/nowhere"})
    assert done.stdout == STDOUT
    assert "source=sweep" in calls()[0][0][0]


def test_hung_slurm_commands_are_given_up(swept, calls):
    for name in ("sinfo", "scontrol", "sacct", "sacctmgr", "squeue"):
        swept.write(f"bin/{name}", "#!/bin/sh\necho >> hung\nexec sleep 30\n").chmod(0o755)
    swept.run("submit", "train.sh")
    assert not any(word.startswith("--time") for word in calls()[0][0])
    assert len((swept.work / "hung").read_text()) <= 2  # the second waits on, for later submissions


def test_a_hang_in_spredict_is_given_up():
    said = []
    with optional(said.append, "going on", patience_s=0.01):
        signal.pause()
    assert said == ["no answer within 0.01 s; going on"]


def test_a_signal_reaches_a_waiting_sbatch(swept, calls):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with swept.start("spredict", "submit", "--wait", "train.sh", env={"WAIT": "900"}, **pipes) as process:
        wait_for(lambda: b"job 42" in process.stdout.readline(), "the job's id")
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_a_dry_run_submits_nothing(swept, calls):
    assert swept.run("submit", "--dry-run", "train.sh", "a b").stdout.endswith(" train.sh 'a b'\n")
    assert not (swept.work / "calls").exists()


def test_without_sbatch_the_cause_is_named(swept):
    message = swept.refused("submit", "train.sh", env={"PATH": swept.env["PATH"].split(":")[0]})
    assert "cannot run sbatch" in message


def test_a_job_that_opts_out_tells_the_service(swept, calls):
    swept.write("bin/sbatch", '#!/bin/sh\necho "$SPREDICT_SUBMIT"\n')
    assert swept.run("submit", "--policy", "off", "train.sh").stdout == "v=1\n"


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [
        ("Requested time limit is invalid (missing or exceeds some limit)", 2),
        ("Requested operation not supported on this system", 2),
        ("Task count specification invalid", 2),
        ("Zero Bytes were transmitted or received", 1),
        ("Socket timed out on send/recv", 1),
    ],
)
def test_only_a_definite_refusal_is_followed_by_another_call(swept, calls, failure, attempts):
    message = f"sbatch: error: Batch job submission failed: {failure}"
    swept.write("bin/sbatch", f'#!/bin/sh\necho "[[], 0]" >> calls\necho "{message}" >&2\nexit 1\n')
    done = swept.run("submit", "train.sh", check=False)
    assert (done.returncode, len(calls()), done.stderr.count(message)) == (1, attempts, 1)
