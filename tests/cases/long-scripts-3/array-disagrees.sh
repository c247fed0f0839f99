#!/bin/bash
#SBATCH --array=1-3
#SBATCH --gres=gpu:1
case $SLURM_ARRAY_TASK_ID in
 1) M=resnet18;; 2) M=resnet34;; *) M=resnet50;;
esac
python train.py --model $M --batch-size 32 --epochs 12
