#!/bin/bash
#SBATCH --partition=vision
#SBATCH --nodes=2
#SBATCH --ntasks=8
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --time=1-12:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

# fabric settings from the cluster wiki
export NCCL_DEBUG=WARN
export NCCL_SOCKET_IFNAME=^docker0,lo
export NCCL_IB_TIMEOUT=22
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n1)
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

echo "commit: $(git rev-parse --short HEAD 2>/dev/null || echo unknown)"
git status --short | head -20
which python
python --version
python -c 'import torch; print(torch.__version__, torch.cuda.device_count())'

cd mmdet_proj || exit 1
export PYTHONPATH="$PWD:$PYTHONPATH"
NAME=frcnn_ships_3x
CONFIG=configs/ships/${NAME}.py
WORK_DIR=work_dirs/$(basename $CONFIG .py)

srun --kill-on-bad-exit=1 python -u tools/train.py ${CONFIG} --work-dir=${WORK_DIR} --launcher="slurm" \
    --cfg-options train_dataloader.batch_size=6 val_dataloader.batch_size=12 randomness.seed=3

srun python -u tools/test.py ${CONFIG} ${WORK_DIR}/epoch_36.pth --launcher slurm \
    --cfg-options test_dataloader.batch_size=16
