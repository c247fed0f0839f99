#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --gres=gpu:v100:1
#SBATCH --job-name=timeout
#SBATCH --time=1
python train.py --epochs 100 --width 3
