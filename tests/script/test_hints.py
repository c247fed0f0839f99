import pytest

from slurm_predict.errors import InputError


def test_a_hint_overrides_what_was_read_and_set_overrides_the_hint(expect):
    script = "python train.py --max_steps 5 -b 8\n  # long run #SPREDICT epochs=90 Batch-Per-GPU=16  # why\n"
    job = expect("epochs=90 batch=32 steps=?", script, hints=["batch_per_gpu=32"])
    origins = job.tasks[0].trainings[0].origins
    assert {name: str(origin) for name, origin in origins.items()} == {
        "epochs": "job.sh:3",
        "batch_per_gpu": "--set",
    }


def test_hints_that_are_switched_off_or_mere_text(expect):
    expect(
        "epochs=3", "##SPREDICT epochs=1\n# #SPREDICT epochs=2\necho '#SPREDICT x'\npython t.py --epochs 3\n"
    )


@pytest.mark.parametrize("command", ["./solver", "python evaluate.py", "true"])
def test_hints_describe_a_training_that_was_not_found(expect, command):
    job = expect(
        "workload=resnet50 steps=1000 trainings=1", f"#SPREDICT workload=ResNet50 steps=1e3\n{command}\n"
    )
    assert job.tasks[0].other_work == ()


def test_a_hint_counts_the_trainings(expect):
    script = "python train.py --epochs 1\nfor s in $(cat seeds); do python train.py --epochs 2; done\n"
    job = expect("trainings=5", script, hints=["trainings=5"])
    assert [training.repeats for training in job.tasks[0].trainings] == [1, 4]


def test_other_hints_are_kept_and_make_no_training(read):
    job = read("#SPREDICT policy=OFF progress='step (\\d+) of #'\n")
    assert job.hints == {"policy": "off", "progress": r"step (\d+) of #"}
    assert job.tasks[0].trainings == ()


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        ("epoch=3", "did you mean 'epochs'"),
        ("epochs", "write epochs=VALUE"),
        ("epochs=nan", "a number above 0"),
        ("steps=1.5", "a whole number"),
        ("precision=fp17", "did you mean"),
        ("policy=tight", "did you mean 'tighten'"),
        ("progress=(", "not a regular expression"),
        ("workload='a", "unmatched quote"),
    ],
)
def test_a_bad_hint_is_refused_by_line(read, hint, cause):
    with pytest.raises(InputError, match=f"job.sh, line 2: .*{cause}"):
        read(f"#SPREDICT {hint}\n")
