"""`spredict probe --local`, and the `predict` that follows it."""

import sys

import pytest

from tests.support.programs import tiny_job, trainer


def total(found):
    return found["prediction"]["total_steps"], found["prediction"]["total_steps_kind"]


def test_a_probe_gives_predict_its_steps_time_and_energy(box, probe, nvml):
    nvml.add(1)
    tiny_job(box, "python train.py --epochs 2", header="#SBATCH --gres=gpu:1")
    said = box.run("probe", "--local", "--seconds=0.5", "job.sh").stdout
    assert "100,000 (exact)" in said
    assert "GPUs " in said

    answer = box.json("predict", "--local", "--json", "job.sh")
    assert (answer["source"], answer["total_steps"], answer["energy_scope"]) == ("probe", 100_000, "gpu")
    assert 1000 < answer["runtime_s"] < answer["runtime_high_s"] < answer["limit_s"]
    assert answer["energy_j"] / answer["runtime_s"] == pytest.approx(200, rel=0.5)


@pytest.mark.parametrize(
    "body",
    [
        "PYTHONPATH=src python train.py",
        f'PY={sys.executable}\nPYTHONPATH=src "$PY" train.py',
        "env PYTHONPATH=src python train.py",
        "main() { unset PYTHONPATH; source activate.sh; (exec python train.py); }\nset -eux\nmain",
        "bash -c 'export PYTHONPATH=src; srun -n1 -o log python train.py' | tee log",
    ],
)
def test_the_hook_survives_the_scripts_own_pythonpath(box, probe, body):
    box.write("src/helper.py", "")
    box.write("activate.sh", "export PYTHONPATH=src")
    tiny_job(box, body, trainer(before="import helper"))
    assert probe()["probe"]["pace"]["total_steps"] == 100_000


def test_a_wrapped_command_runs_under_bash_for_the_hooks_sake(box, overlay):
    tiny_job(box)
    found = box.json(
        "probe", "--local", "--json", "--seconds=0.3", "--wrap", "export PYTHONPATH=.; python train.py"
    )
    assert total(found) == (100_000, "exact")


def test_a_shell_loop_multiplies(box, probe):
    tiny_job(box, "for seed in 1 2 3; do python train.py --epochs 1 --seed $seed; done")
    assert total(probe()) == (300_000, "exact")


def test_a_later_training_leaves_a_lower_bound(box, probe):
    tiny_job(box, "python train.py --epochs 1\npython finetune.py --epochs 1")
    box.write("finetune.py", trainer())
    found = probe()
    assert total(found) == (100_000, "at_least")
    assert found["prediction"]["limit_s"] is None


@pytest.mark.parametrize(
    ("launch", "kind"),
    [
        ("for rank in range(2):\n        spawn.Process(target=work).start()", "exact"),
        (
            "for seed in range(2):\n        (p := spawn.Process(target=work)).start()\n        p.join()",
            "at_least",
        ),
    ],
)
def test_a_launcher_in_python_may_train_again(box, probe, launch, kind):
    work = "\n    ".join(trainer().splitlines())
    main = f"if __name__ == '__main__':\n    spawn = multiprocessing.get_context('spawn')\n    {launch}"
    tiny_job(box, program=f"import multiprocessing\ndef work():\n    {work}\n{main}\n")
    assert total(probe()) == (100_000, kind)


def test_a_program_without_pytorch_is_followed_by_its_redirected_output(box, probe):
    program = "import time\nfor n in range(1, 9001):\n    time.sleep(0.01)\n    print(f'update {n} of 9000')"
    tiny_job(box, "python train.py >train.log 2>&1\ntouch finished", program)
    assert total(probe("--set", r"progress=update (\d+) of (\d+)")) == (9000, "at_most")


def test_real_tqdm_bars_are_followed_but_not_one_that_prepares(box, probe):
    box.write("prepare.py", "import time, tqdm\nfor _ in tqdm.trange(10): time.sleep(0.1)")
    program = (
        "import time\nfrom tqdm import tqdm, trange\n"
        "for epoch in trange(7):\n    for batch in tqdm(range(5000)):\n        time.sleep(0.01)"
    )
    tiny_job(box, "python prepare.py\npython train.py --epochs 7", program)
    assert total(probe()) == (35_000, "at_most")


def test_a_container_that_hides_the_hook_is_named(box, overlay):
    fake = box.write("bin/apptainer", '#!/bin/sh\nshift 3\nexec env -i PATH="$PATH" "$@"')
    fake.chmod(0o755)
    box.env["PATH"] = f"{fake.parent}:{box.env['PATH']}"
    tiny_job(box, "apptainer exec --cleanenv image.sif python train.py --epochs 1", trainer(steps=5))
    said = box.refused("probe", "--local", "job.sh")
    assert "the hook did not load in the apptainer container" in said
    assert "the last probe failed" in box.run("predict", "--local", "job.sh").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--local", "--no-wait"], "needs Slurm"),
        (["--local", "--seconds=0"], "--seconds"),
        (["--local", "--seconds=nan"], "--seconds"),
        (["--local", "-n1", ":", "-n2"], "heterogeneous"),
    ],
)
def test_what_cannot_be_probed_is_refused(box, options, message):
    tiny_job(box)
    assert message in box.refused("probe", *options, "job.sh")


def test_odd_names_and_arguments_pass_through(box, overlay):
    box.work = box.root / "my work, 100% é"
    box.work.mkdir()
    box.env["XDG_STATE_HOME"] = str(box.work / "state dir")
    program = trainer(before="assert sys.argv[1:] == ['a b', '$x']; open('new', 'w')")
    tiny_job(box, 'cd "$(dirname "$0")"\npython train.py "$@"', program)
    assert total(box.json("probe", "--local", "--json", "--seconds=0.3", "job.sh", "a b", "$x"))[0] == 100_000
    assert not (box.work / "new").exists()
