#!/bin/bash
#SBATCH --job-name=plankton
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:4
#SBATCH --time=2-06:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

set -euo pipefail
module purge
module load gcc/11.3.0 cuda/12.1 cudnn/8.9
module load pytorch/2.3.0
module list 2>&1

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

set -a
source plankton/site.env
set +a
EPOCHS=120 srun bash plankton/scripts/launch.sh "$LOCAL" --batch-size 88
echo "copying results home"
rsync -a plankton/out/ "$HOME/results/plankton/"
