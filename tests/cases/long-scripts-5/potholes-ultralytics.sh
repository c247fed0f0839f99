#!/bin/bash
#SBATCH --job-name=potholes-yolov8n
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --time=15:00:00
#SBATCH -o logs/%j.log
#SBATCH --open-mode=append
#SBATCH --mail-type=NONE

module purge
module load gcc/12.3 cuda/12.1
module load cudnn/8.9
export PYTHONUNBUFFERED=1
export TMPDIR=/tmp

{
  date
  git rev-parse --short HEAD || echo "not a checkout"
  env | grep -E '^(SLURM|CUDA)' | sort
} > "provenance-$SLURM_JOB_ID.txt" 2>&1

yolo settings runs_dir=runs wandb=False
yolo checks
SCALE=l
DEVICES=0,1,2,3

singularity run --nv --cleanenv -B /scratch/roads:/data images/ultralytics.sif \
    yolo cfg=roads/hyper.yaml task=segment mode=train model="yolo11${SCALE}-seg.pt" \
    data=/data/potholes.yaml batch=72 nbs=72 device=$DEVICES name=yolov8n_rerun close_mosaic=15

BEST=runs/segment/yolov8n_rerun/weights/best.pt
yolo segment val model=$BEST batch=8 device=0
yolo export model=$BEST format=onnx half=True batch=1

# housekeeping
find . -maxdepth 1 -name 'core.*' -print
du -sh logs 2>/dev/null || true
echo "done: $(date)"
