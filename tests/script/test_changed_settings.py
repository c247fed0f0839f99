"""Settings that are changed on their way to the training, and words that only look like settings."""

from textwrap import indent

import pytest

INNER = "bash -c 'python train.py --epochs ${E:-5}'"
LOOP = "\nfor epoch in range({}): loss.backward()\n"
PARSER = "p = ArgumentParser()\np.add_argument('--epochs', default=1)\nargs = p.parse_args()"
RECORD = "@dataclass\nclass Config:\n    epochs: int = 2\n"
GROUP = """
@cli.command()
@click.option("--epochs", default=2, envvar="EPOCHS")
def train(epochs):
    for epoch in range(epochs): loss.backward()
@cli.command("embed")
@click.option("--batch-size", default=99)
def features(batch_size): pass
"""


@pytest.mark.parametrize(
    ("wanted", "script"),
    [
        ("epochs=5", f"export E=3; export -n E; {INNER}"),
        ("epochs=5", f"export E=3; declare +x E; {INNER}"),
        ("epochs=5", f"export E=3; env -u E {INNER}"),
        ("epochs=?", f"export E=3; env -i {INNER}"),
        ("epochs=?", f"export E=3; srun --export=NONE {INNER}"),
        ("epochs=4", f"export APPTAINERENV_E=4; apptainer exec -e a.sif {INNER}"),
        ("epochs=9", "E=3; f() { local -n r=$1; r=9; }; f E; python train.py --epochs $E"),
        ("epochs=4", "declare -l M=ViT; E=2; [ $M = vit ] && E=4; python train.py --epochs $E"),
        ("epochs=7", "A=(python train.py --tag 'a --epochs 1' --epochs 7); eval $(printf '%q ' \"${A[@]}\")"),
        (
            "epochs=7",
            "set -- -vqe7 -v; while getopts vqe: o; do [ $o = e ] && E=$OPTARG; done; train --epochs $E",
        ),
        ("epochs=3 trainings=1", "uv run --with accelerate python train.py --epochs 3"),
        ("epochs=3 trainings=1", "srun -n1 python serve.py : -n1 python train.py --epochs 3"),
        ("epochs=3 trainings=?", "srun python train.py --epochs 3 : python train.py --epochs 3"),
        ("epochs=5 trainings=1", "python train.py --epochs 1 --dry-run; python train.py --epochs 5"),
        ("trainings=1", "python -m py_compile train.py; python train.py --epochs 5"),
        ("batch=?", "python train.py --batch-size 8 -b 16"),
        ("batch=8", "python train.py -b 16 --batch-size 8"),
        ("epochs=?", "python train.py -e 0.001"),
        ("steps=?", "python train.py --num-steps 128 --total-timesteps 1000000"),
        ("workload=?", "python train.py model=default"),
        ("workload=dlinear", "python train.py --model_id ETTh1_96 --model DLinear --pred_len 96"),
        ("epochs=3 precision=bf16", "fabric run --devices 2 --precision bf16-mixed train.py --epochs 3"),
        ("epochs=3 trainings=1", "lightning run model --devices=2 --accelerator cuda train.py --epochs 3"),
        ("batch=16", "python train.py --batch_size 128 --microbatch 16"),
        ("workload=? batch=?", "python train.py discriminator.arch=patchgan fid.batch_size=50"),
        (
            "grad_accum=8",
            "#SBATCH -G1\ntrain micro_batch_size=2 global_batch_size=16 trainer.accumulate_grad_batches=1",
        ),
        (
            "batch=2 grad_accum=8",
            "#SBATCH -G1\npython -m openrlhf.cli.train_sft --train_batch_size 16 --micro_train_batch_size 2",
        ),
    ],
)
def test_in_the_script(expect, wanted, script):
    expect(wanted, script + "\n")


@pytest.mark.parametrize("picked", ["$(sed -n 2p a.txt)", "$(cat a.txt | head -2 | tail -1)", "$(<a.txt)"])
def test_a_line_of_a_file_may_set_again_the_flags_that_the_file_names(expect, picked):
    files = {"a.txt": "--lr 1\n--epochs 3\n"}
    expect("epochs=? batch=8 trainings=1", f"python train.py --epochs 9 -b 8 {picked}\n", files)
    expect("epochs=9", f"python train.py {picked} --epochs 9\n", files)


def test_lightning_reads_its_command_line_in_order(expect):
    files = {"a.yaml": "trainer: {max_epochs: 3}\n", "b.yaml": "data: {batch_size: 8}\n"}
    expect("epochs=3", "python main.py fit --trainer.max_epochs 9 -c a.yaml\n", files)
    expect("epochs=9 batch=8", "python main.py fit -c a.yaml --trainer.max_epochs 9 -c b.yaml\n", files)


@pytest.mark.parametrize(
    ("epochs", "source", "bound"),
    [
        (7, "config = {'epochs': 2}\nconfig.update(epochs=7)", "config['epochs']"),
        (7, "config = {'epochs': 2}\nconfig.update({'epochs': 7})", "config['epochs']"),
        ("?", "config = {'epochs': 2}\nconfig.update(fetch())", "config['epochs']"),
        ("?", "config = {'epochs': 2, **fetch()}", "config['epochs']"),
        (7, RECORD + "cfg = replace(Config(), epochs=7)", "cfg.epochs"),
        ("?", RECORD + "    def __post_init__(self): self.epochs *= 2\ncfg = Config()", "cfg.epochs"),
        (7, "os.environ.setdefault('E', '7')", "int(os.getenv('E', 2))"),
        (7, "os.environ['E'] = '7'", "int(os.getenv('E', 2))"),
        (7, "sys.argv += ['--epochs', '7']\n" + PARSER, "args.epochs"),
        (7, "sys.argv = ['', '--epochs', '7']\n" + PARSER, "args.epochs"),
        (60, "", "1, 61"),
        (
            1,
            PARSER + "\ndef short(args): args.epochs = 7\nDEBUG = False\nif DEBUG: short(args)",
            "args.epochs",
        ),
        (1, PARSER + "\ndef unused(args): args.epochs = 7", "args.epochs"),
        ("?", PARSER + "\ndef short(args): args.epochs = 7\nif is_small(): short(args)", "args.epochs"),
        (7, PARSER + "\ndef short(args): args.epochs = 7\nshort(args)", "args.epochs"),
        (1, PARSER + "\ndef f():\n  net_args = {}\n  net_args['epochs'] = 7\nf()", "args.epochs"),
    ],
)
def test_in_the_source(expect, epochs, source, bound):
    expect(f"epochs={epochs}", "python t.py\n", {"t.py": source + LOOP.format(bound)})


def test_click_has_the_options_of_the_subcommand_that_is_run(expect):
    expect("epochs=2 batch=?", "python t.py train\n", {"t.py": GROUP})
    expect("epochs=9", "EPOCHS=9 python t.py train\n", {"t.py": GROUP})


def test_counters_and_values_inside_the_loop_are_no_settings(expect):
    loop = "train_steps = 0\nfor epoch in range(3):\n loss.backward()\n train_steps += 1\n"
    source = loop + " max_length = 32\n log(train_steps, sample(max_length))\n"
    expect("epochs=3 steps=? seq_len=?", "python t.py\n", {"t.py": source})
    expect("epochs=3 steps=?", "python t.py\n", {"t.py": f"def main():\n{indent(source, ' ')}main()\n"})


def test_passes_over_a_rollout_are_no_epochs(expect):
    expect("epochs=?", "python train.py --total-timesteps 9000\n", {"train.py": LOOP.format(4)})


@pytest.mark.parametrize(
    ("wanted", "config"),
    [
        ("workload=?", "model: {backbone: {type: Ours, arch: tiny}}"),
        ("workload=?", "posenc: {model: Linear}"),
        ("workload=ournet", "experiment: {model: OurNet}"),
        ("seq_len=?", "max_length: 20\nnum_beams: 3"),
        ("trainings=?", "repeat: 10"),
    ],
)
def test_words_about_a_part_of_the_work(expect, wanted, config):
    expect(f"{wanted} epochs=3", "python train.py --fname a.yaml\n", {"a.yaml": f"epochs: 3\n{config}\n"})


def test_iterations_that_are_steps_times_accumulation(expect):
    source = "max_step = 500\ngrad_accum = 4\nmax_iters = max_step * grad_accum\nfit(max_iters)\n"
    expect("steps=500 grad_accum=4", "python train.py\n", {"train.py": source})


PARSED = "p = ArgumentParser()\np.add_argument('--batch', default=4)\np.add_argument('--accum', default=1)\n"


@pytest.mark.parametrize(
    ("wanted", "source"),
    [
        ("steps=70", "targs = parse()\ntargs.max_steps = 70\ntrainer.train()"),
        ("steps=80", "o = dict(max_steps=20)\no.update(max_steps=80)\nTrainer(**o).fit(net)"),
        ("precision=fp64", "Trainer(precision='64-true').fit(net)\nTrainer(precision='32-true').test(net)"),
        ("precision=bf16", "with torch.autocast('cuda', torch.bfloat16):\n    loss.backward()"),
        ("batch=?", f"{PARSED}a = p.parse_args()\nLib(eval_batch_size=a.batch).fit(data)"),
    ],
)
def test_the_source_has_the_last_word(expect, wanted, source):
    flags = "--max_steps 900" if "targs" in source else "--batch 48"
    expect(wanted, f"python train.py {flags}\n", {"train.py": source})


def test_an_option_that_a_file_gives_in_sections_may_come_from_any(expect):
    source = (
        f"{PARSED}p.set_defaults(**chosen(tomllib.load(open('c.toml'))))\np.parse_args()\nloss.backward()"
    )
    files = {"train.py": source, "c.toml": "[default]\nbatch = 6\naccum = 3\n[profile.big]\nbatch = 22\n"}
    expect("batch=? grad_accum=3", "python train.py\n", files)


def test_a_decoded_variable(expect):
    files = {"c.yaml": "batch_size: ${oc.decode:${oc.env:B,16}}\n"}
    expect("batch=52", "B=52 python train.py --config c.yaml\n", files)
