"""Signs that a training is unlike a sweep's, and settings that do not mean what they seem to."""

import pytest

LOOP = """
import torch
{before}
loader = DataLoader(train_set, batch_size=64, {order})
for epoch in range(12):
    for x in {batches}:
        model(x).backward()
    {after}
"""
WRAPPER = "class Own:\n def __len__(self): return {}\ntrain_set = Own(images)"
TORCHRUN = "#SBATCH --gpus-per-node=4\ntorchrun --nproc_per_node 4 train.py"
LIGHTNING = "import lightning as L\nL.Trainer(max_epochs=10, {}).fit(model, loader)"


def loop(before="", order="shuffle=True", batches="loader", after="pass"):
    return {"train.py": LOOP.format(before=before, order=order, batches=batches, after=after)}


@pytest.fixture
def kinds(read):
    def kinds(*args, **options):
        (training,) = read(*args, **options).tasks[0].trainings
        return " ".join(sorted(training.departures))

    return kinds


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (loop(), "unshared"),
        (loop(order="sampler=DistributedSampler(train_set)"), ""),
        (loop(order="sampler=RandomSampler(train_set)"), "unshared"),
        (loop("sampler = DistributedSampler(train_set)"), "unshared"),
        (loop("val_sampler = DistributedSampler(val_set)", "sampler=order"), "unshared"),
        (loop("spare = DistributedSampler(train_set)", "sampler=None"), "unshared"),
        (loop("spare = DistributedSampler(train_set)", "sampler=RandomSampler(train_set)"), "unshared"),
        (loop("order = DistributedSampler(train_set) if many else None", "sampler=order"), ""),
        (loop(order="sampler=DistributedSampler(train_set, num_replicas=1, rank=0)"), "unshared"),
        ({"train.py": LIGHTNING.format("devices=4, use_distributed_sampler=False")}, "unshared"),
        (loop("model, loader = accelerator.prepare(model, loader)"), ""),
        (loop("train_set = train_set.shard(world_size, rank)"), ""),
        (loop("engine, _, loader, _ = deepspeed.initialize(model=model, training_data=train_set)"), ""),
        ({"train.py": LIGHTNING.format("devices=4")}, ""),
    ],
)
def test_processes_must_be_shown_to_divide_the_data(kinds, source, wanted):
    assert kinds(TORCHRUN, source) == wanted


@pytest.mark.parametrize(
    ("header", "command", "wanted"),
    [
        ("-N1 --ntasks=1", "srun python train.py", "unshared"),
        ("-N1 --ntasks-per-node=4", "srun python train.py", ""),
        ("-N1 --ntasks-per-node=4", "python train.py", "unshared"),
        ("-N2 --ntasks-per-node=1", "srun python train.py", "unshared"),
        ("-N1", "CUDA_VISIBLE_DEVICES=0,1 python other.py --epochs 3", "unshared"),
        ("-N1", "yolo train model=yolov8n.pt device=0,1,2,3", ""),
    ],
)
def test_each_gpu_needs_a_process(kinds, header, command, wanted):
    script = f"#SBATCH --gres=gpu:4 {header}\n{command}"
    assert kinds(script, {"train.py": LIGHTNING.format("devices=4")}) == wanted


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (loop(), ""),
        (loop("train_set = ConcatDataset([a, b])"), "longer_epoch"),
        (loop("val_set = ConcatDataset([a, b])"), ""),
        (loop(order="sampler=RandomSampler(train_set, num_samples=10**7)"), "longer_epoch"),
        (loop(batches="range(5000)"), "longer_epoch"),
        (loop(batches="range(len(loader))"), ""),
        (loop(batches="chain(loader, loader)"), "longer_epoch"),
        (loop(batches="range(3 * len(loader))"), "longer_epoch"),
        (loop("train_set = train_set + extra"), "longer_epoch"),
        (loop("train_set.samples *= 3"), "longer_epoch"),
        (loop(WRAPPER.format("5 * len(self.data)")), "longer_epoch"),
        (loop(WRAPPER.format("len(self.data)")), ""),
        (loop(after="for x in loader: model(x).backward()"), "longer_epoch"),
        (loop(after="    model(x + noise).backward()"), "other_method"),
        (loop(after="    for _ in range(7): x = x + torch.autograd.grad(loss, x)[0]"), "costly_method"),
        (loop("optimizer = torch.optim.LBFGS(weights)"), "costly_method"),
        (loop(after="for x in val_loader: ys = [model(x) for _ in range(99)]"), "costly_validation"),
        (loop("schedule = OneCycleLR(steps_per_epoch=100)"), ""),
        (loop("train_set = Subset(train_set, ids)"), "shorter_epoch"),
        (loop("model = get_peft_model(model, LoraConfig(r=8))"), "other_method"),
        (loop("model = FSDP(model)"), "costly_method"),
        (loop("model = load(name, load_in_8bit=False)"), ""),
        (loop(after="[model.generate(x) for x in val_loader]"), "costly_validation"),
        (loop("model.generate(prompt)"), ""),
        (loop(after="for x in val_loader:\n        for _ in range(99): x = model(x)"), "costly_validation"),
    ],
)
def test_signs_in_the_source(kinds, source, wanted):
    assert kinds("python train.py", source) == wanted


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--use_peft --lora_r 16", "other_method"),
        ("--gradient_checkpointing False --output_dir lora --run_name dpo", ""),
        ("--load_in_4bit", "costly_method"),
        ("--strategy deepspeed_stage_3", "costly_method"),
        ("--deepspeed plain.json", ""),
        ("--deepspeed offload.json", "costly_method"),
        ("--predict_with_generate", "costly_validation"),
        ("--steps_per_epoch 500", "longer_epoch"),
        ("--limit_train_batches $RANDOM", "shorter_epoch"),
    ],
)
def test_signs_in_the_settings(kinds, flags, wanted):
    zero = '{"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "%s", "pin_memory": true}}}'
    files = {"plain.json": zero % "none", "offload.json": zero % "cpu"}
    assert kinds(f"python train.py --epochs 3 {flags}", files) == wanted


@pytest.mark.parametrize(("test", "wanted"), [("i == 100", "shorter_epoch"), ("loss > 100", "")])
def test_a_break_at_a_count_shortens_the_epoch(kinds, test, wanted):
    source = loop(after=f"    if {test}: break")["train.py"].replace(
        "x in loader", "i, x in enumerate(loader)"
    )
    assert kinds("python train.py", {"train.py": source}) == wanted


def test_a_launchers_file_may_name_the_method(kinds):
    files = {"a.yaml": "deepspeed_config: {offload_optimizer_device: cpu}"}
    assert kinds("accelerate launch --config_file a.yaml train.py --epochs 3", files) == "costly_method"


def test_a_site_adds_signs(kinds, tmp_path):
    files = {"site/frameworks.toml": "[departures]\ncostly_method = 'meta_learning'"}
    assert kinds("python train.py --meta-learning", files, site_dir=tmp_path / "site") == "costly_method"


PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--start-epoch", type=int, default=0)
args, rest = parser.parse_known_args()
{}
for epoch in range(args.start_epoch, args.epochs):
    loss.backward()
"""


def test_a_flag_that_the_parser_drops_is_not_believed(expect):
    command = "python train.py --batch-size 8 --num_epochs 3"
    expect("batch=? epochs=90", command, {"train.py": PARSER.format("print('ignored', rest)")})
    expect("batch=8", command, {"train.py": PARSER.format("config = merge(rest)")})
    expect("batch=8", command, {"train.py": PARSER.format("library.add_options(parser)")})


def test_the_first_epoch_is_subtracted(expect):
    expect("epochs=60", "python train.py --start-epoch 30", {"train.py": PARSER.format("")})
    expect("epochs=70", "python train.py --start-epoch 30 --epochs 100", {"train.py": PARSER.format("")})
    expect("epochs=?", "python unread.py --start_epoch 30 --epochs 100")
    expect("epochs=100", "python unread.py --start_epoch 0 --epochs 100")


@pytest.mark.parametrize(
    "line",
    ["exec(open(name).read())", "globals().update(table)", "globals()[key] = 1", "from local import *"],
)
def test_constants_that_may_be_replaced_are_unknown(expect, line):
    source = f"EPOCHS = 5\n{line}\nBATCH_SIZE = 8\nfor epoch in range(EPOCHS):\n loss.backward(BATCH_SIZE)"
    expect("epochs=? batch=8", "python train.py", {"train.py": source})


def test_an_architecture_need_not_be_a_model(expect):
    expect("workload=?", "python train.py --arch sm_80")
    expect("workload=?", "python train.py --arch resnet --depth 50")
    expect("workload=resnet50", "python train.py --arch resnet50 --depth 50")


@pytest.mark.parametrize(("given", "wanted"), [("each", "64"), ("BATCH_SIZE", "?")])
def test_a_batch_that_jax_divides_is_not_taken_whole(expect, given, wanted):
    source = f"BATCH_SIZE = 256\neach = BATCH_SIZE // jax.device_count()\ntrain = DataLoader(d, {given})"
    expect(f"batch={wanted}", "#SBATCH --gres=gpu:4\npython train.py", {"train.py": source})


def test_a_training_in_an_exit_trap_is_not_overlooked(expect):
    script = "trap 'python train.py --epochs 9' {}\npython train.py --epochs 3"
    expect("trainings=?", script.format("EXIT"))
    expect("trainings=1", script.format("USR1"))


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("python train.py --epochs 3 --seed $SLURM_PROCID", "?"),
        ("if [ $SLURM_PROCID = 0 ]; then python train_a.py; else python train_b.py; fi", "?"),
        ("python train.py --epochs 3 --rank $SLURM_PROCID", "1"),
        ("RANK=$SLURM_PROCID python train.py --epochs 3 --output_dir $SLURM_JOB_ID", "1"),
    ],
)
def test_tasks_may_each_run_their_own_training(expect, command, wanted):
    expect(f"trainings={wanted}", f"#SBATCH --ntasks=4\nsrun bash -c '{command}'")
