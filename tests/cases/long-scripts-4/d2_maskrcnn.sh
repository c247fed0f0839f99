#!/bin/bash
#SBATCH -J d2
#SBATCH -N 1 -n 1 -c 32
#SBATCH --gres=gpu:v100:4
#SBATCH -t 36:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.edu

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

export DETECTRON2_DATASETS=$LOCAL
cd det2
CFG=configs/cells/mask_r50.yaml
OUT=output/cells_$SLURM_JOB_ID

python tools/train_net.py --config-file $CFG --num-gpus 4 --dist-url auto \
    SOLVER.IMS_PER_BATCH 24 SOLVER.BASE_LR 0.03 OUTPUT_DIR "$OUT"

python tools/train_net.py --config-file $CFG --num-gpus 1 --eval-only \
    MODEL.WEIGHTS "$OUT/model_final.pth" SOLVER.IMS_PER_BATCH 2
