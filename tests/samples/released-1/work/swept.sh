#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --gres=gpu:v100:1
#SBATCH --job-name=swept
python resnet.py --model resnet50 --dataset imagenet --batch-size 96 --epochs 2
