"""The scripts in tests/cases: short ones of one kind each, and long ones with model-labelled values."""

import json
from pathlib import Path

import pytest

from slurm_predict.errors import InputError
from slurm_predict.script.command_line import load_submission
from slurm_predict.script.reader import read_job
from slurm_predict.script.summary import summary

FOLDER = Path(__file__).parent.parent / "cases" / "scripts"
CASES = json.loads((FOLDER / "expected.json").read_text())
LONG = {
    f"{path.parent.name}/{name}": (path.parent, case)
    for path in sorted(FOLDER.parent.glob("long-scripts-*/expected.json"))
    for name, case in json.loads(path.read_text()).items()
}
NOT_READ = {
    "folds-in-python.sh": {"trainings": None},
    "read-from-file.sh": {"trainings": None},
    **{
        name: dict.fromkeys(("workload", "batch_per_gpu", "epochs"))
        for name in ("line-of-file.sh", "sed-edits-config.sh")
    },
}


def read_case(name, open_files=True, env=None):
    folder, case = LONG.get(name) or (FOLDER, CASES[name])
    words = [*case["args"], Path(name).name, *case["script_args"]]
    submission = load_submission(words, cwd=folder, env=env or {}, hints=[], read_stdin=bytes)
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


@pytest.mark.parametrize("name", LONG)
def test_long_case(name, tmp_path):
    (tmp_path / ".bashrc").write_text('. /opt/site.sh\neval "$(direnv hook bash)"\n')
    found, (_, case) = read_case(name, env={"HOME": str(tmp_path), "USER": "u"}), LONG[name]
    wanted = case["expect"] | NOT_READ.get(Path(name).name, {})
    assert {key: found[key] for key in wanted} == wanted, case["why"]
