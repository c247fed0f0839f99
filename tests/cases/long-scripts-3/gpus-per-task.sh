#!/bin/bash -l
#SBATCH --nodes=3 --ntasks-per-node=2
#SBATCH --gpus-per-task=v100:2
#SBATCH --time=2-0
##SBATCH --time=1:00:00
GLOBAL=384
srun python train.py --per-gpu-batch-size $((GLOBAL / SLURM_NTASKS / 2)) --epochs 50
