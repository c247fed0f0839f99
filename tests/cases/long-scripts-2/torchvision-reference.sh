#!/bin/bash
#SBATCH --gres=gpu:8
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
WORK=${SLURM_TMPDIR:-/tmp/$SLURM_JOB_ID}
mkdir -p "$WORK/data"
trap 'rm -rf "$WORK/data"' EXIT
for shard in /project/datasets/shards/*.tar; do
    tar -xf "$shard" -C "$WORK/data" &
done
wait
echo "staged $(du -sh "$WORK/data" | cut -f1)"
COMMON=(--dataset coco --model fasterrcnn_resnet50_fpn --data-path "$WORK/data")
torchrun --nproc_per_node=8 train.py "${COMMON[@]}" -b2 --epochs 26 --lr-steps 16 22 --weights-backbone ResNet50_Weights.IMAGENET1K_V1 --amp
torchrun --nproc_per_node=8 train.py "${COMMON[@]}" --resume model_25.pth --test-only
