#!/bin/bash
#SBATCH --job-name=grid
#SBATCH --array=0-11%4
#SBATCH --gres=gpu:1
#SBATCH --time=360
#SBATCH --output=logs/grid_%A_%a.log
module purge
module load Miniforge3/24.3.0 CUDA/12.1.1
source "$(conda info --base)/etc/profile.d/conda.sh"
conda activate torch23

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

models=(resnet18 vgg16 mobilenet_v3_large)
batches=(64 256)
seeds=(0 1)
id=$SLURM_ARRAY_TASK_ID
m=${models[$((id % ${#models[@]}))]}
b=${batches[$((id / 3 % 2))]}
s=${seeds[$((id / 6))]}
echo "task $id: $m $b $s"
srun python train_cifar.py --model $m --batch-size $b --seed $s --epochs 90 --data "$LOCAL"
