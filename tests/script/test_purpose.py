"""A program that can train, asked for something else."""

from textwrap import indent

import pytest

HEAD = """
p = ArgumentParser()
p.add_argument('--epochs', default=1)
p.add_argument('--mode', default='train')
p.add_argument('--sample', action='store_true')
p.add_argument('--test', action='store_true')
p.add_argument('--cluster', action='store_true')
args = p.parse_args()
def learn():
    model.train()
    for epoch in range(args.epochs): loss.backward()
class Runner:
    def train(self): learn()
"""
TWICE = "python train.py --epochs 9\npython train.py --epochs 2 {}\n"


@pytest.mark.parametrize(
    ("flags", "main"),
    [
        ("--sample", "if args.sample: draw()\nelse: learn()"),
        ("--sample", "runner = Runner()\nif args.sample: runner.draw()\nelse: runner.train()"),
        ("--test", "if args.test:\n    score()\n    sys.exit(0)\nlearn()"),
        ("--test", "if args.test:\n    with no_grad():\n        return score()\nlearn()"),
        ("--test", "if not args.test: mp.spawn(learn, nprocs=2)"),
        ("--mode align", "if args.mode == 'train': learn()\nelif args.mode == 'align': align()"),
    ],
)
def test_the_source_skips_its_training(expect, flags, main):
    source = f"{HEAD}def main():\n{indent(main, '    ')}\nmain()\n"
    expect("trainings=1 epochs=9", TWICE.format(flags), {"train.py": source})


def test_a_layer_is_not_the_function_of_its_name(expect):
    main = "def main(args):\n    if args.sample: draw()\n    else: learn()\nmain(args)\n"
    source = HEAD + main + "class Net:\n    def forward(self, x): self.main(x)\nNet()"
    expect(
        "trainings=1",
        "python train.py --epochs 9\npython train.py --epochs 2 --sample\n",
        {"train.py": source},
    )


def test_a_flag_that_only_adds_work_leaves_it_a_training(expect):
    expect("trainings=2", TWICE.format("--test"), {"train.py": HEAD + "learn()\nif args.test: score()"})


def test_skipped_for_a_reason_that_says_nothing(expect):
    source = HEAD + "if not args.cluster: learn()"
    expect("trainings=? epochs=9", TWICE.format("--cluster"), {"train.py": source})


def test_an_exit_on_a_missing_value_skips_nothing(expect):
    source = HEAD + "if not args.test: sys.exit('no')\nlearn()"
    expect("trainings=1 epochs=4", "python train.py --epochs 4\n", {"train.py": source})


def test_a_length_in_a_file_does_not_make_an_evaluation_a_training(expect):
    script = "python train.py --config a.yaml\npython train.py --config a.yaml --evaluate\n"
    expect("trainings=? epochs=3", script, {"a.yaml": "epochs: 3"})


def test_only_the_training_that_the_mode_selects_counts(expect):
    other = "def tune():\n    for epoch in range(50): loss.backward()\n"
    source = HEAD + other + "if args.mode == 'train': learn()\nelse: tune()"
    expect("trainings=1 epochs=4", "python train.py --epochs 4\n", {"train.py": source})


@pytest.mark.parametrize(
    ("trainings", "main"),
    [
        ("?", "for a, b in KFold(5).split(x):\n    while more(): loss.backward()"),
        ("?", "for lr in rates:\n    while epoch < 9: loss.backward()"),
        (1, "for run in range(1):\n    for epoch in range(9): loss.backward()"),
        (
            1,
            "class Trainer:\n    def train(self):\n        for m in self.parts: m.train()\n"
            "        for epoch in range(9): loss.backward()\ntrainer = Trainer()\ntrainer.train()",
        ),
    ],
)
def test_trainings_inside_the_program(expect, trainings, main):
    expect(f"trainings={trainings}", "python train.py\n", {"train.py": main})


@pytest.mark.parametrize("more", ["--seed 0 1 2", "--lr 0.1 0.01", "--runs 5", "--config a.yaml"])
def test_settings_for_several_trainings(expect, more):
    files = {"a.yaml": "pretrain: {epochs: 9}\nfinetune: {epochs: 9}"}
    expect("trainings=?", f"python train.py -b 8 {more}\n", files)


@pytest.mark.parametrize(
    ("call", "trainings"), [("test", "1"), ("predict", "1"), ("fit", "2"), ("run(); trainer.test", "2")]
)
def test_a_trainer_that_only_evaluates_an_imported_module(expect, call, trainings):
    files = {
        "net.py": "class Net:\n    def training_step(self, batch):\n        self.manual_backward(batch)\n",
        "numbers.py": f"from net import Net\ntrainer = Trainer()\ntrainer.{call}(Net())\n",
    }
    expect(f"trainings={trainings}", "python train.py --epochs 3\npython numbers.py\n", files)


@pytest.mark.parametrize(
    ("source", "trainings"),
    [
        ("torch.onnx.export(torch.load('best.pt'), zeros(cfg.batch_size))", "1"),
        ("net = torch.load('best.pt').eval()", "1"),
        ("net = torch.load('best.pt').eval()\nlibrary.train(net)", "2"),
        ("library.run(cfg)", "2"),
    ],
)
def test_a_program_that_shares_the_configuration_and_learns_nothing(expect, source, trainings):
    files = {"c.yaml": "epochs: 4\nbatch_size: 8\n", "second.py": source}
    expect(f"trainings={trainings}", "python train.py -c c.yaml\npython second.py -c c.yaml\n", files)


@pytest.mark.parametrize(
    "other",
    ["python txt2img.py --steps 50 --batch_size 4", "python fit_curve.py a.csv", "./reduce -b 8 -e 2"],
)
def test_weak_signs_of_a_training_count_only_if_no_other_is_sure(expect, other):
    expect("trainings=1", f"{other}\n")
    expect("trainings=? epochs=3 batch=2", f"python train.py --epochs 3 -b 2\n{other}\n")


@pytest.mark.parametrize(("name", "epochs"), [("plot_training_curves", "?"), ("prepare_and_train", "9")])
def test_a_program_about_a_training(expect, name, epochs):
    expect(f"epochs={epochs}", f"python {name}.py --epochs 9\n")


@pytest.mark.parametrize("name", ["zero_to_fp32", "voc2coco", "bootstrap_auc", "execution_accuracy"])
def test_a_conversion_or_a_metric_is_other_work(expect, name):
    expect("trainings=1 epochs=3", f"python train.py --epochs 3\npython {name}.py out --batch_size 64\n")


@pytest.mark.parametrize("gap", ["#   --freeze \\", "", "    --lr 0.1 \\ ", "    --lr 0.1"])
def test_options_after_a_broken_continuation_are_no_program(expect, gap):
    script = f"python train.py --epochs 3 \\\n{gap}\n    --batch_size 14 \\\n    --max_steps 70\n"
    expect("trainings=1 epochs=3 batch=? steps=?", script)


@pytest.mark.parametrize(("name", "trainings"), [("stage2.sh", "?"), ("cleanup_env.sh", "1")])
def test_an_unreadable_file_that_is_sourced_after_a_training(expect, name, trainings):
    expect(f"trainings={trainings} epochs=3", f"python train.py --epochs 3\nsource {name}\n")
