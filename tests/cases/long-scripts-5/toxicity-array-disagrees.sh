#!/bin/bash
#SBATCH -J tox-gcn
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH -t 150
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

net=gcn
bs=64
if (( SLURM_ARRAY_TASK_ID == 2 )); then
    net=gat
elif [[ $SLURM_ARRAY_TASK_ID -eq 3 ]]; then
    net=mpnn; bs=32
elif [ "$SLURM_ARRAY_TASK_ID" = 4 ]; then
    net=dimenet
    bs=$((bs / 4))
fi

conda run --no-capture-output -n chem310 \
    python tox/train_assays.py --model $net --batch-size $bs --epochs 75 --split scaffold

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
