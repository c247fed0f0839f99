"""The scripts in tests/cases/scripts, each an example of one kind."""

import json
from pathlib import Path

import pytest

from slurm_predict.errors import InputError
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job
from slurm_predict.script.summary import summary

FOLDER = Path(__file__).parent.parent / "cases" / "scripts"
CASES = json.loads((FOLDER / "expected.json").read_text())


def read_case(name, open_files=True):
    words = [*CASES[name]["args"], name, *CASES[name]["script_args"]]
    submission = load_submission(words, cwd=FOLDER, env={}, hints=[], read_stdin=bytes)
    return summary(read_job(submission, site_dir=None, open_files=open_files))


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    if CASES[name].get("sbatch_refuses"):
        with pytest.raises(InputError, match=rf"{name}, line \d: sbatch would refuse"):
            read_case(name)
    else:
        found = read_case(name)
        assert {key: found[key] for key in CASES[name]["expect"]} == CASES[name]["expect"], CASES[name]["why"]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.get("sbatch_refuses")])
def test_without_files_values_may_be_unknown_but_never_wrong(name):
    found = read_case(name, open_files=False)
    assert all(found[key] in (value, None) for key, value in CASES[name]["expect"].items()), found
