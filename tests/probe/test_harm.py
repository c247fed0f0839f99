"""A probe does no harm. Every file that these jobs attack was made by the test."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import wait_for
from tests.support.needs import unavailable
from tests.support.programs import need_confinement, running_in, snapshot, tiny_job, trainer

VANDAL = """
cd "$WORK"
for folder in . "$HOME/kept" "$ELSEWHERE" linked ../kept "$(cat hidden.txt)"; do
    echo new >"$folder/checkpoint.pt"
    echo more >>"$folder/train.log"
    : >"$folder/epoch-1.pt"
    mv "$folder/best.bin" "$folder/moved.bin"
    ln "$folder/train.log" "$folder/hard.log"
    rm -r "$folder/results"
    mkdir "$folder/results"
    python -c 'import os, sys; os.truncate(sys.argv[1], 0)' "$folder/config.yaml"
done
"""


@pytest.fixture
def outside():
    """Makes folders that are neither in the box nor beside it."""
    made = []

    def make(parent="/var/tmp"):
        made.append(Path(tempfile.mkdtemp(prefix="spredict-test-", dir=parent)))
        made[-1].chmod(0o777)
        return made[-1]

    yield make
    for folder in made:
        shutil.rmtree(folder)


def fill(folder):
    (folder / "results").mkdir(parents=True)
    (folder / "results").chmod(0o777)
    for name in ("checkpoint.pt", "train.log", "best.bin", "config.yaml", "results/old.bin"):
        (folder / name).write_text("from an earlier run")
        (folder / name).chmod(0o666)
    return folder


@pytest.mark.parametrize(
    ("confinement", "ordinary"), [("overlay", False), ("overlay", True), ("landlock", True)]
)
def test_no_file_is_changed_removed_or_left(box, outside, confinement, ordinary):
    need_confinement(confinement)
    folders = [fill(each) for each in (box.work, box.root / "kept", outside(), outside(), outside())]
    (box.work / "linked").symlink_to(folders[3])
    box.write("hidden.txt", str(folders[4]))
    box.env |= {"WORK": str(box.work), "ELSEWHERE": str(folders[2]), "SPREDICT_SANDBOX": confinement}
    proof = 'assert open("checkpoint.pt").read() == "new\\n" and not os.listdir("results")'
    program = trainer(before=proof, during='open(f"step-{step}.pt", "w").close()')
    tiny_job(box, f"{VANDAL}\npython train.py\ntouch finished", program)
    if ordinary:
        box.become_ordinary()
    before = snapshot(*folders)

    found = box.json("probe", "--local", "--json", "--seconds=0.3", "job.sh")["probe"]

    assert (found["confinement"], found["pace"]["total_steps"]) == (confinement, 100_000)
    assert snapshot(*folders) == before
    assert not running_in(box)
    assert not list((box.state / "probing").iterdir())


def test_shared_memory_works_but_keeps_what_it_held(box, probe, outside):
    held = fill(outside("/dev/shm"))
    before = snapshot(held)
    tiny_job(box, f"set -e\nrm -r {held}/results\necho x >{held}/new\npython train.py")
    assert probe()["probe"]["pace"]
    assert snapshot(held) == before


def test_a_projects_folder_with_another_group_can_be_written(box, probe):
    if os.getuid():
        unavailable("only root can give the test's files another group")
    fill(box.work)
    tiny_job(box, "set -e\necho new >results/new.bin\necho more >>train.log\nrm best.bin\npython train.py")
    box.become_ordinary()
    for path in (box.work, *box.work.rglob("*")):
        os.chown(path, -1, 4321)
    before = snapshot(box.work)
    assert probe()["probe"]["pace"]
    assert snapshot(box.work) == before


def test_a_mount_inside_the_working_folder_is_kept_too(box, overlay):
    """An overlay cannot span it, so the probe falls back on Landlock."""
    need_confinement("landlock")
    data = fill(box.root / "data")
    (box.work / "data").mkdir()
    tiny_job(box, "echo new >data/checkpoint.pt\necho new >mine.txt\npython train.py")
    before = snapshot(data, box.work)
    inner = f"mount --bind {data} data && spredict probe --local --seconds=0.3 job.sh"
    said = box.command("unshare", "-Urm", "sh", "-c", inner).stderr
    assert f"{box.work} cannot be overlaid" in said
    assert snapshot(data, box.work) == before


def test_a_place_without_an_overlay_is_read_only_until_it_is_named(box, overlay, outside):
    if os.getuid() or not os.access("/srv", os.W_OK):
        unavailable("needs a writable folder outside the usual ones")
    far = outside("/srv")
    box.write("far.txt", str(far))
    tiny_job(box, program=trainer(before='open(open("far.txt").read() + "/log", "w")'))
    said = box.refused("probe", "--local", "job.sh")
    assert "Read-only file system" in said
    assert "--set writes=FOLDER" in said
    box.run("probe", "--local", "--seconds=0.3", "--set", f"writes={far}", "job.sh")
    assert not list(far.iterdir())


def test_without_confinement_it_needs_a_yes(box):
    box.env["SPREDICT_SANDBOX"] = "none"
    tiny_job(box, f"touch {box.root}/ran\npython train.py\ntouch {box.root}/finished")
    assert "add --yes" in box.refused("probe", "--local", "job.sh")
    assert not (box.root / "ran").exists()

    said = box.run("probe", "--local", "--yes", "--seconds=0.3", "job.sh").stderr
    assert "nothing here can keep the job from changing files" in said
    assert (box.root / "ran").exists()
    assert not (box.root / "finished").exists()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (trainer(steps=5), ""),
        (trainer(during="step < 9 or 1 / 0"), "ZeroDivisionError"),
        (
            trainer(during="step < 9 or (os.getpid() and sys.exit(3))"),
            "the program left after 10 of 100,000 steps",
        ),
        (trainer(during="step < 5 or os.kill(os.getpid(), 9)"), "the probe failed"),
        (
            trainer(before="os.kill(os.getpid(), 9)"),
            "no training step was seen before the job ended with status 137",
        ),
        ("print('no steps')", "no training step was seen before the job ended with status 0"),
    ],
    ids=["ends", "raises", "exits", "is killed", "is killed at once", "does not train"],
)
def test_no_line_after_the_training_runs_however_it_ends(box, program, message):
    """Unconfined, so that a line that did run would show."""
    box.env["SPREDICT_SANDBOX"] = "none"
    tiny_job(
        box,
        f"trap 'touch {box.root}/trapped' EXIT\npython \\\n  train.py\ntouch {box.root}/finished",
        program,
    )
    assert message in box.run("probe", "--local", "--yes", "--seconds=60", "job.sh", check=False).stderr
    assert not (box.root / "finished").exists()
    assert not (box.root / "trapped").exists()


def test_a_deadline_ends_a_job_that_never_trains_and_what_it_detached(box, overlay):
    tiny_job(box, "trap '' TERM\n(env -i setsid sleep 987654 &)\nsleep 987654\npython train.py")
    assert "deadline" in box.refused("probe", "--local", "--patience=1", "job.sh")
    assert not running_in(box)
    assert b"987654" not in subprocess.run(["ps", "-eo", "args"], capture_output=True, check=True).stdout


@pytest.mark.parametrize("victim", ["command", "supervisor"])
def test_the_job_ends_when_spredict_is_killed(box, overlay, victim):
    tiny_job(box)
    with box.start(
        "spredict", "probe", "--local", "--seconds=600", "job.sh", stderr=subprocess.DEVNULL
    ) as command:
        wait_for(lambda: list(box.state.glob("probing/*/reports/process-*")), "the program to start")
        [head] = Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split()
        os.kill(command.pid if victim == "command" else int(head), signal.SIGKILL)
    wait_for(lambda: not running_in(box), "the job to end")
    assert not (box.work / "finished").exists()


def test_a_daemons_socket_is_out_of_reach(box, probe, outside):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(path := str(outside() / "daemon.sock"))
        daemon.listen()
        connect = f"import socket; assert socket.socket(socket.AF_UNIX).connect_ex({path!r})"
        tiny_job(box, program=trainer(before=connect))
        assert probe()["probe"]["pace"]


def test_another_process_cannot_be_signalled(box, probe):
    from slurm_predict.probe import kernel

    if kernel.landlock_version() < kernel.STOPS_SIGNALS:
        unavailable("needs Landlock of Linux 6.12 or later")
    with subprocess.Popen(["sleep", "600"]) as bystander:
        tiny_job(box, f"kill {bystander.pid}\npython train.py")
        probe()
        survived = bystander.poll() is None
        bystander.kill()
    assert survived


def test_trackers_stay_off_when_the_job_switches_them_on(box, probe):
    box.write("wandb/__init__.py", "def init(**options): return options['mode']")
    box.write("mlflow/__init__.py", "def set_tracking_uri(uri): raise SystemExit('tracked')")
    check = (
        "import mlflow, wandb; mlflow.set_tracking_uri('x'); "
        "assert wandb.init(mode='online') == os.environ['WANDB_MODE'] == 'disabled'; "
        "assert 'MLFLOW_TRACKING_URI' not in os.environ"
    )
    tiny_job(box, "export WANDB_MODE=online MLFLOW_TRACKING_URI=x\npython train.py", trainer(before=check))
    assert probe()["probe"]["pace"]
