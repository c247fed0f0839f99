#!/bin/bash
#SBATCH --partition=gpu
#SBATCH --gres=gpu:a100:4

torchrun --nproc-per-node=4 train.py --model resnet50 --dataset imagenet --batch-size 256 --epochs 90 --amp
