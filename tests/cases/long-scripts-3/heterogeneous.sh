#!/bin/bash
#SBATCH --time=4:00:00 -p cpu -N1
#SBATCH hetjob
#SBATCH -p gpu -N1 --gres=gpu:1
srun --het-group=0 python data_server.py --batch-size 4096 : --het-group=1 python train.py --model resnet50 --batch-size 100 --epochs 6
