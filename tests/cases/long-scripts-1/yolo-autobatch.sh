#!/bin/bash
#SBATCH --gres=gpu:t4:1
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
yolo settings wandb=False
yolo task=detect mode=train model=yolov8n.pt data=d.yaml epochs=80 batch=-1
yolo val model=runs/detect/train/weights/best.pt batch=8
yolo export model=runs/detect/train/weights/best.pt format=onnx half=True
