#!/bin/bash
#SBATCH --gres=gpu:1
ARGS=$(sed -n "${SLURM_ARRAY_TASK_ID}p" recipes/lines.txt)
python train.py --epochs 100 $ARGS
