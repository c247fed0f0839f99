"""Settings in Python source."""

from textwrap import dedent

import pytest

OPTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default=64)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--debug", action="store_true")
parser.add_argument("--config")
args = parser.parse_args()
"""
LOOP = "for epoch in range(args.epochs):\n    loss.backward()\n"
LOADER = "train_loader = DataLoader(data, batch_size={})\nval_loader = DataLoader(other, batch_size=500)\n"
PROGRAMS = {
    "abbreviated option": (OPTIONS, "--epo 3 -b8", "epochs=3 batch=8"),
    "unknown words may hold any option": (OPTIONS, "--epochs 3 $(more)", "epochs=3 batch=?"),
    "an unknown value holds none": (OPTIONS, "--config '' --seed $RANDOM", "epochs=10 batch=64"),
    "destination": ("p.add_argument('-n', dest='num_epochs', default=1)", "-n 4", "epochs=4"),
    "a letter of another meaning": ("p.add_argument('-b', '--beta', default=1)", "-b 4", "batch=?"),
    "a name known only by its use": (
        "p.add_argument('rounds', type=int)\nargs = p.parse_args()\n"
        "for epoch in range(1, args.rounds + 1): train()",
        "12",
        "epochs=12",
    ),
    "a list in place of the command line": (
        "p.add_argument('--epochs', default=1)\np.add_argument('--bs')\np.parse_args(['--bs', '4'])",
        "--epochs 9",
        "epochs=1 batch=4",
    ),
    "a loader known by its sampler": (
        "p.add_argument('--bs')\nargs = p.parse_args()\nDataLoader(d, args.bs // 2, sampler=Ranks(d))\n"
        "DataLoader(e, 500, sampler=SequentialSampler(e))",
        "--bs 8",
        "batch=4",
    ),
    "DeepSpeed's dictionary is for all GPUs": (
        "def make(): return {'train_batch_size': 64}\ndeepspeed.initialize(config=make())",
        "",
        "batch=16",
    ),
    "DeepSpeed's dictionary, set again": (
        "def make(): return {'gradient_accumulation_steps': 1}\nc = make()\n"
        "c['gradient_accumulation_steps'] = n\ndeepspeed.initialize(config=c)",
        "--grad_accum 2",
        "grad_accum=2",
    ),
    "a text encoder is not the model": ("text_encoder = M.from_pretrained('t5-base')", "", "workload=?"),
    "model.train() is no second training": (
        "def train():\n for epoch in range(3):\n  model.train()\n  l.backward()\ntrain()",
        "",
        "epochs=3 trainings=1",
    ),
    "a trainer in a loop": ("for seed in seeds:\n t = Trainer()\n t.train()", "", "trainings=?"),
    **{
        f"trains again: {calls}": (
            f"def run(x):\n for epoch in range(3): l.backward()\n{calls}",
            "",
            "trainings=?",
        )
        for calls in ("run(1); run(2)", "r = [run(s) for s in seeds]", "study.optimize(run, n_trials=9)")
    },
    "subcommands": (
        "t = sub.add_parser('fit')\nt.add_argument('--bs', default=8)\n"
        "t = sub.add_parser('score')\nt.add_argument('--bs', default=256)",
        "fit",
        "batch=8",
    ),
    "a preset over the options": (
        OPTIONS + "for k, v in preset().items(): setattr(args, k, v)",
        "",
        "epochs=?",
    ),
    "a file in another format": (OPTIONS, "--gin_file a.gin", "epochs=?"),
    "a file of arguments that is missing": (OPTIONS, "--debug @more.txt", "epochs=?"),
    "numbers in main": ("def main():\n    epochs = 9\n    run(epochs)\nmain()", "", "epochs=9"),
    "set_defaults": (OPTIONS + "parser.set_defaults(epochs=20)", "", "epochs=20"),
    "switch that is on by default": (
        "p.add_argument('--no-amp', dest='amp', action='store_false')",
        "",
        "precision=fp16",
    ),
    "switched off": (
        "p.add_argument('--no-amp', dest='amp', action='store_false')",
        "--no-amp",
        "precision=?",
    ),
    "type=bool": ("p.add_argument('--fp16', type=bool, default=False)", "--fp16 False", "precision=fp16"),
    "overwritten": (OPTIONS + "args.epochs = 2 * args.epochs\n" + LOOP, "--epochs 3", "epochs=6"),
    "overwritten when debugging": (OPTIONS + "if args.debug:\n    args.epochs = 1\n" + LOOP, "", "epochs=10"),
    "debugging": (OPTIONS + "if args.debug:\n    args.epochs = 1\n" + LOOP, "--debug", "epochs=1"),
    "perhaps overwritten": (OPTIONS + "if small():\n    args.batch_size = 1\n", "", "batch=? epochs=10"),
    "option never used": (OPTIONS + LOADER.format(16), "-b 8", "batch=16"),
    "shared among processes": (
        OPTIONS + LOADER.format("args.batch_size // dist.get_world_size()"),
        "",
        "batch=16",
    ),
    "divided by the unknown": (OPTIONS + LOADER.format("args.batch_size // parts()"), "", "batch=?"),
    "DataParallel splits the batch": (OPTIONS + "model = nn.DataParallel(model)", "", "batch=16"),
    "help says that it is a total": (
        "p.add_argument('--bs', default=64, help='Total batch size')",
        "",
        "batch=?",
    ),
    "through functions": (
        """
        def loader(data, size): return DataLoader(data, size, shuffle=True)
        def fit(passes=3):
            for epoch in tqdm(range(passes)): loss.backward()
        def unused(): DataLoader(train, batch_size=1)
        train, val = loader(train_set, 32), 0
        val_loader = loader(val_set, 256)
        fit()
        """,
        "",
        "batch=32 epochs=3",
    ),
    "click": (
        """
        @click.command()
        @click.option("--size", "-s", "batch_size", default=8)
        @click.option("--epochs", default=2)
        @click.option("--amp/--no-amp", default=True)
        def main(batch_size, epochs, amp): DataLoader(train, batch_size=batch_size)
        """,
        "-s 4 --no-amp",
        "batch=4 epochs=2 precision=?",
    ),
    "fire": (
        """
        def train(batch_size=128, micro_batch_size=4, num_epochs=3):
            TrainingArguments(
                per_device_train_batch_size=micro_batch_size,
                gradient_accumulation_steps=batch_size // micro_batch_size,
                num_train_epochs=num_epochs,
            )
        fire.Fire(train)
        """,
        "--batch_size 64",
        "batch=4 grad_accum=16 epochs=3",
    ),
    "absl": ("flags.DEFINE_integer('num_epochs', 7, '')", "", "epochs=7"),
    "dataclasses": (
        """
        @dataclass
        class EvalConfig: batch_size: int = 500
        @dataclass
        class TrainConfig:
            batch_size: int = field(default=8)
            epochs: int = 3
            seq_len: int = 128
            eval: EvalConfig = None
        config = tyro.cli(TrainConfig)
        """,
        "--seq-len 256",
        "batch=8 epochs=3 seq_len=256",
    ),
    "an instance's own values": (
        "@dataclass\nclass Config:\n    epochs: int = 3\n    bs: int = 2\ncfg = Config(epochs=9)",
        "",
        "epochs=9 batch=2",
    ),
    "a dict": (
        "CFG = {'epochs': 3, 'model': 'vgg16', 'val': {'batch_size': 1}}\nrun(CFG)",
        "",
        "epochs=3 workload=vgg16 batch=?",
    ),
    "constants": ("EPOCHS = 1\nEPOCHS = 5\nBATCH_SIZE = 8\nrun(EPOCHS)", "", "epochs=5 batch=?"),
    "environment": (
        "EPOCHS = int(os.environ.get('E', 1))\nBS = int(os.getenv('B', '4'))\nrun(EPOCHS, BS)",
        "",
        "epochs=6 batch=4",
    ),
    "sys.argv": ("for epoch in range(int(sys.argv[1])): loss.backward()", "9", "epochs=9"),
    "keras": (
        "model.fit(x, y, epochs=8, batch_size=32, callbacks=[EarlyStopping()])",
        "",
        "epochs=8 batch=32 stops_early=True",
    ),
    "made by name": (
        "from torchvision import models, datasets\nmodel = models.resnet34()\n"
        "loss = models.vgg16()\nd = datasets.MNIST('.')",
        "",
        "workload=resnet34 dataset=mnist",
    ),
    "a run named like a model": (
        "from torchvision import models\nmodel = models.resnet18()\nsave(args.model_name)",
        "--model_name resnet50_v2",
        "workload=?",
    ),
    "steps of a trainer": (
        "TrainingArguments(max_steps=50, num_train_epochs=3, gradient_accumulation_steps=2)",
        "",
        "steps=50 grad_accum=2",
    ),
    "a function that cannot be read": (
        "from lab import train\ntrain(net, epochs=4, batch_size=2)",
        "",
        "epochs=4 batch=2",
    ),
    "made on one path": ("if big():\n    model = AutoModel.from_pretrained('gpt2')", "", "workload=?"),
    "autocast": ("with torch.autocast('cuda', dtype=torch.bfloat16): pass", "", "precision=bf16"),
    "autocast that is off": (OPTIONS + "with autocast(enabled=args.debug): pass", "", "precision=?"),
    "what --amp means here": (
        "with autocast('cuda', dtype=torch.bfloat16, enabled=args.amp): pass",
        "--amp",
        "precision=bf16",
    ),
    "folds": (
        "for fold in range(5):\n    for epoch in range(3): loss.backward()",
        "",
        "epochs=3 trainings=?",
    ),
    "two phases": (
        "for epoch in range(1): l.backward()\nfor epoch in range(5): l.backward()",
        "",
        "epochs=? trainings=?",
    ),
    "two phases by one name": (
        "def main():\n    epochs = 1\n    for e in range(epochs): l.backward()\n"
        "    epochs = 5\n    for e in range(epochs): l.backward()\nmain()",
        "",
        "epochs=?",
    ),
    "steps": ("for step in range(700): loss.backward()", "", "steps=700"),
    "not Python": ("print 'epochs'", "--epochs 2", "epochs=2"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(expect, name):
    source, arguments, wanted = PROGRAMS[name]
    expect(wanted, f"#SBATCH --gres=gpu:4\nE=6 python train.py {arguments}\n", {"train.py": dedent(source)})


@pytest.mark.parametrize(
    ("join", "wanted"),
    [
        ("parser.set_defaults(**cfg)\nargs = parser.parse_args()", "epochs=3 batch=8"),
        ("for k, v in cfg.items(): setattr(args, k, v)", "epochs=20 batch=8"),
        ("vars(args).update(cfg)", "epochs=20 batch=8"),
        ("cfg.update(vars(args))", "epochs=3 batch=64"),
        ("for k, v in vars(args).items():\n    if v is not None: cfg[k] = v", "epochs=3 batch=64"),
        ("for k, v in cfg.items():\n    if keep(k): setattr(args, k, v)", "epochs=? batch=8"),
        (LOADER.format("args.batch_size"), "epochs=3 batch=?"),
    ],
)
def test_the_program_decides_whether_its_file_or_its_options_win(expect, join, wanted):
    files = {
        "train.py": f"{OPTIONS}cfg = yaml.safe_load(open(args.config))\n{join}\n",
        "c.yaml": "epochs: 20\nbatch_size: 8",
    }
    expect(wanted, "python train.py --config c.yaml --epochs 3\n", files)


def test_a_lost_file_that_goes_over_the_options_hides_them_too(expect):
    files = {"train.py": OPTIONS + "vars(args).update(load(args.config))"}
    expect("epochs=?", "python train.py --config gone.yaml --epochs 3\n", files)


def test_a_file_of_arguments_and_imported_constants(expect):
    files = {
        "train.py": "from lab.sizes import BS\nrun(BS)",
        "lab/sizes.py": "BS = 48",
        "a.txt": "--epochs\n4",
    }
    expect("epochs=4 batch=48", "python train.py @a.txt\n", files)


def test_a_file_that_the_source_names(expect):
    source = (
        "cfg = yaml.safe_load(open(Path(__file__).parent / 'p.yaml'))\n"
        "DataLoader(train, cfg['loader']['size'])"
    )
    expect(
        "batch=8 epochs=2",
        "python src/train.py\n",
        {"src/train.py": source, "src/p.yaml": "loader: {size: 8}\nepochs: 2"},
    )


def test_local_imports_are_followed_and_not_run(expect, tmp_path):
    files = {
        "pkg/train.py": (
            "from . import config\nfrom .options import parse as get\n"
            "from .loop import *\nrun(get(), config.SIZE)"
        ),
        "pkg/config.py": f"SIZE = 24\nopen('{tmp_path}/ran', 'w')",
        "pkg/options.py": """
            def parse():
                p.add_argument("--epochs", default=7)
                return p.parse_args()
            def other(): p.add_argument("--epochs", default=1)
            if __name__ == "__main__": other()
        """,
        "pkg/loop.py": (
            "def run(o, size):\n    DataLoader(train, size)\n    for epoch in range(o.epochs): l.backward()"
        ),
    }
    (training,) = expect("batch=24 epochs=7", "python -m pkg.train\n", files).tasks[0].trainings
    assert sorted(training.files) == sorted(str(tmp_path / name) for name in files)
    assert str(training.origins["epochs"]) == "pkg/options.py:2"
    assert not (tmp_path / "ran").exists()
