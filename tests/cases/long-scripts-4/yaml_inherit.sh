#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gpus=rtx4090:2
#SBATCH --time=1-00:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

EXP=resnet
TAG=dev
while [[ $# -gt 0 ]]; do
  case "$1" in
    --exp) EXP="$2"; shift 2 ;;
    --tag) TAG="$2"; shift 2 ;;
    *) echo "unknown option $1"; exit 1 ;;
  esac
done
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

torchrun --nproc-per-node gpu histo/train.py --config "histo/configs/exp/${EXP}.yaml" --tag "$TAG" --data "$LOCAL"
status=$?
echo "Finished $(date) with status $status after $((SECONDS / 60)) min"
sacct -j "$SLURM_JOB_ID" --format=JobID,Elapsed,MaxRSS
exit $status
