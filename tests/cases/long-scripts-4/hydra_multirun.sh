#!/bin/bash
#SBATCH --job-name=lr-sweep
#SBATCH --partition=h100
#SBATCH --gres=gpu:1
#SBATCH --time=2-00:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

# compute nodes have no internet
export HF_HOME=/scratch/$USER/hf
export HF_DATASETS_OFFLINE=1 TRANSFORMERS_OFFLINE=1
export TOKENIZERS_PARALLELISM=false
export WANDB_MODE=offline

mkdir -p logs
nvidia-smi --query-gpu=timestamp,utilization.gpu,memory.used --format=csv -l 60 > "logs/gpu-$SLURM_JOB_ID.csv" &
MONITOR=$!

export UV_CACHE_DIR=/scratch/$USER/uv
cd lmsweep
uv sync --frozen
LRS=1e-4,3e-4,1e-3
uv run --frozen --extra cuda python pretrain.py --multirun \
    optim.lr=$LRS seed=0,1 \
    model=medium training.max_steps=20000
kill "$MONITOR"
uv run python plot_curves.py multirun/
