"""What the frameworks mean by their words, and a site's additions."""

import pytest

from slurm_predict.errors import InputError

MM_BASE = """
    train_dataloader = dict(batch_size=2, num_workers=2)
    train_cfg = dict(by_epoch=True, max_epochs=12)
    param_scheduler = [dict(type="MultiStepLR", end=12, max_epochs=99)]
    auto_scale_lr = dict(base_batch_size=16)
"""
RUNS = {
    "open_clip without training data only evaluates": (
        "python -m open_clip_train.main --model RN50 --imagenet-val v --batch-size 500\n"
        "python -m open_clip_train.main --model RN101 --train-data t --batch-size 64",
        {},
        "trainings=1 batch=64 precision=fp16",
    ),
    "MMEngine's variables do not change what the base built of them": (
        "python tools/train.py c.py",
        {
            "c.py": "_base_ = 'b.py'\ntrain_batch_size_per_gpu = 12",
            "b.py": "train_cfg = dict(max_epochs=3)\ntrain_dataloader = dict(batch_size=32)",
        },
        "batch=32",
    ),
    "yacs assignments before, between and after the merges": (
        "python train.py --config-file c.yaml --num-gpus 2 SOLVER.IMS_PER_BATCH 32",
        {
            "c.yaml": "SOLVER: {MAX_ITER: 900, AMP: {ENABLED: true}}",
            "train.py": """
                import detectron2
                cfg.SOLVER.AMP.ENABLED = False
                cfg.merge_from_file(args.config_file)
                cfg.SOLVER.MAX_ITER = 300
                cfg.merge_from_list(args.opts)
                cfg.SOLVER.IMS_PER_BATCH = 10
            """,
        },
        "batch=5 steps=300 precision=fp16",
    ),
    "MMEngine's mixed precision takes the type beside it": (
        "python tools/train.py c.py",
        {"c.py": "optim_wrapper = dict(type='AmpOptimWrapper', dtype='bfloat16')"},
        "precision=bf16",
    ),
    "two types of mixed precision": (
        "python train.py --precision amp --amp-dtype bfloat16",
        {},
        "precision=?",
    ),
    "fairseq's short flag, and its data after a switch": (
        "fairseq-train --fp16 $TMPDIR/bin -a transformer_wmt_en_de_big --max-update 9",
        {},
        "precision=fp16 workload=transformer_wmt_en_de_big steps=9",
    ),
    "transformers, from a file": (
        "torchrun --nproc_per_node 4 run_clm.py a.json",
        {
            "a.json": (
                '{"per_device_train_batch_size": 2, "num_train_epochs": 3, "max_steps": 50, "do_train": true}'
            )
        },
        "batch=2 steps=50 epochs=?",
    ),
    "transformers' own defaults": (
        "python ft.py",
        {
            "ft.py": (
                "from transformers import TrainingArguments\na = TrainingArguments('out')\ntrainer.train()"
            )
        },
        "batch=8 epochs=3",
    ),
    "transformers finds the batch": (
        "python train.py --per_device_train_batch_size 8 --auto_find_batch_size",
        {},
        "batch=?",
    ),
    "DeepSpeed's auto": (
        "deepspeed train.py --deepspeed ds.json "
        "--per_device_train_batch_size 4 --gradient_accumulation_steps 2",
        {"ds.json": '{"train_batch_size": "auto", "bf16": {"enabled": "auto"}, "fp16": {"enabled": true}}'},
        "batch=4 grad_accum=2 precision=fp16",
    ),
    "DeepSpeed's accumulation follows": (
        "deepspeed train.py --deepspeed_config ds.json",
        {"ds.json": '{"train_batch_size": 64, "train_micro_batch_size_per_gpu": 4}'},
        "batch=4 grad_accum=4",
    ),
    "DeepSpeed against a flag": (
        "deepspeed train.py --deepspeed_config ds.json --gradient_accumulation_steps 2",
        {"ds.json": '{"gradient_accumulation_steps": 8}'},
        "grad_accum=?",
    ),
    "Lightning's files in turn": (
        "python main.py fit -c a.yaml --config b.yaml",
        {
            "a.yaml": "trainer: {max_epochs: 1, devices: [0, 1]}\ndata: {init_args: {batch_size: 8}}",
            "b.yaml": "trainer: {max_epochs: 2}",
        },
        "epochs=2 batch=8 gpus_used=2",
    ),
    "Megatron's pipeline": (
        "torchrun --nproc_per_node 4 pretrain_gpt.py "
        "--micro-batch-size 2 --global-batch-size 32 --train-iters 9"
        " --pipeline-model-parallel-size 2 --context-parallel-size 2 --bf16 --fp8-format hybrid",
        {},
        "batch=2 grad_accum=16 steps=9 precision=fp8",
    ),
    "Megatron's ramp": (
        "python pretrain_gpt.py --micro-batch-size 2 --global-batch-size 32 "
        "--train-samples 640 --rampup-batch-size 8 8 99",
        {},
        "batch=2 steps=?",
    ),
    "fairseq": (
        "fairseq-train d -a lstm --max-sentences 8 --update-freq 4 --max-epoch 3",
        {},
        "workload=lstm batch=8 grad_accum=4 epochs=3",
    ),
    "MMEngine inherits": (
        "bash tools/dist_train.sh conf/a.py 4 --amp",
        {"conf/a.py": "_base_ = ['../base.py']\ntrain_dataloader = dict(batch_size=8)", "base.py": MM_BASE},
        "batch=8 epochs=12 precision=fp16 workload=?",
    ),
    "MMEngine counts passes": (
        "python tools/train.py a.py",
        {
            "a.py": (
                "_base_ = 'base.py'\ntrain_cfg = dict(_delete_=True, "
                "max_iters=800)\noptim_wrapper = dict(accumulative_counts=4)"
            ),
            "base.py": MM_BASE,
        },
        "batch=2 epochs=? steps=200 grad_accum=4",
    ),
    "Detectron2": (
        "python train_net.py --num-gpus 4 --config-file a.yaml SOLVER.MAX_ITER 900 SOLVER.AMP.ENABLED True",
        {
            "a.yaml": "_BASE_: b.yaml",
            "b.yaml": (
                "SOLVER: {IMS_PER_BATCH: 16, MAX_ITER: 5, STEPS: '(1, "
                "2)'}\nMODEL: {BACKBONE: {NAME: build_resnet_backbone}}"
            ),
        },
        "batch=4 steps=900 precision=fp16 workload=?",
    ),
    "Detectron2 on its one GPU": (
        "python train_net.py --config-file a.yaml",
        {"a.yaml": "SOLVER: {IMS_PER_BATCH: 16}"},
        "batch=16",
    ),
    "Ultralytics on its one GPU": (
        "yolo train model=yolo11n.pt",
        {},
        "batch=16 epochs=100 workload=yolo11n.pt",
    ),
    "Ultralytics finds the batch": (
        "yolo train model=runs/last.pt batch=0.7 resume",
        {},
        "batch=? workload=? epochs=?",
    ),
    "Ultralytics from Python": (
        "python go.py",
        {
            "go.py": (
                "from ultralytics import YOLO\nmodel = YOLO('yolov8s.pt')\n"
                "model.train(epochs=5, batch=64, device=[0, 1])"
            )
        },
        "batch=32 epochs=5 workload=yolov8s.pt",
    ),
    "torchtune": (
        "tune download a/b; tune run "
        "--nproc_per_node 4 lora_finetune_distributed --config t.yaml batch_size=4",
        {
            "t.yaml": (
                "batch_size: 2\nepochs: 1\ndtype: bf16\n"
                "max_steps_per_epoch: null\ntokenizer: {max_seq_len: 512}"
            )
        },
        "batch=4 epochs=1 precision=bf16 seq_len=512 steps=? trainings=1 stops_early=False",
    ),
    "open_clip": (
        "srun python -m open_clip_train.main --model ViT-B-32 --name vit_l --batch-size 256 --accum-freq 2"
        " --precision amp_bf16 --train-num-samples 1000",
        {},
        "workload=vit-b-32 batch=256 grad_accum=2 precision=bf16 samples=1000 trainings=1",
    ),
    "fairseq's batch under a cap on tokens": (
        "fairseq-train d --batch-size 16 --max-tokens 4400 --max-epoch 3",
        {},
        "batch=? epochs=3",
    ),
    "Lightning's dp": ("python train.py --gpus 2 --strategy dp --batch_size 64", {}, "batch=32"),
    "DeepSpeed without some GPUs": (
        "deepspeed --exclude localhost:2,3 train.py --deepspeed_config ds.json",
        {"ds.json": '{"train_batch_size": 32}'},
        "batch=?",
    ),
    "DeepSpeed in accelerate's file": (
        "accelerate launch --config_file a.yaml train.py",
        {"a.yaml": "deepspeed_config: {gradient_accumulation_steps: 4}"},
        "grad_accum=4",
    ),
    "Apex at O0": ("python train.py --amp --opt-level O0", {}, "precision=fp32"),
    "Composer": ("composer train.py a.yaml", {"a.yaml": "device_train_microbatch_size: 8"}, "batch=8"),
    "a profiler": ("pytest test_train.py; python -m cProfile -o p train.py -b 8", {}, "batch=8 trainings=1"),
    "make may train": ("python train.py; make train", {}, "trainings=?"),
    "folds": ("python train.py --n_folds 5", {}, "trainings=?"),
    "one of the folds": ("python train.py --n_folds 5 --fold 0", {}, "trainings=1"),
    "Hydra's range": ("python train.py -m 'seed=range(0,6,2)'", {}, "trainings=3"),
    "Hydra's lists and quotes": ("python train.py -m 'd=[1,2],[3]' \"n='a,b','c'\"", {}, "trainings=4"),
    "Hydra's glob": ("python train.py -m 'model=glob(*)' epochs=3", {}, "trainings=? epochs=3"),
    "Hydra's sweeper": ("python train.py -m hydra.sweeper.n_trials=20", {}, "trainings=?"),
    "Hydra's sweeper, unused": ("python train.py hydra.sweeper.n_trials=20", {}, "trainings=1"),
    "PyTorch's ImageNet example": (
        "python main.py -a resnet50 -b 256 --epochs 9 --multiprocessing-distributed d",
        {},
        "batch=64",
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_framework(expect, name):
    command, files, wanted = RUNS[name]
    expect(wanted, f"#SBATCH --gres=gpu:4\n{command}\n", files)


def test_a_site_adds_words_frameworks_and_launchers(expect, tmp_path):
    table = """
        [words]
        epochs = "rounds"
        [launchers.hop]
        operands = "queue"
        processes = "ranks"
        [frameworks.ours]
        programs = "fit-it"
        words = { total_batch = "chunk" }
    """
    script = "hop --ranks 2 fast fit-it --rounds 3 --chunk 8\npython train.py --epochs 3 -b 4\n"
    expect(
        "epochs=3 batch=4 trainings=2", script, {"site/frameworks.toml": table}, site_dir=tmp_path / "site"
    )


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("[words]\nepoch = 'x'", "epoch: unknown name; did you mean 'epochs'"),
        ("[patterns]\noutput = 'a('", "patterns: not a regular expression"),
        ("[words]\nepochs = 3", "words.epochs: expected words"),
        ("[frameworks.a]\nrules = 'own_bach'", "did you mean 'own_batch'"),
        ("launchers = 'x'", "launchers: expected a table"),
    ],
)
def test_a_sites_mistake_is_named(read, tmp_path, table, cause):
    with pytest.raises(InputError, match=f"frameworks.toml: .*{cause}"):
        read("true\n", {"site/frameworks.toml": table}, site_dir=tmp_path / "site")
