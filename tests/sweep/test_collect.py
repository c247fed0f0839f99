"""Collecting the committed sample of a sweep, whatever goes wrong meanwhile."""

import errno
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.slurm.this_machine import LocalScheduler
from slurm_predict.stepmodel.measurement import Point
from slurm_predict.stepmodel.measurement_files import load_layer_curves, load_measurements
from slurm_predict.sweep import rows
from slurm_predict.sweep.folder import sweep_folder
from slurm_predict.sweep.point_states import latest_standings
from tests.sweep.plans import places_of

SAMPLES = Path(__file__).parent.parent / "samples"


@pytest.fixture
def folder(box):
    folder = sweep_folder(places_of(box), "sample")
    for name in ("layout", "array", "result"):
        shutil.copytree(SAMPLES / f"sweep-{name}-v1", folder.path, dirs_exist_ok=True)
    return folder


def stored(box):
    damage = []
    found = load_measurements(places_of(box), damage.append), load_layer_curves(places_of(box), damage.append)
    assert damage == []
    return tuple(map(len, found))


def test_the_first_format_is_read(box, folder):
    assert rows.collect(places_of(box), [folder]) == rows.Collected(2, 2, 1, 1)
    row = min(load_measurements(places_of(box)), key=lambda row: row.point.batch_per_gpu)
    assert row.point == Point(
        "resnet18", "none", 2, dataset="synthetic", nodes=1, grad_accum=1, precision="fp32", optimizer="sgd",
        input_size=32, node_type="local", params_m=11.689512,
    )  # fmt: skip
    assert (row.step_time_s, row.startup_s) == pytest.approx((0.045846, 2.34493), rel=1e-4)
    assert load_layer_curves(places_of(box))[0].batches == (2, 3, 4)
    found = latest_standings(folder, LocalScheduler())
    assert [standing.state for standing in found] == ["measured"] * 3
    assert rows.versions(found[0].result)["torch"] == "2.13.0+cpu"


def test_collecting_again_or_many_at_once_adds_nothing(box, folder):
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: rows.collect(places_of(box), [folder]), range(50)))
    assert rows.collect(places_of(box), [folder]) == rows.Collected(2, 0, 1, 0)
    assert stored(box) == (2, 1)


@pytest.mark.parametrize(("writes", "kept"), [(0, (0, 0)), (1, (2, 0))])
def test_a_kill_in_the_middle_of_a_write_loses_nothing(box, folder, writes, kept):
    program = f"""import os, signal
from slurm_predict.cli.main import main
done = []
def fsync(descriptor):
    if len(done) == {writes}:
        os.ftruncate(descriptor, 40)
        os.kill(os.getpid(), signal.SIGKILL)
    done.append(descriptor)
os.fsync = fsync
main()"""
    killed = box.command(sys.executable, "-c", program, "sweep", "collect", check=False)
    assert killed.returncode == -signal.SIGKILL
    assert stored(box) == kept
    rows.collect(places_of(box), [folder])
    assert stored(box) == (2, 1)


def test_a_full_disk_is_told_and_loses_nothing(box, folder, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(SpredictError, match="No space left"):
        patch.setattr(os, "fsync", full)
        rows.collect(places_of(box), [folder])
    limited = box.command("prlimit", "--fsize=100", "spredict", "sweep", "collect", check=False)
    assert (limited.returncode, limited.stderr.startswith("spredict: cannot write")) == (1, True)
    assert stored(box) == (0, 0)
    assert list(box.site.rglob("*.tmp")) == []
    assert rows.collect(places_of(box), [folder]).new_measurements == 2


def test_a_read_only_site_is_told_and_can_still_be_looked_at(box, folder):
    box.become_ordinary()
    box.site.chmod(0o555)
    try:
        assert "Permission denied" in box.refused("sweep", "collect")
        assert "3 measured" in box.run("sweep", "status").stdout
    finally:
        box.site.chmod(0o755)


@pytest.mark.parametrize("pattern", ["results/*/*.json", "arrays/*.json"])
def test_a_truncated_file_hides_no_other_and_its_point_is_run_again(box, folder, pattern):
    path = min(folder.path.glob(pattern))
    path.write_bytes(path.read_bytes()[:100])
    damage = []
    assert rows.collect(places_of(box), [folder], damage.append).measurements == 1
    assert [error.file for error in damage] == [path]
    states = [standing.state for standing in latest_standings(folder, LocalScheduler())]
    assert states == ["not_started", "measured", "measured"]


def test_without_its_layout_a_sweep_shows_what_was_submitted(folder):
    (folder.path / "layout.json").write_text("")
    assert [standing.state for standing in latest_standings(folder, LocalScheduler())] == ["measured"] * 3
