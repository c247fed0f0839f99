"""Installed outside the checkout, spredict is whole and does its main job."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support import swept
from tests.support.needs import need

ROOT = Path(__file__).parents[2]
DATA_FOLDERS = ("job_templates", "plugins", "site_config")
# The dependencies come from this environment, so that the test needs no network.
PIP_OPTIONS = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")
PLAN = """
warmup_s = 0
measure_s = 0
workloads.echo.command = "bash echo.sh"

[[grid]]
workload = "echo"
batch_per_gpu = 8
"""
JOB = "#!/bin/sh\n#SPREDICT workload=echo batch_per_gpu=8\necho ran\n"


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("slurm_predict", *DATA_FOLDERS):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *PIP_OPTIONS,
        "-w",
        folder,
        shutil.copytree(source, folder / "s"),
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def git_url(source, tmp_path):
    need("git")
    clone = shutil.copytree(source, tmp_path / "clone")
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "all"],
    ):
        run("git", *step, cwd=clone)
    return f"git+file://{clone}"


def test_the_wheel_holds_every_file(source, wheel):
    names = (
        str(path.relative_to(source))
        for path in source.rglob("*")
        if path.is_file() and path.parent != source
    )
    wanted = {name if name.startswith("slurm_predict/") else f"slurm_predict/{name}" for name in names}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_sweeps_trains_and_submits(origin, request, box):
    venv = box.root / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays out of sight.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/python", "-m", "pip", "install", *PIP_OPTIONS, "-I", request.getfixturevalue(origin))
    box.env["PATH"] = f"{venv / 'bin'}:{box.env['PATH']}"
    assert str(venv) in box.command("python", "-c", "import slurm_predict as s; print(s.__file__)").stdout

    box.write("echo.sh", 'for n in $(seq 40); do echo "SPREDICT_PROGRESS step=$n"; sleep 0.02; done')
    box.write("plan.toml", PLAN)
    box.run("sweep", "run", "--local", "plan.toml")
    box.run("sweep", "collect")
    swept.train(box)
    done = box.run("submit", "--local", "--set", "steps=500", stdin=JOB)
    assert done.stdout == "ran\n"
    assert "source   sweep" in done.stderr
    assert box.json("predict", "--json", stdin=swept.SCRIPT)["source"] == "sweep"
