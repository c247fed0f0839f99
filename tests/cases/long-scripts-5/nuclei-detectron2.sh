#!/bin/bash
#SBATCH --job-name=nuclei_maskrcnn
#SBATCH --nodes=1
#SBATCH --gres=gpu:a5000:4
#SBATCH --time=19:00:00
#SBATCH --output=logs/%x-%j.out
#SBATCH --error=logs/%x-%j.err
#SBATCH --mail-type=END,FAIL

module load python/3.10 cuda/11.8 2>/dev/null
export WANDB_MODE=offline
export HF_HUB_OFFLINE=1 TOKENIZERS_PARALLELISM=false
export PYTHONPATH="$PWD:${PYTHONPATH:-}"
umask 027

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

export DETECTRON2_DATASETS=/scratch/histology
CFG=nuclei/configs/mask_rcnn_nuclei.yaml
OUT=output/nuclei_$SLURM_JOB_ID
G=4

python tools/train_net.py --num-gpus $G --dist-url auto --config-file $CFG \
    SOLVER.IMS_PER_BATCH $((6 * G)) \
    MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 768 \
    OUTPUT_DIR "$OUT"

python tools/train_net.py --num-gpus 1 --config-file $CFG --eval-only \
    MODEL.WEIGHTS "$OUT/model_final.pth" SOLVER.IMS_PER_BATCH 2

rc=$?
if [ $rc -ne 0 ]; then
    echo "FAILED ($rc), see the log" >&2
fi
exit $rc
