"""What counts as a difference between two submissions."""

import os

import pytest

from slurm_predict.predict.sources.setting_changes import code_change, setting_changes
from slurm_predict.runs.run_record import Observation
from slurm_predict.runs.sightings import Sighting
from slurm_predict.runs.signing import signatures
from slurm_predict.script.knowledge import load_knowledge

BASE = "python train.py --epochs 3 --batch-size 32 --hidden 256 --seed 1 --output-dir runs/a"


def relation(old, new):
    """ "same" also where all that differs has a known effect."""
    if old.family != new.family:
        return "family"
    unknown = setting_changes(old, new, set(), load_knowledge(None).kind_of).unknown
    if old.data != new.data or any(name.startswith("size of") for name in unknown):
        return "data"
    if code_change(Sighting("job 1", 0, Observation(old, None), 1), new, str):
        return "code"
    return "other" if unknown else "same"


@pytest.fixture
def of(desk):
    return lambda *args, **options: next(iter(signatures(desk.ask(*args, **options).job).values()))[0]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (BASE.replace("seed 1", "seed 3"), "same"),
        (BASE.replace("runs/a", "/scratch/$SLURM_JOB_ID"), "same"),
        (BASE.replace("--epochs 3", "--epochs=90").replace("32", "256"), "same"),
        (f"{BASE} --lr 3e-4 --wandb_project new", "same"),
        ("python train.py --hidden=256 --batch-size 32 --epochs 3", "same"),
        (f"#SBATCH --time=5\n# a note\necho starting\nmkdir -p runs/b\n{BASE} > b.log", "same"),
        (f"S=7\n{BASE.replace('seed 1', 'seed $S')}", "same"),
        (f"module load cuda/12\n{BASE}", "other"),
        (f"{BASE} --data-dir /other", "data"),
        (BASE.replace("256", "4096"), "other"),
        (BASE.replace("train.py", "another.py"), "family"),
        (f"{BASE} --num-seeds 5", "other"),
        (f"{BASE} --eval-steps 3", "other"),
        (f"{BASE}\n{BASE.replace('256', '8')}", "other"),
    ],
)
def test_what_counts_in_a_training_job(of, changed, expected):
    assert relation(of(BASE), of(changed)) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("./simulate --seed 1 --out a", "# again\n./simulate   --seed=2 --out b", "same"),
        (
            "SEED=1\n./simulate --seed $SEED > a.txt 2>&1",
            "SEED=2\n./simulate --seed $SEED > b.txt 2>&1",
            "same",
        ),
        ("sleep 10", "sleep 1000", "other"),
        ("./simulate --atoms 10", "./simulate --atoms 1000", "other"),
        ("echo 10 | ./simulate", "echo 1000 | ./simulate", "other"),
        ("echo $(./simulate 10)", "echo $(./simulate 1000)", "other"),
        ("./simulate -o 2", "./simulate -o 9", "other"),
        ("./simulate <<E\necho 1\nE", "./simulate <<E\necho 2\nE", "other"),
        ("./simulate --input a.dat", "./simulate --input b.dat", "data"),
    ],
)
def test_what_counts_in_a_job_of_any_kind(of, old, new, expected):
    assert relation(of(old), of(new)) == expected


def test_arguments_and_variables_count_where_the_script_uses_them(of):
    body = "./simulate --seed $1 --size $2 --mesh $MESH"
    first = of(body, args=("1", "10"), env={"MESH": "fine"})
    assert relation(first, of(body, args=("2", "10"), env={"MESH": "fine", "OTHER": "x"})) == "same"
    assert relation(first, of(body, args=("1", "99"), env={"MESH": "fine"})) == "other"
    assert relation(first, of(body, args=("1", "10"), env={"MESH": "coarse"})) == "other"
    assert relation(of("./simulate", "--export=ALL,N=1"), of("./simulate", "--export=ALL,N=9")) == "other"


def test_a_length_may_change_wherever_it_was_read(of, box):
    body = "export OMP_NUM_THREADS=1\n./prepare 3\npython train.py --epochs $1"
    assert relation(of(body, args=("1",)), of(body, args=("3",))) == "same"

    def looping(steps):
        box.write(
            "loop.py",
            f"import torch\nfor step in range({steps}):\n    loss.backward()\n    optimizer.step()\n",
        )
        return of("python loop.py")

    assert [looping(steps).stages[0].steps for steps in (800, 2400)] == [800, 2400]


def test_a_variable_counts_if_the_training_reads_it(of, box):
    box.write(
        "train.py", f"import os\nWIDTH = os.environ.get('WIDTH')\n{(box.work / 'train.py').read_text()}"
    )
    first = of(f"WIDTH=$1 {BASE}", args=("1",))
    assert relation(first, of(f"WIDTH=$1 {BASE}", args=("1",), env={"OTHER": "x"})) == "same"
    assert relation(first, of(f"WIDTH=$1 {BASE}", args=("9",))) == "other"
    assert relation(of(BASE, env={"WIDTH": "1"}), of(BASE, env={"WIDTH": "9"})) == "other"


@pytest.mark.parametrize("body", [BASE, "Rscript fit.R"])
def test_edited_code_is_noticed_but_a_comment_is_not(of, box, body):
    path = box.work / "train.py" if body == BASE else box.write("fit.R", "fit()\n")
    first = of(body)
    path.write_text(f"# about\n\n{path.read_text()}")
    assert relation(first, of(body)) == "same"
    path.write_text(f"{path.read_text()}more()\n")
    assert relation(first, of(body)) == "code"


def test_a_configuration_counts_as_flags_do(of, box):
    def with_config(epochs, seed, width):
        box.write(
            "conf.yaml", f"epochs: {epochs}\nseed: {seed}  # any\nout_dir: 'run {seed}'\nwidth: {width}\n"
        )
        return of(f"#SPREDICT epochs={epochs}\npython train.py --config conf.yaml")

    first = with_config(3, 1, 64)
    assert relation(first, with_config(9, 2, 64)) == "same"
    assert relation(first, with_config(3, 1, 4096)) == "other"


@pytest.mark.parametrize("body", [f"{BASE} --data corpus", "./simulate corpus/part.txt"])
def test_data_that_grew_is_noticed(of, box, body):
    box.write("corpus/part.txt", "abc")
    first = of(body)
    assert relation(first, of(body)) == "same"
    box.write("corpus/part.txt", "abcdef")
    assert relation(first, of(body)) == "data"


def test_a_fifo_or_a_huge_folder_does_not_hold_it_up(of, box):
    os.mkfifo(box.work / "pipe.py")
    for n in range(200):
        box.write(f"many/{n}", "x")
    (size,) = of("./simulate pipe.py --data many").data.values()
    assert size < 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("--num_train_epochs", "epochs"),
        ("+trainer.max_steps", "steps"),
        ("hydra.run.dir", "output"),
        ("OUTPUT_DIR", "output"),
        ("--per_device_train_batch_size", "batch_per_gpu"),
        ("--per_device_eval_batch_size", None),
        ("--save_steps", None),
        ("--output_size", None),
        ("--model_name", None),
        ("model.name", None),
        ("experiment", None),
    ],
)
def test_names(name, kind):
    assert load_knowledge(None).kind_of(name) == kind


@pytest.mark.parametrize(
    "script",
    [
        "python train.py --epochs 3 $(cat more)",
        "LIST=more\npython train.py --epochs $(sed -n 1p $LIST | cut -d' ' -f2)",
        "while read -r line; do python train.py $line; done < more",
        "python train.py --epochs 3 @more",
    ],
)
def test_a_file_that_the_script_takes_values_from(desk, of, script):
    found = []
    for text, accuracy in (("--hidden 8", "0.5"), ("--hidden 8", "0.6"), ("--hidden 800", "0.6")):
        desk.box.write("more", text)
        desk.box.write("log.txt", accuracy)
        found.append(of(f'{script}\necho "$(tail -1 log.txt)"'))
    assert found[0].settings == found[1].settings != found[2].settings


@pytest.mark.parametrize(
    ("body", "name", "text"),
    [
        (BASE, "train.py", "if 'QUICK' in os.environ: n = 2"),
        (BASE, "train.py", 'n = env_int("QUICK", 4000)'),
        (f"{BASE} --config a.yaml", "a.yaml", "rounds: ${oc.env:QUICK,4000}"),
    ],
)
def test_a_variable_that_is_read_in_another_way(of, box, body, name, text):
    box.write(name, text)
    plain, other, quick = (of(body, env=env) for env in ({}, {"OTHER": "2"}, {"QUICK": "2"}))
    assert (relation(plain, other), relation(plain, quick)) == ("same", "other")


def test_a_flag_is_compared_with_the_default_that_it_overrides(of, box):
    box.write(
        "train.py",
        'parser.add_argument("-w", "--width", type=int,\n    default=8)\nDEPTH: int = 2\nloss.backward()\n',
    )
    plain = of("python train.py")
    assert (plain.settings["width"], plain.settings["depth"]) == ("8", "2")
    assert relation(plain, of("python train.py --width=8")) == "same"
    assert of("python train.py -w 16").settings["width"] == "16"


def test_a_configuration_in_python_gives_settings(of, box):
    box.write("train.py", "n_layer = 12\nexec(open(sys.argv[1]).read())\n")
    box.write("mine.py", "n_layer = 2  # small\n")
    first = of("python train.py mine.py")
    box.write("mine.py", "n_layer = 6\n")
    assert (first.settings["n_layer"], of("python train.py mine.py").settings["n_layer"]) == ("2", "6")
    assert relation(first, of("python train.py mine.py")) == "other"


def test_each_rule_of_a_workflow_is_a_family(of):
    def rule(name, run):
        return of(
            f"python -m snakemake --snakefile S --allowed-rules {name} --wait-for-files tmp.{run} --jobs 1"
        )

    assert (relation(rule("a", 1), rule("a", 2)), relation(rule("a", 1), rule("b", 2))) == ("same", "family")


def test_hydras_launcher_shows_its_configuration_but_stays_opaque(of, box):
    text = (
        "hydra:\n  overrides:\n    task:\n    - width=64\n  job:\n    name: app\nwidth: 8\nmax_steps: 300\n"
    )
    box.write("multirun/a/multirun.yaml", text)
    found = of(f"srun python -u -m submitit.core._submit {box.work}/multirun/a/.submitit/%j")
    assert (found.settings, found.is_opaque) == ({"width": "64", "max_steps": "300"}, True)
