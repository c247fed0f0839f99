#!/bin/bash
#SBATCH --job-name=yields
#SBATCH --gpus=1
#SBATCH --constraint=ib
#SBATCH --time=3:20:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

REACTIONS=data/couplings.csv
OUT=out/yields-$(date +%Y%m%d)
# BATCH is left over from the old script and goes nowhere
BATCH=8
EPOCHS=100

python -W ignore -X faulthandler yields/finetune.py \
    --reactions "$REACTIONS" \
    --output_dir "$OUT" \
    --per_device_train_batch_size 52

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
