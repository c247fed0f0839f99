#!/bin/bash
#SBATCH --job-name=fewshot
#SBATCH --gres=gpu:1
#SBATCH --time=8:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

# Override from outside, e.g.  FS_BATCH=16 sbatch env_defaults.sh
readonly FS_MODEL="${FS_MODEL:-swin_base_patch4_window7_224}"
declare -i FS_BATCH=${FS_BATCH:-48}
FS_EPOCHS=${FS_EPOCHS-25}
FS_REPEATS=${FS_REPEATS:-3}
if [ -z "${FS_DTYPE}" ]; then FS_DTYPE=bfloat16; fi
[ -n "$FS_QUICK" ] && FS_EPOCHS=1
echo "=========================================="
echo "Job ${SLURM_JOB_ID} (${SLURM_JOB_NAME}) on $(hostname)"
echo "Started: $(date '+%F %T')"
echo "Visible GPUs: ${CUDA_VISIBLE_DEVICES:-none}"
echo "=========================================="
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader

# the shared file system hates small files
LOCAL=${TMPDIR:-/tmp}/$USER/$SLURM_JOB_ID
mkdir -p "$LOCAL"
for part in train val; do
    echo "unpacking $part"
    tar -xf "/datasets/archives/${part}.tar" -C "$LOCAL"
done
du -sh "$LOCAL"

n=0
while [ $n -lt $FS_REPEATS ]; do
    timeout 2h /opt/envs/fs/bin/python3.10 -W ignore finetune.py \
        --model "$FS_MODEL" --batch-size "$FS_BATCH" --epochs "$FS_EPOCHS" \
        --dtype "$FS_DTYPE" --seed $n --data "$LOCAL"
    n=$((n + 1))
done
