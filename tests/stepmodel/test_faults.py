"""Importing and training while processes are killed, the disk is full, or many write at once."""

import multiprocessing
import os
import resource
import signal

import pytest

from slurm_predict.errors import SpredictError
from slurm_predict.learn.train_all import train_steps
from slurm_predict.stepmodel.answering import StepModel
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_files import add_measurements, load_measurements
from slurm_predict.stepmodel.model_files import load_step_model
from tests.stepmodel.simulated import CATALOG, as_csv

REFUSED = 3


def row(workload):
    return Measurement(Point(workload, "V100", 32), 0.5)


def known(places, workload):
    return StepModel(load_step_model(places), CATALOG).estimate(row(workload).point) is not None


def in_processes(*actions):
    """Their exit statuses. They start together."""
    context = multiprocessing.get_context("fork")
    ready = context.Barrier(len(actions))

    def run(action):
        ready.wait()
        try:
            action()
        except SpredictError as error:
            os._exit(REFUSED if "cannot write" in str(error) else 1)

    processes = [context.Process(target=run, args=(action,)) for action in actions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def killed_while_writing():
    def die(descriptor):
        os.ftruncate(descriptor, 40)
        os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = die


def disk_full():
    """The kernel takes the first bytes of a file and refuses the rest."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))


FAULTS = pytest.mark.parametrize(("fault", "status"), [(killed_while_writing, -9), (disk_full, REFUSED)])


@pytest.fixture
def trained(places):
    add_measurements(places, [row("old")])
    train_steps(places, CATALOG)
    return places


@FAULTS
def test_a_failed_import_stores_nothing_and_can_be_repeated(trained, fault, status):
    assert in_processes(lambda: (fault(), add_measurements(trained, [row("a"), row("b")]))) == [status]
    damage = []
    assert (load_measurements(trained, damage.append), damage) == ([row("old")], [])
    assert add_measurements(trained, [row("a"), row("b")]) == 2


@FAULTS
def test_a_failed_training_leaves_the_old_model_in_force(trained, fault, status):
    add_measurements(trained, [row("new")])
    assert in_processes(lambda: (fault(), train_steps(trained, CATALOG))) == [status]
    assert (known(trained, "old"), known(trained, "new")) == (True, False)
    train_steps(trained, CATALOG)
    assert known(trained, "new")


def test_fifty_writers_import_and_train_at_once(trained):
    def work(number):
        add_measurements(trained, [row("common"), row(f"w{number}")])
        assert known(trained, "old")
        train_steps(trained, CATALOG)
        assert known(trained, f"w{number}")

    assert in_processes(*(lambda number=number: work(number) for number in range(50))) == [0] * 50
    assert len(load_measurements(trained)) == 52
    assert all(known(trained, f"w{number}") for number in range(50))


def test_a_read_only_site_refuses_an_import_and_still_answers(box, trained):
    table = box.write("table.csv", as_csv([row("old"), row("new")]))
    box.become_ordinary()
    for folder in (box.site, *box.site.rglob("*")):
        folder.chmod(0o555)
    assert "cannot write" in box.refused("import", "measurements", table)
    assert [found["step_time_s"] for found in box.json("query", "--json", table)] == [
        pytest.approx(0.5, rel=0.01),
        None,
    ]
