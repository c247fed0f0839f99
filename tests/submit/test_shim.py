"""The sbatch that `spredict shim` writes: one job for each call, and nothing that a tool could trip over."""

import json
import os
import pty
import subprocess
import sys

import pytest

SBATCH = f"""#!{sys.executable}
import json, os, sys
with open("calls", "a") as log:
    print(json.dumps([sys.argv[1:], sys.stdin.read(), dict(os.environ)]), file=log)
print("42")
sys.exit(int(os.environ.get("STATUS", 0)))
"""
SCRIPT = "#!/bin/bash\necho hello\n"
WRAPPER = '#!/bin/bash\necho >> wrapped\nexec sbatch --account=lab "$@"\n'


def put_first(box, *folders):
    box.env["PATH"] = ":".join([*(str(box.work / folder) for folder in folders), box.env["PATH"]])


@pytest.fixture
def calls(box):
    """The calls that reached a stand-in for Slurm's sbatch, as (arguments, input, environment)."""
    box.write("job.sh", SCRIPT)
    box.write("slurm/sbatch", SBATCH).chmod(0o755)
    box.run("shim", "shim")
    put_first(box, "shim", "slurm")
    return lambda: [json.loads(line) for line in (box.work / "calls").read_text().splitlines()]


def noted(box):
    return len(list(box.state.glob("runs/pending/*")))


def test_a_job_is_noted_and_watched_in_silence(box, calls):
    function = {"BASH_FUNC_module%%": "() {  true\n}"}
    done = box.command("sbatch", "--parsable", stdin=SCRIPT, env={"STATUS": "3", **function}, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, "42\n", "")
    ((args, script, env),) = calls()
    assert (args[0], script, noted(box)) == ("--parsable", SCRIPT, 1)
    assert "SPREDICT_WATCH" in env
    assert function.items() <= env.items()


def test_it_speaks_on_a_terminal(box, calls):
    ours, theirs = pty.openpty()
    with box.start("sbatch", "job.sh", stdin=subprocess.DEVNULL, stderr=theirs) as process:
        assert process.wait() == 0
    os.close(theirs)
    assert os.read(ours, 100).startswith(b"spredict: ")
    os.close(ours)


@pytest.mark.parametrize("words", ["--help", "-h", "-V", "--version", "--usage", "-p gpu --help"])
def test_questions_go_to_sbatch(box, calls, words):
    done = box.command("sbatch", *words.split())
    assert (done.stdout, done.stderr, noted(box)) == ("42\n", "", 0)
    assert [call[0] for call in calls()] == [words.split()]


def test_spredicts_own_options_are_not_taken(box, calls):
    box.command("sbatch", "--dry-run", "--local", "job.sh")
    assert calls()[0][0][:2] == ["--dry-run", "--local"]


@pytest.mark.parametrize("command", [["sbatch"], ["spredict", "submit"]])
def test_other_shims_links_and_a_wrapper_that_calls_sbatch_again(box, calls, command):
    box.run("shim", "second")
    (box.work / "link").symlink_to("shim")
    box.write("site/sbatch", WRAPPER).chmod(0o755)
    put_first(box, "link", "second", "shim", "site")
    box.command(*command, "job.sh")
    ((args, _, _),) = calls()
    assert (args.count("--account=lab"), noted(box)) == (1, 1)


def test_a_sweep_or_probe_passes_untouched(box, calls):
    code = "from slurm_predict.slurm.client import SlurmClient; SlurmClient().submit('job.sh')"
    box.command(sys.executable, "-c", code)
    assert ([call[0] for call in calls()], noted(box)) == ([["--parsable", "job.sh"]], 0)


def test_a_job_that_submits_another_goes_through_spredict_again(box, calls):
    box.command("sbatch", "job.sh")
    box.command("sbatch", "job.sh", env={"SPREDICT_SBATCH": calls()[0][2]["SPREDICT_SBATCH"]})
    assert (len(calls()), noted(box)) == (2, 2)


@pytest.mark.parametrize("fault", ["gone", "broken"])
def test_without_spredict_the_job_goes_unchanged(box, calls, fault):
    shim = box.work / "shim/sbatch"
    if fault == "gone":
        shim.write_text(shim.read_text().replace(sys.executable, "/nowhere/python"))
    else:
        box.env["PYTHONPATH"] = str(box.write("lib/click.py", "raise OSError").parent)
    done = box.command("sbatch", "-p", "gpu", stdin=SCRIPT)
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert [call[:2] for call in calls()] == [[["-p", "gpu"], SCRIPT]]


def test_without_slurm_it_says_so(box, calls):
    done = box.command("sbatch", "job.sh", env={"PATH": str(box.work / "shim")}, check=False)
    assert (done.returncode, done.stderr) == (127, "spredict: Slurm's own sbatch is not on PATH\n")


def test_only_a_shim_is_overwritten(box, calls):
    box.run("shim", "shim")
    assert "no shim" in box.refused("shim", "slurm")
    assert (box.work / "slurm/sbatch").read_text() == SBATCH


def test_submitit_works_through_it(box, cluster):
    pytest.importorskip("submitit")
    box.run("shim", "shim")
    put_first(box, "shim")
    code = (
        "import submitit; executor = submitit.SlurmExecutor('logs'); executor.update_parameters(time=30)\n"
        "job = executor.submit(pow, 2, 5); print(job.job_id, job.result())"
    )
    job_id, result = box.command(sys.executable, "-c", code).stdout.split()
    assert result == "32"
    assert [job["job_id"] for job in box.json("jobs", "--json")] == [job_id]
    assert list(box.state.glob(f"runs/meterings/{job_id}/slice-*"))
