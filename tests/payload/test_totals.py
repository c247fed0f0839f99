"""Totals found in running programs, against the steps that those programs go on to take."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from slurm_predict.payload.rehearsal import spelling
from slurm_predict.resources import shipped
from tests.support.programs import assert_true_and_firm, install_tiny_torch, read_cases, rehearse

LOOPS = {
    name: case
    for file in ("loops.txt", "later-trainings.txt", "changing-lengths.txt", "grids.txt")
    for name, case in read_cases(file).items()
}
LIBRARIES = read_cases("library-loops.txt") | read_cases("estimators.txt")


@pytest.fixture(scope="module")
def tiny_torch(tmp_path_factory):
    return install_tiny_torch(tmp_path_factory.mktemp("site-packages"))


@pytest.fixture(scope="module")
def loops(tmp_path_factory, tiny_torch):
    return rehearse(tmp_path_factory.mktemp("loops"), LOOPS, path=tiny_torch)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """One process runs them all, since importing takes longer than the programs do."""
    preloaded = ("torch._dynamo", "transformers.trainer", "lightning", "skorch", "stable_baselines3")
    return rehearse(tmp_path_factory.mktemp("libraries"), LIBRARIES, *preloaded)


@pytest.mark.parametrize("name", LOOPS)
def test_a_shape_of_loop(loops, name):
    assert_true_and_firm(LOOPS[name], loops[name])


@pytest.mark.parametrize("name", LIBRARIES)
def test_with_the_real_libraries(libraries, name):
    assert_true_and_firm(LIBRARIES[name], libraries[name])


def ahead(result):
    return result["beliefs"][0]["validation_batches"], result["beliefs"][0]["pauses"]


def test_validation_that_has_not_run_yet_is_counted(loops):
    assert ahead(loops["imagenet"]) == (90 * 7, 89)
    assert ahead(loops["pretraining"]) == (300 * 200, 300)
    assert ahead(loops["sampling_after_the_training"]) == (0, 0)


def test_a_frameworks_validation_is_counted(libraries):
    assert ahead(libraries["lightning"]) == (4 * 3, 4)
    assert ahead(libraries["hugging_face"]) == (4 * 3, 4)


def test_validation_and_rollouts_ahead_are_counted(libraries):
    assert ahead(libraries["skorch_fit"]) == (2 * 2, 2)
    assert ahead(libraries["ppo"]) == (0, 2)


def test_steps_of_a_later_phase_are_told_apart(loops):
    others = {
        name: loops[name]["beliefs"][0]["other_steps"] for name in ("epochs", "phases", "second_loop", "grid")
    }
    assert others == {"epochs": 0, "phases": 0, "second_loop": 3 * 7, "grid": 3 * 23}


def test_the_lengths_of_the_loops_around_the_step(loops, libraries):
    found = {name: result["loop_lengths"] for name, result in (loops | libraries).items()}
    expected = {
        "imagenet": [90, 5005],
        "nano_gpt": [],
        "hugging_face": [5, 12],
        "hugging_face_twice": [2, 20],
        "lightning": [5, 23],
        "lightning_in_two_phases": [20],
        "keras_on_pytorch": [4, 18],
        "ignite_engine": [4, 23],
        "skorch_fit": [4, 5],
        "ppo": [45],
    }
    assert {name: found[name] for name in expected} == expected


def test_a_bound_names_the_line_that_causes_it(loops):
    assert re.search(r"early_stopping_inline.py:\d+", loops["early_stopping_inline"]["beliefs"][0]["reason"])


def test_the_rehearsal_asks_its_vocabulary_only_for_entries_that_it_has():
    """The hook swallows its own errors, so a misspelt entry would silently cost the total."""
    source = "".join(file.read_text() for file in shipped("payload", "rehearsal").glob("*.py"))
    assert set(re.findall(r'WORDS\["(\w+)"\]', source)) <= set(spelling.WORDS)
    assert set(re.findall(r'PATTERNS\["(\w+)"\]', source)) == set(spelling.PATTERNS)


def other_pythons():
    found = [
        *Path.home().glob(".pyenv/versions/*/bin/python"),
        *map(shutil.which, ("python3.9", "python3.13")),
    ]
    probe = "import sys; print(sys.version_info[1] if sys.version_info >= (3, 9) else 0)"
    minors = {
        subprocess.run(
            [python, "-c", probe], capture_output=True, text=True, check=False
        ).stdout.strip(): python
        for python in found
        if python
    }
    supported = sorted((int(minor), python) for minor, python in minors.items() if minor.strip("0"))
    return [python for _, python in supported[:1] + supported[1:][-1:]]


def test_the_oldest_and_newest_python_at_hand_agree(tmp_path, tiny_torch):
    for file in shipped("payload").rglob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 9))
    cases = {name: case for name, case in list(LOOPS.items())[::5] if not case[1]}
    for python in other_pythons():
        for name, result in rehearse(tmp_path, cases, python=python, path=tiny_torch).items():
            assert_true_and_firm(cases[name], result)
