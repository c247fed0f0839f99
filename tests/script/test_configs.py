"""Flags, configuration files and Hydra."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("--batchSize=8 --nEpochs 3 --grad-accum 2", "batch=8 epochs=3 grad_accum=2"),
        ("-batch_size 8 -epochs=3 /data", "batch=8 epochs=3"),
        ("--max_steps 1e4 --num_steps 50", "steps=10000"),
        ("--epochs 0.5 --steps 1000", "epochs=0.5 steps=?"),
        ("--epochs 5 --max_steps -1", "epochs=5 steps=?"),
        ("--batch_size -1 --epochs ten", "batch=? epochs=?"),
        ("--batch_size 8 16", "batch=?"),
        ("--val_batch_size 9 --test.batch_size 9 --scheduler.max_steps 9 --save_steps 9", "batch=? steps=?"),
        ("--batch_size 8 --train_batch_size 16", "batch=16"),
        ("--batch_size 128 --micro_batch_size 4", "batch=4"),
        ("--global_batch_size 64 --gradient_accumulation_steps 2", "batch=8"),
        ("--model_name resnet50_bs256_run3", "workload=?"),
        ("--model_name vit_base_with_mixup", "workload=?"),
        ("--model_name bert-base-uncased", "workload=bert-base-uncased"),
        ("--amp --dtype bfloat16", "precision=bf16"),
        ("--model_name baseline --arch vit_b_16", "workload=vit_b_16"),
        ("--model_name google/flan-t5-xl", "workload=google/flan-t5-xl"),
        ("--model_name_or_path /models/Llama-2-7b", "workload=/models/llama-2-7b"),
        ("--model_name_or_path out/checkpoint-500", "workload=?"),
        ("--model resnet50 --arch vgg16", "workload=?"),
        ("--amp", "precision=fp16"),
        ("--no-amp", "precision=?"),
        ("--amp_dtype bfloat16", "precision=?"),
        ("--bf16 --tf32 True", "precision=bf16"),
        ("--tf32 True", "precision=tf32"),
        ("--fp16 --bf16", "precision=?"),
        ("--bf16 $(has_bf16)", "precision=?"),
        ("--precision 32", "precision=fp32"),
        (
            "--dataset CIFAR10 --opt AdamW --input-size 3 224 224 -j 0",
            "dataset=cifar10 optimizer=adamw input_size=224 loader_workers=0",
        ),
        ("--early_stopping_patience 3", "stops_early=True resumes=False"),
        ("--scheduler.patience 3 --resume ''", "stops_early=False resumes=False"),
    ],
)
def test_flags(expect, arguments, wanted):
    expect(wanted, f"#SBATCH --gres=gpu:4\npython train.py {arguments}\n")


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("c.yaml", "eval:\n  batch_size: 1\ntrain:\n  batch_size: 8\n  epochs: 3\n", 4),
        ("c.yaml", "size: &s 8\nall: &all {epochs: 3}\ntrain:\n  <<: *all\n  batch_size: *s\n", 1),
        ("c.yaml", "size: 8\nepochs: ${oc.env:E,3}\ndata:\n  batch_size: ${size}\n", 1),
        ("c.json", '{"eval": {"batch_size": 1},\n"train": {"epochs": 3,\n"batch_size": 8}}', 3),
        ("c.YML", b"\xef\xbb\xbfepochs: 3\r\nbatch_size: 8\r\n", 2),
        ("c.toml", "[eval]\nbatch_size = 1\n[train]\nbatch_size = 8\nepochs = 3\n", 4),
        (
            "c.py",
            "def get_config():\n    c = ConfigDict()\n    c.batch_size = 2 * 4\n    c.num_epochs = 3\n",
            3,
        ),
    ],
)
def test_formats(expect, name, text, line):
    job = expect("batch=8 epochs=3", f"python train.py --config {name}\n", {name: text})
    assert str(job.tasks[0].trainings[0].origins["batch_per_gpu"]) == f"{name}:{line}"


def test_inheritance_then_overrides(expect):
    files = {
        "conf/exp.yaml": "_base_: [../base.json]\ntrain: {epochs: 20}\n",
        "base.json": '{"model": "resnet50", "train": {"epochs": 10, "batch_size": 8, "max_steps": 5}}',
    }
    script = "python train.py -c conf/exp.yaml --train.batch_size 16 train.max_steps=null\n"
    expect("workload=resnet50 epochs=20 batch=16 steps=?", script, files)


def test_keys_that_disagree_are_both_shown(expect):
    files = {"c.yaml": "stage1:\n  epochs: 3\nstage2:\n  epochs: 9\n"}
    job = expect("epochs=?", "python train.py --config c.yaml\n", files)
    assert job.tasks[0].trainings[0].conflicts == {"epochs": ("3 (c.yaml:2)", "9 (c.yaml:4)")}


@pytest.mark.parametrize("files", [{}, {"c.yaml": "epochs: [1"}, {"c.yaml": "_base_: gone.yaml"}])
def test_an_unread_file_hides_the_defaults_that_it_may_override(expect, files):
    source = {"train.py": "p.add_argument('--epochs', default=5)\np.add_argument('--config')\n"}
    assert expect("epochs=? batch=8", "python train.py --config c.yaml -b 8\n", source | files).notes


def test_yaml_tags_construct_nothing(expect, tmp_path):
    files = {"c.yaml": f"epochs: !!python/object/apply:os.mkdir ['{tmp_path}/made']\nbatch_size: !!int 8\n"}
    expect("epochs=? batch=8", "python train.py --config c.yaml\n", files)
    assert not (tmp_path / "made").exists()


HYDRA = {
    "src/train.py": "@hydra.main(config_path='../conf', config_name='main')\ndef main(cfg): ...\n",
    "conf/main.yaml": """
        defaults:
          - _self_
          - model: small
          - trainer: base
          - experiment: null
          - optional local: mine
        batch: 16
        data: {batch_size: '${batch}'}
        trainer: {max_epochs: 1}
    """,
    "conf/other.yaml": "defaults: [{trainer: base}, _self_]\ntrainer: {max_epochs: 2}\n",
    "conf/model/small.yaml": "name: resnet18\n",
    "conf/model/large.yaml": "defaults: [small]\nname: resnet152\n",
    "conf/model/vit_b_16.yaml": "_target_: src.models.Module\n",
    "conf/trainer/base.yaml": "max_epochs: 10\n",
    "conf/trainer/mixed.yaml": "defaults: [base]\nprecision: 16-mixed\n",
    "conf/experiment/long.yaml": """
        # @package _global_
        defaults:
          - override /model: large
          - override /trainer: mixed
        trainer: {max_epochs: 90}
    """,
}


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [
        ("", "workload=resnet18 epochs=10 batch=16 precision=?"),
        ("model=large trainer=mixed batch=4", "workload=resnet152 epochs=10 batch=4 precision=fp16"),
        ("model=vit_b_16", "workload=vit_b_16"),
        ("experiment=long", "workload=resnet152 epochs=90 precision=fp16"),
        ("experiment=long model=small trainer.max_epochs=7", "workload=resnet18 epochs=7"),
        ("--config-name other +experiment=long", "epochs=90"),
        ("-cn other", "epochs=2 workload=?"),
        ("experiment=missing", "epochs=? batch=?"),
        ("experiment=$(pick)", "epochs=? batch=?"),
        ("-m seed=1,2,3 model=small,large", "trainings=6 workload=? epochs=10"),
    ],
)
def test_hydra(expect, overrides, wanted):
    expect(wanted, f"python src/train.py {overrides}\n", HYDRA)


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("--override batch_size=8,epochs=3", "batch=8 epochs=3"),
        ("--opts 'batch_size=8 epochs=3'", "batch=8 epochs=3"),
        ("--opts batch_size 8 epochs 3", "batch=8 epochs=3"),
        ("--set=batch_size=8", "batch=8 epochs=10"),
        ("""--hparams '{"batch_size": 8}'""", "batch=8 epochs=10"),
        ("""--hparams '{"a": {"batch_size": 8}}'""", "batch=? epochs=?"),
        ("--opts $(more)", "batch=? epochs=?"),
        ("--hparams d.yaml", "batch=64 epochs=2"),
    ],
)
def test_overrides_inside_one_option(expect, words, wanted):
    files = {"c.yaml": "batch_size: 64\nepochs: 10", "d.yaml": "epochs: 2"}
    expect(wanted, f"python train.py --config c.yaml {words}\n", files)


@pytest.mark.parametrize(
    ("before", "wanted"),
    [
        ("python prepare.py --output c.yaml", "epochs=?"),
        ("python update_config.py c.yaml", "epochs=?"),
        ("""python -c 'yaml.dump(c, open("c.yaml", "w"))'""", "epochs=?"),
        ("python prepare.py --config c.yaml", "epochs=10"),
    ],
)
def test_a_file_that_an_earlier_program_writes_is_not_read(expect, before, wanted):
    expect(wanted, f"{before}\npython train.py --config c.yaml\n", {"c.yaml": "epochs: 10"})
