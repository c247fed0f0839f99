#!/bin/bash
#SBATCH --gres=gpu:4 -c 32
module purge
module load gcc/11.3 cuda/12.1 python/3.10 2>/dev/null
source ~/.bashrc
eval "$(conda shell.bash hook)"
conda activate torch
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "Job $SLURM_JOB_ID on $(hostname) at $(date +%F_%T)"
nvidia-smi --query-gpu=name,memory.total --format=csv,noheader
export DETECTRON2_DATASETS=/datasets
python tools/train_net.py --num-gpus 4 --config-file d2/COCO/mask_rcnn_R_50.yaml --dist-url auto SOLVER.IMS_PER_BATCH 8 SOLVER.BASE_LR 0.01 SOLVER.AMP.ENABLED True OUTPUT_DIR out/$SLURM_JOB_ID
