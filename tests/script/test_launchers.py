import pytest

TRAIN = "train.py --batch-size 8 --epochs 3"


@pytest.mark.parametrize(
    ("command", "gpus", "container"),
    [
        (f"python3.11 -u -W ignore -X dev {TRAIN}", None, None),
        ("python -um pkg.train --batch-size 8 --epochs 3", None, None),
        (f"$(which python) {TRAIN}", None, None),
        (f"$(find_python) {TRAIN}", None, None),
        (f"./{TRAIN}", None, None),
        (f"srun -n1 -l --gres=gpu:1 -N1 --cpu-bind none python {TRAIN}", 1, None),
        (f"srun torchrun --nnodes=$SLURM_NNODES --nproc-per-node gpu --rdzv_id $RANDOM {TRAIN}", 8, None),
        (f"python -m torch.distributed.launch --use_env --nproc_per_node=2 {TRAIN}", 2, None),
        (f"torchrun --nproc_per_node $(nvidia-smi -L | wc -l) {TRAIN}", None, None),
        (f"accelerate launch --multi_gpu --num_processes 8 --num_machines 2 {TRAIN}", 8, None),
        (f"deepspeed --include localhost:0,2 --master_port 1 {TRAIN}", 2, None),
        (f"deepspeed --hostfile hosts --num_gpus 4 {TRAIN}", 8, None),
        (f"deepspeed --num_gpus 4 {TRAIN}", None, None),
        (f"CUDA_VISIBLE_DEVICES=0,1 srun python {TRAIN}", 4, None),
        (f"mpirun -np 8 -x NCCL_DEBUG -mca pml ob1 --bind-to none python {TRAIN}", 8, None),
        (f"horovodrun -np 4 -H a:2,b:2 --gloo python {TRAIN}", 4, None),
        (f"singularity -q exec --nv -B /a:/b $(ls *.sif) python {TRAIN}", None, "singularity"),
        (f"apptainer run --new-switch img.sif torchrun --nproc_per_node 4 {TRAIN}", 4, "apptainer"),
        (f"srun --container-image nvcr.io#pytorch --no-container-mount-home python {TRAIN}", None, "pyxis"),
        (f"uv run --frozen --with x {TRAIN}", None, None),
        (f"poetry run python {TRAIN}", None, None),
        (f"conda run -n torch --no-capture-output python {TRAIN}", None, None),
        (
            f"/usr/bin/time -v nohup nice -n 5 timeout -s INT 3h env -u A B=1 stdbuf -oL python {TRAIN}",
            None,
            None,
        ),
        (f"site_wrapper gpu python {TRAIN}", None, None),
        (f"bash /site/wrap.sh python {TRAIN}", None, None),
        (f"srun torchrun $(site_options) {TRAIN}", None, None),
        (f"PET_NNODES=2 PET_NPROC_PER_NODE=4 srun torchrun {TRAIN}", 8, None),
        (f"mpirun -np 2 torchrun --nnodes 2 --nproc_per_node 4 {TRAIN}", 8, None),
        (f"mpirun -np 2 python {TRAIN}", None, None),
        (f"mpirun -np 16 python {TRAIN}", None, None),
        (f"srun --ntasks-per-node 3 --gpus-per-task 1 python {TRAIN}", 6, None),
        (f"CUDA_VISIBLE_DEVICES=0,1 python {TRAIN}", 2, None),
        (f"CUDA_VISIBLE_DEVICES= python {TRAIN}", None, None),
        (f'ssh $HEAD "cd $PWD; torchrun --nproc_per_node 4 {TRAIN}"', 4, None),
        (f"sg lab -c 'python {TRAIN}'", None, None),
        (f"spredict run -- python {TRAIN}", None, None),
    ],
)
def test_a_launcher_is_seen_through(expect, command, gpus, container):
    job = expect("batch=8 epochs=3 trainings=1", f"#SBATCH -N2 --gres=gpu:4\n{command}\n")
    (training,) = job.tasks[0].trainings
    assert (training.gpus, training.container) == (gpus, container)
    assert training.arguments == ("--batch-size", "8", "--epochs", "3")


def test_a_containers_folders_and_variables(expect):
    files = {"c.yaml": "epochs: 4", "in.sh": "python /w/train.py --config /w/c.yaml -b ${B:-2}"}
    expect("epochs=4 batch=6", "apptainer exec --env B=6 -B $PWD:/w --pwd /w i.sif bash in.sh\n", files)
    expect("epochs=4 batch=?", "export B=6; apptainer exec --cleanenv -B .:/w i.sif bash in.sh\n", files)


def test_accelerates_own_file(expect):
    files = {"a.yaml": "mixed_precision: bf16\nnum_processes: 2\n"}
    expect("precision=bf16 gpus_used=2", "accelerate launch --config_file a.yaml train.py\n", files)
    expect(
        "precision=fp16", "accelerate launch --config_file a.yaml --mixed_precision fp16 train.py\n", files
    )


@pytest.mark.parametrize(
    "other",
    [
        "python prepare_train_data.py --batch-size 1000",
        "python main.py --mode test --batch-size 1",
        "python main.py test --config c.yaml",
        "python train.py --evaluate --resume best.pt --epochs 90",
        "python train.py --test-only --epochs 90",
        "python run_glue.py --do_eval --model_name_or_path out --num_train_epochs 3",
        "python -m tools.export_onnx --epoch 3",
        "yolo val model=best.pt batch=1",
        "fairseq-generate data --batch-size 128",
        "N=$(python count.py --epochs 90)",
        "tar xf data.tar",
        "pip install -r requirements.txt",
        "bash /site/setup_env.sh",
        "jobstats",
    ],
)
def test_other_work_is_no_training(expect, other):
    task = expect("trainings=1 batch=8 epochs=3", f"{other}\npython {TRAIN}\n").tasks[0]
    assert [origin.line for origin in task.other_work] == [2]


@pytest.mark.parametrize(
    "command", ["train_and_test.py", "main.py --lr 0.1", "main.py --train", "-m lab.train.main"]
)
def test_signs_of_a_training(expect, command):
    expect("trainings=1", f"python {command}\n")


def test_a_script_that_cannot_be_read_may_train_many_times(read):
    assert read("bash train_all.sh\n").tasks[0].trainings[0].repeats is None


def test_quick_commands_are_not_even_work(read):
    script = """
        module load cuda; conda activate x; mkdir -p out; nvidia-smi; pip list; git rev-parse HEAD; sleep 2
        python --version; PORT=$(python -c 'import socket; print(1)')
        python train.py
    """
    assert read(script).tasks[0].other_work == ()


def test_a_program_that_only_may_train(read):
    (task,) = read("python main.py\n").tasks
    assert [(training.certain, training.repeats) for training in task.trainings] == [(False, 1)]
    (task,) = read("python main.py\npython train.py\n").tasks
    assert (len(task.trainings), task.complete, len(task.other_work)) == (1, False, 1)


def test_the_source_outweighs_the_name(expect):
    files = {"eval_linear.py": "for epoch in range(5):\n    loss.backward()\n", "helper.py": "print(1)\n"}
    expect("trainings=1 epochs=5", "python helper.py; python eval_linear.py\n", files)


def test_inline_python(expect):
    expect("epochs=4", "E=4\npython - <<END\nfor epoch in range($E):\n    loss.backward()\nEND\n")


def test_a_launcher_started_for_each_node_is_one_training(expect):
    script = f"""
        #SBATCH -N2 --gres=gpu:4
        for seed in 1 2 3; do
            rank=0
            for host in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
                srun -N1 -n1 -w $host torchrun --nnodes 2 --nproc_per_node 4 --node_rank $rank {TRAIN} &
                rank=$((rank + STEP))
            done
            wait
        done
    """
    expect("trainings=3 gpus_used=8", script, env={"STEP": "1"})
    expect("trainings=?", script, env={"STEP": "0"})
    expect("trainings=1", f"for r in 0 1; do srun -N1 python {TRAIN} --node_rank $r & done; wait\n")


@pytest.mark.parametrize(
    ("wanted", "start"),
    [("batch=8", "srun"), ("batch=?", "srun -N1 -n1"), ("batch=?", "srun torchrun $(site_options)")],
)
def test_a_global_batch_is_divided_only_by_the_gpus_that_are_reached(expect, wanted, start):
    python = "python" * ("torchrun" not in start)
    expect(wanted, f"#SBATCH -N2 --gres=gpu:4\n{start} {python} train.py --global-batch-size 64\n")


def test_a_step_has_variables_of_its_own(expect):
    script = "#SBATCH -N4\nsrun -N2 bash -c 'python train.py -b $((64 / SLURM_NNODES))'\n"
    expect("batch=32", script)


def test_a_containers_file_of_variables(expect):
    script = "apptainer exec --env-file v.env i.sif sh -c 'python train.py -b ${B:-2}'\n"
    expect("batch=?", script)
    expect("batch=6", script, {"v.env": "B=6\n"})


@pytest.mark.parametrize(
    "more", ["srun --multi-prog m.conf", "parallel < list", "make", "find . -exec python {} +"]
)
def test_commands_that_are_listed_elsewhere_may_train(expect, more):
    expect("trainings=?", f"python {TRAIN}\n{more}\n", {"Makefile": "all:\n\tpython train.py\n"})


def test_a_launcher_that_repeats(expect):
    expect("trainings=? batch=? epochs=3", "parallel -j 1 python train.py --epochs 3 -b {} ::: 8 16\n")
