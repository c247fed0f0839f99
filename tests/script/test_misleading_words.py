"""Settings that do not mean what their name says, or do not reach the training as they are stated."""

import pytest

LOOP = "for epoch in range(args.epochs):\n    for i, x in enumerate(loader):\n        loss.backward()\n"


def program(body, *options):
    declared = ("'--epochs', default=10", "'--bs', default=64", *options)
    return "".join(f"p.add_argument({option})\n" for option in declared) + f"args = p.parse_args()\n{body}"


FLAGS = {
    "batch=128": "--batch_size 128 --microbatch -1",
    "epochs=50": "--epoch 50 --checkpoint_dir out",
    "epochs=?": "--epoch 50 --load_dir old",
    "epochs=? steps=?": "--epoch 50 --ckpt last.pt",
    "epochs=90": "--epoch 50 --epochs 90 --resume a.pt",
    "steps=?": "--steps 1000 --noise_schedule cosine",
    "steps=600000": "--steps 600000 --noise_schedule cosine",
    "seq_len=?": "--block_size 7",
    "grad_accum=?": "--update_freq 100",
    "grad_accum=? batch=8": "--update_freq 4 --episodes 9 -b 8",
    "precision=?": "--amp --disable_amp",
    "batch=? grad_accum=2": "-batch_size 3000 -accum_count 2 -report_every 50",
    "workload=?": "--model large",
    "workload=? batch=4": "--architecture 3,3,3 -b 4",
    "workload=resnext50_32x4d": "--backbone resnext50_32x4d",
    "workload=bert": "--model large --model_type bert",
    "workload=ournet": "training.experiment.model=OurNet",
    "workload=? epochs=?": "experiment.posenc.model=Linear linear.epochs=30",
}


@pytest.mark.parametrize("wanted", FLAGS)
def test_flags_alone(expect, wanted):
    expect(wanted, f"python train.py {FLAGS[wanted]}\n")


STEPS = ("'--max_iters'", "'--accum_steps'")
PROGRAMS = {
    "a checkpoint's number": (program(LOOP, "'--epoch', help='which one to load'"), "--epoch 5", "epochs=10"),
    "a weak name that the loop does not use": (program(LOOP, "'--epoch'"), "--epoch 5", "epochs=10"),
    "a run's name": (
        program(LOOP + "save(net, os.path.join('out', args.model + '.pt'))", "'--model'"),
        "--model plain_v2",
        "workload=?",
    ),
    "a run named after another model": (
        program(
            f"from torchvision import models\nnet = models.vgg16()\nprint(args.arch)\n{LOOP}", "'--arch'"
        ),
        "--arch resnet18",
        "workload=vgg16",
    ),
    "a module's name": (
        program("net = import_module(f'nets.{args.model}')\n" + LOOP, "'--model'"),
        "--model plain_v2",
        "workload=plain_v2",
    ),
    "several models": (program(LOOP, "'--model', nargs='+'"), "--model vgg16 vgg19", "workload=?"),
    **{
        f"a helper: {made}": (program(f"{made}\n{LOOP}"), "", "workload=?")
        for made in (
            "teacher = timm.create_model('vit_large')",
            "clip = CLIP.from_pretrained('openai/clip').eval()",
            "clip = CLIP.from_pretrained('openai/clip')\nclip.requires_grad_(False)",
            "head = Cross.from_pretrained('cross-base')",
        )
    },
    "a switch that nothing reads": (program(LOOP, "'--fp16', default=True"), "", "precision=?"),
    "--fp16 casts to something else": (
        program("with autocast('cuda', dtype=torch.bfloat16, enabled=args.fp16): pass", "'--fp16'"),
        "--fp16",
        "precision=?",
    ),
    "autocast only afterwards": (program(LOOP + "with autocast('cuda'): net(x)"), "", "precision=?"),
    "the length of samples": (
        program(LOOP + "net.generate(max_length=args.max_length)", "'--max_length', default=99"),
        "",
        "seq_len=?",
    ),
    **{
        f"steps that are no length: {use}": (
            program(LOOP + use, "'--max_steps'"),
            "--max_steps 500",
            "steps=? epochs=10",
        )
        for use in (
            "        if i > args.max_steps: break",
            "    for k in range(args.max_steps): loss.backward()",
            "OneCycleLR(opt, total_steps=args.max_steps)",
        )
    },
    "iterations that are passes": (
        program("for it in range(args.max_iters):\n l.backward()\n if it % args.accum_steps: f()", *STEPS),
        "--max_iters 100 --accum_steps 4",
        "steps=25",
    ),
    "iterations that hold passes": (
        program("for it in range(args.max_iters):\n for _ in range(args.accum_steps): l.backward()", *STEPS),
        "--max_iters 100 --accum_steps 4",
        "steps=100",
    ),
    "epochs that follow from iterations": (
        program(
            "bar = tqdm(range(args.iters // len(loader)))\nfor epoch in bar:\n"
            " l.backward()\n if done >= args.iters: break"
        ).replace("'--epochs'", "'--iters'"),
        "",
        "steps=10 epochs=?",
    ),
    "a batch of tokens": ("p.add_argument('--bs', default=4096, help='Tokens per batch')", "", "batch=?"),
    "a batch that a sampler sets": (program("DataLoader(d, batch_sampler=s)\n" + LOOP), "", "batch=?"),
    "a batch that is searched for": (program("tuner.scale_batch_size(net)"), "", "batch=?"),
    "several batches to a fetch": (program("DataLoader(train, args.bs * 4)"), "", "batch=?"),
    "divided in a worker": (
        program("def work(rank, n, a): DataLoader(train, a.bs // n)\nmp.spawn(work, args=(4, args))"),
        "",
        "batch=16",
    ),
    "divided under another holder": (program("h = vars(args)\nh['bs'] = h['bs'] // 4"), "", "batch=16"),
    "sliced after loading": (program("share = len(batch['x']) // world_size"), "", "batch=?"),
    "sliced for accumulation": (
        program("each = args.bs // args.accum_steps", STEPS[1]),
        "--accum_steps 2",
        "batch=?",
    ),
    "split over devices by JAX": (program("step = jax.pmap(f)"), "", "batch=?"),
    "DataParallel on listed GPUs": (program("DataParallel(m, device_ids=[0, 1])"), "", "batch=32"),
    "DataParallel on no list": (program("DataParallel(m, device_ids=args.ids)", "'--ids'"), "", "batch=16"),
    "autocast beside a scaler's own step": (
        program("def scale(l): l.backward()\nfor x in d:\n with autocast(): scale(x)\n opt.zero_grad()"),
        "",
        "precision=fp16",
    ),
    "steps that end all epochs": (
        program(LOOP + "        if done > args.max_steps: break", "'--max_steps'"),
        "--max_steps 500",
        "steps=500",
    ),
    "DataParallel with GPUs hidden": (
        program("os.environ['CUDA_VISIBLE_DEVICES'] = '0'\nDataParallel(m)"),
        "",
        "batch=64",
    ),
    "DataParallel of a batch that grows": (program("Data(args.bs * n_gpu)\nDataParallel(m)"), "", "batch=?"),
    "DataParallel or processes": (program("if a(): DataParallel(m)\nelse: DDP(m)"), "", "batch=?"),
    **{
        f"set again: {change}": (program(f"{change}\n{LOOP}"), "", f"epochs={epochs}")
        for change, epochs in {
            "setattr(args, 'epochs', 4)": 4,
            "vars(args)['epochs'] = 4": 4,
            "vars(args).update(epochs=4)": 4,
            "for k in preset: args.__dict__[k] = preset[k]": "?",
            "args = torch.load(path)['args']": "?",
            "args = apply_recipe(args)": "?",
            "args = start_processes(args)": 10,
            "if False: p.set_defaults(epochs=4)": 10,
            "if small(): p.set_defaults(epochs=4)": "?",
            "args = p.parse_args(namespace=saved)": "?",
        }.items()
    },
    "a text for a command line": (
        program(LOOP).replace("args()", "args('--epochs 4'.split())"),
        "",
        "epochs=4",
    ),
    "set in a handler": ("try: import x\nexcept E: EPOCHS = 3\nrun(EPOCHS)", "", "epochs=3"),
    "set in a case": ("match size:\n case _: EPOCHS = 3\nrun(EPOCHS)", "", "epochs=3"),
    "a newer Python's message": (program('print(f"{d["a"]}")\n' + LOOP), "", "epochs=10"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(expect, name):
    source, arguments, wanted = PROGRAMS[name]
    expect(wanted, f"#SBATCH --gres=gpu:4\npython train.py {arguments}\n", {"train.py": source})


def test_dataparallel_under_a_narrowed_job(expect):
    script = "#SBATCH --gres=gpu:4\nCUDA_VISIBLE_DEVICES=0,1 python train.py\n"
    expect("batch=32", script, {"train.py": program("DataParallel(m)")})


def test_a_class_chosen_by_name_is_read(expect):
    files = {
        "train.py": program("import loops\ngetattr(loops, args.kind)(args)"),
        "loops.py": "class Sharded:\n def run(self, args): DataLoader(train, args.bs // 2)",
    }
    expect("batch=32", "python train.py\n", files)


def test_dataparallel_in_a_long_module_of_models(expect):
    files = {
        "train.py": program("from nets import wrap\nwrap()"),
        "nets.py": "def wrap(): DataParallel(m)" + "\n#" * 2000,
    }
    expect("batch=16", "#SBATCH --gres=gpu:4\npython train.py\n", files)


def test_hydras_folder_under_a_root_that_is_not_known(expect):
    files = {
        "src/train.py": "@hydra.main(config_path=str(root() / 'conf'), config_name='a')\ndef main(cfg): pass",
        "conf/a.yaml": "epochs: 4",
    }
    expect("epochs=4", "python src/train.py\n", files)
    expect("epochs=?", "python src/train.py\n", {"src/conf/a.yaml": "epochs: 5"})


def test_borrowed_code_brings_no_settings(expect):
    files = {
        "train.py": program("from borrowed import build\nbuild()"),
        "borrowed.py": "import config\nq.add_argument('--bs', default=2)\ndef build(): pass",
        "config.py": "_C.TRAIN.MAX_STEPS = 300",
    }
    expect("batch=64 steps=?", "python train.py\n", files)


@pytest.mark.parametrize(
    ("merge", "batch"),
    [("{**vars(args), **table}", 8), ("vars(args) | table", 8), ("{**table, **vars(args)}", 32)],
)
def test_the_later_of_two_merged_tables_wins(expect, merge, batch):
    files = {"train.py": program(f"both = {merge}", "'--config'"), "a.json": '{"bs": 8}'}
    expect(f"batch={batch}", "python train.py --config a.json --bs 32\n", files)


def test_restoring_an_object_joins_no_options(expect):
    files = {"train.py": "self.__dict__.update(state)", "a.yaml": "epochs: 8"}
    expect("epochs=3", "python train.py --config a.yaml --epochs 3\n", files)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--config a.txt", "# a scene\nepochs = 7 ; short\nwhite_background\nbs: 8\nsizes = [1, 2]"),
        ("--config a.txt", "--epochs 7\n--bs=8"),
        ("--config a.ini", "[training]\nepochs = 7\nbs = 8\n[test]\nepochs = 1"),
        ("--config A.INI", "epochs = 7"),
        ("--flagfile a.txt", "--epochs=7\n--bs=8"),
    ],
)
def test_files_of_plain_lines(expect, option, text):
    files = {"train.py": "configargparse.ArgumentParser()\n" + program("", "'--config'"), option[-5:]: text}
    assert not expect("epochs=7 batch=2", f"python train.py {option} --bs 2\n", files).notes


@pytest.mark.parametrize(("name", "shown"), [("a.txt", "a.txt"), ("a.hocon", "a.hocon"), ("a", "a.yaml")])
def test_a_missing_configuration_is_named_as_it_is_looked_for(expect, name, shown):
    job = expect("epochs=?", f"python train.py --config {name}\n", {"train.py": program("", "'--config'")})
    assert job.notes == (f"the configuration {shown} cannot be read",)
