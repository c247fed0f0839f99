#!/bin/bash
#SBATCH --job-name=liver_b4_e300
#SBATCH --gpus-per-node=1
#SBATCH --time=18:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

BS=4
MEM=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits | head -1)
if [ "$MEM" -gt 70000 ]; then
    BS=8
elif [ "$MEM" -lt 20000 ]; then
    BS=2
fi

TARGET=300
DONE=$(python liver/epochs_done.py runs/liver --default 0)
LEFT=$((TARGET - DONE))
: "${LEFT:=300}"

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

python liver/train_liver.py --network SegResNet --batch_size "${BS:-4}" --max_epochs $LEFT \
    --sw_batch_size 6 --roi 128 128 96

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
