#!/bin/bash
#SBATCH --job-name=xray
#SBATCH --partition=gpu-any
#SBATCH --gres=gpu:1
#SBATCH --time=14:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

module load anaconda3/2023.09
eval "$(conda shell.bash hook)"
conda activate research || { echo "no conda env" >&2; exit 1; }

DATA=/local/$SLURM_JOB_ID/data
if [ ! -d "$DATA" ]; then
    mkdir -p "$DATA"
    time rsync -a --exclude '*.tmp' /project/lab/data/ "$DATA/"
fi
echo "$(find "$DATA" -type f | wc -l) files staged"

BATCH=32
MEM=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits | head -1)
if [ "$MEM" -gt 40000 ]; then
    BATCH=128
elif [ "$MEM" -gt 20000 ]; then
    BATCH=64
fi
echo "using batch size $BATCH"
python train_chexpert.py --arch densenet201 --batch_size $BATCH --n_epochs 40 \
    --precision fp16 --data_root "$DATA" --test_batch_size 16
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
