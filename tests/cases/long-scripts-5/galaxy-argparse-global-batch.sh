#!/bin/bash
#SBATCH --job-name=morphology
#SBATCH --nodes=1
#SBATCH --gres=gpu:4
#SBATCH --time=12:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

printf '%-10s %s\n' node "$(hostname -s)" job "$SLURM_JOB_ID" cards "${CUDA_VISIBLE_DEVICES:-?}"
if command -v nvidia-smi >/dev/null; then
    nvidia-smi -L
fi
which python

GALAXY_EPOCHS=45
GALAXY_BATCH=320

cd galaxy
OMP_NUM_THREADS=4 torchrun --standalone --nproc_per_node gpu main.py \
    --global-batch-size $GALAXY_BATCH \
    ${GALAXY_EPOCH:+--epochs $GALAXY_EPOCH} \
    --model_name vit_huge_try2

status=$?
echo "finished with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
