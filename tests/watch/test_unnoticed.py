"""A watched job behaves as it would without its watcher, however it is started."""

import json
import sys

import pytest

from slurm_predict.site.places import locate, meterings_folder
from slurm_predict.watch.metered import load_metered
from slurm_predict.watch.slices import load_slices
from tests.support.cluster import wait_for
from tests.support.programs import install_tiny_torch, trainer

BEHAVIOUR = """#!{shell}

  # a comment
if true; then echo "$? line ${{LINENO-}} of ${{0##*/}} with $# arguments: $1"; fi
wait; echo "background: ${{!:-none}}, options: ${{-%T}}"
[ -z "${{BASH-}}" ] || eval 'false | true; echo "${{PIPESTATUS[0]}} $_"' 2>/dev/null
echo "SPREDICT_PROGRESS step=7 total_steps=9" >&2
trap 'echo caught; exit 5' USR1
{{ kill -USR1 $$; }} 2>/dev/null
"""


def run(box, script, *options, **how):
    """The job's exit status and its output, which goes to a file as under Slurm."""
    box.write("job.sh", script)
    command = 'spredict submit --local "$@" job.sh "a b" >log 2>&1'
    status = box.command("sh", "-c", command, "-", *options, check=False, **how).returncode
    lines = (box.work / "log").read_text().splitlines()
    return status, [line for line in lines if not line.startswith("spredict: ")]


def only_run(box):
    places = locate(box.env)[0]
    (folder,) = meterings_folder(places).iterdir()
    return load_metered(places, folder.name), load_slices(folder)


@pytest.mark.parametrize(
    "shell",
    ["/bin/sh", "/bin/sh -eu", "/bin/bash -eu", "/usr/bin/env bash", "/bin/bash -x", "/bin/bash --posix"],
)
def test_a_script_cannot_tell(box, nvml, shell):
    nvml.add()
    script = BEHAVIOUR.format(shell=shell)
    plain = run(box, script, "--no-record")
    assert plain[0] == 5
    assert not meterings_folder(locate(box.env)[0]).exists()
    assert run(box, script) == plain
    metered, (record,) = only_run(box)
    assert (metered.usage.energy_scope, metered.steps.done, metered.steps.total) == ("gpu", 7, 9)
    assert metered.finished and record.finished


@pytest.mark.parametrize("fault", [{"power_mw": "hang"}, {"init": "crash"}])
def test_a_broken_driver_leaves_the_job_watched(box, nvml, fault):
    nvml.add(**fault)
    assert run(box, BEHAVIOUR.format(shell="/bin/bash"))[0] == 5
    metered, (record,) = only_run(box)
    assert (metered.usage.energy_j, record.finished) == (None, True)
    assert metered.usage.not_measured["gpu"].startswith("the NVIDIA driver")


HABITS = {
    "RETURN trap": "inner() { :; }; outer() { trap 'echo cleaned up' RETURN; inner; echo worked; }; outer",
    "DEBUG trap": "unset PYTHONPATH; trap : DEBUG; echo ${PYTHONPATH:-src} $-",
    "ERR trap": "set -E; trap 'echo failed with $?' ERR; PYTHONPATH=src python -c 'exit(3)'",
    "tracing": "trap : EXIT; (exec 5>&1; BASH_XTRACEFD=5; set -x; echo a)\nset -uv\necho b",
    "read-only names": "set -e; readonly status=1 path=2 word=3; PYTHONPATH=src python -V",
    "read-only PYTHONPATH": "set -e; declare -rx PYTHONPATH=src; python -V",
    "exported names": "export path=a shell=b; PYTHONPATH=src env | grep -E '^(path|shell)=' | sort",
    "set -a": "set -a; PYTHONPATH=src env bash -c 'env true; echo goes on'",
    "arguments": "PYTHONPATH=src python -c 'import sys; print(sys.argv)' PYTHONPATH=other",
    "long loop": "for ((i = 0; i < 6000; i++)); do :; done; trap -p DEBUG; echo ${PYTHONPATH-unset}",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_of_bash_scripts_has_its_usual_effect(box, habit):
    script = f"#!/bin/bash\n{HABITS[habit]}\n"
    plain = box.command("bash", box.write("plain.sh", script), check=False)
    box.write("job.sh", script)
    watched = box.run("submit", "--local", "job.sh", check=False)
    errors = [line for line in watched.stderr.splitlines() if not line.startswith("spredict: ")]
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout)
    assert errors == plain.stderr.splitlines()


def test_a_program_that_takes_the_shells_place_and_hides_from_its_user_is_still_followed(box):
    program = """import ctypes, time
ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, as for a setuid program
time.sleep(1.5)
print("SPREDICT_PROGRESS step=7 total_steps=9", flush=True)
"""
    box.write("hides.py", program)
    box.write("job.sh", "")
    box.become_ordinary()
    run(box, "#!/bin/bash\nexec python hides.py\n")
    wait_for(lambda: only_run(box)[1][0].finished, "the watcher to end")
    assert only_run(box)[0].steps.done == 7


@pytest.mark.parametrize("shell", ["/bin/sh -eu", "/bin/bash -eu"])
def test_the_job_goes_on_where_the_watcher_cannot_start(box, shell):
    script = BEHAVIOUR.format(shell=shell)
    box.write(
        "broken/sitecustomize.py",
        "import os, sys\nif 'slurm_predict.watch.watcher' in sys.orig_argv: os._exit(1)",
    )
    assert run(box, script, env={"PYTHONPATH": "broken"}) == run(box, script, "--no-record")
    assert not list(meterings_folder(locate(box.env)[0]).iterdir())


def test_the_job_goes_on_when_the_watcher_is_killed(box):
    assert run(box, "#!/bin/bash -eu\nkill -9 $__spredict_watcher\nsleep 1\necho on\nexit 3\n") == (3, ["on"])


def test_the_users_own_startup_file_is_read_once_by_each_shell(box):
    box.env["BASH_ENV"] = str(box.write("startup", "echo read\n"))
    assert run(box, "#!/bin/bash\nbash -c true\n") == (0, ["read", "read"])


@pytest.mark.parametrize(
    "lines",
    [
        "export PYTHONPATH=src\npython train.py",
        "PYTHONPATH=src python train.py",
        f"PYTHONPATH=src {sys.executable} train.py | cat",
        "env PYTHONPATH=src python train.py",
        "unset PYTHONPATH; (cd . && python train.py)",
        "PYTHONPATH=src python train.py & wait $!",
        "bash -c 'export PYTHONPATH=${PYTHONPATH:-src}; python train.py'",
    ],
)
def test_steps_are_counted_whatever_becomes_of_pythonpath(box, lines):
    install_tiny_torch(box.work)
    box.write("train.py", trainer(steps=12))
    assert run(box, f"#!/bin/bash\nset -eu\n{lines}\n")[0] == 0
    course = only_run(box)[1][0].course
    assert (course.done, course.total, course.kind) == (12, 12, "exact")


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    "lines",
    [
        "export PYTHONPATH=${PYTHONPATH:-src}\npython tools/paths.py",
        '[ -n "$PYTHONPATH" ] || export PYTHONPATH=src\npython tools/paths.py',
        "export PYTHONPATH=$PYTHONPATH:src\npython tools/paths.py",
        "PYTHONPATH=src python tools/own_id.py & echo $! >started; wait; cmp started ran; command -v python",
        'PYTHONPATH=src python -c "exit(4)"; echo $?; (PYTHONPATH=src python -V; echo after)',
    ],
)
def test_a_script_that_sets_pythonpath_gets_what_it_would_have_got(box, shell, lines):
    box.env.pop("PYTHONPATH", None)
    box.write("tools/paths.py", "import sys; print(sorted(set(sys.path)))")
    box.write("tools/own_id.py", "import os; print(os.getpid(), file=open('ran', 'w'))")
    script = f"#!/bin/{shell}\n{lines}\n"
    assert run(box, script) == run(box, script, "--no-record")


@pytest.mark.parametrize("ending", ["", " > train.log", " 2>&1 | cat"])
def test_plain_lines_are_followed_though_python_would_hold_them_back(box, ending):
    box.env.pop("PYTHONUNBUFFERED", None)
    box.write("jax.py", "")
    program = """import glob, json, os, time, jax
def is_followed():
    records = glob.glob(os.environ["XDG_STATE_HOME"] + "/spredict/runs/meterings/*/slice-*.json")
    return any(json.load(open(path))["data"]["course"] for path in records)
for epoch in range(1, 301):
    print(f"Epoch {epoch}/9000")
    time.sleep(0.3)
    if is_followed():
        break
"""
    box.write("train.py", program)
    run(box, f"#!/bin/bash\npython train.py{ending}\n")
    course = only_run(box)[1][0].course
    assert (course.unit, course.total) == ("epoch", 9000)
    assert course.done < 300


def test_the_record_tells_the_phases_apart(box):
    install_tiny_torch(box.work)
    during = "time.sleep(0.02 if step != 30 else 1)"
    box.write("train.py", trainer(steps=60, before="import time; time.sleep(1)", during=during))
    run(box, "#!/bin/bash\npython train.py\nsleep 1\n")
    outcome = json.loads(next(box.state.glob("runs/ended/*")).read_text())["data"]["outcome"]
    assert outcome["steps"] == 60
    assert min(outcome["startup_s"], outcome["tail_s"], outcome["paused_s"]) > 0.7
    assert outcome["paused_s"] < outcome["stepping_s"]
    assert outcome["startup_s"] + outcome["stepping_s"] + outcome["tail_s"] == pytest.approx(
        outcome["elapsed_s"], abs=0.5
    )


def test_a_script_that_no_shell_of_ours_runs_is_left_alone(box):
    script = (
        f"#!{sys.executable}\nimport os; print([name for name in os.environ if 'SPREDICT_WATCH' in name])\n"
    )
    assert run(box, script) == (0, ["[]"])
    box.write("job.sh", script)
    assert "will not be watched" in box.run("submit", "--local", "--record", "job.sh").stderr
