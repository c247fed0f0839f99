#!/bin/bash
#SBATCH --gres=gpu:1
#SBATCH --signal=B:USR1@120
trap 'scontrol requeue $SLURM_JOB_ID' USR1
for attempt in 1 2 3; do
  python train.py --model vit_base --batch-size 64 --epochs 300 && break
  echo "attempt $attempt failed"; sleep 60
done
