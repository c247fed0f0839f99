"""What the batch shell does by itself to save a job, with stand-ins for Slurm's commands."""

import time

import pytest

from slurm_predict.resources import shipped

SCONTROL = """#!/bin/sh
[ $# = 0 ] && exec cat >requests
case $3 in
TimeLimit=1) exit {same} ;;
*) echo "{longer}" >&2; exit 1 ;;
esac
"""
DENIED = "Access/permission denied for job 7_2"
REQUESTS = "requeue 7_2\nupdate JobId=7_2 TimeLimit=00:30:00\n"


def in_shell(box, commands, shell="sh", **variables):
    env = {"PATH": f"{box.work / 'bin'}:{box.env['PATH']}", "SLURM_JOB_ID": "9", **variables}
    script = f'{{ . "{shipped("payload", "boot/watch.sh")}"; }} 8>&1 9>&2; {commands}'
    return box.command(shell, "-c", script, env=env, check=False)


def backstop(box, *, longer=DENIED, same=0, squeue="echo RUNNING 0 1:00", lead_s=60, **variables):
    """The requests that it makes for a task with a limit of one minute."""
    box.write("bin/scontrol", SCONTROL.format(longer=longer, same=same)).chmod(0o755)
    box.write("bin/squeue", f"#!/bin/sh\n{squeue}\n").chmod(0o755)
    requests = box.write("requests", "")
    task = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    in_shell(box, f"__spredict_backstop 60 {lead_s} 00:30:00 why 9>&1", **task, **variables)
    return requests.read_text()


def test_a_job_is_requeued_only_if_the_site_would_take_its_new_limit(box):
    assert backstop(box) == REQUESTS
    assert backstop(box, longer="Unspecified error for job 7_2") == ""
    assert backstop(box, same=1) == ""


def test_restarts_are_bounded(box):
    assert backstop(box, SLURM_RESTART_COUNT="9") == REQUESTS
    assert backstop(box, SLURM_RESTART_COUNT="10") == ""


def test_a_question_without_an_answer_does_not_bring_the_restart_forward(box):
    squeue = "[ -e asked ] && echo RUNNING 0 2:00; : >asked"
    start = time.time()
    assert backstop(box, squeue=squeue, lead_s=55) == ""
    assert time.time() - start > 3.9


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_restarted_shell_outlives_a_rescue_that_its_watcher_repeats(box, shell):
    watcher = box.write("watcher", '#!/bin/sh\nkill $4; sleep 0.3; [ -e "/proc/$4/exe" ] && : >updated\n')
    watcher.chmod(0o755)
    variables = {"SPREDICT_WATCH": "plan", "SPREDICT_WATCH_PYTHON": str(watcher), "SLURM_RESTART_COUNT": "1"}
    done = in_shell(box, "echo began", shell, **variables)
    assert (done.returncode, done.stdout) == (143, "")
    assert (box.work / "updated").exists()
